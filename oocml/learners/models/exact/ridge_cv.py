"""`RidgeCV` and `RidgeClassifierCV`: the best alpha, by inner folds or by leaving one row out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from sklearn.linear_model import Ridge

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.learners.models.exact.least_squares import ROUNDING, LeastSquares
from oocml.learners.models.exact.linear import fit_linear
from oocml.sources.batches import to_numpy
from oocml.statistics.columns import as_matrix
from oocml.statistics.cross_products import TargetCoding
from oocml.statistics.scatter import Floats

# The scores that follow from each target's sum of squared errors.
SCORINGS = ("r2", "neg_mean_squared_error", "neg_root_mean_squared_error")
_COLUMNS_AT_ONCE = 256  # pairs of an alpha and a target whose errors one product gives


class RidgePath:
    """The ridge solutions of one problem for several alphas, from one decomposition."""

    def __init__(self, problem: LeastSquares, alphas: Any, fit_intercept: bool) -> None:
        X, y = problem.stand_in(fit_intercept)
        left, singular, right = np.linalg.svd(X, full_matrices=False)
        # Where a direction has no scatter, neither has a coefficient, even for an alpha of 0.
        kept = singular > singular[0] * np.finfo(np.float64).eps
        left, singular, right = left[:, kept], singular[kept], right[kept]
        self.whitening = right.T / singular
        self.slopes = y.reshape(len(y), -1).T @ left  # by target and whitened axis
        alphas = np.reshape(alphas, (-1, 1))
        self.shrinkage = alphas / (singular**2 + alphas)  # by alpha and axis
        self.retention = singular**2 / (singular**2 + alphas)  # 1 minus the shrinkage
        self.centre = problem.centre(fit_intercept)
        self.intercept_leverage = fit_intercept / problem.weight
        self.fits_every_row = len(singular) + fit_intercept >= problem.n_rows

    def alpha_groups(self) -> list[slice]:
        """The alphas in groups, so that many targets never need an array for all alphas at once."""
        size = max(1, _COLUMNS_AT_ONCE // len(self.slopes))
        return [slice(start, start + size) for start in range(0, len(self.shrinkage), size)]

    def coefs(self, alphas: slice) -> Floats:
        """The coefficients by alpha, target and feature."""
        return np.asarray((self.slopes * self.retention[alphas, None]) @ self.whitening.T)


class LeaveOneOutErrors(Statistic):
    """For each alpha and target, the weighted sum of the squared errors of rows left out."""

    def __init__(self, path: RidgePath, coding: TargetCoding) -> None:
        self.path, self.coding = path, coding
        self.sums: Any = 0.0

    def working_bytes(self, few_rows: FoldBatch) -> float:
        n_columns = max(_COLUMNS_AT_ONCE, len(self.path.slopes))
        return float(8 * 3 * (len(self.path.whitening) + n_columns))

    def add(self, batch: FoldBatch) -> None:
        path, X, (targets, weights) = self.path, as_matrix(batch.X), self.coding(batch)
        weights = np.ones(len(targets)) if weights is None else weights
        x_centre, y_centre = np.split(path.centre, [X.shape[1]])
        X = (to_numpy(X) - x_centre) @ path.whitening
        # The residual and 1 minus the leverage are each a least-squares term plus a penalty term.
        # Where least squares fits a row exactly, its term is only rounding and is set to 0.
        residuals = np.ascontiguousarray((targets - y_centre).T) - path.slopes @ X.T
        squares = np.square(X)
        remainders = 1 - weights * (squares.sum(axis=1) + path.intercept_leverage)
        is_fitted = (remainders < ROUNDING) | (path.fits_every_row & (weights > 0))
        residuals[:, is_fitted] = remainders[is_fitted] = 0
        factors = weights / (remainders + weights * (path.shrinkage @ squares.T)) ** 2
        sums = np.empty((len(factors), len(residuals)))
        for alphas in path.alpha_groups():
            errors = np.tensordot(path.slopes * path.shrinkage[alphas, None], X.T, 1)
            errors += residuals
            sums[alphas] = (np.square(errors, out=errors) @ factors[alphas, :, None])[..., 0]
        self.sums += sums

    def merge(self, other: Self) -> None:
        self.sums = self.sums + other.sums


def choose_by_folds(
    estimator: Any, whole: LeastSquares, folds: Iterable[tuple[LeastSquares, LeastSquares]]
) -> None:
    scores = []
    for train, test in folds:
        path = RidgePath(train, estimator.alphas, estimator.fit_intercept)
        groups = path.alpha_groups()
        errors = np.vstack([test.squared_errors(path.coefs(each), path.centre) for each in groups])
        scores.append(_scores(estimator.scoring or "r2", errors, test))
    _fit_best(estimator, whole, np.mean(scores, axis=0))


def choose_by_leave_one_out(estimator: Any, whole: LeastSquares, errors: Floats) -> None:
    if estimator.scoring is None:
        _fit_best(estimator, whole, -errors / whole.n_rows)
    else:
        _fit_best(estimator, whole, _scores(estimator.scoring, errors, whole))


def _scores(scoring: str, errors: Floats, test: LeastSquares) -> Floats:
    if scoring == "r2":
        total = test.target_squares
        return np.where(total > 0, 1 - errors / np.where(total > 0, total, 1), errors == 0)
    mean = errors / test.weight
    return -mean if scoring == "neg_mean_squared_error" else -np.sqrt(mean)


def _fit_best(estimator: Any, whole: LeastSquares, scores: Floats) -> None:
    """Refit with the best alpha. `scores` has a row for each alpha and a column for each target."""
    if not (estimator.alpha_per_target and whole.target_shape):
        scores = scores.mean(axis=1)
    estimator.alpha_ = np.ravel(estimator.alphas).astype(float)[scores.argmax(axis=0).squeeze()]
    estimator.best_score_ = scores.max(axis=0)
    solver = "svd" if np.ndim(estimator.alpha_) else "auto"  # one decomposition serves all alphas
    best = Ridge(estimator.alpha_, fit_intercept=estimator.fit_intercept, solver=solver)
    fit_linear(best, whole)
    estimator.coef_, estimator.intercept_ = best.coef_, best.intercept_
