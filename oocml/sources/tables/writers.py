"""Writing batches as HDF5, Parquet or `.npy`."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from oocml.sources.base import Source, scan
from oocml.sources.batches import Batch, is_frame, is_record, is_sparse, is_tensor, n_rows, to_numpy
from oocml.sources.spec import find_key
from oocml.sources.tables.columns import (
    EXACT_IN_FLOAT,
    check_distinct,
    common_type,
    innermost,
    is_categorical,
)
from oocml.sources.tables.to_arrow import arrow_columns, named_leaves

Notes: TypeAlias = Mapping[str, str] | None  # for the metadata of a file

_GROUP_BYTES = 16 << 20
_SPARSE_CHUNK = 1 << 14
_check_distinct = partial(
    check_distinct, what="the view", remedy="Rename or drop one with view.map"
)


class _Types:
    """Keeps one Arrow type for each column. If a batch cannot tell it, the source is scanned."""

    def __init__(self, source: Source, *, with_categories: bool = False) -> None:
        self.source, self.with_categories = source, with_categories
        self.known: dict[tuple[str, str], pa.DataType] = {}
        self.with_missing: dict[str, set[str]] = {}

    def columns(self, name: str, leaf: Any) -> Iterable[tuple[str, pa.Array]]:
        for label, array in arrow_columns(name, leaf, with_categories=self.with_categories):
            if (name, label) not in self.known:
                self.known[name, label] = self._find(name, label, array.type)
            try:
                common_type(array.type, self.known[name, label])  # a cast alone would accept a mix
                yield label, array.cast(self.known[name, label])
            except pa.ArrowException:
                raise TypeError(
                    f"A stored column has one type, but {label!r} holds {self.known[name, label]} "
                    f"and then {array.type}. Convert it with view.map."
                ) from None

    def _scan(self, name: str) -> Iterator[Any]:
        """The batches of one leaf. Other fields are not read, since a map may make them costly."""
        structure, field = self.source.structure, name.partition("/")[0]
        key = find_key(structure, field) if is_record(structure) else None
        for _, batch in scan(self.source if key is None else self.source.only([key])):
            leaves = named_leaves(batch) if key is None else named_leaves(batch[key], field)
            yield dict(leaves)[name]

    def _find(self, name: str, label: str, seen: pa.DataType) -> pa.DataType:
        for leaf in self._scan(name) if _is_unknown(seen) else ():
            seen = dict(arrow_columns(name, leaf))[label].type
            if not _is_unknown(seen):
                break
        return seen

    def has_missing(self, name: str, label: str) -> bool:
        """Whether the column has a missing value in any batch."""
        if name not in self.with_missing:
            self.with_missing[name] = {
                str(each)
                for leaf in self._scan(name)
                for each, values in (leaf.items() if is_frame(leaf) else [(name, leaf)])
                if np.any(pd.isna(pd.Series(values) if isinstance(values, list) else values))
            }
        return label in self.with_missing[name]


def _is_unknown(kind: pa.DataType) -> bool:
    return _is_unknown(kind.value_type) if hasattr(kind, "value_type") else kind == pa.null()


def write_parquet(
    path: Path, source: Source, batches: Iterable[Batch], notes: Notes = None
) -> None:
    types, writer = _Types(source, with_categories=True), None
    held: list[pa.Table] = []
    with ExitStack() as stack:
        for batch in batches:
            pairs = [pair for field in named_leaves(batch) for pair in types.columns(*field)]
            labels = [label for label, _ in pairs]
            held.append(pa.table([array for _, array in pairs], labels))
            if writer is None:
                _check_distinct(labels)
                schema = held[0].schema.with_metadata(notes or {})
                # Floats rarely repeat, so a dictionary of them would be built and discarded.
                repeating = [field.name for field in schema if _has_few_values(field.type)]
                writer = stack.enter_context(
                    pq.ParquetWriter(path, schema, use_dictionary=repeating)
                )
            if len(held) * held[-1].nbytes >= _GROUP_BYTES:
                writer.write_table(pa.concat_tables(held))
                held.clear()
        if writer and held:
            writer.write_table(pa.concat_tables(held))


def _has_few_values(kind: pa.DataType) -> bool:
    return not (pa.types.is_floating(kind) or pa.types.is_nested(kind))


def _plain_array(name: str, leaf: Any, types: _Types) -> NDArray[Any]:
    """Convert a leaf to an array of numbers, or of objects: all text, all bytes or all arrays."""
    dtype = getattr(leaf, "dtype", None)
    if np.ma.isMaskedArray(leaf) and leaf.mask.any():
        raise _cannot_hold(name, "masked values", "fill them")
    is_dense = hasattr(leaf, "__array__") and isinstance(dtype, np.dtype)
    if is_tensor(leaf) or (is_dense and dtype is not None and dtype.kind in "biufcMmV"):
        return to_numpy(leaf)
    shape = leaf.shape if isinstance(leaf, np.ndarray) else (n_rows(leaf),)
    ((label, array),) = types.columns(name, leaf.reshape(-1) if len(shape) > 1 else leaf)
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        raise _cannot_hold(label, f"values of type {kind.extension_name}", "convert them to text")
    if getattr(kind, "tz", None):
        raise _cannot_hold(label, "times with a zone", "remove the zone")
    if kind in (pa.string(), pa.large_string()) and array.null_count:
        raise _cannot_hold(label, "missing text", "fill it in")
    is_whole = pa.types.is_integer(kind) or kind in (pa.bool_(), pa.null())
    if is_whole and types.has_missing(name, label):
        if kind == pa.bool_():
            raise _cannot_hold(label, "booleans with missing values", "convert them to floats")
        try:
            array = array.cast(pa.float64())  # the type that Parquet would give them
        except pa.ArrowInvalid:
            raise _cannot_hold(label, "large integers with missing values", "fill it in") from None
    elif pa.types.is_date(kind):
        array = array.cast(pa.timestamp("ms"))
    values: NDArray[Any] = array.to_numpy(zero_copy_only=False).reshape(shape)
    return values


def _cannot_hold(label: str, what: str, remedy: str) -> TypeError:
    return TypeError(
        f"HDF5 and .npy files cannot hold {what}, which {label!r} has. Write a .parquet file, or "
        f"{remedy} with view.map."
    )


def _hdf5_dtype(name: str, values: NDArray[Any]) -> np.dtype[Any]:
    dtype: np.dtype[Any] = values.dtype
    if dtype.kind in "Mm":
        dtype = h5py.opaque_dtype(dtype)
    elif dtype.kind == "O":
        first = next(values.flat, "")
        if isinstance(first, str):
            dtype = h5py.string_dtype()
        elif isinstance(first, np.ndarray) and first.dtype.kind in "biuf":
            dtype = h5py.vlen_dtype(first.dtype)
        else:
            raise TypeError(
                f"HDF5 is written with numbers, text, dates and lists of numbers, but {name!r} "
                f"holds {type(first).__name__}. Save it as Parquet."
            )
    return dtype


def _hdf5_array(name: str, leaf: Any, types: _Types) -> NDArray[Any]:
    if not is_frame(leaf):
        values = _plain_array(name, leaf, types)
        return values.view(_hdf5_dtype(name, values))
    _check_distinct([str(label) for label in leaf.columns])
    columns = {
        str(label): _plain_array(name, leaf[[label]] if _is_objects(column) else column, types)
        for label, column in leaf.items()
    }
    table = np.empty(len(leaf), [(key, _hdf5_dtype(key, each)) for key, each in columns.items()])
    for label, values in columns.items():
        table[label] = values
    return table


def _is_objects(column: Any) -> bool:
    dtype = getattr(column, "dtype", None)
    return not isinstance(dtype, np.dtype) or dtype.kind == "O"


def write_hdf5(path: Path, source: Source, batches: Iterable[Batch], notes: Notes = None) -> None:
    types, start = _Types(source), 0
    with h5py.File(path, "w") as file:
        file.attrs.update(notes or {})
        for batch in batches:
            for name, leaf in named_leaves(batch):
                if is_sparse(leaf):
                    _append_sparse(file, name, leaf.tocsr(), len(source))
                    continue
                values = _hdf5_array(name, leaf, types)
                if not start:
                    file.create_dataset(name, (len(source), *values.shape[1:]), values.dtype)
                if len(values):
                    file[name].write_direct(
                        np.ascontiguousarray(values), dest_sel=np.s_[start : start + len(values)]
                    )
            start += n_rows(batch)


def _append_sparse(file: h5py.File, name: str, rows: Any, n_rows: int) -> None:
    """Append sparse rows to a group in AnnData's layout."""
    if name not in file:
        group = file.create_group(name)
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
        group.attrs["shape"] = n_rows, rows.shape[1]
        index = np.int32 if rows.shape[1] < 2**31 else np.int64
        for member, dtype in (("data", rows.dtype), ("indices", index), ("indptr", np.int64)):
            size = int(member == "indptr")
            group.create_dataset(member, (size,), dtype, maxshape=(None,), chunks=(_SPARSE_CHUNK,))
    group = file[name]
    ends = len(group["data"]) + rows.indptr[1:].astype(np.int64)
    for member, values in (("data", rows.data), ("indices", rows.indices), ("indptr", ends)):
        start = len(group[member])
        group[member].resize((start + len(values),))
        group[member][start:] = values


