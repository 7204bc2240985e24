"""Permutations of y, as scikit-learn draws them, and the step that puts them in its place."""

from __future__ import annotations

import copy
import threading
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.engine.dataset import Dataset
from oocml.engine.learner import Shared, TargetStep
from oocml.engine.storage.scratch_arrays import empty_columns
from oocml.sources.base import load
from oocml.sources.batches import Rows, to_numpy
from oocml.views.labels import read_labels

_DRAWING = threading.Lock()


class Permutations(Shared):
    """The true y as number 0, and `count` permutations of it, each within the data's groups.

    They are kept in scratch as row numbers. A pickle leaves them out, and draws them again.
    """

    _drawn: tuple[NDArray[Any], NDArray[Any]] | None = None

    def __init__(self, data: Dataset, count: int, random: np.random.RandomState) -> None:
        self.y, self.groups, self.count = data.field("y"), data.population.groups, count
        self.random, self.scratch = random, data.loader.scratch

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_drawn": None}

    def targets(self, number: int, rows: Rows) -> NDArray[Any]:
        """The y of these rows in one permutation."""
        with _DRAWING:
            y, table = self._drawn = self._drawn or self._draw()
        return y.take(table[:, number].take(rows), axis=0)

    def _draw(self) -> tuple[NDArray[Any], NDArray[Any]]:
        n, random = len(self.y), copy.deepcopy(self.random)
        table = empty_columns((n, 1 + self.count), np.min_scalar_type(n), self.scratch)
        table[:, 0], (by_group, edges) = np.arange(n), self._rows_by_group()
        for number in range(1, 1 + self.count):
            shuffled = np.arange(n) if by_group is None else by_group.copy()
            for start, stop in pairwise(edges):
                random.shuffle(shuffled[start:stop])
            table[slice(None) if by_group is None else by_group, number] = shuffled
        return to_numpy(load(self.y, np.arange(n))), table

    def _rows_by_group(self) -> tuple[Rows | None, list[int]]:
        """The rows in the order of their sorted groups, if any, and where each group starts."""
        if self.groups is None:
            return None, [0, len(self.y)]
        groups = read_labels(self.groups, "groups")
        order = groups.values.argsort()
        rows = np.argsort(order.argsort()[groups.codes], kind="stable")
        return rows, [0, *groups.counts[order].cumsum().tolist()]


class Permuted(TargetStep):
    """Gives the y of one permutation; or for a range of them, a y with a column for each."""

    def __init__(self, permutations: Permutations, numbers: int | range) -> None:
        self.permutations, self.numbers = permutations, numbers

    def targets(self, rows: Rows) -> NDArray[Any]:
        if isinstance(self.numbers, int):
            return self.permutations.targets(self.numbers, rows)
        return np.array([self.permutations.targets(number, rows) for number in self.numbers]).T

    def apply(self, batch: FoldBatch) -> FoldBatch:
        if batch.y is None:
            return batch
        y = self.targets(batch.rows)
        return replace(batch, y=y, fields={**batch.fields, "y": y})
