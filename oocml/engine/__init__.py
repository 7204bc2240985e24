"""The shared scan: it serves learners their passes, and knows no kind of estimator."""
