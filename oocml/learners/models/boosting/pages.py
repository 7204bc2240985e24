"""Batches joined into pages, since the libraries are slow on few rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from scipy import sparse

from oocml.engine.batch import FoldBatch
from oocml.engine.pulling import Passes
from oocml.engine.storage.scratch_arrays import SMALL_BYTES
from oocml.learners.base import PerRow, params_of
from oocml.sources.batches import (
    Batch,
    concat,
    duplicate,
    is_frame,
    is_sparse,
    is_tensor,
    nbytes,
    take,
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
        # XGBoost needs the same pages in every pass, and pandas counts lookup tables once built.
        self.nbytes += nbytes(_with_codes(X).reset_index(drop=True) if is_frame(X) else X)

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


class NewCategories(ValueError):
    """A batch has categories that are not among those found before."""


def with_categories_of(head: FoldBatch, batches: Iterable[FoldBatch]) -> FoldBatch:
    """The same rows, in columns that list the categories of these batches as well."""
    places = categories_of(head.X).keys()
    for batch in batches if places else ():
        if categories_of(batch.X).keys() == places:
            head = head.with_features(concat([head.X, take(batch.X, slice(0))]))
    return head


def _recoded(X: Batch, like: Batch, may_differ: bool) -> Batch:
    """X with the categories of `like`, since the libraries see only their codes."""
    known = categories_of(like)
    for place, dtype in categories_of(X).items():
        if place in known and dtype.categories.equals(known[place].categories):
            continue
        is_known = place in known and dtype.categories.isin(known[place].categories).all()
        if not (is_known and may_differ):
            raise NewCategories(
                f"Every batch must have the same categories, but those of {X.columns[place]!r} "
                'differ. List them with pd.CategoricalDtype([...]) instead of "category".'
            )
        X = X.copy(deep=False)
        X.isetitem(place, X.iloc[:, place].cat.set_categories(known[place].categories).array)
    return X


def pages(
    batches: Generator[FoldBatch, None, None],
    max_bytes: float,
    new_page: Callable[[], InMemoryPage | MappedPage] = InMemoryPage,
    like: Batch = None,
    may_differ: bool = True,
) -> Generator[dict[str, Batch], None, None]:
    """Yield X, the other fields as arrays, and the row numbers under the key "".

    X gets the categories of `like`, if that is given. Unless they `may_differ`, it must have them.
    """
    page = new_page()
    others: list[Batch] = []

    def finish() -> dict[str, Batch]:
        return {**concat(others), "X": page.finish()}

    with closing(batches):
        for batch in batches:
            X = to_numpy(batch.X) if is_tensor(batch.X) else batch.X
            page.append(X if like is None else _recoded(X, like, may_differ))
            fields = {name: to_numpy(values) for name, values in batch.fields.items()}
            others.append(duplicate({**fields, "": batch.rows}))
            if page.nbytes >= max_bytes:
                yield finish()
                page, others = new_page(), []
    if others:
        yield finish()


def page_bytes(passes: Passes) -> float:
    """The size of a page that is held in memory."""
    return passes.plan.budget.buffer_bytes / 2


def per_row_params(page: Mapping[str, Batch], params: Mapping[str, Any]) -> dict[str, Any]:
    """The fit parameters that have a value for each row. A user's validation rows may lack some."""
    own = {k: v for k, v in params.items() if isinstance(v, PerRow) and v.field in page}
    return params_of(own, page)
