"""Converting Arrow columns to a role's batches: a DataFrame, an array or a list.

On the way they are *packed*: values of a fixed size go into one record for each row, which is
also how a staged copy holds them, and the others stay in Arrow.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from oocml.sources.batches import Batch, Rows
from oocml.sources.spec import Field, spec_of
from oocml.sources.tables.categories import as_categories
from oocml.sources.tables.columns import Column, fits, innermost, is_list, is_number, unnest

_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
}
_BAND = 256  # columns that are stacked at once, so that no second copy of a batch is made
_FEW_COLUMNS = 8
_OBJECT_BYTES = 100  # the overhead of a value that becomes a Python object


def _fixed_dtype(column: Column) -> np.dtype[Any] | None:
    """The NumPy dtype that holds every value of the column, if there is one."""
    kind = innermost(column.type)
    if kind == pa.null():
        return np.dtype(float)
    if pa.types.is_duration(kind) or (pa.types.is_timestamp(kind) and kind.tz is None):
        return np.dtype(f"{'M' if pa.types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    if pa.types.is_integer(kind) and column.has_missing:
        return None if column.is_large else np.dtype(float)
    if is_number(kind) or (kind == pa.bool_() and not column.has_missing):
        dtype: np.dtype[Any] = np.dtype(kind.to_pandas_dtype())
        return dtype
    return None


def _is_complete_text(column: Column) -> bool:
    is_text = column.type == pa.large_string() and column.categories is None
    return is_text and not column.has_missing


class Form:
    """How some columns become a DataFrame or, if `is_single`, how one becomes its values."""

    def __init__(self, columns: Mapping[str, Column], is_single: bool) -> None:
        self.columns = {name: column.without_decimals() for name, column in columns.items()}
        self.is_single = is_single
        self.shape: tuple[int, ...] = ()
        self.blocks: dict[np.dtype[Any], list[str]] = {}
        loose = {}
        for name, column in self.columns.items():
            dtype = _fixed_dtype(column)
            if dtype is None or (is_list(column.type) and not (is_single and column.shape)):
                loose[name] = column.type
            else:
                self.blocks.setdefault(dtype, []).append(name)
                self.shape = column.shape or ()
        self.loose = pa.schema(loose)
        self.record = np.dtype(
            [
                (str(dtype), dtype, (len(names), *self.shape))
                for dtype, names in self.blocks.items()
            ],
            align=True,
        )

    @property
    def names(self) -> str | list[str]:
        """The column or the list of columns that a user would name to get this form."""
        return next(iter(self.columns)) if self.is_single else list(self.columns)

    @cached_property
    def has_codes(self) -> bool:
        """Whether it is a frame whose values without a fixed size are all text.

        pandas 2 holds text as objects, and marks a missing one by None, which codes cannot.
        """
        dtypes = {} if self.is_single else dict(self.empty.dtypes[self.loose.names])
        return bool(dtypes) and all(
            isinstance(dtype, pd.StringDtype) or _is_complete_text(self.columns[name])
            for name, dtype in dtypes.items()
        )

    def row_bytes(self, n_rows: int) -> int:
        loose = sum(self.columns[name].nbytes for name in self.loose.names) // max(1, n_rows)
        is_object = [self.is_single or kind != pa.large_string() for kind in self.loose.types]
        return max(1, self.record.itemsize + loose + _OBJECT_BYTES * sum(is_object))

    def peak_row_bytes(self, n_rows: int) -> int:
        """The bytes of a row where rows are longest, since a buffer may hold only those."""
        mean, columns = self.row_bytes(n_rows), (self.columns[name] for name in self.loose.names)
        excess = sum(max(0, each.density.peak - each.nbytes // max(1, n_rows)) for each in columns)
        return mean + excess if excess > mean // 2 else mean  # the budget absorbs a small excess

    def pack(self, batch: pa.RecordBatch) -> NDArray[Any]:
        records = np.empty(len(batch), self.record)
        for dtype, names in self.blocks.items():
            for first in range(0, len(names), _BAND):
                band = slice(first, first + _BAND)
                records[str(dtype)][:, band] = self._stacked(batch, names[band], dtype)
        return records

    def _stacked(self, batch: pa.RecordBatch, names: list[str], dtype: np.dtype[Any]) -> Any:
        if len(names) > 1 and len(batch) and self._floats.issuperset(names):
            # One call for all, as a call for each column is most of the time of a wide table.
            return batch.select(names).to_tensor(null_to_nan=True, row_major=False).to_numpy()
        values = [self._values(name, batch[name], dtype) for name in names]
        # Stacking first is quicker than writing each column with a stride.
        return (values[0][None] if len(values) == 1 else np.array(values)).swapaxes(0, 1)

    @cached_property
    def _floats(self) -> set[str]:
        kinds = pa.float32(), pa.float64()
        return {name for name, column in self.columns.items() if column.type in kinds}

    def _values(self, name: str, array: pa.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
        n_rows = len(array)
        if self.shape:
            shape, array = unnest(array)
            if n_rows and not fits(shape, self.columns[name]):
                raise ValueError(
                    f"The first lists in {name!r} have the shape {self.shape}, and the file's "
                    f"counts agree, but others do not. Name it as [{name!r}] to get a DataFrame."
                )
        if array.null_count and dtype.kind in "iub":
            raise OSError(
                f"The file's statistics say that {name!r} has no missing values, but it has some. "
                "Write the file again."
            )
        if array.type == pa.null():
            array = array.cast(pa.float64())
        values: NDArray[Any] = array.to_numpy(zero_copy_only=False).astype(dtype, copy=False)
        return values.reshape(n_rows, *self.shape)

    def narrow(self, whole: Form, records: NDArray[Any]) -> NDArray[Any]:
        """Select this form's records from those of `whole`, a form with more columns."""
        narrow = np.empty(len(records), self.record)
        for dtype, names in self.blocks.items():
            places = whole._labels[dtype].get_indexer(names)
            narrow[str(dtype)] = records[str(dtype)][:, places]
        return narrow

    def unpack(self, records: NDArray[Any], loose: pa.Table | pd.DataFrame, rows: Rows) -> Batch:
        if self.is_single and self.blocks:
            return records[str(next(iter(self.blocks)))][:, 0]
        index = pd.Index(rows)
        frames = [
            pd.DataFrame(self._block(records, dtype), index, names.copy(), copy=False)
            for dtype, names in self._labels.items()
        ]
        if isinstance(loose, pd.DataFrame):
            frames.append(loose.set_axis(index))
        elif self.loose:
            others = loose.to_pandas(types_mapper=_NULLABLE.get, use_threads=False)
            for name in self.loose.names:
                if (dtype := self.columns[name].categories) is not None:
                    others[name] = as_categories(loose[name], dtype)
            frames.append(others.set_axis(index))
        if self.is_single:
            column, kind = frames[0].iloc[:, 0], self.loose.types[0]
            if is_list(kind):
                return list(column)
            return column if kind in _NULLABLE or pa.types.is_timestamp(kind) else np.array(column)
        frame = frames[0] if len(frames) == 1 else pd.concat(frames, axis=1)
        return frame if frame.columns.tolist() == self.names else frame[self.names]

    def _block(self, records: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        """The values of one type. A few of a mixed table are copied and used sooner by columns."""
        is_mixed = len(self.blocks[dtype]) < len(self.columns)
        by_columns = is_mixed and len(self.blocks[dtype]) <= _FEW_COLUMNS
        return np.asarray(records[str(dtype)], order="F" if by_columns else "C")

    @cached_property
    def _labels(self) -> dict[np.dtype[Any], pd.Index]:
        return {dtype: pd.Index(names) for dtype, names in self.blocks.items()}

    @cached_property
    def empty(self) -> Batch:
        return self.unpack(np.empty(0, self.record), self.loose.empty_table(), np.arange(0))

    @cached_property
    def spec(self) -> Field:
        spec: Field = spec_of(self.empty)
        return Field(list, object, (None,)) if spec.container is list else spec
