"""The three products that a solver needs, of features that are centred and have an intercept."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.storage import Dense, Sparse, Storage, columns_in_use, with_ones
from oocml.sources.batches import to_numpy


class DesignMatrix:
    """X less a centre, with a column of ones after it. Each model has its own centre.

    Centring is folded into the weights, which would cancel the digits of a column that lies far
    from zero. So if X `is_far`, it is first shifted, once for all models.

    Of sparse data with fewer entries than columns, only the `columns` in use are kept, with those
    that are `centred`.
    """

    columns: Array | None = None
    shift: Array

    def __init__(self, X: Storage, dtype: np.dtype[Any], centred: Array, is_far: bool) -> None:
        X, self.dtype = X.astype(dtype), dtype
        if X.is_wide and X.values.nnz < X.shape[1]:
            X, self.columns = _narrowed(X.values, centred)
        self.X, self.shift = X.shifted() if is_far else (X, np.zeros(X.shape[1]))
        self.vector_bytes = max(X.shape) * dtype.itemsize
        self.dense_bytes = X.values.nbytes if isinstance(X, Dense) else 0

    @cached_property
    def _squares(self) -> Storage:
        return self.X.squared()

    def matvec(self, coef: Array, intercept: Array, centre: Array) -> Array:
        """Raw predictions (models, outputs, rows), from `coef` (models, outputs, columns)."""
        intercept = intercept[..., None] + coef @ (self.shift - centre)[..., None]
        flat = coef.reshape(intercept.size, -1).astype(self.dtype, copy=False)
        raw: Array = np.ascontiguousarray(self.X.times(flat)).reshape(*coef.shape[:2], -1)
        raw += intercept.astype(self.dtype)
        return raw

    def transpose_matvec(self, values: Array, centre: Array) -> Array:
        """Multiply (models, outputs, rows) by X, giving (models, outputs, columns + intercept)."""
        totals = values.sum(axis=-1, keepdims=True).astype(float)
        sums = self.X.transposed_times(values.reshape(totals.size, -1))
        sums = sums.reshape(*values.shape[:2], -1) + totals * (self.shift - centre)[:, None]
        return np.concatenate([sums, totals], axis=-1)

    def sandwich(self, weights: Array, centre: Array) -> Array:
        """Xᵀ diag(weights) X, for one model."""
        return self.X.sandwich(weights, self.shift - centre)

    def sandwich_diagonal(self, weights: Array, centre: Array) -> list[Array]:
        """The diagonal of `sandwich` and its last row, for weights (models, outputs, rows)."""
        offset, weights = (self.shift - centre)[:, None], weights.astype(self.dtype, copy=False)
        last = self.transpose_matvec(weights, centre)
        sums, totals = last[..., :-1], last[..., -1:]
        squares = self._squares.transposed_times(weights.reshape(totals.size, -1))
        squares = squares.reshape(sums.shape) + offset * (2 * sums - offset * totals)
        return [np.concatenate([np.maximum(squares, 0), totals], axis=-1), last]

    def dense(self, centre: Array) -> Array:
        return with_ones(to_numpy(self.X.matrix()), self.shift - centre)

    def take(self, rows: Array) -> DesignMatrix:
        taken = DesignMatrix(self.X.take(rows), self.dtype, np.arange(0), is_far=False)
        taken.shift = self.shift
        return taken


def _narrowed(X: Any, also: Array) -> tuple[Storage, Array]:
    used = columns_in_use(X)
    used[also] = True
    columns = np.flatnonzero(used)
    place = np.empty(X.shape[1], X.indices.dtype)
    place[columns] = np.arange(len(columns))
    shape = X.shape[0], len(columns)
    return Sparse(sparse.csr_array((X.data, place[X.indices], X.indptr), shape)), columns
