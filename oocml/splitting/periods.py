"""The rows whose times lie in given periods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sources.base import Mask
from oocml.sources.batches import Rows
from oocml.splitting.clock import Clock
from oocml.splitting.rowsets import Bits, Fold, RowSet, Span
from oocml.splitting.subsets import Within


def rows_in(clock: Clock, periods: Sequence[tuple[Any, Any, bool]]) -> list[RowSet]:
    """For each period (start, stop, is_whole), the rows whose first target lies in it.

    With `is_whole`, all of their targets must. It excludes start (which may be None), not stop.
    """
    found = [_PeriodMembers(len(clock.source)) for _ in periods]
    for rows, first, last in clock:
        for members, (start, stop, is_whole) in zip(found, periods, strict=True):
            members.add(
                rows, ((last if is_whole else first) <= stop) & (start is None or first > start)
            )
    return [members.finish() for members in found]


class _PeriodMembers:
    """Collects a set from increasing rows. In time order it is a span, and takes no memory."""

    def __init__(self, n: int) -> None:
        self.n, self.start, self.stop = n, 0, 0
        self.bits: NDArray[np.uint8] | None = None  # the members after that span

    def add(self, rows: Rows, are_members: Mask) -> None:
        if not len(members := rows[are_members]):
            return
        if not self.stop:
            self.start = self.stop = int(members[0])
        if self.bits is None and members[-1] + 1 == self.stop + len(members):
            self.stop += len(members)
            return
        self.bits = np.zeros(-(-self.n // 8), np.uint8) if self.bits is None else self.bits
        packed = np.packbits(np.r_[np.zeros(rows[0] % 8, bool), are_members], bitorder="little")
        self.bits[rows[0] // 8 :][: len(packed)] |= packed

    def finish(self) -> RowSet:
        if self.bits is None:
            return Span(self.n, self.start, self.stop)
        members = np.unpackbits(self.bits, count=self.n, bitorder="little").view(bool)
        members[self.start : self.stop] = True
        return Bits(members)


def latest_by_clock(rows: RowSet, size: int, clock: Clock) -> Fold:
    """A fold that tests on about the latest `size` rows, and trains on those wholly before."""
    times = np.concatenate([first[rows.places(block)] for block, first, _ in clock])
    times.partition(place := len(times) - size)
    earlier = times[times < times[place]]
    if len(earlier):
        edge = earlier.max()
        train, held = rows_in(clock, [(None, edge, True), (edge, times.max(), False)])
        if (fold := Fold(Within(rows, train), Within(rows, held))).train.size:
            return fold
    raise ValueError(
        f"Holding out the latest {size:,} of {rows.size:,} rows leaves none before them. "
        "Hold out fewer, or use data with more distinct times."
    )
