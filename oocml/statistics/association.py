"""How each column is associated with the target: sums by class, and correlations."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from oocml.engine.batch import FoldBatch
from oocml.sources.batches import is_sparse, to_numpy
from oocml.statistics.columns import Accepts, ColumnStatistic
from oocml.statistics.moments import Moments


class ClassSums(ColumnStatistic):
    """Each column's sum by class. Plain sums are exact for counts, so equal columns still tie."""

    n_rows = 0
    counts: Any = 0  # the number of rows of each class
    sums: Any = 0.0  # classes × columns
    totals: Any = 0.0
    squares: Any = 0.0
    least = 0.0

    def __init__(self, classes: tuple[Any, ...] | None) -> None:
        """If `classes` is None, y has a column of 0 and 1 for each class."""
        super().__init__(Accepts(nan=False))
        self.classes = classes

    def _members_of(self, y: Any) -> Any:
        if self.classes is None:
            return sparse.csr_array(y.T, dtype=np.float64)
        codes, n = pd.Index(self.classes).get_indexer(y.ravel()), len(y)
        return sparse.csr_array((np.ones(n), (codes, np.arange(n))), (len(self.classes), n))

    def add(self, batch: FoldBatch) -> None:
        X, members = self.matrix_of(batch).astype(np.float64), self._members_of(batch.y)
        ones = np.ones(X.shape[0])
        self.n_rows, self.counts = self.n_rows + len(ones), self.counts + members @ ones
        self.sums, self.totals = self.sums + to_numpy(members @ X), self.totals + ones @ X
        self.squares = self.squares + ones @ (X.multiply(X) if is_sparse(X) else X * X)
        self.least = min(self.least, X.min())

    def merge(self, other: Self) -> None:
        super().merge(other)
        for name in ("n_rows", "counts", "sums", "totals", "squares"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.least = min(self.least, other.least)


class Correlations(ColumnStatistic):
    """The sums from which each column's correlation with y follows."""

    products: Any = 0.0  # the sum of each column's deviations times those of y

    def __init__(self) -> None:
        super().__init__(Accepts(nan=False))
        self.X, self.y = Moments(), Moments()

    def add(self, batch: FoldBatch) -> None:
        X, y = self.matrix_of(batch), batch.floats("y")
        assert y is not None
        own, deviations = type(self)(), y - y.mean()
        own.X.add_matrix(X)
        own.y.add_matrix(y[:, None])
        own.products = deviations @ X - deviations.sum() * own.X.mean
        self.merge(own)

    def merge(self, other: Self) -> None:
        super().merge(other)
        mine, theirs = self.y.count, other.y.count
        between = (other.X.mean - self.X.mean) * (other.y.mean - self.y.mean)
        self.products = (
            self.products + other.products + between * mine * theirs / np.maximum(1, mine + theirs)
        )
        self.X.merge(other.X)
        self.y.merge(other.y)
