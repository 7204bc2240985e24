"""Summaries of rows that can be merged, and that know no estimator."""
