"""The uncertainty of a cross-validated score."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from oocml.splitting.rowsets import Fold

METHOD = (
    "low and high bound a 95% t interval for the mean. Its variance is corrected for overlapping "
    "training sets, as s² · (1/folds + test rows/training rows) (Nadeau and Bengio, 2003)."
)


def held_out_ratio(folds: Sequence[Fold]) -> float:
    return sum(fold.test.size for fold in folds) / sum(fold.train.size for fold in folds)


def spread_of(scores: NDArray[Any], ratio: float) -> dict[str, NDArray[Any]]:
    """The mean, standard deviation and interval of each row. `scores` has a column per fold."""
    n_folds, mean, std = scores.shape[1], scores.mean(axis=1), scores.std(axis=1)
    half = np.full(len(scores), np.nan)
    if n_folds > 1:
        variance = scores.var(axis=1, ddof=1) * (1 / n_folds + ratio)
        half = stdtrit(n_folds - 1, 0.975) * np.sqrt(variance)
    return {"mean": mean, "std": std, "low": mean - half, "high": mean + half}
