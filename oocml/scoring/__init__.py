"""Scores over streamed predictions, equal to scikit-learn's on the whole fold."""
