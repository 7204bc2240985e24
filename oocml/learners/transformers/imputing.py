"""`SimpleImputer`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import check_array

from oocml.engine.batch import FoldBatch
from oocml.statistics.columns import NO_MOMENTS, Table, moments_of, stored_columns
from oocml.statistics.modes import Modes
from oocml.statistics.quantiles import Quantiles
from oocml.splitting.parts import Mergeable
from oocml.learners.steps.distinct import tabulate
from oocml.sources.base import Mask
from oocml.sources.batches import Batch, is_frame, is_sparse, take


class Imputing(Mergeable):
    """Fits on two rows that show which columns have a value and which lack one, so that
    scikit-learn settles the indicator and the empty columns. Then sets the true statistics.
    """

    @classmethod
    def passes(cls, estimator: Any, epochs: int, of_parts: list[int]) -> int:
        return 2 if estimator.strategy == "median" else 1

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not callable(estimator.strategy)

    @classmethod
    def can_merge(cls, estimator: Any) -> bool:
        return estimator.strategy in ("mean", "constant")

    def begin(self) -> None:
        super().begin()
        self.moments, self.modes = NO_MOMENTS, Modes(self.allowance, self.scratch)
        self.quantiles = Quantiles([0.5], self.allowance)
        self.example: Any = None  # a value of each column; a missing one if it has no other
        self.n_missing: Any = 0
        self.n_stored: Any = 0
        self.first_pass = True

    def consume(self, batch: FoldBatch) -> None:
        strategy = self.estimator.strategy
        if self.example is None:  # scikit-learn's own word on input that it does not take
            clone(self.estimator).fit(take(batch.X, slice(1)))
            self.names = batch.X.columns if is_frame(batch.X) else None
        X, times = batch.X, None  # how many cells each one stands for
        if strategy not in _NUMERIC and (tabulated := tabulate(X)):
            X, codes = tabulated
            times = np.column_stack([np.bincount(each, minlength=len(X)) for each in codes.T])
        X = self._table(X)
        missing = self._gaps(X.data if is_sparse(X) else X)
        if self.first_pass:
            self._note_gaps(X, missing, times)
        if strategy == "mean":
            self.moments = self.moments.merged(moments_of(_with_nan(X, missing)))
        elif strategy == "median":
            self.quantiles.add(_with_nan(X, missing))
        elif strategy == "most_frequent":
            stored = np.zeros(X.shape[1], np.int64)
            for column, values in stored_columns(X):
                there = ~(self._gaps(values) if is_sparse(X) else missing[:, column])
                self.modes.add(
                    column, values[there], None if times is None else times[there, column]
                )
                stored[column] = len(values) if is_sparse(X) else len(batch.rows)
            self.n_stored = self.n_stored + stored

    def _gaps(self, values: NDArray[Any]) -> Mask:
        return _is_missing(values, self.estimator.missing_values)

    def _table(self, X: Batch) -> Table:
        marker, numeric = self.estimator.missing_values, self.estimator.strategy in _NUMERIC
        dtype: Any = [np.float64, np.float32] if numeric else None
        if not numeric and isinstance(X, list) and np.asarray(X).dtype.kind == "U":
            dtype = object
        finite = "allow-nan" if marker is not None and pd.isna(marker) else True
        return check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=finite)

    def _note_gaps(self, X: Table, missing: Mask, times: Any) -> None:
        self.container = type(X) if is_sparse(X) else None
        if is_sparse(X):
            self.n_missing = self.n_missing + np.bincount(X.indices[missing], minlength=X.shape[1])
            self.example = np.full(X.shape[1], self.estimator.missing_values != 1, X.dtype)
            return
        self.n_missing = self.n_missing + (missing if times is None else missing * times).sum(
            axis=0
        )
        found = X[missing.argmin(axis=0), np.arange(X.shape[1])]
        if self.example is not None:
            found = np.where(self._gaps(self.example), found, self.example)
        self.example = found

    def absorb(self, other: Imputing) -> None:
        self.moments = self.moments.merged(other.moments)
        self.n_missing = self.n_missing + other.n_missing
        self.example = np.where(self._gaps(self.example), other.example, self.example)

    def finish(self) -> None:
        strategy, self.first_pass = self.estimator.strategy, False
        values: Any = self.moments.mean
        if strategy == "median":
            if (medians := self.quantiles.end_pass()) is None:
                self.ask(self.each_pass)
                return
            values = medians[0]
        filled = np.flatnonzero(self.n_missing < self.n_rows)
        self.estimator.fit(self._stand_in())
        if strategy in _NUMERIC:
            self.estimator.statistics_[filled] = values[filled]
        elif strategy == "most_frequent":
            zeros = enumerate((self.n_rows - self.n_stored).tolist())
            for column, mode in self.modes.best({c: (0, n) for c, n in zeros if n}).items():
                self.estimator.statistics_[column] = mode
        self.modes = Modes(0, None)

    def _stand_in(self) -> Batch:
        rows = np.stack([self.example, self.example])
        marker = self.estimator.missing_values
        marker = np.nan if marker is pd.NA and rows.dtype != object else marker
        if self.n_missing.any():
            rows[0, self.n_missing > 0] = marker
            rows[1, self.n_missing == self.n_rows] = marker
        if self.container is not None:
            return self.container(rows)
        if self.names is None:
            return rows
        return pd.DataFrame(rows, columns=self.names, dtype=rows.dtype)

    def __getstate__(self) -> dict[str, Any]:
        if not self.modes.parts:
            return vars(self)
        fresh = object.__new__(type(self))  # scratch does not last, so the pass starts again
        vars(fresh).update(vars(self))
        fresh.begin()
        return vars(fresh)


_NUMERIC = ("mean", "median")


def _is_missing(values: NDArray[Any], marker: Any) -> Mask:
    if marker is pd.NA:
        return np.asarray(pd.isna(values))
    if marker is not None and pd.isna(marker):
        return np.asarray(values != values)  # None is a value like any other here
    return np.asarray(values == marker)


def _with_nan(X: Table, missing: Mask) -> Table:
    if not is_sparse(X):
        return np.where(missing, np.nan, X)
    X = X.copy()
    X.data[missing] = np.nan
    return X
