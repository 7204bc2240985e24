"""From a `scoring` argument to named scorers, checked before anything is trained."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.cluster import MiniBatchKMeans
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import (
    LogisticRegression,
    LogisticRegressionCV,
    PoissonRegressor,
    RANSACRegressor,
    RidgeCV,
    TweedieRegressor,
)
from sklearn.metrics import d2_tweedie_score, get_scorer, get_scorer_names
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from oocml.engine.metadata import Metadata
from oocml.scoring.metric import BoundMetric
from oocml.sklearn_private import ScorerParts, scorer_parts

_ACCURACY = [
    kind.score
    for kind in (
        ClassifierMixin,
        DummyClassifier,
        KNeighborsClassifier,
        MLPClassifier,
        RadiusNeighborsClassifier,
    )
]
_R2 = [kind.score for kind in (RegressorMixin, DummyRegressor, MLPRegressor, RANSACRegressor)]


class OwnScore:
    """The scorer for `scoring=None`: the model's `score` method."""

    def __call__(self, estimator: Any, X: Any, y: Any = None, **params: Any) -> Any:
        return estimator.score(X, y, **params)

    def __repr__(self) -> str:
        return "the estimator's score method"


class SummedScore:
    """The `score` of k-means, which is a sum over rows and so over batches."""


class RowMean:
    """A metric that is a mean over rows, and so is scored in constant memory."""

    __name__ = "loss"

    def of_rows(self, y: Any, response: Any) -> Any:
        """A value for each row. The response has a column for each output or class."""
        raise NotImplementedError

    def __call__(self, y: Any, response: Any, sample_weight: Any = None) -> float:
        values = self.of_rows(np.asarray(y), np.asarray(response).reshape(len(y), -1))
        return float(np.average(values, weights=sample_weight))


def all_outputs_right(y: Any, predicted: Any, sample_weight: Any = None) -> float:
    """`MultiOutputClassifier.score` as a metric."""
    return float(np.average(np.all(np.asarray(y) == predicted, axis=1), weights=sample_weight))


class Wrapper:
    """An estimator of ours that predicts with another."""

    callbacks: Any

    @property
    def _inner(self) -> Any:
        """The wrapped estimator, which is fitted if this one is."""
        raise NotImplementedError

    @property
    def _own_scorer(self) -> Any:
        return OwnScore()


def layers(estimator: Any) -> Iterator[Any]:
    while isinstance(estimator, Pipeline | Wrapper):
        yield estimator
        estimator = estimator._inner if isinstance(estimator, Wrapper) else estimator.steps[-1][1]
    yield estimator


def last_step(estimator: Any) -> Any:
    return list(layers(estimator))[-1]


def name_scorers(scoring: Any) -> dict[str, Any]:
    if scoring is None or isinstance(scoring, str) or callable(scoring):
        return {"score": _get(scoring)}
    if isinstance(scoring, list | tuple | set | frozenset):
        names = sorted(scoring, key=str) if isinstance(scoring, set | frozenset) else list(scoring)
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise ValueError(
                f"A list of scorers holds distinct names; got {names!r}. Put callables in a dict."
            )
        scoring = dict(zip(names, names, strict=True))
    if not (isinstance(scoring, Mapping) and scoring and all(isinstance(n, str) for n in scoring)):
        raise ValueError(
            "scoring is a name, a callable, a list of names or a dict from names to scorers; got "
            f"{scoring!r}."
        )
    return {name: _get(scorer) for name, scorer in scoring.items()}


def _get(scorer: Any) -> Any:
    if scorer is None:
        return OwnScore()
    if isinstance(scorer, str):
        if scorer not in get_scorer_names():
            near = difflib.get_close_matches(scorer, get_scorer_names(), n=1, cutoff=0.5)
            raise ValueError(
                f"{scorer!r} is not the name of a scorer."
                + (f" Did you mean {near[0]!r}?" if near else "")
                + " sklearn.metrics.get_scorer_names() lists them all."
            )
        return get_scorer(scorer)
    is_metric = inspect.isfunction(scorer) and scorer.__module__.startswith("sklearn.metrics")
    if is_metric or not callable(scorer):
        raise ValueError(
            f"A scorer is a name or a callable (estimator, X, y); got {scorer!r}. Wrap a metric in "
            "sklearn.metrics.make_scorer."
        )
    return scorer


