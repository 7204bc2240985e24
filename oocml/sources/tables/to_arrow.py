"""Converting the leaves of a batch to Arrow columns, so that they can be written to a file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from oocml.sources.batches import (
    Batch,
    is_frame,
    is_record,
    is_sparse,
    is_sparse_tensor,
    is_tensor,
    keys,
    names,
    tensor_values,
)

_FETCHED_VALUES = 200_000


def named_leaves(batch: Batch, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its path, such as 'X/image'. A lone leaf is X; a pair is X and y."""
    if not is_record(batch):
        yield name or "X", batch
        return
    is_pair = not name and type(batch) is tuple and len(batch) == 2
    for key, label in zip(keys(batch), ("X", "y") if is_pair else names(batch), strict=True):
        yield from named_leaves(batch[key], f"{name}/{label}" if name else str(label))


def arrow_columns(
    name: str, leaf: Any, *, with_categories: bool = False
) -> Iterator[tuple[str, pa.Array]]:
    """Yield a DataFrame's columns under their own names, and any other leaf as one column."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.names:
        columns = [(field, leaf[field]) for field in leaf.dtype.names]
    else:
        columns = list(leaf.items()) if is_frame(leaf) else [(name, leaf)]
    for label, values in columns:
        try:
            array = arrow_array(values)
        except (pa.ArrowException, OverflowError) as error:
            raise TypeError(
                f"A stored column holds numbers, text, dates or lists, all of one type, but "
                f"{label!r} does not ({error}). Convert it with view.map."
            ) from None
        is_decoded = pa.types.is_dictionary(array.type) and not with_categories
        yield str(label), array.dictionary_decode() if is_decoded else array


def arrow_array(values: Any) -> pa.Array:
    if is_sparse(values) or is_sparse_tensor(values):
        raise pa.ArrowTypeError("it is sparse, which save can write to a .h5 file")
    if is_tensor(values):
        values = tensor_values(values)
    if isinstance(values, list):
        values = pd.Series([_plain(value) for value in values], dtype=object)
    if isinstance(values, np.ndarray):
        if values.ndim > 1:
            inner = arrow_array(values.reshape(len(values) * values.shape[1], *values.shape[2:]))
            return pa.FixedSizeListArray.from_arrays(inner, values.shape[1])
        if values.dtype.kind in "TUS":
            values = values.astype(object)
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    # NaN among objects marks a missing value; among floats it is a value like any other.
    array = pa.array(values, from_pandas=getattr(values.dtype, "kind", "O") != "f" or None)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _plain(value: Any) -> Any:
    if is_tensor(value):
        value = tensor_values(value)
    return list(map(_plain, value)) if getattr(value, "ndim", 0) > 1 else value


def cursor_batches(cursor: Any) -> Iterator[pa.RecordBatch]:
    """The rows of a database cursor, as Arrow batches."""
    rows = cursor.fetchmany(100)  # some drivers describe their columns only after this
    if hasattr(cursor, "keys"):
        names = list(cursor.keys())
    else:
        names = [column[0] for column in cursor.description or ()]
    if not names:
        raise ValueError("The cursor has no result. Execute a SELECT on it first.")
    while True:
        values = [row.values() if isinstance(row, Mapping) else row for row in rows]
        columns = zip(*values, strict=True) if rows else [()] * len(names)
        pairs = [
            next(arrow_columns(name, list(each))) for name, each in zip(names, columns, strict=True)
        ]
        yield pa.record_batch([array for _, array in pairs], names)
        if not (rows := cursor.fetchmany(max(1, _FETCHED_VALUES // len(names)))):
            return
