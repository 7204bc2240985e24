"""Counts of the distinct values in each column, and of the entries of a sparse table."""

from __future__ import annotations

from collections import Counter
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.sources.batches import Batch, concat, is_frame, is_pandas, is_sparse, take, to_numpy
from oocml.statistics.columns import ColumnStatistic, Table

_NAN = ("missing",)  # a key for NaN, which is unequal to itself


class _Categories:
    """One column's distinct values, in their own container, and how often each came."""

    def __init__(self) -> None:
        self.counts: Counter[Any] = Counter()
        self.examples: list[Batch] = []

    def add(self, column: Any) -> None:
        codes, distinct = pd.factorize(column)
        keys = _keys(distinct)
        if (gaps := np.flatnonzero(codes < 0)).size:  # None and NaN are two categories
            is_none = [value is None for value in to_numpy(take(column, gaps)).tolist()]
            codes[gaps] = len(keys) + np.array(is_none)
            keys += [_NAN, None]
        times = np.bincount(codes, minlength=len(keys))
        present = np.flatnonzero(times).tolist()
        if new := [code for code in present if keys[code] not in self.counts]:
            places = np.empty(len(keys), np.int64)
            places[codes] = np.arange(len(codes))
            self.examples.append(take(column, places[new]))
        self.counts.update({keys[code]: int(times[code]) for code in present})

    def merge(self, other: _Categories) -> None:
        if new := [place for place, key in enumerate(other.counts) if key not in self.counts]:
            self.examples.append(take(concat(other.examples), np.array(new)))
        self.counts.update(other.counts)

    def cycled(self, length: int) -> Batch:
        values = take(concat(self.examples), np.arange(length) % len(self.counts))
        return values.reset_index(drop=True) if is_pandas(values) else values


def _keys(values: Any) -> list[Any]:
    return [_NAN if value != value else value for value in np.asarray(values).tolist()]


class CategoryCounts(Statistic):
    is_frame = False

    def __init__(self) -> None:
        self.columns: list[_Categories] = []

    def add(self, batch: FoldBatch) -> None:
        X, self.is_frame = batch.X, is_frame(batch.X)
        if not self.is_frame and not is_sparse(X):
            X = np.asarray(X)
            X = X.astype(object) if isinstance(batch.X, list) and X.dtype.kind == "U" else X
        if is_sparse(X) or X.ndim != 2:
            check_array(batch.X, dtype=None, ensure_all_finite=False)  # raises
        self.columns = self.columns or [_Categories() for _ in range(X.shape[1])]
        for number, categories in enumerate(self.columns):
            categories.add(X.iloc[:, number] if self.is_frame else X[:, number])

    def merge(self, other: Self) -> None:
        self.columns = self.columns or [_Categories() for _ in other.columns]
        self.is_frame |= other.is_frame
        for mine, theirs in zip(self.columns, other.columns, strict=False):
            mine.merge(theirs)

    def distinct_rows(self) -> Batch:
        """A short table like X that holds every value of every column."""
        length = max(len(column.counts) for column in self.columns)
        cycled = [column.cycled(length) for column in self.columns]
        return pd.concat(cycled, axis=1) if self.is_frame else np.column_stack(cycled)

    def of(self, column: int, values: NDArray[Any]) -> NDArray[np.int64]:
        return np.array([self.columns[column].counts[key] for key in _keys(values)], np.int64)


class StoredCounts(ColumnStatistic):
    """For each column, the rows in which it has an entry."""

    counts: Any = 0

    def add_table(self, X: Table, weights: NDArray[Any] | None = None) -> None:
        self.counts = self.counts + np.bincount(sparse.csr_array(X).indices, minlength=X.shape[1])

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.counts = self.counts + other.counts
