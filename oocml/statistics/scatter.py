"""The scatter matrix of some rows: the weighted products of their columns' deviations."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg.blas import dger

from oocml.sources.batches import is_sparse, to_numpy
from oocml.statistics.columns import Matrix

Floats = NDArray[np.float64]

_BLOCK_ROWS = 1024  # few enough for their float64 copy to stay in the processor's cache


class Scatter(NamedTuple):
    """The scatter of the columns [X, targets], without the products of one target and another.

    It is measured from one of the rows, `origin`, so that a large mean loses no digits.
    """

    weight: Any
    origin: Floats
    mean: Floats  # relative to the origin
    squares: Floats  # with a row for each column, and a column for each of X's
    target_squares: Floats

    def merged(self, other: Scatter) -> Scatter:
        """The scatter of the rows of both. It overwrites this one's `squares`."""
        shift, d = other.origin - self.origin + other.mean - self.mean, self.squares.shape[1]
        share = other.weight / (self.weight + other.weight)
        squares = np.add(self.squares, other.squares, out=self.squares)
        return Scatter(
            self.weight + other.weight,
            self.origin,
            self.mean + share * shift,
            _add_outer(squares, self.weight * share * shift, shift[:d]),
            self.target_squares + other.target_squares + self.weight * share * shift[d:] ** 2,
        )


def scatter_of(X: Matrix, weights: Floats | None, targets: Matrix = None) -> Scatter:
    """The scatter of a batch, in double precision. NaN and infinity propagate."""
    n, d = X.shape
    targets = np.empty((n, 0)) if targets is None else targets
    weight, width = n if weights is None else weights.sum(), d + targets.shape[1]
    sums, products, squares = np.zeros(width), np.zeros((width, d)), np.zeros(width - d)
    size = n if is_sparse(X) else max(_BLOCK_ROWS, 2 * d)
    with np.errstate(invalid="ignore", over="ignore"):
        x_origin, y_origin = _origin(X, weights), _origin(targets, weights)
        for rows in (slice(start, start + size) for start in range(0, n, size)):
            roots = None if weights is None else np.sqrt(weights[rows])
            x = _deviations(X if n <= size else X[rows], x_origin, roots)
            y = _deviations(targets[rows], y_origin, roots)
            roots = np.ones(x.shape[0]) if roots is None else roots
            sums[:d] += roots @ x
            sums[d:] += roots @ y
            products[:d] += to_numpy(x.T @ x)
            products[d:] += to_numpy(y.T @ x)
            squares += (y * y).sum(axis=0) if is_sparse(y) else np.einsum("ij,ij->j", y, y)
        mean = sums / (weight or 1)
        products, squares = _add_outer(products, -sums, mean[:d]), squares - sums[d:] * mean[d:]
    return Scatter(weight, np.concatenate([x_origin, y_origin]), mean, products, squares)


def _add_outer(matrix: Floats, left: Floats, right: Floats) -> Floats:
    """Add an outer product in place, without building it."""
    return np.asarray(dger(1.0, right, left, a=matrix.T, overwrite_a=True).T)


def _origin(matrix: Matrix, weights: Floats | None) -> Floats:
    """The heaviest row. A sparse column that is mostly 0 has its origin there, and stays sparse."""
    heaviest = 0 if weights is None else int(weights.argmax())
    row: Floats = to_numpy(matrix[heaviest : heaviest + 1])[0].astype(np.float64)
    if not is_sparse(matrix):
        return row
    weights = np.ones(matrix.shape[0]) if weights is None else weights
    return np.where(weights @ (matrix != 0) > weights.sum() / 2, row, 0)


def _deviations(block: Matrix, origin: Floats, factors: Floats | None) -> Matrix:
    """Each row less the origin and times its factor, in double precision."""
    if not is_sparse(block):
        block = block.astype(np.float64)
        block -= origin
        return block if factors is None else np.multiply(block, factors[:, None], out=block)
    block = sparse.csr_array(block, dtype=np.float64)
    if origin.any():
        ones = sparse.csr_array(np.ones((block.shape[0], 1)))
        block = block - ones @ sparse.csr_array(origin[None])
    return block if factors is None else sparse.diags_array(factors) @ block