def write_npy(path: Path, source: Source, batches: Iterable[Batch], offset: int = 0) -> None:
    """Write one array, whose values begin at `offset`, or after a longer header.

    The format has no place for notes, but its header may be padded to any multiple of 64 bytes.
    An unusual offset can thus tell later what wrote the file.
    """
    if is_record(source.structure):
        raise ValueError(
            "A .npy file holds one array, but this view has several fields. Save each field, as in "
            'save(view["X"], "X.npy"), or save to .h5 or .parquet.'
        )
    types, dtype = _Types(source), None
    with path.open("wb") as file:
        for batch in batches:
            values = _npy_array(batch, types)
            if dtype is None:
                dtype = values.dtype
                if dtype.kind == "U":  # find the width of the longest text
                    widths = {_npy_array(each, types).dtype for _, each in scan(source)}
                    dtype = np.result_type(dtype, *widths)
                file.write(_npy_header(dtype, (len(source), *values.shape[1:]), offset))
            file.write(values.astype(dtype, casting="safe", copy=False).tobytes())


def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...], offset: int) -> bytes:
    fields = np.lib.format.header_data_from_array_1_0(np.empty(0, dtype)) | {"shape": shape}
    np.lib.format.write_array_header_2_0(header := io.BytesIO(), fields)
    text = header.getvalue()[12:-1].ljust(offset - 13) + b"\n"  # magic and length take 12 bytes
    return np.lib.format.magic(2, 0) + len(text).to_bytes(4, "little") + text


