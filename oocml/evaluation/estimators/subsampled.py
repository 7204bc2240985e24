"""`Subsampled`: any estimator, fitted on as many rows as memory holds."""

from __future__ import annotations

import copy
from typing import Any, Literal, Self

from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from oocml.evaluation.estimators.incremental import Incremental
from oocml.learners.models.subsampled import OnSample
from oocml.loading.loader import DataLoader
from oocml.scoring.scorers import Wrapper
from oocml.views.view import ObsView

# The attributes that Pipelines, scorers and feature selectors ask an estimator for.
_SHOWN = """classes_ coef_ feature_importances_ feature_names_in_ get_feature_names_out
    n_features_in_"""


def _forwarded(name: str) -> Any:
    def method(self: Subsampled, X: Any, *args: Any, **options: Any) -> Any:
        check_is_fitted(self)
        is_lazy = isinstance(X, DataLoader | ObsView)
        model = Incremental._around(self.estimator_) if is_lazy else self.estimator_
        return getattr(model, name)(X, *args, **options)

    method.__name__, method.__doc__ = name, f"The fitted estimator's `{name}`. A loader streams."
    return available_if(lambda wrapper: hasattr(wrapper._inner, name))(method)


class _KeepingWrapper(Incremental):
    @staticmethod
    def _as_estimator(fitted: Any) -> Any:
        return fitted


class Subsampled(Wrapper, MetaEstimatorMixin, BaseEstimator):
    """Fits any estimator on a seeded sample of the training rows, stratified for a classifier.

    In a cross-validation or a search, each fold draws its own sample and scores all its test rows.
    The table of steps has the size of the largest sample as `n_rows`.

    >>> from sklearn.svm import SVC
    >>> loader = oocml.DataLoader(make_classification(5000, random_state=0), memory="200kB")
    >>> model = make_pipeline(StandardScaler(), Subsampled(SVC()))
    >>> result = oocml.cross_validate_ooc(model, loader, cv=2, return_estimator=True)
    >>> result.steps
                 step       estimator      fit  n_rows
    0  standardscaler  StandardScaler    exact    <NA>
    1      subsampled      Subsampled  sampled     568

    Parameters
    ----------
    estimator
        A model, a transformer or a Pipeline. It gets its own `fit`, and is never changed.
    n_rows
        The size of the sample. "auto" is as many rows as the loader's `memory` holds.
    random_state
        Seeds the sample. If it is None, the run gives each fold a seed.

    Attributes
    ----------
    estimator_
        The fitted copy, which loads without oocml.
    n_rows_
        The number of rows that it was fitted on.
    """

    _fit_class = OnSample
    callbacks = None
    estimator_: Any
    n_rows_: int

    def __init__(
        self, estimator: Any, *, n_rows: int | Literal["auto"] = "auto", random_state: Any = None
    ) -> None:
        self.estimator, self.n_rows, self.random_state = estimator, n_rows, random_state

    @property
    def _inner(self) -> Any:
        return getattr(self, "estimator_", self.estimator)

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit on a sample of a loader, a view or arrays."""
        fitted = _KeepingWrapper(self).fit(X, y, **params).estimator_
        self.estimator_, self.n_rows_ = fitted.estimator_, fitted.n_rows_
        return self

    predict = _forwarded("predict")
    predict_proba = _forwarded("predict_proba")
    predict_log_proba = _forwarded("predict_log_proba")
    decision_function = _forwarded("decision_function")
    score_samples = _forwarded("score_samples")
    score = _forwarded("score")
    transform = _forwarded("transform")

    def __getattr__(self, name: str) -> Any:
        if name in _SHOWN.split():
            return getattr(self._inner, name)
        return super().__getattribute__(name)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container of transformed rows, as in scikit-learn."""
        for each in (self.estimator, self._inner):
            if hasattr(each, "set_output"):
                each.set_output(transform=transform)
        return self

    def __sklearn_tags__(self) -> Tags:
        return copy.deepcopy(get_tags(self._inner))
