"""Products of a wide X with a few directions. Sparse X stays sparse, even if it is centred."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.sources.batches import Rows, is_sparse
from oocml.statistics.columns import Accepts, ColumnStatistic, Matrix
from oocml.statistics.moments import Moments

_ALL = slice(None)


@dataclass(eq=False)
class Directions:
    """The columns of a matrix that has a row for each feature, or else for each of `rows`."""

    matrix: NDArray[Any]
    mean: NDArray[Any] | None = None  # this is subtracted from X
    rows: Rows | None = None  # sorted

    @cached_property
    def of_mean(self) -> Any:
        return 0 if self.mean is None else self.mean @ self.matrix


class GramProduct(ColumnStatistic):
    """XᵀX times directions among the features; or Xᵀ times directions among the rows."""

    columns: Any = _ALL  # the features that `sums` covers, since a sparse batch may have few
    sums: Any = None
    totals: Any = 0.0  # if sparse X is to be centred, the column sums of what Xᵀ multiplies

    def __init__(self, directions: Directions) -> None:
        super().__init__(Accepts(nan=False))
        self.directions = directions

    @property
    def product(self) -> NDArray[Any]:
        mean = self.directions.mean
        if mean is None or not np.ndim(self.totals):
            return np.asarray(self.sums)
        return np.asarray(self.sums - np.outer(mean, self.totals.astype(mean.dtype)))

    def add(self, batch: FoldBatch) -> None:
        X, directions, columns = self.matrix_of(batch), self.directions, _ALL
        self.width, is_centred = X.shape[1], directions.mean is not None
        if is_centred and not is_sparse(X):
            X = X - directions.mean
        if directions.rows is not None:
            factor = directions.matrix[directions.rows.searchsorted(batch.rows)]
        else:
            factor = X @ directions.matrix
            factor -= directions.of_mean if is_sparse(X) else 0
        if is_sparse(X):
            self.totals = self.totals + (factor.sum(axis=0, dtype=float) if is_centred else 0)
            X, columns = _without_empty_columns(X)
        if self.sums is None:
            self.columns, self.sums = columns, X.T @ factor
        else:
            self._accumulate(columns, X.T @ factor)

    def merge(self, other: Self) -> None:
        super().merge(other)
        if other.sums is not None:
            self.width, self.totals = other.width, self.totals + other.totals
            self._accumulate(other.columns, other.sums)

    def _accumulate(self, columns: Any, sums: NDArray[Any]) -> None:
        if self.sums is None or not isinstance(self.columns, slice):
            whole = np.zeros((self.width, sums.shape[1]), sums.dtype)
            if self.sums is not None:
                whole[self.columns] = self.sums
            self.columns, self.sums = _ALL, whole
        self.sums[columns] += sums


def _without_empty_columns(X: Matrix) -> tuple[Matrix, Any]:
    if X.nnz > 16 * X.shape[1]:  # then the product costs far more than its size
        return X, _ALL
    is_used = np.zeros(X.shape[1], bool)
    is_used[X.indices] = True
    columns, numbers = np.flatnonzero(is_used), is_used.cumsum(dtype=X.indices.dtype) - 1
    return type(X)((X.data, numbers[X.indices], X.indptr), (X.shape[0], len(columns))), columns


class ProjectedMoments(Moments):
    """The moments of X, and those of its product with some directions."""

    def __init__(self, directions: Directions) -> None:
        super().__init__(Accepts(nan=False))
        self.directions, self.projected = directions, Moments()

    def add_matrix(self, X: Matrix, weights: NDArray[Any] | None = None) -> None:
        super().add_matrix(X)
        self.projected.add_matrix(X @ self.directions.matrix)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.projected.merge(other.projected)
