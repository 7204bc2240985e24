"""The most frequent value of each column, however many distinct ones there are."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.engine.storage.spill import Spill

_ENTRY_BYTES = 100
_BUCKETS = 256


class Modes:
    """Counts of values. Those beyond the allowance go to scratch, in buckets by their hash."""

    def __init__(self, allowance: int, scratch: Any) -> None:
        self.limit, self.scratch = max(4096, allowance // _ENTRY_BYTES), scratch
        self.counts: defaultdict[int, Counter[Any]] = defaultdict(Counter)
        self.size = 0
        self.buckets: list[Spill] = []

    def add(self, column: int, values: NDArray[Any], times: Any = None) -> None:
        counts = self.counts[column]
        if times is None and values.dtype != object:
            values, times = np.unique(values, return_counts=True)
        if times is None:
            counts.update(values.tolist())
        else:
            for value, n in zip(values.tolist(), times.tolist(), strict=True):
                counts[value] += n

    def merge(self, other: Modes) -> None:
        # Another process hashes text differently, so its buckets are not ours.
        spilled = (entry for bucket in other.buckets for entries in bucket for entry in entries)
        for column, value, n in chain(other._entries(), spilled):
            counts = self.counts[column]
            self.size += value not in counts
            counts[value] += n
            if self.size > self.limit:
                self._spill()

    def _entries(self) -> Iterator[tuple[int, Any, int]]:
        return ((c, value, n) for c, counts in self.counts.items() for value, n in counts.items())

    def _spill(self) -> None:
        self.buckets = self.buckets or [Spill(self.scratch, kept_bytes=0) for _ in range(_BUCKETS)]
        dealt = defaultdict(list)
        for entry in self._entries():
            dealt[hash(entry[:2]) % _BUCKETS].append(entry)
        for number, entries in dealt.items():
            self.buckets[number].append(entries)
        self.counts.clear()
        self.size = 0

    def _totals(self) -> Iterable[tuple[int, Any, int]]:
        if self.buckets:
            self._spill()
        yield from self._entries()
        for bucket in self.buckets:
            totals: Counter[tuple[int, Any]] = Counter()
            for entries in bucket:
                for column, value, n in entries:
                    totals[column, value] += n
            yield from ((column, value, n) for (column, value), n in totals.items())

    def best(self, start: dict[int, tuple[Any, int]]) -> dict[int, Any]:
        """The mode of each column, or its (value, count) in `start` if that is more frequent."""
        best = dict(start)
        for column, value, n in self._totals():
            held, most = best.get(column, (None, 0))
            if n > most or (n == most and _precedes(value, held)):
                best[column] = value, n
        return {column: value for column, (value, _) in best.items()}


def _precedes(value: Any, other: Any) -> bool:
    """A tie goes to the smallest, as in scikit-learn."""
    try:
        return bool(value < other)
    except TypeError:
        return (str(type(value)), str(value)) < (str(type(other)), str(other))
