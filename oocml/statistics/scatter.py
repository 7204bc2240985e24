"""The scatter matrix of one batch: the weighted products of its columns' deviations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from oocml.sources.batches import is_sparse
from oocml.statistics.columns import Matrix

Floats = NDArray[np.float64]

_BLOCK_ROWS = 1024  # few enough for their float64 copy to stay in the processor's cache


class Scatter(NamedTuple):
    """A batch's scatter about one of its rows, `origin`, so that a large mean loses no digits."""

    weight: Any
    origin: Floats
    mean: Floats  # relative to the origin
    squares: Floats


def scatter_of(matrices: Sequence[Matrix], weights: Floats | None) -> Scatter:
    """The scatter of matrices side by side, in double precision. NaN and infinity propagate."""
    weight = matrices[0].shape[0] if weights is None else weights.sum()
    with np.errstate(invalid="ignore", over="ignore"):
        origin, sums, products = (_sparse if is_sparse(matrices[0]) else _dense)(matrices, weights)
        mean = sums / (weight or 1)
        return Scatter(weight, origin, mean, products - np.outer(sums, mean))


def _dense(matrices: Sequence[Matrix], weights: Floats | None) -> tuple[Floats, Floats, Floats]:
    n, heaviest = len(matrices[0]), 0 if weights is None else weights.argmax()
    origin = np.concatenate([*(matrix[heaviest] for matrix in matrices), [0.0]])
    size = max(_BLOCK_ROWS, 2 * len(origin))
    # The products with a last column of ones are the sums.
    columns = [*matrices, np.ones((n, 1))]
    buffer, products = np.empty((min(n, size), len(origin))), np.zeros((len(origin), len(origin)))
    for start in range(0, n, size):
        rows = slice(start, start + size)
        block = np.concatenate([each[rows] for each in columns], axis=1, out=buffer[: n - start])
        block -= origin
        if weights is not None:
            block *= np.sqrt(weights[rows, None])
        products += block.T @ block
    return origin[:-1], products[-1, :-1], products[:-1, :-1]


def _sparse(matrices: Sequence[Matrix], weights: Floats | None) -> tuple[Floats, Floats, Floats]:
    matrix = sparse.hstack([sparse.csr_array(each) for each in matrices], "csr", np.float64)
    weights = np.ones(matrix.shape[0]) if weights is None else weights
    # A column that is mostly 0 has its origin there, and stays sparse.
    is_filled = weights @ (matrix != 0) > weights.sum() / 2
    origin = matrix[[weights.argmax()]].toarray()[0] * is_filled
    matrix = matrix - sparse.csr_array(np.ones((len(weights), 1))) @ sparse.csr_array(origin[None])
    return origin, weights @ matrix, (matrix.T @ (sparse.diags_array(weights) @ matrix)).toarray()
