"""The permutation test: a cross-validation for each permutation of y, on shared passes."""
