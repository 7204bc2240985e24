"""The forms in which a batch's Hessian is summed, from the largest to the smallest."""

from __future__ import annotations

import math
from enum import Enum, auto
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.matrix import DesignMatrix
from oocml.learners.models.optimum.storage import WIDEST_MATRIX

_MOST_COUPLED = 1024  # the most coefficients in a full Hessian of several classes
_FEW_CLASSES = 10  # more have too many pairs for a call each
_FEW_PRODUCTS = 1024  # of two entries of a row
_ROWS_AT_ONCE = 512


class HessianForm(Enum):
    FULL = auto()  # coefficients × coefficients
    BY_CLASS = auto()  # features × features, and classes × features
    DIAGONAL = auto()


def choose_form(n_outputs: int, n_features: int, max_bytes: float) -> HessianForm:
    """The largest form of Hessian whose matrices each fit in `max_bytes`."""
    side = min(WIDEST_MATRIX, (max_bytes / 8) ** 0.5)
    if n_outputs * (n_features + 1) <= (side if n_outputs == 1 else min(side, _MOST_COUPLED)):
        return HessianForm.FULL
    return HessianForm.BY_CLASS if n_features + 1 <= side else HessianForm.DIAGONAL


def is_cheap(X: Any, n_outputs: int) -> bool:
    """Whether the full Hessian of all rows costs little more than a pass without it."""
    if not sparse.issparse(X) or n_outputs > _FEW_CLASSES:
        return False
    return bool((X.nnz / X.shape[0]) ** 2 * math.comb(n_outputs + 1, 2) <= _FEW_PRODUCTS)


def full(X: DesignMatrix, centre: Array, diagonal: Array, coupling: Array) -> list[Array]:
    """Sum the full Hessian. Between outputs, a row's entries are minus products of `coupling`."""
    (n_outputs, n_rows), width = diagonal.shape, len(centre) + 1
    matrix = np.zeros((n_outputs * width, n_outputs * width))
    blocks = matrix.reshape(n_outputs, width, n_outputs, width)
    if n_outputs <= _FEW_CLASSES:
        for one, other in combinations(range(n_outputs), 2):
            block = X.sandwich(coupling[one] * coupling[other], centre)
            blocks[one, :, other] = blocks[other, :, one] = -block
    else:
        for start in range(0, n_rows, _ROWS_AT_ONCE):
            rows = np.arange(start, min(n_rows, start + _ROWS_AT_ONCE))
            dense = X.take(rows).dense(centre)
            products = coupling.T[rows, :, None].astype(X.dtype) * dense[:, None]
            products = products.reshape(len(rows), -1)
            matrix -= products.T @ products
    for output, weights in enumerate(diagonal):
        blocks[output, :, output] = X.sandwich(weights, centre)
    return [matrix]


def by_class(X: DesignMatrix, centre: Array, diagonal: Array) -> list[Array]:
    """The sum of the classes' own blocks; and each class's weighted sum of rows, and of weights."""
    sums = X.transpose_matvec(diagonal[None].astype(X.dtype, copy=False), centre[None])[0]
    return [X.sandwich(diagonal.sum(axis=0), centre), sums, sums[:, -1:].copy()]
