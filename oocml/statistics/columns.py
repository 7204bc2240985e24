"""The base of the statistics that summarise each column of a matrix of floats."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.sources.batches import Batch, is_sparse, take

Matrix: TypeAlias = Any  # of floats, dense or sparse, in which NaN is a missing value
_FLOATS = [np.float64, np.float32]


@dataclass(frozen=True)
class Accepts:
    """What X may hold."""

    nan: bool = True
    sparse_error: str | None = None  # the message for sparse X, if it must be dense


class ColumnStatistic(Statistic):
    """Checks X as scikit-learn does. `example` is its first row, which shows its names and type."""

    example: Batch = None
    dtype: Any = None
    checks_itself = False  # `add_matrix` calls `checked` if it meets a value that is not finite

    def __init__(self, accepts: Accepts = Accepts(), weights: str | None = None) -> None:
        self.accepts, self.weights = accepts, weights  # `weights` is the name of a field

    def add_matrix(self, X: Matrix, weights: NDArray[Any] | None = None) -> None:
        """A subclass defines this, or `add` if it needs y as well."""
        raise NotImplementedError

    def add(self, batch: FoldBatch) -> None:
        self.add_matrix(self.matrix_of(batch), batch.floats(self.weights))

    def matrix_of(self, batch: FoldBatch) -> Matrix:
        X = batch.plain_X
        if self.accepts.sparse_error and is_sparse(X):
            raise ValueError(self.accepts.sparse_error)
        if not (_is_float_array(X) and self.checks_itself):
            X = self.checked(X)
        if self.example is None:
            self.example, self.dtype = take(batch.take(slice(1)).X, np.arange(1)), X.dtype
        return X

    def checked(self, X: Batch) -> Matrix:
        return checked_floats(X, nan=self.accepts.nan)

    def merge(self, other: Self) -> None:
        if self.example is None:
            self.example, self.dtype = other.example, other.dtype


def _is_float_array(X: Batch) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype in _FLOATS and X.size > 0


def as_matrix(X: Batch) -> Matrix:
    """X as scikit-learn would convert it, without a check for NaN and infinity."""
    return (
        X if _is_float_array(X) else check_array(X, "csr", dtype=_FLOATS, ensure_all_finite=False)
    )


def checked_floats(X: Batch, *, nan: bool) -> Matrix:
    """X as scikit-learn would convert it. Its checks are slow, so a sound array skips them."""
    if _is_float_array(X) and not (np.isinf(X) if nan else ~np.isfinite(X)).any():
        return X
    finite = "allow-nan" if nan else True
    return check_array(X, "csr", dtype=_FLOATS, ensure_all_finite=finite, input_name="X")


def stored_columns(X: Matrix) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each column's values, without the zeros of a sparse matrix or its columns of zeros alone."""
    if not is_sparse(X):
        yield from enumerate(X.T)
        return
    X = X.tocsc(copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    for column in np.flatnonzero(np.diff(X.indptr)).tolist():
        yield column, X.data[X.indptr[column] : X.indptr[column + 1]]
