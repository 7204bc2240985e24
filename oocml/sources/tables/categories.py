"""Columns that were stored as categories. Their codes differ from one row group to the next."""

from __future__ import annotations

from contextlib import closing

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oocml.sources.tables.columns import Column
from oocml.sources.tables.reader import TableReader

_MOST = 100_000  # with more, a column is left as text


def category_type(reader: TableReader, name: str, column: Column) -> pd.CategoricalDtype | None:
    """One type for all batches, with the categories in their stored order. It reads the column."""
    if name not in reader.categorical or column.type != pa.large_string():
        return None
    found: dict[str | None, None] = {}
    for part in reader.parts:
        with closing(reader.stream(part, {name: column})) as batches:
            for array in (batch[name] for batch in batches if name in batch.schema.names):
                values = array.dictionary if pa.types.is_dictionary(array.type) else array.unique()
                found.update(dict.fromkeys(values.to_pylist()))
                if len(found) > _MOST:
                    return None
    return pd.CategoricalDtype(
        [each for each in found if each is not None], reader.categorical[name]
    )


def as_categories(text: pa.ChunkedArray, dtype: pd.CategoricalDtype) -> pd.Categorical:
    codes = pc.index_in(text, pa.array(dtype.categories.tolist(), text.type)).fill_null(-1)
    return pd.Categorical.from_codes(codes.to_numpy(), dtype=dtype)
