"""Columns that were stored as categories. Their codes differ from one row group to the next."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oocml.sources.tables.columns import Column
from oocml.sources.tables.parser import TableParser

_MOST = 100_000  # a column with more categories is left as text


class Categories:
    """The categories of all of a column's batches, in their stored order."""

    def __init__(self, ordered: bool) -> None:
        self.ordered, self.n_rows = ordered, 0
        self.found: dict[str | None, None] = {}

    def add(self, array: pa.Array) -> None:
        self.n_rows += len(array)
        if len(self.found) <= _MOST:
            values = array.dictionary if pa.types.is_dictionary(array.type) else array.unique()
            self.found.update(dict.fromkeys(values[: _MOST + 1].to_pylist()))

    @property
    def dtype(self) -> pd.CategoricalDtype | None:
        if len(self.found) > _MOST:
            return None
        return pd.CategoricalDtype([each for each in self.found if each is not None], self.ordered)


def category_types(
    parser: TableParser, columns: Mapping[str, Column]
) -> dict[str, pd.CategoricalDtype]:
    """Read the categorical columns, to find one dtype for all batches of each."""
    stored = parser.categorical
    columns = {k: v for k, v in columns.items() if k in stored and v.type == pa.large_string()}
    found = {name: Categories(stored[name]) for name in columns}
    for unit in parser.units if columns else ():
        with closing(parser.stream(unit, columns)) as batches:
            for batch in batches:
                for name in found.keys() & batch.schema.names:
                    found[name].add(batch[name])
    dtypes = {name: dtype for name, each in found.items() if (dtype := each.dtype) is not None}
    if parser.is_text:  # text stores no order of categories, so sort them as pandas does
        return {name: pd.CategoricalDtype(sorted(each.categories)) for name, each in dtypes.items()}
    return dtypes


def as_categories(text: pa.ChunkedArray, dtype: pd.CategoricalDtype) -> pd.Categorical:
    codes = pc.index_in(text, pa.array(dtype.categories.tolist(), text.type)).fill_null(-1)
    return pd.Categorical.from_codes(codes.to_numpy(), dtype=dtype)
