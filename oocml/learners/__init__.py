"""How each kind of estimator is fitted from a stream of batches."""
