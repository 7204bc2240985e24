"""A matrix times a few vectors, in the form that BLAS or SciPy computes soonest."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from oocml.learners.models.optimum.losses import Array

_FEW_VECTORS = 4
# OpenBLAS first copies the operands of a product with more multiplications than this. With few
# vectors the copy takes longer than the arithmetic, so X is multiplied in blocks below that size.
_SMALL_PRODUCT = 1_000_000
_LEAST_BLOCK, _MOST_VECTORS = 128, 12


def product(X: Any, vectors: Array, *, is_compiled: bool = False) -> Array:
    """X times each row of `vectors`, as the rows of the result."""
    if is_compiled and 1 < len(vectors) <= _MOST_VECTORS and vectors.dtype == X.dtype:
        return _by_pairs(X, vectors)
    if sparse.issparse(X):
        is_few = len(vectors) <= _FEW_VECTORS  # SciPy is quicker with those one by one
        return np.array([X @ each for each in vectors]) if is_few else (X @ vectors.T).T
    block = _SMALL_PRODUCT // (len(vectors) * min(X.shape))
    if not 1 < len(vectors) <= _MOST_VECTORS or block < _LEAST_BLOCK:
        whole: Array = np.dot(vectors, X.T)  # with a small result, @ would hold the GIL
        return whole
    return (_by_rows if X.shape[0] >= X.shape[1] else _by_columns)(X, vectors, block)


def _by_pairs(X: Any, vectors: Array) -> Array:
    from oocml.learners.compiled import compiler, csr

    kernel = csr.times_pair if X.format == "csr" else csr.transposed_times_pair
    data, indices, indptr = map(compiler.flat, (X.data, X.indices, X.indptr))
    result = np.empty((len(vectors), X.shape[0]), X.dtype)
    for start in range(0, len(vectors), 2):
        pair, sums = [start, min(start + 1, len(vectors) - 1)], np.zeros(2 * X.shape[0], X.dtype)
        kernel(data, indices, indptr, np.column_stack([vectors[n] for n in pair]).ravel(), sums)
        result[pair] = sums.reshape(-1, 2).T
    return result


def _by_rows(X: Array, vectors: Array, block: int) -> Array:
    columns, stop = np.ascontiguousarray(vectors.T), len(X) - len(X) % block
    blocks = X[:stop].reshape(-1, block, X.shape[1]) @ columns
    return np.concatenate([blocks.reshape(stop, len(vectors)).T, (X[stop:] @ columns).T], axis=1)


def _by_columns(X: Array, vectors: Array, block: int) -> Array:
    rows, stop = X.T, X.shape[1] - X.shape[1] % block
    pieces = vectors[:, :stop].reshape(len(vectors), -1, block).swapaxes(0, 1)
    blocks = pieces @ rows[:stop].reshape(-1, block, len(X))
    total: Array = blocks.sum(axis=0) + np.dot(vectors[:, stop:], rows[stop:])
    return total
