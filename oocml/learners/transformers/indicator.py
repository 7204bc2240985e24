"""`MissingIndicator`."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.learners.base import Summarizing
from oocml.learners.estimators import ByValue
from oocml.sources.batches import Batch, take


class _IndicatedColumns(Statistic):
    """The columns that the indicator would mark in any of the batches."""

    example: Batch = None

    def __init__(self, indicator: ByValue) -> None:
        self.indicator, self.columns = indicator.value, np.arange(0)

    def add(self, batch: FoldBatch) -> None:
        self._update(clone(self.indicator).fit(batch.X).features_, take(batch.X, np.arange(1)))

    def merge(self, other: Self) -> None:
        self._update(other.columns, other.example)

    def _update(self, columns: Any, example: Batch) -> None:
        self.columns = np.union1d(self.columns, columns)
        self.example = example if self.example is None else self.example


class Indicating(Summarizing):
    only_counts = True

    def statistic(self) -> partial[_IndicatedColumns]:
        return partial(_IndicatedColumns, ByValue.of(clone(self.estimator)))

    def finish(self, found: _IndicatedColumns) -> None:
        self.estimator.fit(found.example).features_ = found.columns.copy()
