"""How each column goes with the target: sums by class, and correlations."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from oocml.engine.batch import FoldBatch
from oocml.sources.batches import is_sparse, to_numpy
from oocml.statistics.columns import Accepts, ColumnStatistic, Table
from oocml.statistics.moments import Moments


class ClassSums(ColumnStatistic):
    """Plain sums, which are exact for counts, so that equal columns tie as they do in memory."""

    n_rows = 0
    counts: Any = 0  # of each class's rows
    sums: Any = 0.0  # classes × columns
    totals: Any = 0.0
    squares: Any = 0.0
    least = 0.0

    def __init__(self, classes: tuple[Any, ...] | None) -> None:
        """Without `classes`, y has a column of 0 and 1 for each."""
        super().__init__(Accepts(nan=False))
        self.classes = classes

    def add(self, batch: FoldBatch) -> None:
        self._members = self._members_of(batch.y)
        super().add(batch)
        del self._members

    def _members_of(self, y: Any) -> Any:
        if self.classes is None:
            return sparse.csr_array(y.T, dtype=np.float64)
        codes, n = pd.Index(self.classes).get_indexer(y.ravel()), len(y)
        return sparse.csr_array((np.ones(n), (codes, np.arange(n))), (len(self.classes), n))

    def add_table(self, X: Table, weights: NDArray[Any] | None = None) -> None:
        X, ones = X.astype(np.float64), np.ones(X.shape[0])
        self.n_rows, self.counts = self.n_rows + len(ones), self.counts + self._members @ ones
        self.sums, self.totals = self.sums + to_numpy(self._members @ X), self.totals + ones @ X
        self.squares = self.squares + ones @ (X.multiply(X) if is_sparse(X) else X * X)
        self.least = min(self.least, X.min())

    def merge(self, other: Self) -> None:
        super().merge(other)
        for name in ("n_rows", "counts", "sums", "totals", "squares"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.least = min(self.least, other.least)


class Correlations(ColumnStatistic):
    products: Any = 0.0  # the sum of each column's deviations times those of y

    def __init__(self) -> None:
        super().__init__(Accepts(nan=False))
        self.X, self.y = Moments(), Moments()

    def add(self, batch: FoldBatch) -> None:
        self._y = batch.floats("y")
        super().add(batch)
        del self._y

    def add_table(self, X: Table, weights: NDArray[Any] | None = None) -> None:
        assert self._y is not None
        part, deviations = type(self)(), self._y - self._y.mean()
        part.X.add_table(X)
        part.y.add_table(self._y[:, None])
        part.products = deviations @ X - deviations.sum() * part.X.mean
        self.merge(part)

    def merge(self, other: Self) -> None:
        super().merge(other)
        mine, theirs = self.y.count, other.y.count
        between = (other.X.mean - self.X.mean) * (other.y.mean - self.y.mean)
        self.products = (
            self.products + other.products + between * mine * theirs / np.maximum(1, mine + theirs)
        )
        self.X.merge(other.X)
        self.y.merge(other.y)
