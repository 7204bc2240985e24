"""The parts of a `GaussianMixture`'s steps that need no sums over rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.mixture._gaussian_mixture import _compute_precision_cholesky


def start_mixture(model: Any, X: Any) -> None:
    """Check the three starting values that the model was given, and set its attributes to them."""
    model._check_parameters(X, xp=np)
    model._initialize(X, None)


def responsibilities(model: Any, X: Any) -> tuple[Any, Any]:
    """`score_samples` and `predict_proba`, at the cost of one of them."""
    log_likelihoods, logarithms = model._estimate_log_prob_resp(X)
    return log_likelihoods, np.exp(logarithms)


def set_mixture(model: Any, weights: Any, means: Any, covariances: Any, dtype: Any) -> None:
    """Set these attributes and the precisions, which are derived before any digits are dropped."""
    factors = _compute_precision_cholesky(covariances, model.covariance_type)
    model._set_parameters([each.astype(dtype) for each in (weights, means, covariances, factors)])
