"""The three products that a solver needs of a batch's features, dense or sparse."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.products import product
from oocml.sources.batches import take, with_values

WIDEST_MATRIX = 2048  # no features × features matrix is made for more
_FLOATS = [np.float64, np.float32]


def as_matrix(X: Any) -> Any:
    """A float array or CSR matrix, as scikit-learn would take it. It may hold NaN."""
    if sparse.issparse(X) and X.format == "csr" and X.dtype in _FLOATS and min(X.shape):
        return with_values(X, X.data, sparse.csr_array)
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in _FLOATS):
        X = check_array(X, "csr", dtype=_FLOATS, ensure_all_finite=False, input_name="X")
    return sparse.csr_array(X) if sparse.issparse(X) else X


def is_wide(X: Any) -> bool:
    return bool(sparse.issparse(X) and X.shape[1] > WIDEST_MATRIX)


class DesignMatrix:
    """X less a centre, with a column of ones after it. Each model has its own centre.

    Centring is folded into the weights, which would cancel the digits of a column that lies far
    from zero. So such columns are first shifted, once for all models.

    Of sparse data with fewer entries than columns, only the `columns` in use are kept, with those
    that are `centred`.
    """

    X: Any
    columns: Array | None = None

    def __init__(self, X: Any, dtype: np.dtype[Any], centred: Array) -> None:
        X = as_matrix(X)
        self.dtype, self.is_sparse = dtype, sparse.issparse(X)
        X = (
            with_values(X, X.data.astype(dtype, copy=False))
            if self.is_sparse
            else X.astype(dtype, copy=False)
        )
        if is_wide(X) and X.nnz < X.shape[1]:
            X, self.columns = _columns_in_use(X, centred)
        self.X, self.shift = _shift_sparse(X) if self.is_sparse else _shift_dense(X)
        self.vector_bytes: int = max(X.shape) * X.dtype.itemsize

    @cached_property
    def transposed(self) -> Any:
        X = self.X
        if not self.is_sparse:
            return X.T
        columns = sparse.csc_array(X.shape[::-1])  # `X.T` would copy a part of a buffer
        columns.data, columns.indices, columns.indptr = X.data, X.indices, X.indptr
        return columns

    @cached_property
    def _squares(self) -> Any:
        return with_values(self.transposed, self.X.data**2) if self.is_sparse else self.X.T**2

    def matvec(self, coef: Array, intercept: Array, centre: Array) -> Array:
        """Raw predictions (models, outputs, rows), from `coef` (models, outputs, columns)."""
        intercept = intercept[..., None] + coef @ (self.shift - centre)[..., None]
        flat = coef.reshape(intercept.size, -1).astype(self.dtype, copy=False)
        raw: Array = np.ascontiguousarray(product(self.X, flat)).reshape(*coef.shape[:2], -1)
        raw += intercept.astype(self.dtype)
        return raw

    def transpose_matvec(self, values: Array, centre: Array) -> Array:
        """Multiply (models, outputs, rows) by X, giving (models, outputs, columns + intercept)."""
        totals = values.sum(axis=-1, keepdims=True).astype(float)
        sums = product(self.transposed, values.reshape(totals.size, -1)).reshape(
            *values.shape[:2], -1
        )
        return np.concatenate([sums + totals * (self.shift - centre)[:, None], totals], axis=-1)

    def sandwich(self, weights: Array, centre: Array, rows: Array) -> Array:
        """Xᵀ diag(weights) X over some rows, for one model."""
        root = np.sqrt(weights).astype(self.dtype)[:, None]
        if not self.is_sparse:
            scaled = self.dense(centre, rows)
            scaled *= root
            return (scaled.T @ scaled).astype(float)
        scaled = sparse.hstack([self.X[rows].multiply(root).tocsr(), sparse.csr_array(root)])
        matrix: Array = (scaled.T @ scaled).toarray()
        offset = np.append(self.shift - centre, 0)
        matrix += np.outer(offset, matrix[-1])
        matrix += np.outer(matrix[:, -1], offset)
        return matrix

    def sandwich_diagonal(self, weights: Array, centre: Array) -> Array:
        """The diagonal of `sandwich` over all rows, for each output's weights."""
        offset, totals = self.shift - centre, weights.sum(axis=-1, keepdims=True)
        squares = product(self._squares, weights)
        if offset.any():
            squares = squares + offset * (2 * product(self.transposed, weights) + offset * totals)
        return np.hstack([np.maximum(squares, 0), totals], dtype=float)

    def dense(self, centre: Array, rows: Array) -> Array:
        X = self.X if len(rows) == self.X.shape[0] else self.X[rows]
        X = X.toarray() if self.is_sparse else X
        out: Array = np.empty((len(X), X.shape[1] + 1), self.dtype)
        np.add(X, (self.shift - centre).astype(self.dtype), out=out[:, :-1])
        out[:, -1] = 1
        return out


def _shift_dense(X: Array) -> tuple[Array, Array]:
    first = X[:16] - X[0]
    shift = X[0] + first.mean(axis=0)  # exact for a constant column
    if (np.abs(shift) <= 8 * np.abs(first).max(axis=0)).all():
        return X, np.zeros(X.shape[1])
    return X - shift, shift.astype(float)


def _shift_sparse(X: Any) -> tuple[Any, Array]:
    """Shift columns that lie far from zero. Only those that every row stores can be shifted."""
    shift, n_first = np.zeros(X.shape[1]), min(16, X.shape[0])
    stored = np.bincount(X.indices[: X.indptr[n_first]])
    if not len(always := np.flatnonzero(stored >= n_first)):
        return X, shift
    if not _shift_dense(take(X, slice(n_first))[:, always].toarray())[1].any():
        return X, shift
    X = X.copy()
    X.sum_duplicates()
    first = slice(X.indptr[1])
    shift[X.indices[first]] = X.data[first]
    shift[np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]] = 0
    if shift.any():
        X = sparse.csr_array((X.data - shift[X.indices], X.indices, X.indptr), X.shape)
    return X, shift


def _columns_in_use(X: Any, also: Array) -> tuple[Any, Array]:
    used = np.zeros(X.shape[1], bool)
    used[X.indices] = used[also] = True
    columns = np.flatnonzero(used)
    place = np.empty(X.shape[1], X.indices.dtype)
    place[columns] = np.arange(len(columns))
    shape = X.shape[0], len(columns)
    return sparse.csr_array((X.data, place[X.indices], X.indptr), shape), columns
