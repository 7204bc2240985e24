"""Splitters with scikit-learn's folds, made without an index array for each."""

from __future__ import annotations

import copy
import warnings
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import BaseCrossValidator, train_test_split
from sklearn.utils import check_random_state

from oocml.arguments import check_choice, check_count
from oocml.sklearn_private import holdout_sizes
from oocml.sources.base import Source, blocks
from oocml.sources.batches import Rows
from oocml.sources.containers import as_source
from oocml.splitting.clock import Clock
from oocml.splitting.periods import latest_by_clock
from oocml.splitting.population import Population
from oocml.splitting.rowsets import Fold, Others, RowSet, Span, from_indices, partition
from oocml.splitting.whole_groups import hold_out_groups
from oocml.views.labels import Factorized
from oocml.views.mapped import pick, role_key


class Splitter(BaseCrossValidator):
    """Gives oocml compact folds, and scikit-learn the usual index arrays."""

    n_splits: int
    uses_groups = False
    may_split_groups = False  # true for splitters that may go by time, which then do not warn

    @abstractmethod
    def _folds(self, population: Population) -> list[Fold]: ...

    def _uses_labels(self) -> bool:
        return False

    def _follows_clock(self, population: Population) -> bool:
        return False

    def _split(self, population: Population) -> list[Fold]:
        if self.n_splits > population.n:
            raise ValueError(
                f"There cannot be more folds than rows: n_splits={self.n_splits} for "
                f"{population.n} rows. Use fewer folds."
            )
        if population.groups is not None and not (self.uses_groups or self.may_split_groups):
            warnings.warn(
                f"The groups are ignored by {type(self).__name__}, so a group may fall on both "
                "sides of a split. HashKFold and GroupKFold keep groups together.",
                stacklevel=2,
            )
        return self._folds(population.grouped() if self.uses_groups else population)

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Rows, Rows]]:
        """The training and test indices of each fold. A view or loader may hold y and groups."""
        source = as_source(X)
        n = len(source)
        if y is None and self._uses_labels():
            y = _field(source, "y")
        if groups is None and (self.uses_groups or self.may_split_groups):
            groups = _field(source, "groups")
        fields = [None if field is None else as_source(field) for field in (y, groups)]
        for name, field in zip(("y", "groups"), fields, strict=True):
            if field is not None and len(field) != n:
                raise ValueError(f"{name} needs a row for each of X's {n:,}; got {len(field):,}.")
        folds = self._split(Population(n, fields[0], fields[1], _field(source, "time"), source))
        return ((fold.train.indices(), fold.test.indices()) for fold in folds)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds."""
        return self.n_splits


def _field(source: Source, role: str) -> Source | None:
    return None if (key := role_key(source, role)) is None else pick(source, key)


class Shuffling(Splitter):
    def __init__(
        self, n_splits: int = 5, *, shuffle: bool = False, random_state: Any = None
    ) -> None:
        check_choice("shuffle", shuffle, (True, False))
        if random_state is not None and not shuffle:
            raise ValueError(
                f"random_state={random_state!r} has no effect without shuffling. Pass "
                "shuffle=True, or leave random_state out."
            )
        self.n_splits = check_count("n_splits", n_splits, least=2)
        self.shuffle = shuffle
        self.random_state = random_state

    def _even_sizes(self, n: int) -> Rows:
        """How many of `n` rows each fold gets when they are dealt out in turn."""
        return n // self.n_splits + (np.arange(self.n_splits) < n % self.n_splits)

    def _numbers(self, sizes: Rows) -> NDArray[Any]:
        return np.arange(self.n_splits, dtype=np.min_scalar_type(self.n_splits)).repeat(sizes)

    def _check_class_sizes(self, counts: Rows) -> None:
        if counts.max() < self.n_splits:
            raise ValueError(
                f"n_splits={self.n_splits} cannot be greater than the number of members in each "
                f"class; the largest has {counts.max()}. Use fewer folds, or KFold."
            )
        if counts.min() < self.n_splits:
            warnings.warn(
                f"The least populated class in y has only {counts.min()} members, which is less "
                f"than n_splits={self.n_splits}.",
                stacklevel=2,
            )


class KFold(Shuffling):
    """scikit-learn's `KFold`, in no memory, or one byte a row if shuffled.

    >>> [test.tolist() for _, test in KFold(3).split(np.zeros(10))]
    [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]
    """

    def _folds(self, population: Population) -> list[Fold]:
        n, sizes = population.n, self._even_sizes(population.n)
        if not self.shuffle:
            tests = [Span(n, *ends) for ends in pairwise([0, *np.cumsum(sizes).tolist()])]
            return [Fold(Others(test), test) for test in tests]
        order = np.arange(n, dtype=np.min_scalar_type(n))
        check_random_state(self.random_state).shuffle(order)
        numbers = self._numbers(sizes)
        fold_of = np.empty_like(numbers)
        for rows in blocks(n):
            fold_of[order[rows]] = numbers[rows]
        return partition(n, self.n_splits, fold_of.take)


class StratifiedKFold(Shuffling):
    """scikit-learn's `StratifiedKFold`, in two bytes a row.

    >>> y = np.array([0, 0, 0, 0, 1, 1])
    >>> [test.tolist() for _, test in StratifiedKFold(2).split(np.zeros(6), y)]
    [[0, 1, 4], [2, 3, 5]]
    """

    def _uses_labels(self) -> bool:
        return True

    def _folds(self, population: Population) -> list[Fold]:
        labels = population.labels
        counts = labels.counts
        self._check_class_sizes(counts)
        # The rows, sorted by class, are dealt out in turn; that gives each class its quotas.
        ends = np.cumsum(counts)
        rng = check_random_state(self.random_state)
        by_class = self._numbers(self._even_sizes(population.n))
        for start, stop in zip((ends - counts).tolist(), ends.tolist(), strict=True):
            by_class[start:stop] = self._numbers(self._even_sizes(stop) - self._even_sizes(start))
            if self.shuffle:
                rng.shuffle(by_class[start:stop])
        fold_of, unused = np.empty_like(by_class), ends - counts
        for rows in blocks(population.n):
            codes = labels.codes[rows]
            order, here = np.argsort(codes, kind="stable"), np.bincount(codes, minlength=len(ends))
            firsts = unused - (np.cumsum(here) - here)
            fold_of[rows[order]] = by_class[firsts[codes[order]] + np.arange(len(rows))]
            unused += here
        return partition(population.n, self.n_splits, fold_of.take)


class TimeSeriesSplit(Splitter):
    """scikit-learn's `TimeSeriesSplit`, in no memory.

    >>> [test.tolist() for _, test in TimeSeriesSplit(3).split(np.zeros(10))]
    [[4, 5], [6, 7], [8, 9]]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        max_train_size: int | None = None,
        test_size: int | None = None,
        gap: int = 0,
    ) -> None:
        self.n_splits = check_count("n_splits", n_splits, least=2)
        self.max_train_size = max_train_size and check_count("max_train_size", max_train_size)
        self.test_size = None if test_size is None else check_count("test_size", test_size)
        self.gap = check_count("gap", gap, least=0)

    def _folds(self, population: Population) -> list[Fold]:
        n = population.n
        size = self.test_size or n // (self.n_splits + 1)
        first = n - self.n_splits * size
        if not size or first <= self.gap:
            raise ValueError(
                f"Too many splits: {n} rows cannot hold {self.n_splits} test sets of "
                f"{max(size, 1)}, a gap of {self.gap} and a training row. Use fewer folds, or a "
                "smaller test_size or gap."
            )
        folds = []
        for start in range(first, n, size):
            stop = start - self.gap
            train = Span(n, max(0, stop - (self.max_train_size or stop)), stop)
            folds.append(Fold(train, Span(n, start, start + size)))
        return folds


