"""Hyperparameter searches: all candidates and folds on one scan."""
