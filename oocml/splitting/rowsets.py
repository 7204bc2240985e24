"""The rows on one side of a split, held in far less memory than their indices."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oocml.sources.base import Mask, blocks
from oocml.sources.batches import Rows, is_increasing


class RowSet(ABC):
    """Some of `n` rows. A set is immutable, and equal only to itself."""

    n: int

    @abstractmethod
    def count(self, rows: Rows) -> NDArray[Any]:
        """How often each of these rows is in the set: booleans, unless some row repeats."""

    def has(self, rows: Rows) -> Mask:
        return self.count(rows).astype(bool, copy=False)

    def places(self, rows: Rows) -> Rows:
        """The places in `rows` of the members, each as often as it is in the set."""
        count = self.count(rows)
        return np.flatnonzero(count) if count.dtype == bool else np.arange(len(rows)).repeat(count)

    @cached_property
    def size(self) -> int:
        return sum(int(self.count(rows).sum()) for rows in blocks(self.n))

    def indices(self) -> Rows:
        """The rows, in the order in which the splitter gave them."""
        return np.concatenate([rows[self.places(rows)] for rows in blocks(self.n)])

    def at(self, positions: Rows) -> Rows:
        """`indices()[positions]` for increasing positions, without building all the indices."""
        found, passed = [], 0
        for rows in blocks(self.n):
            members = rows[self.places(rows)]
            start, stop = np.searchsorted(positions, [passed, passed + len(members)])
            found.append(members[positions[start:stop] - passed])
            passed += len(members)
        return np.concatenate(found)


class Fold(NamedTuple):
    train: RowSet
    test: RowSet


class Span(RowSet):
    def __init__(self, n: int, start: int = 0, stop: int | None = None) -> None:
        self.n, self.start, self.stop = n, start, n if stop is None else stop
        self.size = self.stop - start

    def count(self, rows: Rows) -> Mask:
        return (rows >= self.start) & (rows < self.stop)

    def indices(self) -> Rows:
        return np.arange(self.start, self.stop)


class Others(RowSet):
    """Every row that is not in another set."""

    def __init__(self, excluded: RowSet) -> None:
        self.n, self.excluded = excluded.n, excluded
        self.size = self.n - excluded.size

    def count(self, rows: Rows) -> Mask:
        return ~self.excluded.has(rows)


class Numbered(RowSet):
    """The rows to which `number_of` gives `number`. A partition's folds share that function."""

    def __init__(self, n: int, number_of: Callable[[Rows], NDArray[Any]], number: int) -> None:
        self.n, self.number_of, self.number = n, number_of, number

    def count(self, rows: Rows) -> Mask:
        found: Mask = self.number_of(rows) == self.number
        return found


class Joined(RowSet):
    """The union of disjoint sets. Its statistics are merged from theirs."""

    def __init__(self, parts: Sequence[RowSet]) -> None:
        self.n, self.parts = parts[0].n, parts
        self.size = sum(part.size for part in parts)

    def count(self, rows: Rows) -> NDArray[Any]:
        return reduce(np.add, (part.count(rows) for part in self.parts))


class Bits(RowSet):
    """Any set without repeats, at one bit a row. `ordered` recovers an order that is not sorted."""

    def __init__(self, members: Mask, ordered: Callable[[], Rows] | None = None) -> None:
        self.n, self.ordered = len(members), ordered
        self.size = int(np.count_nonzero(members))
        self.bits = np.packbits(members, bitorder="little")

    def count(self, rows: Rows) -> Mask:
        found: Mask = ((self.bits[rows >> 3] >> (rows.astype(np.uint8) & 7)) & 1).view(bool)
        return found

    def indices(self) -> Rows:
        return self.ordered().astype(np.int64, copy=False) if self.ordered else super().indices()

    def at(self, positions: Rows) -> Rows:
        return self.indices()[positions] if self.ordered else super().at(positions)


class Repeating(RowSet):
    """Rows that may come more than once, as in a bootstrap."""

    def __init__(self, n: int, rows: Rows) -> None:
        self.n, self.rows, self.size = n, rows, len(rows)
        counts = np.bincount(rows, minlength=n)
        self.counts = counts.astype(np.min_scalar_type(counts.max()))

    def count(self, rows: Rows) -> Rows:
        return self.counts[rows].astype(np.int64)

    def indices(self) -> Rows:
        return self.rows.copy()

    def at(self, positions: Rows) -> Rows:
        return self.rows[positions]


def from_indices(n: int, rows: Rows, ordered: Callable[[], Rows] | None = None) -> RowSet:
    """The most compact set of these rows. `ordered` recomputes their order, so it is not stored."""
    increasing = is_increasing(rows)
    if increasing and len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return Span(n, int(rows[0]), int(rows[-1]) + 1)
    members = np.zeros(n, bool)
    members[rows] = True
    if np.count_nonzero(members) < len(rows):
        return Repeating(n, rows)
    if increasing:
        return Bits(members)
    return Bits(members, ordered or rows.astype(np.min_scalar_type(n)).copy)


def lie_together(rows: RowSet) -> bool:
    """Whether most rows of the set are directly followed by another of its rows."""
    members = (rows.has(block) for block in blocks(rows.n))
    return 2 * sum(int(np.count_nonzero(has[1:] & has[:-1])) for has in members) > rows.size


def partition(n: int, n_splits: int, fold_of: Callable[[Rows], NDArray[Any]]) -> list[Fold]:
    """The folds that each test on the rows of one number and train on the rest."""
    tests = [Numbered(n, fold_of, number) for number in range(n_splits)]
    sizes = sum(np.bincount(fold_of(rows), minlength=n_splits) for rows in blocks(n))
    for test, size in zip(tests, np.asarray(sizes).tolist(), strict=True):
        test.size = size
    return [Fold(Others(test), test) for test in tests]
