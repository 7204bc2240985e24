"""A least-squares problem, known by its cross-products or by its QR factor."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.linalg.lapack import dpstrf

from oocml.statistics.moments import Moments
from oocml.statistics.scatter import Floats

_EPSILON = np.finfo(np.float64).eps
# The share of a column's scatter that may be nothing but rounding.
ROUNDING = 64 * _EPSILON
# A subtraction keeps 9 correct digits if it leaves at least this share of a scatter.
_LEAST_SHARE = 1e-7
# Rounding gives a direction without scatter at most this correlation with y.
_MOST_STRAY_CORRELATION = 1e-12


@dataclass(frozen=True)
class LeastSquares:
    n_rows: int
    weight: float
    mean: Floats  # of the columns [X, targets]
    scatter: Floats  # of those columns with the columns of X
    target_squares: Floats  # each target's scatter with itself
    target_shape: tuple[int, ...] = (-1,)  # of one row of y
    _factors: dict[bool, tuple[Floats, Any, Floats]] = field(default_factory=dict, init=False)

    @property
    def n_features(self) -> int:
        return int(self.scatter.shape[1])

    def scaled(self, offset: Any, scale: Any) -> LeastSquares:
        """The problem for `(X - offset) / scale`."""
        d, mean, factors = self.n_features, self.mean.copy(), np.ones(len(self.mean))
        mean[:d] -= offset
        factors[:d] /= scale
        scatter = self.scatter * np.outer(factors, factors[:d])
        return replace(self, mean=mean * factors, scatter=scatter)

    def centre(self, fit_intercept: bool) -> Floats:
        """The point that a model passes through."""
        return self.mean if fit_intercept else np.zeros_like(self.mean)

    def stand_in(self, fit_intercept: bool, *, averaged: bool = False) -> tuple[Floats, Floats]:
        """A few rows of X and y on which all coefficients, with no intercept, have the same loss.

        That loss is the weighted sum of squared errors, or if `averaged` their mean.
        """
        root, explained, unexplained = self._decomposed(fit_intercept)
        d = self.n_features
        X, y = np.zeros((d + 1, d)), np.zeros((d + 1, len(unexplained)))
        # What X cannot explain lies in a row where X is 0, so that no rounding in X can fit it.
        X[: len(root)], y[: len(root)], y[-1] = root, explained, unexplained
        factor = np.sqrt(len(X) / self.weight) if averaged else 1
        return factor * X, factor * y.reshape(len(y), *self.target_shape)

    def _products(self, fit_intercept: bool) -> tuple[Floats, Floats]:
        """The scatter about the centre, and each column's sum of squares about it."""
        squares = np.concatenate([self.scatter.diagonal(), self.target_squares])
        if fit_intercept:
            return self.scatter, squares
        shift = self.weight * np.outer(self.mean, self.mean[: self.n_features])
        return self.scatter + shift, squares + self.weight * self.mean**2

    def _factored(self, fit_intercept: bool) -> tuple[Floats, Any, Floats]:
        """The `square_root` of X's products with the columns that span it, and y in its basis."""
        if fit_intercept not in self._factors:
            xx, yx = np.vsplit(self._products(fit_intercept)[0], [self.n_features])
            root, independent = square_root(xx)
            y = solve_triangular(root[:, independent], yx[:, independent].T, "T")
            self._factors[fit_intercept] = root, independent, y
        return self._factors[fit_intercept]

    def _decomposed(self, fit_intercept: bool) -> tuple[Floats, Floats, Floats]:
        """X and y in an orthonormal basis of the columns of X, and the norms of the rest of y."""
        (root, _, y), squares = self._factored(fit_intercept), self._products(fit_intercept)[1]
        return root, y, np.sqrt((squares[self.n_features :] - np.square(y).sum(axis=0)).clip(0))

    def has_lost_digits(self, fit_intercept: bool, negligible: float, *, scored: bool) -> bool:
        """Whether a model needs more digits than the cross-products have kept.

        It ignores any direction whose scatter is `negligible`, such as that between two equal
        columns. If it is `scored` from the cross-products, then its errors need digits too.
        """
        d, (products, squares) = self.n_features, self._products(fit_intercept)
        root, independent, y = self._factored(fit_intercept)
        # A direction whose own scatter was rounded away may still show in its products with y.
        stray, norms = np.abs(products[d:].T - root.T @ y), np.sqrt(squares.clip(0))
        return bool(
            is_ill_conditioned(root, independent, squares[:d], negligible)
            or (stray > _MOST_STRAY_CORRELATION * np.outer(norms[:d], norms[d:])).any()
            or (scored and (np.square(y).sum(axis=0) > (1 - _LEAST_SHARE) * squares[d:]).any())
        )

    def intercept(self, coef: Any, fit_intercept: bool) -> Any:
        if not fit_intercept:
            return 0.0
        x_mean, y_mean = np.split(self.mean, [self.n_features])
        return y_mean.reshape(self.target_shape) - x_mean @ coef.T

    def squared_errors(self, coef: Floats, centre: Floats) -> Floats:
        """Each target's weighted squared error for models through `centre`, stacked in `coef`."""
        x_shift, y_shift = np.split(self.mean - centre, [self.n_features])
        return self._error_scatter(coef) + self.weight * (y_shift - coef @ x_shift) ** 2

    def error_moments(self, coef: Floats, intercept: Floats) -> Moments | None:
        """The moments of each target, then of each error; None if errors are lost in rounding."""
        d, errors = self.n_features, self._error_scatter(coef)
        norms = np.sqrt(self._products(fit_intercept=True)[1] + self.weight * self.mean**2)
        if not (errors > _LEAST_SHARE * (norms[d:] + np.abs(coef) @ norms[:d]) ** 2).all():
            return None
        means = np.concatenate([self.mean[d:], self.mean[d:] - coef @ self.mean[:d] - intercept])
        moments, squares = Moments(), np.concatenate([self.target_squares, errors])
        moments.update(np.full(len(means), self.weight), means, squares)
        return moments

    def _error_scatter(self, coef: Floats) -> Floats:
        xx, yx = np.vsplit(self.scatter, [self.n_features])
        return np.asarray(self.target_squares + ((coef @ xx - 2 * yx) * coef).sum(axis=-1)).clip(0)


