"""A binary model's scores as counts in a few thousand bins, which keep the shape of its curves."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sources.base import Mask

_MOST_EDGES = 2048  # for each class


def bin_edges(is_positive: Mask, scores: NDArray[Any]) -> NDArray[np.float64]:
    """Edges that give some scores of each class a bin of their own.

    Where a class is rare, all of its scores get one, and no order between the classes is lost.
    """
    sides = (scores[~is_positive], scores[is_positive])
    chosen = np.concatenate([side[:: len(side) // _MOST_EDGES + 1] for side in sides], dtype=float)
    return np.unique(np.r_[-np.inf, chosen, np.nextafter(chosen, np.inf), np.inf])


def rank_counts(
    is_positive: Mask, scores: NDArray[Any], weights: Any, edges: NDArray[np.float64]
) -> NDArray[Any]:
    """The weight in each bin: a row for the negative class, and one for the positive."""
    return np.array(
        [
            np.histogram(scores[side], edges, weights=None if weights is None else weights[side])[0]
            for side in (~is_positive, is_positive)
        ]
    )


def area_under_roc(counts: NDArray[Any]) -> float:
    negatives, positives = counts / counts.sum(axis=1, keepdims=True)
    return float(positives @ (negatives.cumsum() - negatives / 2))


def average_precision(counts: NDArray[Any]) -> float:
    positives, found = counts[1, ::-1], counts[:, ::-1].cumsum(axis=1)
    false, true = found[:, positives > 0]
    return float(positives[positives > 0] @ (true / (true + false)) / positives.sum())


def as_weighted_rows(counts: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The labels (0 or 1), scores (from 0 to 1) and weights of rows that have these counts."""
    labels, bins = np.nonzero(counts)
    return labels, bins / counts.shape[1], counts[labels, bins]
