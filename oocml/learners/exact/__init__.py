"""Streamed fits that equal scikit-learn's, for transformers without `partial_fit`."""
