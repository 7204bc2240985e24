"""Forward splits by the clock, whatever the order of the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.arguments import check_count
from oocml.splitting.clock import Clock
from oocml.splitting.periods import rows_in
from oocml.splitting.population import Population
from oocml.splitting.rowsets import Fold
from oocml.splitting.splitters import Splitter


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
        The length of each as pandas spells it, such as "7D", "5B" or "1MS", or a number if the
        times are numbers. By default each holds one in `n_splits + 1` of the distinct times.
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

    def _follows_clock(self, population: Population) -> bool:
        return True

    def _folds(self, population: Population) -> list[Fold]:
        assert population.source is not None
        clock = Clock(population.source, population.time)
        gap, longest = clock.scale.span("gap", self.gap), self.max_train_size
        longest = None if longest is None else clock.scale.span("max_train_size", longest)
        edges = self._edges(clock)
        periods = []
        for start, stop in pairwise(edges):
            last_trained = clock.before(start, gap)
            earliest = None if longest is None else clock.before(last_trained, longest)
            periods += [(earliest, last_trained, True), (start, stop, False)]
        sides = rows_in(clock, periods)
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
            end = clock.end_of_period(latest, size)
            return [*(clock.before(end, size, steps) for steps in steps_back[:-1]), end]
        distinct = _distinct_times(clock)
        n_times = sum(map(len, distinct()))
        if not (count := n_times // (self.n_splits + 1)):
            raise ValueError(
                f"{self.n_splits} folds need {self.n_splits + 1} distinct times; the data has "
                f"{n_times}. Use fewer folds, or a splitter that ignores the time, such as KFold."
            )
        places = n_times - 1 - count * np.array(steps_back)
        edges: list[Any] = []
        for times in distinct():
            edges += times[places[(places >= 0) & (places < len(times))]].tolist()
            places -= len(times)
        return edges


def _distinct_times(clock: Clock) -> Callable[[], Iterable[NDArray[Any]]]:
    """A function that gives the distinct times in order. For sorted rows it holds only a few."""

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
