"""`OneHotEncoder` and `OrdinalEncoder`."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from oocml.engine.batch import FoldBatch
from oocml.splitting.parts import Mergeable
from oocml.sklearn_private import fit_encoder_with_counts
from oocml.sources.batches import Batch, concat, is_frame, is_pandas, is_sparse, take, to_numpy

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

    def cycled(self, length: int) -> Batch:
        values = take(concat(self.examples), np.arange(length) % len(self.counts))
        return values.reset_index(drop=True) if is_pandas(values) else values


def _keys(values: Any) -> list[Any]:
    return [_NAN if value != value else value for value in np.asarray(values).tolist()]


class Encoding(Mergeable):
    """Fits on each column's distinct values, with their true counts for the infrequent ones."""

    def begin(self) -> None:
        super().begin()
        self.columns: list[_Categories] = []

    def consume(self, batch: FoldBatch) -> None:
        X = batch.X
        if not is_frame(X) and not is_sparse(X):
            X = np.asarray(X)
            X = X.astype(object) if isinstance(batch.X, list) and X.dtype.kind == "U" else X
        if is_sparse(X) or X.ndim != 2:
            clone(self.estimator).fit(X)  # raises, in scikit-learn's words
        if not self.columns:
            self.columns = [_Categories() for _ in range(X.shape[1])]
            self.names = X.columns if is_frame(X) else None
        for number, categories in enumerate(self.columns):
            categories.add(X.iloc[:, number] if is_frame(X) else X[:, number])

    def absorb(self, other: Encoding) -> None:
        for mine, theirs in zip(self.columns, other.columns, strict=True):
            if new := [place for place, key in enumerate(theirs.counts) if key not in mine.counts]:
                mine.examples.append(take(concat(theirs.examples), np.array(new)))
            mine.counts.update(theirs.counts)

    def finish(self) -> None:
        length = max(len(column.counts) for column in self.columns)
        cycled = [column.cycled(length) for column in self.columns]
        X = np.column_stack(cycled) if self.names is None else pd.concat(cycled, axis=1)
        fit_encoder_with_counts(self.estimator, X, self.n_rows, self._counts)
        self.columns = []

    def _counts(self, number: int, categories: NDArray[Any]) -> NDArray[np.int64]:
        counts = self.columns[number].counts
        return np.array([counts[key] for key in _keys(categories)], np.int64)