@dataclass(frozen=True)
class Factored(LeastSquares):
    """A problem that is solved from a QR factor, with twice the digits of its `scatter`."""

    root: Floats = field(kw_only=True)  # the scatter is a part of `root.T @ root`

    @property
    def rounding(self) -> float:
        """The share of a column's norm that may be rounding error. It grows with the rows."""
        return float(max(ROUNDING, _EPSILON * np.sqrt(self.n_rows)))

    def scaled(self, offset: Any, scale: Any) -> LeastSquares:
        root = self.root.copy()
        root[:, : self.n_features] /= scale
        return LeastSquares.scaled(replace(self, root=root), offset, scale)

    def _decomposed(self, fit_intercept: bool) -> tuple[Floats, Floats, Floats]:
        shift = np.sqrt(self.weight) * (self.mean - self.centre(fit_intercept))
        X, y = np.hsplit(np.vstack([self.root, shift]), [self.n_features])
        basis = self.basis_of(X, np.linalg.norm(X, axis=0))
        explained = basis.T @ y
        return basis.T @ X, explained, np.linalg.norm(y - basis @ explained, axis=0)

    def basis_of(self, columns: Floats, norms: Floats) -> Floats:
        """An orthonormal basis of `columns`, less directions that are tiny compared to `norms`."""
        basis, triangle, _ = qr(columns / np.where(norms, norms, 1), mode="economic", pivoting=True)
        return np.asarray(basis[:, np.abs(triangle.diagonal()) > self.rounding])

    def _error_scatter(self, coef: Floats) -> Floats:
        X, y = np.hsplit(self.root, [self.n_features])
        return np.asarray(np.square(y.T - coef @ X.T).sum(axis=-1))


def is_ill_conditioned(root: Floats, independent: Any, squares: Floats, negligible: Any) -> bool:
    """Whether earlier columns explain nearly all of some column's sum of `squares`."""
    own = np.zeros(len(squares))
    own[independent] = root[:, independent].diagonal() ** 2
    return bool(((own < _LEAST_SHARE * squares) & (own + ROUNDING * squares > negligible)).any())


def square_root(scatter: Floats) -> tuple[Floats, Any]:
    """R with `R.T @ R == scatter`, of as many rows as its rank; and the columns that span it.

    Those columns, in that order, are a triangular matrix.
    """
    norms = np.sqrt(scatter.diagonal().clip(0))
    divisors = np.where(norms > 0, norms, 1)
    # Cholesky with pivoting stops at the rank. Equal norms keep a small column from being lost.
    factor, pivots, rank, _ = dpstrf(scatter / np.outer(divisors, divisors), tol=ROUNDING)
    return np.triu(factor[:rank])[:, pivots.argsort()] * norms, pivots[:rank] - 1