def npy_offset(path: Path) -> int:
    return int(np.load(path, mmap_mode="r").offset)


def _npy_array(leaf: Any, types: _Types) -> NDArray[Any]:
    values = leaf.to_numpy() if is_frame(leaf) else _plain_array("X", leaf, types)
    for label, column in leaf.items() if is_frame(leaf) and values.dtype.kind == "f" else ():
        if column.dtype.kind in "iu" and (column.astype(float).abs() >= EXACT_IN_FLOAT).any():
            raise TypeError(
                f"A .npy file holds one type, and floats would round the integers in {label!r}. "
                "Write a .parquet or .h5 file."
            )
    if not values.dtype.hasobject:
        return values
    if is_frame(leaf) or not all(isinstance(value, str) for value in values.flat):
        raise TypeError(
            "A .npy file holds numbers or text of one type and shape; this view has objects or "
            "columns of several types. Save it as Parquet."
        )
    return values.astype(str)


def reopening(batches: Iterable[Batch], source: Source, suffix: str) -> Iterator[Batch]:
    """Pass the batches on, but refuse a column that `open` would give back in another type."""
    for number, batch in enumerate(batches):
        for name, leaf in () if number else named_leaves(batch):
            # Check only objects, since NumPy's own dtypes always reopen unchanged.
            if is_frame(leaf):
                leaf = leaf.loc[:, [_is_objects(column) for _, column in leaf.items()]]
            elif not (isinstance(leaf, list | pd.Series | np.ndarray) and _is_objects(leaf)):
                continue
            # A lone column opens as an array of its values, whether or not they were categories.
            for label, array in _Types(source, with_categories=is_frame(leaf)).columns(name, leaf):
                _check_reopens(label, innermost(array.type), suffix)
        yield batch


def _check_reopens(label: str, kind: pa.DataType, suffix: str) -> None:
    if is_categorical(kind):
        if suffix != ".parquet":
            raise _cannot_hold(label, "categories", "convert them to text")
    elif (
        pa.types.is_dictionary(kind)
        or pa.types.is_decimal(kind)
        or isinstance(kind, pa.BaseExtensionType)
    ):
        what = f"categories of {kind.value_type}" if pa.types.is_dictionary(kind) else kind
        raise TypeError(
            f"What is saved must open as it was, but {label!r} holds {what}, which would not. "
            "Convert it to text, numbers, times or categories of text, with view.map."
        )


WRITERS: dict[str, Callable[..., None]] = {
    ".h5": write_hdf5,
    ".hdf5": write_hdf5,
    ".parquet": write_parquet,
    ".npy": write_npy,
}
