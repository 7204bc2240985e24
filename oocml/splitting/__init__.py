"""Splitters, and folds as compact sets of rows."""
