"""The target's moments within each category."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic


class TargetValues(Statistic):
    """The distinct values of y. Just one is kept if y is continuous or they are not wanted."""

    is_continuous = False

    def __init__(self, are_wanted: bool) -> None:
        self.are_wanted = are_wanted
        self.values: NDArray[Any] | None = None

    def add(self, batch: FoldBatch) -> None:
        assert batch.y is not None
        y = batch.y.ravel()
        self.is_continuous |= y.dtype.kind == "f" and bool((y != np.floor(y)).any())
        self._join(pd.unique(y))

    def merge(self, other: Self) -> None:
        self.is_continuous |= other.is_continuous
        if other.values is not None:
            self._join(other.values)

    def _join(self, values: NDArray[Any]) -> None:
        values = np.union1d(values, values if self.values is None else self.values)
        self.values = values if self.are_wanted and not self.is_continuous else values[:1]


class CategoryTargets(Statistic):
    """For each category, its count and the sum and the sum of squares of each target.

    X holds slots, which number the categories of all features in one sequence. The targets are y
    less `origin`, or an indicator for each of the `classes`. There may be millions of slots, so
    `add` only keeps its rows, and `merge` sums them.
    """

    def __init__(self, n_slots: int, classes: tuple[Any, ...], origin: float) -> None:
        self.n_slots, self.classes, self.origin = n_slots, classes, origin
        self.noted: list[tuple[NDArray[Any], NDArray[Any]]] = []
        self.sums: Any = 0.0  # rows of counts, then of sums, then of squares

    def add(self, batch: FoldBatch) -> None:
        assert batch.y is not None
        y = batch.y.reshape(-1, 1)
        targets = (
            y == np.array(self.classes, y.dtype) if self.classes else y.astype(float) - self.origin
        )
        if not np.isfinite(targets).all():
            raise ValueError("Input y contains NaN or infinity.")
        self.noted.append((batch.X, targets))

    def merge(self, other: Self) -> None:
        if isinstance(other.sums, np.ndarray):
            self.sums = self.sums + other.sums
        for slots, targets in other.noted:
            terms = np.vstack([np.ones(len(targets)), targets.T, targets.T**2])
            if not isinstance(self.sums, np.ndarray):
                self.sums = np.zeros((len(terms), self.n_slots))
            for total, term in zip(self.sums, terms, strict=True):
                np.add.at(total, slots.ravel(), term.repeat(slots.shape[1]))
