"""`LassoCV` and `ElasticNetCV`, from the cross-products of their inner folds."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.linear_model import ElasticNet, enet_path

from oocml.learners.models.exact.least_squares import LeastSquares
from oocml.learners.models.exact.linear import copy_fitted, fit_linear
from oocml.statistics.scatter import Floats

_SOLVER_OPTIONS = ("max_iter", "tol", "positive", "random_state", "selection")
_LEAST_ALPHA = np.finfo(np.float64).resolution


def fit_elastic_net_cv(
    estimator: Any, whole: LeastSquares, folds: Iterable[tuple[LeastSquares, LeastSquares]]
) -> None:
    ratios = np.atleast_1d(getattr(estimator, "l1_ratio", 1.0))
    grids = np.array([_alphas(estimator, whole, ratio) for ratio in ratios])
    by_fold = [
        [_test_errors(estimator, *fold, *path) for path in zip(ratios, grids, strict=True)]
        for fold in folds
    ]
    errors = np.stack(by_fold, axis=-1)  # by ratio, alpha and fold
    row, column = np.unravel_index(errors.mean(axis=-1).argmin(), grids.shape)

    options = {name: getattr(estimator, name) for name in ("fit_intercept", *_SOLVER_OPTIONS)}
    best = ElasticNet(grids[row, column], l1_ratio=ratios[row], **options)
    fit_linear(best, whole)
    copy_fitted(best, estimator)
    estimator.alpha_, estimator.mse_path_ = best.alpha, errors.squeeze()
    has_several_grids = isinstance(_asked(estimator), numbers.Integral) and len(ratios) > 1
    estimator.alphas_ = grids if has_several_grids else grids[0]
    if hasattr(estimator, "l1_ratio"):
        estimator.l1_ratio_ = best.l1_ratio


def _asked(estimator: Any) -> Any:
    """The alphas, or their number, which scikit-learn 1.8 may still have in `n_alphas`."""
    if not (estimator.alphas is None or isinstance(estimator.alphas, str)):
        return estimator.alphas
    return 100 if isinstance(estimator.n_alphas, str) else estimator.n_alphas


def _alphas(estimator: Any, whole: LeastSquares, l1_ratio: float) -> Floats:
    """The alphas in falling order. A generated grid starts where all coefficients become 0."""
    if not isinstance(alphas := _asked(estimator), numbers.Integral):
        return np.sort(alphas)[::-1]
    X, y = whole.stand_in(estimator.fit_intercept)
    slopes = y @ X / whole.weight
    largest = (slopes if estimator.positive else np.abs(slopes)).max() / l1_ratio
    if largest <= _LEAST_ALPHA:
        return np.full(int(alphas), _LEAST_ALPHA)
    return np.geomspace(largest, largest * estimator.eps, int(alphas))


def _test_errors(
    estimator: Any, train: LeastSquares, test: LeastSquares, l1_ratio: float, alphas: Floats
) -> Floats:
    X, y = train.stand_in(estimator.fit_intercept, averaged=True)
    options = {name: getattr(estimator, name) for name in _SOLVER_OPTIONS}
    _, coefs, _ = enet_path(X, y, l1_ratio=l1_ratio, alphas=alphas, precompute=True, **options)
    errors = test.squared_errors(coefs.T[:, None], train.centre(estimator.fit_intercept))
    return errors[:, 0] / test.weight
