"""A uniform sample: the rows with the smallest random keys."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.sources.batches import Batch, concat, nbytes, take
from oocml.splitting.subsets import random_keys


class Sample(Statistic):
    """A uniform sample of as many rows as the allowance holds, with these fields beside X."""

    def __init__(self, seed: int, allowance: int, fields: frozenset[str]) -> None:
        self.seed, self.allowance, self.fields = seed, allowance, fields
        self.kept: list[dict[str, Batch]] = []
        self.size, self.held = 0, 0
        self.highest: Any = np.iinfo(np.uint64).max

    @property
    def batch(self) -> FoldBatch:
        """The sample, in the order of its rows."""
        (kept,) = self.kept
        return FoldBatch(kept["rows"], kept["X"], kept.get("y"), {n: kept[n] for n in self.fields})

    def add(self, batch: FoldBatch) -> None:
        piece = {name: batch.y if name == "y" else batch.fields[name] for name in self.fields}
        piece.update(X=batch.X, rows=batch.rows, keys=random_keys(batch.rows, self.seed))
        # Half the allowance, since the sample is copied when it is cut back.
        self.size = self.size or max(1, self.allowance // 2 * len(batch.rows) // nbytes(piece))
        self.kept.append(piece)

    def merge(self, other: Self) -> None:
        # A sample that was cut back knows nothing of its rows with higher keys.
        self.size, self.highest = self.size or other.size, min(self.highest, other.highest)
        for piece in other.kept:
            self.kept.append(take(piece, np.flatnonzero(piece["keys"] <= self.highest)))
            self.held += len(self.kept[-1]["keys"])
        if self.held > 1.25 * self.size:
            self.compact()

    def compact(self) -> None:
        whole, self.kept = concat(self.kept), []
        n_known = np.count_nonzero(whole["keys"] <= self.highest)
        lowest = np.argsort(whole["keys"], kind="stable")[: min(self.size, n_known)]
        if len(lowest) < n_known:
            self.highest = whole["keys"][lowest[-1]]
        self.kept = [take(whole, lowest[np.argsort(whole["rows"][lowest], kind="stable")])]
        self.held = len(lowest)
