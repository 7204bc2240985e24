"""How large a step's training rows are, judged by a few of them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from pandas.api.types import is_string_dtype

from oocml.engine.batch import FoldBatch
from oocml.sources.batches import Batch, is_frame, is_sparse, leaves, n_rows
from oocml.sources.row_size import bytes_per_row

_VARIATION = 3
_KEPT_ROWS = 8


@dataclass(frozen=True)
class Size:
    COPIES: ClassVar[int] = 2  # the batches, and the table that joins them

    n_rows: int
    row_bytes: float  # including the target, other fields and the row's number
    n_values: float  # the values that X stores for a row
    is_sparse: bool
    is_frame: bool
    rows_vary: bool
    n_features: int  # 0 unless X is a table
    may_widen: bool = False  # more rows may give more columns, as after an encoder
    few_rows: FoldBatch | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, few_rows: FoldBatch, n: int) -> Size:
        X = few_rows.X
        row_bytes = bytes_per_row((few_rows.rows, X, dict(few_rows.fields)))
        n_values = sum(map(_values_in_row, leaves(X)))
        width = X.shape[1] if len(getattr(X, "shape", ())) == 2 else 0
        rows_vary = any(map(_may_vary, leaves(X)))
        kept = few_rows.with_features(X).take(np.arange(min(_KEPT_ROWS, len(few_rows.rows))))
        return cls(
            n, row_bytes, n_values, is_sparse(X), is_frame(X), rows_vary, width, few_rows=kept
        )

    @property
    def needed_bytes(self) -> float:
        """The memory that it takes to join all the rows into one table."""
        return self.COPIES * self.row_bytes * self.n_rows

    def surely_exceeds(self, memory: int) -> bool:
        """Whether the rows cannot fit, even if texts or sparse rows are shorter than measured."""
        return self.needed_bytes > memory * (_VARIATION if self.rows_vary else 1)

    def surely_fits(self, memory: int) -> bool:
        is_uncertain = self.rows_vary or self.may_widen
        return self.needed_bytes * (_VARIATION if is_uncertain else 1) <= memory

    def rows_within(self, memory: int) -> int:
        return int(memory / self.COPIES / self.row_bytes)


def _values_in_row(X: Batch) -> float:
    return float(X.nnz / n_rows(X) if is_sparse(X) else math.prod(getattr(X, "shape", ())[1:]))


def _may_vary(X: Batch) -> bool:
    if is_frame(X):
        return any(is_string_dtype(dtype) for dtype in X.dtypes)
    return is_sparse(X) or is_string_dtype(getattr(X, "dtype", object))