def default_scorer(scorer: Any, estimator: Any) -> Any:
    """The scorer, or in place of a search's `score` method the scorer that the search has."""
    for layer in layers(estimator):
        if isinstance(scorer, OwnScore) and isinstance(layer, Wrapper):
            scorer = layer._own_scorer
    return scorer


def resolve(scorer: Any, estimator: Any) -> Any:
    """The scorer in the form in which it can be streamed for this estimator."""
    if not isinstance(found := default_scorer(scorer, estimator), OwnScore):
        # A search's own callable is reached through its `score`, which gives it the right model.
        return scorer_parts(found) or scorer
    model = last_step(estimator)
    if type(model).__name__ == "FrozenEstimator":
        model = model.estimator
    method = getattr(type(model), "score", None)
    if method in _ACCURACY:
        return scorer_parts(get_scorer("accuracy"))
    if method in _R2:
        return scorer_parts(get_scorer("r2"))
    if method is TweedieRegressor.score:  # which the Poisson and gamma models share
        power = getattr(model, "power", 1 if isinstance(model, PoissonRegressor) else 2)
        return ScorerParts(d2_tweedie_score, 1, {"power": power}, ("predict",))
    if method is LogisticRegressionCV.score:
        named = "accuracy" if model.scoring in (None, "warn") else model.scoring
        return resolve(get_scorer(named), estimator)
    if method is MiniBatchKMeans.score:
        return SummedScore()
    if method is MultiOutputClassifier.score:
        return ScorerParts(all_outputs_right, 1, {}, ("predict",))
    if method is None or (needs_all_rows(model) and hasattr(model, "partial_fit")):
        why = "has no score method" if method is None else "has a score method that needs all rows"
        raise TypeError(f"{type(model).__name__} {why}. Pass scoring, as a name or a callable.")
    return scorer


def needs_all_rows(model: Any) -> bool:
    """Whether its `score` is one of scikit-learn's that read X themselves."""
    method = type(model).score
    return bool(method.__module__.startswith("sklearn.")) and method not in (
        ClassifierMixin.score,
        RegressorMixin.score,
    )


def responds(estimator: Any, method: str) -> bool:
    """Whether the estimator has a method, or is a search whose candidates will give it one."""
    model = last_step(estimator)
    if getattr(model, "final_estimator", model) is None:  # stacking, whose default is made in fit
        model = LogisticRegression() if is_classifier(model) else RidgeCV()
    return hasattr(estimator, method) or hasattr(model, method)


def first_method(estimator: Any, methods: Sequence[str]) -> str:
    for method in methods:
        if responds(estimator, method):
            return method
    raise ValueError(
        f"This needs {' or '.join(methods)}, which {type(estimator).__name__} "
        "lacks. Choose a model that has it."
    )


def bind_metric(
    scorer: ScorerParts, estimator: Any, classes: Any, metadata: Metadata | None = None
) -> BoundMetric:
    method = next((name for name in scorer.methods if responds(estimator, name)), None)
    if method is None:
        model = last_step(estimator)
        hint = ' (for SGD, loss="log_loss")' if hasattr(model, "loss") else ""
        raise ValueError(
            f"The scorer needs {' or '.join(scorer.methods)}, which this {type(model).__name__} "
            f"lacks. Choose another scorer, or a model that has it{hint}."
        )
    if metadata is None:
        return BoundMetric(scorer, method, get_tags(estimator), classes)
    scorer = scorer._replace(options={**scorer.options, **metadata.constants})
    return BoundMetric(scorer, method, get_tags(estimator), classes, metadata.fields)


def takes(function: Any, name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
