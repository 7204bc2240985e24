"""Refusing, before a pass, what the estimator's own `fit` would refuse."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import clone

from oocml.warning_filters import caught_warnings


def check_weight(total: float) -> None:
    if not total:
        raise ValueError("A fit needs some weight, but sample_weight is 0 for a whole fold.")


def check_options(estimator: Any) -> None:
    """Refuse bad options by a fit on made-up rows, without the options that depend on the data."""
    model = clone(estimator)
    for name in vars(model).keys() & {"class_weight", "n_components", "priors", "scoring"}:
        setattr(model, name, None)
    if np.ndim(getattr(model, "alpha", 0)):
        model.alpha = np.min(model.alpha)
    if getattr(model, "cv", None) is not None:
        model.cv = 2
    fit_on_labels(model, np.arange(10) % 2)


def fit_on_labels(estimator: Any, y: Any) -> None:
    """Fit on y and a made-up X, so that the estimator checks and sets what needs no real X."""
    with caught_warnings():
        estimator.fit(np.arange(len(y), dtype=float)[:, None], y)
