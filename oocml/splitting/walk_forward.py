"""Forward splits by the clock, whatever the order of the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.arguments import check_count
from oocml.sources.base import Mask
from oocml.sources.batches import Rows
from oocml.splitting.clock import Clock
from oocml.splitting.population import Population
from oocml.splitting.rowsets import Bits, Fold, RowSet, Span
from oocml.splitting.splitters import Splitter
from oocml.splitting.subsets import Within


class WalkForward(Splitter):
    """Forward splits by the `time` role, or by the target times of `sliding_window(time=...)`.

    Every training target lies before every test target, across all series. The rows may be in any
    order, and those of one time stay together. scikit-learn's tools can use it on a loader or view.

    >>> days = pd.to_datetime(["2024-01-03", "2024-01-01", "2024-01-02", "2024-01-03"])
    >>> view = oocml.ObsView({"X": np.zeros(4), "time": days.to_numpy()})
    >>> list(WalkForward(2, test_size="1D").split(view))
    [(array([1]), array([2])), (array([1, 2]), array([0, 3]))]

    Parameters
    ----------
    n_splits
        The number of test periods. They follow one another, and the last ends with the data.
    test_size
        The length of each, such as "7D", or a number if the times are numbers. By default each
        holds one in `n_splits + 1` of the distinct times.
    gap
        The time to leave out between the training rows and the test rows.
    max_train_size
        The longest time to train on, counted back from the gap.
    """

    may_split_groups = True

    def __init__(
        self, n_splits: int = 5, *, test_size: Any = None, gap: Any = 0, max_train_size: Any = None
    ) -> None:
        self.n_splits = check_count("n_splits", n_splits)
        self.test_size, self.gap, self.max_train_size = test_size, gap, max_train_size

    def _folds(self, population: Population) -> list[Fold]:
        assert population.source is not None
        clock = Clock(population.source, population.time)
        gap, longest = clock.scale.span("gap", self.gap), self.max_train_size
        longest = None if longest is None else clock.scale.span("max_train_size", longest)
        edges = self._edges(clock)
        periods = []
        for start, stop in pairwise(edges):
            periods += [
                (None if longest is None else start - gap - longest, start - gap, True),
                (start, stop, False),
            ]
        sides = _rows_in(clock, periods)
        folds = [Fold(*sides[place : place + 2]) for place in range(0, len(sides), 2)]
        for number, fold in enumerate(folds):
            if not (fold.train.size and fold.test.size):
                start, stop = clock.scale.shown(np.array(edges[number : number + 2]))
                raise ValueError(
                    f"Fold {number} tests from {start} to {stop}, and has no "
                    f"{'test' if fold.train.size else 'training'} rows. Use fewer folds, or "
                    "another test_size or gap."
                )
        return folds

    def _edges(self, clock: Clock) -> list[Any]:
        """A fold tests the times after one edge, up to and including the next."""
        steps_back = range(self.n_splits, -1, -1)
        if self.test_size is not None:
            size = clock.scale.span("test_size", self.test_size)
            latest = max(first.max() for _, first, _ in clock).item()
            return [latest - steps * size for steps in steps_back]
        distinct = _distinct_times(clock)
        n_times = sum(map(len, distinct()))
        if not (count := n_times // (self.n_splits + 1)):
            raise ValueError(
                f"{self.n_splits} folds need {self.n_splits + 1} distinct times; the data has "
                f"{n_times}. Use fewer folds."
            )
        places = n_times - 1 - count * np.array(steps_back)
        edges: list[Any] = []
        for times in distinct():
            edges += times[places[(places >= 0) & (places < len(times))]].tolist()
            places -= len(times)
        return edges


def _distinct_times(clock: Clock) -> Callable[[], Iterable[NDArray[Any]]]:
    """Gives them in order, some at a time. Those of rows in time order are never all held."""

    def in_order() -> Iterator[NDArray[Any]]:
        before = None
        for _, first, _ in clock:
            yield first[np.r_[before is None or first[0] != before, first[1:] != first[:-1]]]
            before = first[-1]

    before = None
    for _, first, _ in clock:
        if (first[1:] < first[:-1]).any() or (before is not None and first[0] < before):
            times = np.unique(np.concatenate([np.unique(first) for _, first, _ in clock]))
            return lambda: [times]
        before = first[-1]
    return in_order


def _rows_in(clock: Clock, periods: Sequence[tuple[Any, Any, bool]]) -> list[RowSet]:
    """The rows whose first target lies in each period, or, if it says so, all of their targets.

    A period leaves out its start, which may be None, and includes its end.
    """
    found = [_Members(len(clock.source)) for _ in periods]
    for rows, first, last in clock:
        for members, (start, stop, is_whole) in zip(found, periods, strict=True):
            members.add(
                rows, ((last if is_whole else first) <= stop) & (start is None or first > start)
            )
    return [members.finish() for members in found]


class _Members:
    """Collects a set from increasing rows. In time order it is a span, and takes no memory."""

    def __init__(self, n: int) -> None:
        self.n, self.start, self.stop = n, 0, 0
        self.bits: NDArray[np.uint8] | None = None  # of the members after that span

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
    """The latest `size` or so of some rows, and those whose targets all lie before them."""
    times = np.concatenate([first[rows.places(block)] for block, first, _ in clock])
    times.partition(place := len(times) - size)
    earlier = times[times < times[place]]
    if len(earlier):
        edge = earlier.max()
        train, held = _rows_in(clock, [(None, edge, True), (edge, times.max(), False)])
        if (fold := Fold(Within(rows, train), Within(rows, held))).train.size:
            return fold
    raise ValueError(
        f"Holding out the latest {size:,} of {rows.size:,} training rows leaves none before them. "
        "Lower validation_fraction, or use data with more distinct times."
    )
