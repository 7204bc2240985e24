"""Gradient-boosted trees: each library's own algorithm, on bins of all the training rows."""
