"""A least-squares problem, known by its cross-products alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from oocml.statistics.moments import Moments
from oocml.statistics.scatter import Floats

# The share of a column's scatter that may be nothing but rounding.
ROUNDING = 64 * np.finfo(np.float64).eps
# An error variance is a difference of terms, and has 9 good digits if it is this share of them.
_LEAST_ERROR_SHARE = 1e-7


@dataclass(frozen=True)
class LeastSquares:
    n_rows: int
    weight: float
    mean: Floats  # of the columns [X, targets]
    scatter: Floats
    n_features: int
    target_shape: tuple[int, ...] = (-1,)  # of one row of y

    def scaled(self, offset: Any, scale: Any) -> LeastSquares:
        """The problem for `(X - offset) / scale`."""
        d, mean, factors = self.n_features, self.mean.copy(), np.ones(len(self.mean))
        mean[:d] -= offset
        factors[:d] /= scale
        return replace(self, mean=mean * factors, scatter=self.scatter * np.outer(factors, factors))

    def centre(self, fit_intercept: bool) -> Floats:
        """The point that a model passes through."""
        return self.mean if fit_intercept else np.zeros_like(self.mean)

    def stand_in(self, fit_intercept: bool, *, averaged: bool = False) -> tuple[Floats, Floats]:
        """A few rows of X and y on which all coefficients, with no intercept, have the same loss.

        That loss is the weighted sum of squared errors, or if `averaged` their mean.
        """
        d, shift = self.n_features, self.mean - self.centre(fit_intercept)
        products = self.scatter + self.weight * np.outer(shift, shift)
        root, independent = square_root(products[:d, :d])
        X, y = np.zeros((d + 1, d)), np.zeros((d + 1, len(shift) - d))
        X[: len(root)] = root
        y[: len(root)] = solve_triangular(root[:, independent], products[independent, d:], "T")
        # What X cannot explain lies in a row where X is 0, so that no rounding in X can fit it.
        y[-1] = np.sqrt((products.diagonal()[d:] - np.square(y).sum(axis=0)).clip(0))
        factor = np.sqrt(len(X) / self.weight) if averaged else 1
        return factor * X, factor * y.reshape(len(y), *self.target_shape)

    def intercept(self, coef: Any, fit_intercept: bool) -> Any:
        if not fit_intercept:
            return 0.0
        x_mean, y_mean = np.split(self.mean, [self.n_features])
        return y_mean.reshape(self.target_shape) - x_mean @ coef.T

    def squared_errors(self, coef: Floats, centre: Floats) -> Floats:
        """Each target's weighted sum, for a model through `centre`. Leading axes hold models."""
        x_shift, y_shift = np.split(self.mean - centre, [self.n_features])
        return self._error_scatter(coef) + self.weight * (y_shift - coef @ x_shift) ** 2

    def error_moments(self, coef: Floats, intercept: Floats) -> Moments | None:
        """Of each target and then of each error; None if the errors may be lost in rounding."""
        d, errors, squares = self.n_features, self._error_scatter(coef), self.scatter.diagonal()
        norms = np.sqrt(squares + self.weight * self.mean**2)
        if not (errors > _LEAST_ERROR_SHARE * (norms[d:] + np.abs(coef) @ norms[:d]) ** 2).all():
            return None
        means = np.r_[self.mean[d:], self.mean[d:] - coef @ self.mean[:d] - intercept]
        moments = Moments()
        moments.update(np.full(len(means), self.weight), means, np.r_[squares[d:], errors])
        return moments

    def _error_scatter(self, coef: Floats) -> Floats:
        d = self.n_features
        xx, yx, yy = self.scatter[:d, :d], self.scatter[d:, :d], self.scatter.diagonal()[d:]
        return np.asarray(yy + ((coef @ xx - 2 * yx) * coef).sum(axis=-1)).clip(0)


def square_root(scatter: Floats) -> tuple[Floats, Any]:
    """R with `R.T @ R == scatter`, of as many rows as its rank; and the columns that span it.

    Those columns, in that order, are a triangular matrix.
    """
    norms = np.sqrt(scatter.diagonal().clip(0))
    divisors = np.where(norms > 0, norms, 1)
    # Cholesky with pivoting stops at the rank. Equal norms keep a small column from being lost.
    factor, pivots, rank, _ = dpstrf(scatter / np.outer(divisors, divisors), tol=ROUNDING)
    return np.triu(factor[:rank])[:, pivots.argsort()] * norms, pivots[:rank] - 1
