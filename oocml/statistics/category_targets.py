"""The target's moments within each category."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.sources.batches import Rows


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
    """A `table` with a row for each category: the count of each of the sorted `classes`.

    Without classes, its columns are the count, the sum and the sum of squares of y less `origin`.
    X holds slots, which number the categories of all features in one sequence. There may be
    millions of slots, so `add` only notes its cells, and counts take no more bytes than they need.
    """

    def __init__(self, n_slots: int, classes: tuple[Any, ...], origin: float) -> None:
        self.shape, self.classes, self.origin = (n_slots, len(classes) or 3), classes, origin
        self.noted: list[tuple[Rows, NDArray[Any]]] = []
        self.table: NDArray[Any] = np.zeros(0, np.uint8)

    def add(self, batch: FoldBatch) -> None:
        assert batch.y is not None
        y, firsts = batch.y.reshape(-1, 1), batch.X * self.shape[1]
        if self.classes:
            cells = firsts + np.array(self.classes, y.dtype).searchsorted(y)
            self.noted.append(np.unique(cells, return_counts=True))
            return
        values = np.repeat(y.astype(float) - self.origin, firsts.shape[1])
        if not np.isfinite(values).all():
            raise ValueError("Input y contains NaN or infinity.")
        places, cells = pd.factorize(firsts.ravel())
        self.noted += [(cells + power, np.bincount(places, values**power)) for power in range(3)]

    def merge(self, other: Self) -> None:
        filled = np.flatnonzero(other.table)
        for cells, amounts in [(filled, other.table.take(filled)), *other.noted]:
            if len(cells):
                self._add_at(cells, amounts)

    def _add_at(self, cells: Rows, amounts: NDArray[Any]) -> None:
        """Add to distinct cells of the flattened table, and widen its type if it must."""
        table = self.table if self.table.size else np.zeros(self.shape, np.uint8)
        sums = table.take(cells).astype(np.int64 if self.classes else float)
        sums += amounts.astype(sums.dtype)
        dtype = np.min_scalar_type(sums.max()) if self.classes else sums.dtype
        self.table = table.astype(np.promote_types(table.dtype, dtype), copy=False)
        self.table.put(cells, sums)
