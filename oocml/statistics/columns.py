"""What statistics of a table of floats have in common. It is dense or sparse; NaN is missing."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.sources.batches import Batch, is_sparse, take

Table: TypeAlias = Any
_FLOATS = [np.float64, np.float32]


@dataclass(frozen=True)
class Accepts:
    """What X may hold."""

    nan: bool = True
    sparse_error: str | None = None  # if it must be dense


class ColumnStatistic(Statistic):
    """Checks X as scikit-learn does. `example` is its first row, which shows its names and type."""

    example: Batch = None
    dtype: Any = None
    checks_itself = False  # `add_table` calls `checked` if it meets a value that is not finite

    def __init__(self, accepts: Accepts = Accepts(), weights: str | None = None) -> None:
        self.accepts, self.weights = accepts, weights  # the latter names a field

    @abstractmethod
    def add_table(self, X: Table, weights: NDArray[Any] | None = None) -> None: ...

    def add(self, batch: FoldBatch) -> None:
        X = batch.plain_X
        if self.accepts.sparse_error and is_sparse(X):
            raise ValueError(self.accepts.sparse_error)
        if not (is_float_table(X) and self.checks_itself):
            X = self.checked(X)
        if self.example is None:
            self.example, self.dtype = take(batch.take(slice(1)).X, np.arange(1)), X.dtype
        self.add_table(X, batch.floats(self.weights))

    def checked(self, X: Batch) -> Table:
        return checked_floats(X, nan=self.accepts.nan)

    def merge(self, other: Self) -> None:
        if self.example is None:
            self.example, self.dtype = other.example, other.dtype


def is_float_table(X: Batch) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype in _FLOATS and X.size > 0


def checked_floats(X: Batch, *, nan: bool) -> Table:
    """X as scikit-learn would convert it. Its checks are slow, so a sound array skips them."""
    if is_float_table(X) and not (np.isinf(X) if nan else ~np.isfinite(X)).any():
        return X
    finite = "allow-nan" if nan else True
    return check_array(X, "csr", dtype=_FLOATS, ensure_all_finite=finite, input_name="X")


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
