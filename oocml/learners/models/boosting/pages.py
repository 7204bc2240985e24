"""Batches joined into pages, since the libraries are slow on few rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from scipy import sparse

from oocml.engine.learner import Request
from oocml.engine.pulling import Passes
from oocml.engine.storage.scratch_arrays import SMALL_BYTES
from oocml.sources.batches import (
    Batch,
    concat,
    duplicate,
    is_frame,
    is_sparse,
    is_tensor,
    nbytes,
    to_numpy,
)
from oocml.sources.staging.scratch import Scratch, ScratchFile


class InMemoryPage:
    """A page that holds its rows in memory, in the container that they came in."""

    def __init__(self) -> None:
        self.held: list[Batch] = []
        self.nbytes = 0

    def append(self, X: Batch) -> None:
        self.held.append(duplicate(X))
        self.nbytes += nbytes(X)

    def finish(self) -> Batch:
        held, self.held = self.held, []
        return concat(held)


class MappedPage:
    """Rows as a dense or sparse matrix of floats in scratch. Categories become their codes."""

    def __init__(self, dtype: DTypeLike, scratch: Scratch) -> None:
        self.dtype = dtype
        self.values, self.columns = (ScratchFile(scratch, SMALL_BYTES) for _ in range(2))
        self.lengths: list[Any] = []  # of sparse rows

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.columns.nbytes

    def append(self, X: Batch) -> None:
        if is_sparse(X):
            self.columns.append_array((X := X.tocsr()).indices, np.int32)
            self.lengths.append(np.diff(X.indptr))
        elif is_frame(X):
            X = _with_codes(X).to_numpy(self.dtype, na_value=np.nan)
        self.values.append_array(X.data if is_sparse(X) else (X := np.asarray(X)), self.dtype)
        self.width = X.shape[1]

    def finish(self) -> Batch:
        values, columns = self.values.as_array(self.dtype), self.columns.as_array(np.int32)
        if not self.lengths:
            return values.reshape(-1, self.width)
        starts = np.concatenate([[0], *self.lengths]).cumsum()
        starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
        return sparse.csr_matrix((values, columns, starts), (len(starts) - 1, self.width))


def categories_of(X: Batch) -> dict[int, pd.CategoricalDtype]:
    """The dtype of each column of categories, by the column's position."""
    dtypes = X.dtypes if is_frame(X) else ()
    return {n: dtype for n, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)}


def _with_codes(X: pd.DataFrame) -> pd.DataFrame:
    X = X.copy(deep=False)
    for place in categories_of(X):
        codes = X.iloc[:, place].cat.codes.to_numpy()
        X.isetitem(place, np.where(codes < 0, np.nan, codes))
    return X


def pages(
    passes: Passes,
    request: Request,
    new_page: Callable[[], InMemoryPage | MappedPage] = InMemoryPage,
    max_bytes: float | None = None,
) -> Generator[dict[str, Batch], None, None]:
    """Yield one pass as pages: X, the other fields as arrays, and row numbers under the key ""."""
    max_bytes = max_bytes or passes.plan.budget.buffer_bytes / 2
    page, first = new_page(), None
    others: list[Batch] = []

    def finish() -> dict[str, Batch]:
        return {**concat(others), "X": page.finish()}

    with closing(passes.batches(request)) as batches:
        for batch in batches:
            X = to_numpy(batch.X) if is_tensor(batch.X) else batch.X
            _check_categories(X, first := first or categories_of(X))
            page.append(X)
            fields = {name: to_numpy(values) for name, values in batch.fields.items()}
            others.append(duplicate({**fields, "": batch.rows}))
            if page.nbytes >= max_bytes:
                yield finish()
                page, others = new_page(), []
    if others:
        yield finish()


def _check_categories(X: Batch, first: dict[int, pd.CategoricalDtype]) -> None:
    """Refuse categories that differ between batches, since the libraries see only their codes."""
    for place, dtype in categories_of(X).items():
        if place not in first or not dtype.categories.equals(first[place].categories):
            raise ValueError(
                f"Every batch must have the same categories, but those of {X.columns[place]!r} "
                'differ. List them with pd.CategoricalDtype([...]) instead of "category".'
            )