class Holdout(Splitter):
    """One split, with the rows that `train_test_split` gives for the same arguments.

    If the data has groups, whole groups are held out. If it has a time, the latest rows are, unless
    `shuffle=True` is given. `stratify=True` keeps the class frequencies of y on both sides.

    >>> next(Holdout(test_size=2, shuffle=False).split(np.zeros(6)))
    (array([0, 1, 2, 3]), array([4, 5]))
    >>> next(Holdout(test_size=2).split(np.zeros(6), groups=[7, 8, 9, 7, 8, 9]))
    (array([0, 1, 3, 4]), array([2, 5]))
    """

    n_splits = 1
    may_split_groups = True
    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        *,
        test_size: float | None = None,
        train_size: float | None = None,
        shuffle: bool | Literal["auto"] = "auto",
        stratify: bool = False,
        random_state: Any = 0,
    ) -> None:
        check_choice("shuffle", shuffle, ("auto", True, False))
        check_choice("stratify", stratify, (True, False))
        if stratify and not shuffle:
            raise ValueError("stratify=True needs shuffle=True. For the last rows, drop stratify.")
        self.test_size = test_size
        self.train_size = train_size
        self.shuffle = shuffle
        self.stratify = stratify
        self.random_state = random_state

    def _uses_labels(self) -> bool:
        return self.stratify

    def _follows_clock(self, population: Population) -> bool:
        if self.shuffle == "auto":
            return population.follows_clock()
        return population.has_clock and not self.shuffle

    def _folds(self, population: Population) -> list[Fold]:
        n = population.n
        n_train, n_test = holdout_sizes(n, self.test_size, self.train_size)
        if not n_test:
            raise ValueError(f"train_size={self.train_size} leaves no test row of {n}. Lower it.")
        if self._follows_clock(population):
            return [self._latest(population, n_train, n_test)]
        rng = check_random_state(self.random_state) if self.shuffle else None
        labels = population.labels if self.stratify else None
        if population.groups is not None:
            return [hold_out_groups(population.groups, n_train, n_test, labels, rng)]
        if not self.shuffle:
            return [Fold(Span(n, 0, n_train), Span(n, n_train, n_train + n_test))]
        draw = partial(_draw, n, n_train, n_test, labels)
        again = partial(_draw_again, draw, copy.deepcopy(rng))
        sides = [from_indices(n, rows, partial(again, i)) for i, rows in enumerate(draw(rng))]
        return [Fold(*sides)]

    def _latest(self, population: Population, n_train: int, n_test: int) -> Fold:
        if self.stratify:
            raise ValueError(
                "The data has a time, so Holdout tests on the latest rows, which cannot be "
                "stratified. Drop stratify=True, or add shuffle=True to ignore the time."
            )
        assert population.source is not None
        clock = Clock(population.source, population.time)
        rows: RowSet = Span(population.n)
        if unused := population.n - n_train - n_test:  # the last, as in train_test_split
            rows = latest_by_clock(rows, unused, clock).train
        return latest_by_clock(rows, min(n_test, rows.size), clock)


def _draw(n: int, n_train: int, n_test: int, labels: Factorized | None, rng: Any) -> list[Rows]:
    # scikit-learn takes the classes in sorted order.
    ranks = None if labels is None else labels.values.argsort().argsort()[labels.codes]
    sides: list[Rows] = train_test_split(
        np.arange(n), train_size=n_train, test_size=n_test, stratify=ranks, random_state=rng
    )
    return sides


def _draw_again(draw: partial[list[Rows]], rng: Any, side: int) -> Rows:
    return draw(copy.deepcopy(rng))[side]
