"""Batches that can be iterated only once, kept in scratch as a table."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from oocml.sources.base import Layout, Places, Source
from oocml.sources.batches import Batch, Rows, is_arrow, is_sparse
from oocml.sources.filesystem.files import LocalFile
from oocml.sources.inputs import FileId
from oocml.sources.record import ROLES
from oocml.sources.staging import scratch
from oocml.sources.staging.copies import OwnCopy
from oocml.sources.tables.categories import Categories
from oocml.sources.tables.columns import (
    Column,
    as_plain,
    check_distinct,
    is_categorical,
    joined,
    no_rows,
    plain_type,
)
from oocml.sources.tables.forms import Form
from oocml.sources.tables.ipc import Ipc
from oocml.sources.tables.parser import BATCH_BYTES
from oocml.sources.tables.table import Table, TableColumns
from oocml.sources.tables.to_arrow import arrow_columns


def write_table(table: pa.Table, path: Path) -> None:
    """Write an Arrow file into a temporary folder."""
    with scratch.guarded(path.parent.parent), pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table)


class Spool:
    """Collects batches in Arrow files, since their types are known only after the last one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder  # a temporary one, directly in scratch
        self.paths: list[Path] = []
        self.held: list[pa.RecordBatch] = []
        self.held_bytes = self.n_rows = 0
        self.names: list[str] | None = None
        self.types: dict[str, Column] = {}
        self.categories: dict[str, Categories] = {}

    def add(self, leaf: Any) -> None:
        if is_sparse(leaf):
            rows = leaf.tocsr()
            lists = partial(pa.LargeListArray.from_arrays, rows.indptr)
            self._append([("indices", lists(rows.indices)), ("data", lists(rows.data))])
        elif is_arrow(leaf):
            for batch in pa.table(leaf).to_batches() or [no_rows(leaf.schema)]:
                columns = list(zip(batch.schema.names, batch.columns, strict=True))
                for name, array in columns:
                    if is_categorical(array.type):
                        self.categories.setdefault(name, Categories(array.type.ordered))
                        self.categories[name].add(array)
                self._append([(name, as_plain(array)) for name, array in columns])
        else:
            self._append(list(arrow_columns("values", leaf)))

    def _append(self, columns: list[tuple[str, pa.Array]]) -> None:
        names = [name for name, _ in columns]
        check_distinct(names, "a batch")
        self.names = self.names or names
        if set(names) != set(self.names):
            raise ValueError(
                f"All batches must have the same columns, but one has {names[:10]} and the first "
                f"has {self.names[:10]}. Give each batch every column."
            )
        # pandas calls a column float in a chunk where all of it is missing.
        columns = [(k, pa.nulls(len(v)) if 0 < len(v) == v.null_count else v) for k, v in columns]
        for name, array in columns:  # so that a clash is refused when it occurs
            found = Column(plain_type(array.type))
            self.types[name] = joined(name, self.types.get(name), found, "a later batch")
        batch = pa.record_batch([array for _, array in columns], names)
        if self.held and (self.held_bytes > 4 * BATCH_BYTES or batch.schema != self.held[0].schema):
            self._flush()
        self.held.append(batch)
        self.n_rows += len(batch)
        self.held_bytes += batch.nbytes + 1000 * len(names)

    def _flush(self) -> None:
        self.paths.append(self.folder / f"{id(self)}-{len(self.paths)}.arrow")
        write_table(pa.Table.from_batches(self.held).combine_chunks(), self.paths[-1])
        self.held, self.held_bytes = [], 0

    def finish(
        self, roles: Mapping[str, Any], read_from: frozenset[FileId] = frozenset()
    ) -> dict[str, Source]:
        self._flush()
        share = [role for role in ROLES if role in roles or role == "X"]
        table = _SpooledTable(Ipc([LocalFile.at(path) for path in self.paths]), roles, share, {})
        table.files, table.scratch, table.read_from = (), self.folder.parent, read_from
        # A column that came as plain text in some batch has values that were not collected.
        table.categories = {k: v for k, v in self.categories.items() if v.n_rows == self.n_rows}
        table.copy = table.begin(table.all_units, required=True)
        table.fill(table.all_units, required=True)
        del table.categories  # the forms have them now
        for path in self.paths:
            path.unlink()
        return {role: _SpooledColumns(table, role) for role in share}


class _SpooledTable(Table):
    """A table that exists only as a copy, which lasts while the process that made it has a view."""

    copy: OwnCopy | None = None
    read_from: frozenset[FileId] = frozenset()  # the files that the query read
    categories: Mapping[str, Categories]

    def _category_types(self, columns: Mapping[str, Column]) -> dict[str, Any]:
        return {name: each.dtype for name, each in self.categories.items() if name in columns}

    def _read_stored(self, form: Form, rows: Rows) -> Batch:
        raise FileNotFoundError(
            "The rows of from_batches last as long as the view in the process that made it, in "
            f"{self.scratch}, but they cannot be seen from here. Write them with oocml.save to a "
            "place that all share, and open that."
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "copy": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.copy = self._own()

    def __repr__(self) -> str:
        return "from_batches"


class _SpooledColumns(TableColumns):
    store = None
    table: _SpooledTable

    @property
    def read_from(self) -> frozenset[FileId]:
        return self.table.read_from

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.form.peak_row_bytes(len(self)), len(self))

    def place_of(self, rows: Rows) -> Places:
        return Source.place_of(self, rows)
