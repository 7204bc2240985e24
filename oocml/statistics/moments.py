"""Means, variances, covariances and extremes of columns."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oocml.sources.batches import is_sparse, to_numpy
from oocml.statistics.columns import ColumnStatistic, Matrix
from oocml.statistics.scatter import scatter_of


class Moments(ColumnStatistic):
    """The count, mean and variance of each column, in double precision. An empty one has zeros."""

    checks_itself = True
    count: Any = 0  # the number of values, or their total weight
    mean: Any = 0.0
    squares: Any = 0.0  # the sum of squared deviations from the mean

    @property
    def variance(self) -> Any:
        return self.squares / np.where(self.count, self.count, np.nan)

    def update(self, count: Any, mean: Any, squares: Any) -> None:
        """Take in the moments of other rows, by the pairwise update of Chan, Golub and LeVeque."""
        total, shift = self.count + count, mean - self.mean
        share = count / np.where(total, total, 1)
        self.squares = self.squares + squares + self._product(shift * self.count * share, shift)
        self.count, self.mean = total, self.mean + shift * share

    def _product(self, first: Any, second: Any) -> Any:
        return first * second

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.update(other.count, other.mean, other.squares)

    def add_matrix(self, X: Matrix, weights: NDArray[Any] | None = None) -> None:
        if is_sparse(X):
            self._add_sparse(X.tocsr(), np.ones(X.shape[0], int) if weights is None else weights)
            return
        values, missing = X.astype(np.float64), None
        count = np.full(X.shape[1], len(X) if weights is None else weights.sum())
        with np.errstate(invalid="ignore"):
            sums = _sum(values, weights)
        if not np.isfinite(sums).all():
            missing = np.isnan(self.checked(X))
            values[missing] = 0
            count, sums = _sum(~missing, weights), _sum(values, weights)
        mean = sums / np.where(count, count, 1)
        values -= mean
        if missing is not None:
            values[missing] = 0
        weighted = values if weights is None else values * weights[:, None]
        self.update(count, mean, np.einsum("ij,ij->j", weighted, values))

    def _add_sparse(self, X: Matrix, weights: NDArray[Any]) -> None:
        width, of_entry = X.shape[1], weights.repeat(np.diff(X.indptr))
        missing = np.isnan(X.data)
        count = weights.sum() - np.bincount(X.indices[missing], of_entry[missing], width)
        columns, values, of_entry = X.indices[~missing], X.data[~missing], of_entry[~missing]
        mean = np.bincount(columns, values * of_entry, width) / np.where(count, count, 1)
        zeros = count - np.bincount(columns, of_entry, width)
        squares = np.bincount(columns, (values - mean[columns]) ** 2 * of_entry, width)
        self.update(count.astype(weights.dtype), mean, squares + zeros * mean**2)


def _sum(values: NDArray[Any], weights: NDArray[Any] | None) -> Any:
    return values.sum(axis=0) if weights is None else weights @ values


class Covariance(Moments):
    """Moments whose `squares` are a matrix: the products of every two columns' deviations."""

    checks_itself = False

    def _product(self, first: Any, second: Any) -> Any:
        return np.outer(first, second)

    def add_matrix(self, X: Matrix, weights: NDArray[Any] | None = None) -> None:
        found = scatter_of(X, weights)
        self.update(found.weight, found.origin + found.mean, found.squares)


class Extremes(ColumnStatistic):
    """The least and the greatest value of each column; NaN for one without values."""

    least: Any = np.nan
    most: Any = np.nan

    def add_matrix(self, X: Matrix, weights: NDArray[Any] | None = None) -> None:
        if is_sparse(X):
            self._update(to_numpy(X.nanmin(axis=0)).ravel(), to_numpy(X.nanmax(axis=0)).ravel())
        else:
            self._update(np.fmin.reduce(X), np.fmax.reduce(X))

    def merge(self, other: Self) -> None:
        super().merge(other)
        self._update(other.least, other.most)

    def _update(self, least: Any, most: Any) -> None:
        self.least, self.most = np.fmin(self.least, least), np.fmax(self.most, most)


class MomentsAndExtremes(Moments, Extremes):
    checks_itself = False

    def add_matrix(self, X: Matrix, weights: NDArray[Any] | None = None) -> None:
        Moments.add_matrix(self, X, weights)
        Extremes.add_matrix(self, X)
