"""Counts of the distinct values in each column, and of the entries of a sparse matrix."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from oocml.engine.batch import FoldBatch, LazyFrame
from oocml.engine.statistic import Statistic
from oocml.sources.batches import (
    Batch,
    Rows,
    concat,
    is_frame,
    is_pandas,
    is_sparse,
    take,
    to_numpy,
)
from oocml.statistics.columns import ColumnStatistic, Matrix

_PIECES = 64
_NAN = ("missing",)  # a key for NaN, which is unequal to itself


class _Categories:
    """One column's distinct values, in their own container, and how often each came."""

    def __init__(self) -> None:
        self.values: list[Batch] = []  # pieces, which may repeat each other's values
        self.counts: list[NDArray[Any]] = []

    def add(self, column: Batch, codes: NDArray[Any], rows: Rows) -> None:
        """Count these rows of a column, whose equal values have equal codes."""
        counts = np.bincount(codes)
        places = np.empty(len(counts), np.int64)
        places[codes] = rows
        self._append([take(column, places[counts > 0])], [counts[counts > 0]])

    def add_coded(self, name: Any, values: pd.Index, codes: NDArray[Any]) -> None:
        counts = np.bincount(codes.astype(np.int64) + 1)
        present = np.flatnonzero(counts)
        found = values.array.take(present - 1, allow_fill=True)
        self._append([pd.Series(found, name=name, dtype=values.dtype)], [counts[present]])

    def merge(self, other: _Categories) -> None:
        self._append(other.values, other.counts)

    def _append(self, values: list[Batch], counts: list[NDArray[Any]]) -> None:
        self.values += values
        self.counts += counts
        if (
            len(self.counts) > _PIECES
            or sum(map(len, self.counts)) > 3 * len(self.counts[0]) + 9999
        ):
            self.join()

    def join(self) -> tuple[Batch, NDArray[Any]]:
        """Merge the pieces, and return each distinct value with its count."""
        if len(self.values) > 1:
            codes = _codes(values := concat(self.values))
            counts = np.bincount(codes, np.concatenate(self.counts)).astype(np.int64)
            places = np.empty(len(counts), np.int64)
            places[codes] = np.arange(len(codes))
            self.values, self.counts = [take(values, places[counts > 0])], [counts[counts > 0]]
        return self.values[0], self.counts[0]

    def cycled(self, length: int) -> Batch:
        values, counts = self.join()
        values = take(values, np.arange(length) % len(counts))
        return values.reset_index(drop=True) if is_pandas(values) else values


def _codes(column: Batch) -> NDArray[Any]:
    codes, distinct = pd.factorize(column)
    if (gaps := np.flatnonzero(codes < 0)).size:  # None and NaN are two categories
        is_none = [value is None for value in to_numpy(take(column, gaps)).tolist()]
        codes[gaps] = len(distinct) + np.array(is_none)
    return np.asarray(codes)


def _keys(values: Any) -> list[Any]:
    return [_NAN if value != value else value for value in np.asarray(values).tolist()]


class CategoryCounts(Statistic):
    is_frame = False

    def __init__(self) -> None:
        self.columns: list[_Categories] = []

    def add(self, batch: FoldBatch) -> None:
        lazy = batch.features
        if isinstance(lazy, LazyFrame) and lazy.columns.frame.columns.is_unique:
            self._add_lazy(lazy)
            return
        X, self.is_frame = batch.X, is_frame(batch.X)
        if not self.is_frame and not is_sparse(X):
            X = np.asarray(X)
            X = X.astype(object) if isinstance(batch.X, list) and X.dtype.kind == "U" else X
        if is_sparse(X) or X.ndim != 2:
            check_array(batch.X, dtype=None, ensure_all_finite=False)  # raises
        self.columns = self.columns or [_Categories() for _ in range(X.shape[1])]
        for number, categories in enumerate(self.columns):
            column = X.iloc[:, number] if self.is_frame else X[:, number]
            categories.add(column, _codes(column), np.arange(len(column)))

    def _add_lazy(self, X: LazyFrame) -> None:
        self.is_frame, self.columns = True, self.columns or [_Categories() for _ in X.names]
        for name, categories in zip(X.names, self.columns, strict=True):
            if (coded := X.columns.coded(name)) is None:
                column = X.columns.frame[name]
                categories.add(column, _codes(take(column, X.positions)), X.positions)
            else:
                categories.add_coded(name, coded.values, coded.codes.take(X.positions))

    def merge(self, other: Self) -> None:
        self.columns = self.columns or [_Categories() for _ in other.columns]
        self.is_frame |= other.is_frame
        for mine, theirs in zip(self.columns, other.columns, strict=False):
            mine.merge(theirs)

    def distinct_rows(self) -> Batch:
        """A short table like X that holds every value of every column."""
        length = max(len(column.join()[1]) for column in self.columns)
        cycled = [column.cycled(length) for column in self.columns]
        return pd.concat(cycled, axis=1) if self.is_frame else np.column_stack(cycled)

    def of(self, column: int, values: NDArray[Any]) -> NDArray[np.int64]:
        distinct, counts = self.columns[column].join()
        found = dict(zip(_keys(distinct), counts.tolist(), strict=True))
        return np.array([found.get(key, 0) for key in _keys(values)], np.int64)


class StoredCounts(ColumnStatistic):
    """For each column, the rows in which it has an entry."""

    counts: Any = 0

    def add_matrix(self, X: Matrix, weights: NDArray[Any] | None = None) -> None:
        self.counts = self.counts + np.bincount(sparse.csr_array(X).indices, minlength=X.shape[1])

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.counts = self.counts + other.counts
