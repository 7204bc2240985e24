"""A fitted linear model in a form that needs no new product when one column changes."""

from __future__ import annotations

import copy
from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn import linear_model, preprocessing
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.svm import LinearSVC, LinearSVR
from sklearn.utils.validation import validate_data

from oocml.engine.learner import RowSize, Step
from oocml.learners.models.responses import FittedLinear
from oocml.learners.steps.transform import Transform
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import Batch

_ELSEWHERE = (LinearDiscriminantAnalysis, LinearSVC, LinearSVR)  # not in `linear_model`
_WITH_LINK = (
    linear_model.GammaRegressor,
    linear_model.PoissonRegressor,
    linear_model.TweedieRegressor,
)
_BY_COLUMN = (
    SimpleImputer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


def is_linear(fitted: Fitted, width: int) -> bool:
    """Whether the model's scores are a sum with one term for each of the `width` columns of X."""
    model, coef = fitted.model, getattr(fitted.model, "coef_", None)
    return (
        (type(model).__module__.startswith("sklearn.linear_model") or type(model) in _ELSEWHERE)
        and type(coef) is np.ndarray
        and coef.shape[-1] == width
        and hasattr(model, "intercept_")
        and all(map(_maps_each_column, fitted.steps))
    )


def _maps_each_column(step: Step) -> bool:
    transformer = step.transformer if isinstance(step, Transform) else None
    return type(transformer) in _BY_COLUMN and not getattr(transformer, "add_indicator", False)


class Validated(Step):
    """X as an array of floats, checked as the model would check it."""

    name, row_size = "the conversion to floats", RowSize.EVEN

    def __init__(self, model: Any) -> None:
        self.model = model

    def __call__(self, X: Batch) -> Batch:
        return validate_data(self.model, X, reset=False, dtype=[np.float64, np.float32])


class WithScores(Step):
    """Appends the model's scores to the columns, each of which is then contiguous."""

    name, row_size = "the model's scores", RowSize.EVEN

    def __init__(self, model: Any) -> None:
        self.coef, self.intercept = np.atleast_2d(model.coef_), model.intercept_

    def __call__(self, X: Batch) -> Batch:
        scores = X @ self.coef.T + self.intercept
        table = np.empty((len(X), sum(self.coef.shape)), scores.dtype, order="F")
        return np.concatenate([X, scores], axis=1, out=table)


class _FromScores(FittedLinear):
    def responses(self, methods: Collection[str], X: Batch) -> dict[str, Any]:
        scores = X[:, 0] if X.shape[1] == 1 else X
        return {method: self._from_scores(method, scores, X) for method in methods}


def on_arrays(fitted: Fitted, n_outputs: int) -> Fitted:
    """The same model, with a last step that converts and checks X in its place."""
    model = copy.copy(fitted.model)
    vars(model).pop("feature_names_in_", None)
    is_multilabel = hasattr(model, "classes_") and n_outputs > 1
    kind = Fitted if isinstance(model, _WITH_LINK) or is_multilabel else FittedLinear
    return kind(fitted.estimator, (*fitted.steps, Validated(fitted.model)), model, False)


def on_scores(fitted: Fitted) -> Fitted:
    """A model that responds to a linear model's scores as that model does to X."""
    model = copy.copy(fitted.model)
    model.n_features_in_ = count = len(np.atleast_2d(model.coef_))
    identity = np.eye(count, dtype=model.coef_.dtype)
    model.coef_ = identity if model.coef_.ndim == 2 else identity[0]
    model.intercept_ = np.zeros_like(model.intercept_, identity.dtype)
    kind = _FromScores if isinstance(fitted, FittedLinear) else Fitted
    return kind(fitted.estimator, fitted.steps, model, False)
