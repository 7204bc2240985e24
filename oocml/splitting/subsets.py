"""Sets of rows within a set."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.loading.permutation import scramble
from oocml.sources.base import blocks
from oocml.sources.batches import Rows
from oocml.splitting.rowsets import RowSet

_BUCKET_BITS = np.uint64(48)


def random_keys(rows: Rows, seed: int) -> NDArray[np.uint64]:
    """A lot for each row. The rows with the lowest lots are a uniform sample."""
    key = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return scramble(rows.astype(np.uint64) ^ key)


class Drawn(RowSet):
    """The rows of a set whose lots are at most `highest`."""

    def __init__(self, parent: RowSet, seed: int, highest: np.uint64) -> None:
        self.n, self.parent, self.seed, self.highest = parent.n, parent, seed, highest

    def count(self, rows: Rows) -> NDArray[Any]:
        found: NDArray[Any] = self.parent.count(rows) * (random_keys(rows, self.seed) <= self.highest)
        return found


def random_subsets(parent: RowSet, sizes: Sequence[int], seed: int) -> list[RowSet]:
    """Uniform samples of these sizes, each within the larger ones, with no state for each row."""

    def all_lots() -> Any:
        return (random_keys(rows[parent.places(rows)], seed) for rows in blocks(parent.n))

    ends = sum(
        np.bincount((lots >> _BUCKET_BITS).astype(int), minlength=1 << 16) for lots in all_lots()
    )
    ends = np.cumsum(ends)
    buckets = np.searchsorted(ends, sizes)
    near = [lots[np.isin(lots >> _BUCKET_BITS, buckets.astype(np.uint64))] for lots in all_lots()]
    ordered = np.sort(np.concatenate(near))
    subsets: list[RowSet] = []
    for size, bucket in zip(sizes, buckets.tolist(), strict=True):
        if size >= parent.size:
            subsets.append(parent)
        else:
            within = ordered[ordered >> _BUCKET_BITS == bucket]
            subsets.append(Drawn(parent, seed, within[size - 1 - ends[bucket]]))
    return subsets


class Within(RowSet):
    """The rows of a set that are in another too; or, `inverted`, those that are not."""

    def __init__(self, parent: RowSet, other: RowSet, *, inverted: bool = False) -> None:
        self.n, self.parent, self.other, self.inverted = parent.n, parent, other, inverted

    def count(self, rows: Rows) -> NDArray[Any]:
        found: NDArray[Any] = self.parent.count(rows) * (self.other.has(rows) != self.inverted)
        return found
