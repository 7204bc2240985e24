"""The rules by which scikit-learn's `fit` ends training, applied to a stream of batches."""
