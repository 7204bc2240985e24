"""Linear models, each by its own `fit` on a stand-in for the rows."""

from __future__ import annotations

import copy
from typing import Any

from sklearn import config_context
from sklearn.linear_model import ElasticNet, Ridge

from oocml.learners.models.exact.least_squares import LeastSquares


def fit_linear(estimator: Any, problem: LeastSquares) -> None:
    """Fit a `LinearRegression`, `Ridge`, `Lasso` or `ElasticNet`."""
    model = copy.copy(estimator)
    model.fit_intercept = False
    if getattr(model, "solver", None) in ("sag", "saga") and not model.positive:
        model.solver = "cholesky"  # those two need many rows to reach the same optimum
    X, y = problem.stand_in(estimator.fit_intercept, averaged=isinstance(model, ElasticNet))
    # Both were checked before, and checking takes as long as solving.
    with config_context(assume_finite=True, skip_parameter_validation=True):
        model.fit(X, y)
    model.intercept_ = problem.intercept(model.coef_, estimator.fit_intercept)
    if hasattr(model, "singular_"):
        model.singular_ = model.singular_[: problem.n_rows]
    copy_fitted(model, estimator)


def fit_ridge_classifier(estimator: Any, problem: LeastSquares) -> None:
    params = estimator.get_params()
    del params["class_weight"]  # it is in the problem's weights
    ridge = Ridge(**params)
    fit_linear(ridge, problem)
    copy_fitted(ridge, estimator)


def copy_fitted(source: Any, target: Any) -> None:
    """Give one estimator what another has learnt, and leave its parameters as they are."""
    learnt = {name: value for name, value in vars(source).items() if name != name.strip("_")}
    vars(target).update(learnt)
