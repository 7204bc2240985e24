"""Sampling rows so that rare values are kept, with weights that undo the preference."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from oocml.sources.batches import Rows, with_values
from oocml.splitting.subsets import random_keys

Floats = NDArray[np.floating[Any]]


def rarity(X: Any) -> Floats:
    """The sum of the squares of each row's shares in the columns' variances.

    It is about 1 for the only row of a one-hot level, or for an outlier, and about 0 for most.
    """
    if sparse.issparse(X):
        squares = np.square(X.data, dtype=float)
        totals = np.bincount(X.indices, squares, X.shape[1])
        squares *= squares
        return np.asarray(with_values(X, squares) @ np.where(totals > 0, totals, 1) ** -2.0)
    ones = np.ones(len(X), X.dtype)  # np.dot lets other threads run, while @ may hold the GIL
    shares = X - np.dot(ones, X) / len(X)
    shares *= shares
    totals = np.dot(ones, shares)
    if X.dtype == np.float32 and np.isinf(totals).any():  # the squares have overflowed
        return rarity(X.astype(float))
    totals[totals == 0] = 1
    if not 1e-10 < totals.min(initial=1) <= totals.max(initial=1) < 1e15:  # too far to square again
        shares /= totals
        totals[:] = 1
    shares *= shares
    return np.asarray(np.dot(shares, totals**-2), float)


def draw(
    rows: Rows, rate: float, importance: Floats | float, rarities: Floats, seed: int
) -> tuple[Rows, Floats]:
    """Draw about `rate` of a batch's rows. Return their positions and their weights.

    `importance` has a mean of about 1. Rare rows add at most half as many again.
    """
    quota = rate * len(rows) / 2
    chance = np.minimum(1, rate * importance + rarities * (quota / max(quota, rarities.sum())))
    places = np.flatnonzero(random_keys(rows, seed) >> np.uint64(11) < chance * 2.0**53)
    return places, 1 / chance[places]
