"""A guard against a release of scikit-learn whose rule is no longer the kernel's."""

from __future__ import annotations

import copy
import inspect
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from oocml.learners.compiled import kernel
from oocml.learners.compiled.lanes import advance

# A model's own numbers may amplify rounding; these do not. Averaging starts in the third batch.
_TAME = {"alpha": 0.05, "eta0": 0.03, "l1_ratio": 0.3, "epsilon": 0.4, "random_state": 3}
_BATCH, _N_BATCHES, _AVERAGE_FROM = 6, 4, 15
_CHOICES = ("loss", "penalty", "learning_rate", "fit_intercept", "shuffle")


def agrees(model: Any) -> bool:
    """Whether the kernel and `partial_fit` agree on a few rows, for this kind of model."""
    choices = {name: getattr(model, name) for name in _CHOICES}
    choices["average"] = _AVERAGE_FROM if model.average else False
    kind: Any = type(model)
    return _agrees(kind, tuple(choices.items()))


@cache
def _agrees(kind: type, choices: tuple[tuple[str, Any], ...]) -> bool:
    model, options = kind(), {**dict(choices), **_TAME}
    model.set_params(**{name: options[name] for name in options.keys() & model.get_params()})
    cases = [(2, np.asarray), (3, sparse.csr_array)]
    try:
        return all(_same_training(copy.deepcopy(model), *case) for case in cases)
    except Exception:  # as when a private attribute is gone
        return False


def _same_training(theirs: Any, n_classes: int, container: Any) -> bool:
    rng = np.random.default_rng(0)
    first = {}
    if is_classifier(theirs):
        first["classes"] = np.arange(n_classes)
        theirs.set_params(class_weight={0: 0.7, 1: 1.2})
    # Run as plain Python, so that nothing is compiled for types that the data may not have.
    descend = inspect.unwrap(kernel.descend)
    ours = None
    for _ in range(_N_BATCHES):
        X, weights = container(rng.normal(size=(_BATCH, 3))), rng.uniform(0.5, 1.5, _BATCH)
        y = rng.integers(n_classes, size=_BATCH)
        theirs.partial_fit(X, y, sample_weight=weights, **first)
        if ours is None:
            ours, first = copy.deepcopy(theirs), {}
        elif not all(advance([ours], X, y.astype(float), weights, _BATCH, descend)):
            return False
    return vars(ours).keys() == vars(theirs).keys() and all(
        np.allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9, atol=1e-12)
        for name in ("coef_", "intercept_", "t_")
    )
