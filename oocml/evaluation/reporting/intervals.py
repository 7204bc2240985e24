"""The uncertainty of a score: from its folds or, for a single split, from blocks of its rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit
from scipy.stats import kurtosis

from oocml.splitting.rowsets import Fold
from oocml.warning_filters import caught_warnings

_FROM_FOLDS = (
    "Each interval is a 95% t interval over the folds. Its variance is corrected for overlapping "
    "training sets, as s² · (1/folds + test rows/training rows) (Nadeau and Bengio, 2003)."
)
_FROM_BLOCKS = (
    "Each interval is a 95% t interval from a jackknife over {}, and std is the score's standard "
    "error. It holds for the model as fitted, and leaves out the variation from training and {}."
)
_BLOCKS = {
    "random": ("{} random blocks of the test rows", "any dependence between rows"),
    "groups": ("{} blocks of whole groups", "any dependence between groups, such as in time"),
    "time": ("{} stretches of time", "any dependence between stretches, such as a lasting drift"),
}
_UNDEFINED = (
    "A score has no interval if its scorer takes the model rather than its predictions, if it is a "
    "maximum, or if it is undefined without one of the blocks."
)
_NO_BLOCKS = (
    "This single split gives no interval. That needs a scorer that works from predictions, and "
    "test rows of several groups or times if the data has those. Several folds always give one."
)


def held_out_ratio(folds: Sequence[Fold]) -> float:
    return sum(fold.test.size for fold in folds) / sum(fold.train.size for fold in folds)


@dataclass(frozen=True)
class Scores:
    """A row for each of several scores, which were all taken on the same folds."""

    by_fold: NDArray[Any]
    left_out: NDArray[Any]  # for a single split, the score without each block of its test rows
    ratio: float  # of test rows to training rows
    blocks: str | None  # the kind of those blocks

    @classmethod
    def of(
        cls, by_fold: Any, left_out: Sequence[Sequence[float]], ratio: float, blocks: str | None
    ) -> Scores:
        """A score whose entry in `left_out` is empty or absent gets no interval from blocks."""
        padded = np.full((len(by_fold), max(map(len, left_out), default=0)), np.nan)
        for row, own in enumerate(left_out):
            padded[row, : len(own)] = own
        return cls(np.array(by_fold), padded, ratio, blocks)

    def minus(self, row: Any) -> Scores:
        """The paired differences from one of the scores."""
        by_fold, left_out = self.by_fold, self.left_out
        return replace(self, by_fold=by_fold - by_fold[row], left_out=left_out - left_out[row])

    def spread(self) -> dict[str, NDArray[Any]]:
        """The mean, the standard deviation and the interval of each."""
        n_folds, n_blocks = self.by_fold.shape[1], self.left_out.shape[1]
        mean = self.by_fold.mean(axis=1)
        if n_folds > 1:
            std = self.by_fold.std(axis=1)
            variance = self.by_fold.var(axis=1, ddof=1) * (1 / n_folds + self.ratio)
            half = stdtrit(n_folds - 1, 0.975) * np.sqrt(variance)
        elif n_blocks:
            std = np.sqrt((n_blocks - 1) * self.left_out.var(axis=1))
            half = stdtrit(_degrees_of_freedom(self.left_out), 0.975) * std
        else:
            std = half = np.full(len(mean), np.nan)
        return {"mean": mean, "std": std, "low": mean - half, "high": mean + half}

    @property
    def method(self) -> str:
        """How the intervals were found, and what they leave out."""
        if self.by_fold.shape[1] > 1:
            return _FROM_FOLDS
        if self.blocks is None:
            return "A single split has no interval inside another run, or from an earlier release."
        if not self.left_out.size:
            return _NO_BLOCKS
        method = _FROM_BLOCKS.format(*_BLOCKS[self.blocks]).format(self.left_out.shape[1])
        return f"{method} {_UNDEFINED}" if np.isnan(self.left_out).any() else method


def _degrees_of_freedom(left_out: NDArray[Any]) -> NDArray[Any]:
    """Satterthwaite's, which are fewer where rare rows or a large group dominate the variance."""
    n = left_out.shape[1]
    with caught_warnings():  # a constant row has no kurtosis
        excess = np.fmax(kurtosis(left_out, axis=1, bias=False), 0)
    return np.asarray(2 / (2 / (n - 1) + excess / n))
