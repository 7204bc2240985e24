"""Choosing how to fit each estimator, and describing that choice before anything is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sklearn import preprocessing
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from oocml.learners.base import Fit, Place
from oocml.learners.options import cannot_stream
from oocml.learners.pipelines import Chain
from oocml.learners.scalers import Scaling
from oocml.learners.stateless import Frozen, Stateless
from oocml.learners.training import Training
from oocml.sklearn_private import check_parameters

_BY_CLASS: dict[type, type[Fit]] = {
    preprocessing.StandardScaler: Scaling,
    preprocessing.MinMaxScaler: Scaling,
    preprocessing.MaxAbsScaler: Scaling,
}


def check_estimator(estimator: Any) -> None:
    if isinstance(estimator, type):
        raise TypeError(f"Pass an estimator, not its class: {estimator.__name__}().")
    if not (hasattr(estimator, "get_params") and hasattr(estimator, "__sklearn_tags__")):
        raise TypeError(
            f"A model must be a scikit-learn estimator; got {estimator!r:.80}. Derive its class "
            "from sklearn.base.BaseEstimator."
        )


def choose(estimator: Any, last: bool) -> type[Fit]:
    check_estimator(estimator)
    if isinstance(estimator, FrozenEstimator):
        return Frozen
    if isinstance(estimator, Pipeline):
        return Chain
    transforms = hasattr(estimator, "transform")
    if not (last or transforms):
        raise TypeError(
            f"Every step before the last must have a transform method; {type(estimator).__name__} "
            "has none. Remove it, or put it last."
        )
    for known, fit in _BY_CLASS.items():
        if isinstance(estimator, known):
            return fit
    if transforms and not get_tags(estimator).requires_fit:
        return Stateless
    if hasattr(estimator, "partial_fit"):
        return Training
    raise cannot_stream(estimator)


@dataclass(frozen=True)
class Outline:
    """How an estimator will be fitted."""

    path: str
    estimator: Any
    fit: type[Fit]
    passes: int
    parts: list[Outline]
    warnings: list[str]

    def walk(self) -> list[Outline]:
        return [self, *(each for part in self.parts for each in part.walk())]


def outline(
    estimator: Any,
    epochs: int,
    params: Mapping[str, Any],
    *,
    weighted: bool,
    last: bool = True,
    path: str = "",
) -> Outline:
    """Raises whatever can be known to fail without data."""
    fit = choose(estimator, last)
    check_parameters(estimator)
    parts = [
        outline(
            part,
            epochs,
            Place(params=params).params_for(name),
            weighted=weighted,
            last=is_last,
            path=f"{path}__{name}" if path else name,
        )
        for name, part, is_last in fit.parts(estimator, last)
    ]
    if last and weighted:
        params = fit.with_weights(params)
    warnings = list(fit.review(estimator, params))
    passes = fit.passes(estimator, epochs, [part.passes for part in parts])
    return Outline(path, estimator, fit, passes, parts, warnings)
