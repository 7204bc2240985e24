"""Linear models, each fitted by its own `fit` on a few stand-in rows with the same loss."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.linear_model import ElasticNet, ElasticNetCV, LassoCV, LinearRegression, Ridge

from oocml.learners.models.exact.least_squares import Factored, LeastSquares
from oocml.sklearn_private.versions import LINEAR_REGRESSION_HAS_CUTOFF

_NEGLIGIBLE_SHARE_OF_ALPHA = 1e-4


def negligible_scatter(estimator: Any, problem: LeastSquares) -> float:
    """A direction of X with less scatter than this plays no part in the estimator's fit."""
    if isinstance(estimator, ElasticNet | ElasticNetCV | LassoCV):
        return np.inf  # each step of coordinate descent depends on the cross-products alone
    if isinstance(estimator, LinearRegression):
        cutoff = estimator.tol if LINEAR_REGRESSION_HAS_CUTOFF and not estimator.positive else 0
        return float(cutoff**2 * problem.scatter.diagonal().max())
    alphas = estimator.alphas if hasattr(estimator, "alphas") else estimator.alpha
    return float(_NEGLIGIBLE_SHARE_OF_ALPHA * np.min(alphas))


def fit_linear(estimator: Any, problem: LeastSquares) -> None:
    """Fit a `LinearRegression`, `Ridge`, `Lasso` or `ElasticNet`."""
    model = copy.copy(estimator)
    model.fit_intercept = False
    if getattr(model, "solver", None) in ("auto", "cholesky", "sag", "saga") and not model.positive:
        # "cholesky" would lose a factor's digits again, and "sag" and "saga" need many rows.
        model.solver = "svd" if isinstance(problem, Factored) else "cholesky"
    X, y = problem.stand_in(estimator.fit_intercept, averaged=isinstance(model, ElasticNet))
    # The input and the parameters were checked before, and checking takes as long as solving.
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
