"""Statistics of each column of a table of floats, dense or sparse, in which NaN is missing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import validate_data

from oocml.engine.batch import FoldBatch
from oocml.learners.base import Gathering
from oocml.statistics.moments import Moments
from oocml.sources.batches import is_sparse

Table: TypeAlias = Any


class Numeric(Gathering):
    """A fit of a transformer that takes floats."""

    allows_nan = True
    dtype: Any = None

    def table(self, batch: FoldBatch) -> Table:
        """The batch, checked as `fit` would check it. The first one names the features."""
        X = validate_data(
            self.estimator,
            batch.X,
            reset=self.dtype is None,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan" if self.allows_nan else True,
        )
        self.dtype = X.dtype
        return X


def stored_columns(X: Table) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each column's values, without the zeros of a sparse table or its columns of zeros alone."""
    if not is_sparse(X):
        yield from enumerate(X.T)
        return
    X = X.tocsc(copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    for column in np.flatnonzero(np.diff(X.indptr)).tolist():
        yield column, X.data[X.indptr[column] : X.indptr[column + 1]]


NO_MOMENTS = Moments(np.zeros((), np.int64), np.zeros(()), np.zeros(()))


def moments_of(X: Table) -> Moments:
    return Moments(*(_of_sparse(X.tocsr()) if is_sparse(X) else _of_dense(X)))


def _of_dense(X: Table) -> tuple[Any, Any, Any]:
    missing = np.isnan(X)
    values = np.where(missing, np.float64(0), X)
    count = len(X) - missing.sum(axis=0)
    mean = values.sum(axis=0) / np.maximum(count, 1)
    values -= mean
    values[missing] = 0
    return count, mean, np.einsum("ij,ij->j", values, values)


def _of_sparse(X: Table) -> tuple[Any, Any, Any]:
    n, width = X.shape
    present = ~np.isnan(X.data)
    columns, values = X.indices[present], X.data[present]
    count = n - np.bincount(X.indices[~present], minlength=width)
    mean = np.bincount(columns, values, width) / np.maximum(count, 1)
    zeros = count - np.bincount(columns, minlength=width)
    return count, mean, np.bincount(columns, (values - mean[columns]) ** 2, width) + zeros * mean**2
