"""Fields that hold a sequence in each row, such as the tokens of a text."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.loading.collation import pad_collate
from oocml.sources.batches import (
    Batch,
    is_frame,
    is_pandas,
    is_record,
    is_sparse,
    is_tensor,
    leaves,
    map_leaves,
    to_numpy,
)


def has_sequences(X: Any) -> bool:
    """Whether X is a table with a list column, or has rows that may differ in length."""
    if is_frame(X):
        others = [number for number, dtype in enumerate(X.dtypes.tolist()) if dtype.kind == "O"]
        return any(holds_sequences(X.iloc[:, number]) for number in others)
    if is_sparse(X):
        return False
    if isinstance(X, dict) and "input_ids" in X:  # perhaps of one length, but beside their text
        return True
    return any(map(_is_ragged, leaves(X)))


def _is_ragged(leaf: Any) -> bool:
    if not holds_sequences(leaf):
        return False
    return not all(map(_is_sequence, leaf)) or len(set(map(len, leaf))) > 1


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _is_missing(value: Any) -> bool:
    return not _is_sequence(value) and bool(pd.isna(value))


def holds_sequences(field: Any) -> bool:
    is_objects = getattr(getattr(field, "dtype", None), "kind", "") == "O" and field.ndim == 1
    if not (is_objects or isinstance(field, list)):
        return False
    present = (row for row in field if not _is_missing(row))
    return _is_sequence(next(present, None))


def as_fields(X: Any) -> Batch:
    """X with a table as a dict of its columns, and each field as something to slice by rows."""
    fields = {name: X[name] for name in X.columns} if is_frame(X) else X
    return map_leaves(_dense, fields)


def _dense(leaf: Any) -> Any:
    return to_numpy(leaf) if is_pandas(leaf) or is_sparse(leaf) else leaf


def kind_of(field: Any) -> str:
    """NumPy's letter for the type of a field's values, by the first of them."""
    if is_record(field):
        return "f"
    if isinstance(field, np.ndarray) and field.dtype != object:
        return str(field.dtype.kind)
    arrays = (_as_array(row) for row in field if not _is_missing(row))
    return next((array.dtype.kind for array in arrays if array.size), "O")


def _as_array(row: Any) -> NDArray[Any]:
    array = to_numpy(row.float() if is_tensor(row) and row.is_floating_point() else row)
    is_nested = array.dtype == object and array.size and _is_sequence(array.flat[0])
    return np.stack(list(array)) if is_nested else array  # as Arrow gives lists of lists


def padded(rows: Any, value: int, name: Any) -> NDArray[Any]:
    """The rows as one array, padded at their ends to the longest of them."""
    if not all(map(_is_sequence, rows)):
        raise ValueError(
            f"Each row of {name!r} must hold a list, but some hold none. Drop such rows with "
            "view.filter, or fill them."
        )
    arrays = [_as_array(row) for row in rows]
    if not any(array.size for array in arrays):  # one place of padding, as modules need some
        return np.full((len(arrays), 1), value)
    if others := [each for each in arrays if each.size and each.dtype.kind not in "biuf"]:
        raise ValueError(
            f"A module takes real numbers, but {name!r} holds lists such as "
            f"{others[0].tolist()!r:.80}. Turn tokens into their ids first."
        )
    array: NDArray[Any] = pad_collate(arrays, value=value)
    return array
