"""The forms in which a batch's Hessian is summed, from the largest to the smallest."""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.matrix import WIDEST_MATRIX, DesignMatrix

_MOST_COUPLED = 1024  # the most coefficients in a full Hessian of several classes
_ROWS_AT_ONCE = 512


class HessianForm(Enum):
    FULL = auto()  # coefficients × coefficients
    KRONECKER = auto()  # features × features, and classes × classes
    DIAGONAL = auto()


def choose_form(n_outputs: int, n_features: int, max_bytes: float) -> HessianForm:
    """The largest form of Hessian whose matrices each fit in `max_bytes`."""
    side = min(WIDEST_MATRIX, (max_bytes / 8) ** 0.5)
    if n_outputs * (n_features + 1) <= (side if n_outputs == 1 else min(side, _MOST_COUPLED)):
        return HessianForm.FULL
    return HessianForm.KRONECKER if max(n_outputs, n_features + 1) <= side else HessianForm.DIAGONAL


def full(
    X: DesignMatrix, centre: Array, rows: Array, diagonal: Array, coupling: Array
) -> list[Array]:
    """Sum the full Hessian. Between outputs, a row's entries are minus products of `coupling`."""
    n_outputs, width = len(diagonal), len(centre) + 1
    matrix = np.zeros((n_outputs * width, n_outputs * width))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        products = coupling.T[some, :, None].astype(X.dtype) * X.dense(centre, rows[some])[:, None]
        products = products.reshape(len(products), -1)
        matrix -= products.T @ products
    blocks = matrix.reshape(n_outputs, width, n_outputs, width)
    for output, weights in enumerate(diagonal):
        blocks[output, :, output] = X.sandwich(weights, centre, rows)
    return [matrix]


def kronecker(
    X: DesignMatrix, centre: Array, rows: Array, diagonal: Array, coupling: Array
) -> list[Array]:
    by_class = -coupling @ coupling.T
    np.fill_diagonal(by_class, diagonal.sum(axis=1))
    return [X.sandwich(diagonal.sum(axis=0), centre, rows), by_class.astype(float)]
