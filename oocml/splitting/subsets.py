"""Sets of rows within a set."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.loading.permutation import scramble
from oocml.sources.base import blocks
from oocml.sources.batches import Rows, is_increasing
from oocml.splitting.rowsets import Joined, Others, RowSet, from_indices

_BUCKET_BITS = np.uint64(48)


def random_keys(rows: Rows, seed: int) -> NDArray[np.uint64]:
    """A random key for each row. The rows with the smallest keys are a uniform sample."""
    key = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return scramble(rows.astype(np.uint64) ^ key)


class Drawn(RowSet):
    """The rows of a set whose random keys are at most `highest`."""

    def __init__(self, parent: RowSet, seed: int, highest: np.uint64) -> None:
        self.n, self.parent, self.seed, self.highest = parent.n, parent, seed, highest

    def __eq__(self, other: object) -> bool:
        # By value, so that folds which draw from one part share its statistics.
        return isinstance(other, Drawn) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[Any, ...]:
        return self.parent, self.seed, self.highest

    def count(self, rows: Rows) -> NDArray[Any]:
        found: NDArray[Any] = self.parent.count(rows) * (
            random_keys(rows, self.seed) <= self.highest
        )
        return found


def with_share(parent: RowSet, share: float, seed: int) -> RowSet:
    """A random sample of about this share of the rows. A union's sample is that of its parts."""
    return Drawn(parent, seed, np.uint64(int(share * 2**64))) if share < 1 else parent


def random_subsets(parent: RowSet, sizes: Sequence[int], seed: int) -> list[RowSet]:
    """Uniform samples of these sizes, each within the larger ones, with no state for each row."""

    def all_keys() -> Any:
        return (random_keys(rows[parent.places(rows)], seed) for rows in blocks(parent.n))

    ends = sum(
        np.bincount((keys >> _BUCKET_BITS).astype(int), minlength=1 << 16) for keys in all_keys()
    )
    ends = np.cumsum(ends)
    buckets = np.searchsorted(ends, sizes)
    near = [keys[np.isin(keys >> _BUCKET_BITS, buckets.astype(np.uint64))] for keys in all_keys()]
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


class Nesting:
    """Turns sets of positions among a parent's rows into sets of rows, and caches the results."""

    def __init__(self, parent: RowSet) -> None:
        self.parent, self.indices = parent, parent.indices()
        self.is_sorted = is_increasing(self.indices)
        self.made: dict[RowSet, RowSet] = {}

    def of(self, inner: RowSet) -> RowSet:
        if inner in self.made:
            return self.made[inner]
        if self.is_sorted and isinstance(inner, Others):
            rows: RowSet = Within(self.parent, self.of(inner.excluded), inverted=True)
            rows.size = inner.size
        elif isinstance(inner, Joined):
            rows = Joined([self.of(part) for part in inner.parts])
        else:
            rows = from_indices(self.parent.n, self.indices[inner.indices()])
        return self.made.setdefault(inner, rows)


def stratified_subset(
    parent: RowSet, size: int, codes: NDArray[Any], n_classes: int, seed: int
) -> RowSet:
    """A sample with each class's share, and at least one row of it. `codes` covers all rows."""
    counts = np.zeros(n_classes, np.int64)
    for rows in blocks(parent.n):
        counts += np.bincount(codes[rows[parent.places(rows)]], minlength=n_classes)
    present = np.minimum(counts, 1)
    shares = (counts - present) * max(0, size - present.sum()) / max(1, (counts - present).sum())
    quotas = present + np.diff(np.round(np.cumsum(shares)), prepend=0).astype(np.int64)

    def with_smallest_keys(copies: Rows) -> Rows:
        copies = copies[np.lexsort((random_keys(copies, seed), codes[copies % parent.n]))]
        classes = codes[copies % parent.n]
        ranks = np.arange(len(copies)) - np.searchsorted(classes, classes)
        kept: Rows = copies[ranks < quotas[classes]]
        return kept

    chosen = np.arange(0)
    for rows in blocks(parent.n):
        members = rows[parent.places(rows)]
        # Each further copy of a row is numbered `n` higher, so that it is drawn by itself.
        copies = members + parent.n * (np.arange(len(members)) - members.searchsorted(members))
        chosen = np.concatenate([chosen, copies])
        chosen = with_smallest_keys(chosen) if len(chosen) > 2 * size else chosen
    return from_indices(parent.n, np.sort(with_smallest_keys(chosen) % parent.n))
