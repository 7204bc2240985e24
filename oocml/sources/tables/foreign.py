"""Other libraries' tables, read through Arrow. They are sliced in place, or else staged."""

from __future__ import annotations

import importlib
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from oocml.sources.base import Source
from oocml.sources.indexes import with_index_as_column
from oocml.sources.inputs import files_of_query
from oocml.sources.libraries import is_dask, is_foreign_column, is_from, is_held_table
from oocml.sources.staging import scratch
from oocml.sources.tables.columns import check_distinct, check_no_objects, is_list, plain_type
from oocml.sources.tables.held import HeldColumns
from oocml.sources.tables.parser import index_columns, small_batches
from oocml.sources.tables.roles import assign
from oocml.sources.tables.spooled import Spool, write_table

_STREAM_ROWS = 16_384  # the libraries' own batches have up to a million


def open_foreign(data: Any, roles: Mapping[str, Any], folder: Path | None) -> dict[str, Source]:
    """Open a source for each role. Data that must be staged goes to `folder`."""
    if is_foreign_column(data):
        return _held(data, pa.table({"values": as_arrow(data)}), {"X": "values", **roles})
    if is_from(data, "datasets", "Dataset"):
        # shuffle, select and filter leave the table unchanged, and only set these indices.
        order = None if data._indices is None else data._indices.column(0).to_numpy()
        hidden = set(data.column_names) - set(data.format["columns"] or data.column_names)
        return _held(data, data.data, roles, order, hidden)
    if is_held_table(data):
        return _held(data, as_arrow(data), roles)
    check_no_objects(data)
    return _staged(data, roles, scratch.scratch_folder(folder))


def as_arrow(data: Any) -> Any:
    """Convert a table or a column in memory to Arrow, without a copy where possible."""
    check_no_objects(data)
    if isinstance(data, pa.Table | pa.ChunkedArray):
        return data
    return pa.chunked_array(data) if is_foreign_column(data) else pa.table(data)


def _held(
    data: Any,
    table: Any,
    roles: Mapping[str, Any],
    order: Any = None,
    hidden: Collection[str] = (),
) -> dict[str, Source]:
    schema, library = table.schema, type(data).__name__
    check_distinct(schema.names, library)
    assigned = assign(roles, schema.names, {*index_columns(schema), *hidden}, library)
    X = assigned["X"]
    if "X" not in roles and len(X) == 1 and is_list(plain_type(schema.field(X[0]).type)):
        assigned["X"] = X[0]  # a lone list column is read as a matrix, as it is from files
    return {role: HeldColumns(table, names, order, library) for role, names in assigned.items()}


def _staged(data: Any, roles: Mapping[str, Any], place: Path) -> dict[str, Source]:
    data, names = with_index_as_column(data, roles.values())
    roles = dict(zip(roles, names, strict=True))
    if is_dask(data) and data.ndim == 1:
        data, roles = data.to_frame("values"), {"X": "values", **roles}
    if is_dask(data):  # check the names now, as Dask computes everything before the first batch
        assign(roles, list(map(str, data.columns)), (), type(data).__name__)
    with scratch.temporary_folder(place) as folder:
        spool = Spool(folder)
        for batch in small_batches(_stream(data, folder)):
            if spool.names is None:  # a wrong name is refused before the long read
                assign(roles, batch.schema.names, (), type(data).__name__)
            spool.add(batch)
        if spool.names is None:
            raise ValueError(
                f"A table needs rows, but this {type(data).__name__} gave none. If it is a stream "
                "that was read before, make a new one, and keep oocml.ObsView(stream) for reuse."
            )
        return spool.finish(roles, files_of_query(data))


def _stream(data: Any, folder: Path) -> Iterator[pa.RecordBatch]:
    if is_from(data, "polars", "LazyFrame"):
        for frame in data.collect_batches(chunk_size=_STREAM_ROWS):
            yield from pa.table(frame).to_batches()
    elif is_dask(data):
        for table in _partitions(data, folder):
            yield from table.to_batches()
    elif is_from(data, "duckdb", "DuckDBPyRelation"):
        yield from data.to_arrow_reader(_STREAM_ROWS)
    elif is_from(data, "pyarrow", "Dataset"):
        names = [name for name in data.schema.names if name not in index_columns(data.schema)]
        yield from data.to_batches(
            columns=names, batch_size=_STREAM_ROWS, batch_readahead=0, fragment_readahead=0
        )
    elif is_from(data, "pyarrow", "Scanner"):
        yield from data.to_batches()
    else:
        yield from pa.RecordBatchReader.from_stream(data)


def _partitions(frame: Any, folder: Path) -> Iterator[pa.Table]:
    """Yield a Dask frame's partitions from one run, since two runs of a random graph differ."""
    dask = importlib.import_module("dask")
    partitions = frame.to_delayed()
    client = getattr(dask.base.get_scheduler(collections=partitions), "__self__", None)
    if is_from(client, "distributed", "Client"):  # its workers may not see the folder
        futures = deque(client.compute(partitions))  # type: ignore[union-attr]
        while futures:
            yield _from_pandas(futures.popleft().result())
        return
    paths = [folder / f"partition-{number}.arrow" for number in range(len(partitions))]
    dask.compute(*map(dask.delayed(_write_partition), partitions, paths))
    for path in paths:
        with pa.OSFile(str(path)) as file:
            yield pa.ipc.open_file(file).read_all()
        path.unlink()


def _write_partition(partition: Any, path: Path) -> None:
    write_table(_from_pandas(partition), path)


def _from_pandas(partition: Any) -> pa.Table:
    return pa.Table.from_pandas(partition, preserve_index=False)
