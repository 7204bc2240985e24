"""Training rows as one table in memory, for an estimator's own `fit`."""
