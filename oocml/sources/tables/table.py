"""The columns of a table as sources: one for each role."""

from __future__ import annotations

import os
from collections.abc import Collection, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from oocml.moved import renaming
from oocml.sources.base import Layout, Places, Source
from oocml.sources.batches import Batch, Rows, concat, is_increasing, take
from oocml.sources.record import ROLES
from oocml.sources.spec import Field, abridge
from oocml.sources.staging.copies import Copy, OwnCopy
from oocml.sources.staging.levels import UNCODED
from oocml.sources.staging.store import Store
from oocml.sources.tables.categories import category_types
from oocml.sources.tables.columns import Column, is_list
from oocml.sources.tables.forms import Form
from oocml.sources.tables.parser import BATCH_BYTES, TableParser
from oocml.sources.tables.roles import as_list, assign
from oocml.sources.threads import in_threads

_UNCOPIED_BYTES = 1 << 20  # reading text beyond this point asks for a copy


def open_table(
    parser: TableParser, roles: Mapping[str, Any], partitions: Mapping[str, list[Any]]
) -> dict[str, Source]:
    """Open a source for each role. `partitions` maps each folder key to its value for each file."""
    wanted = [role for role in ROLES if role in roles or role == "X"]
    shares = [wanted] if parser.is_text else [[role] for role in wanted]
    arrays = {key: pa.array(values) for key, values in partitions.items()}
    tables = [Table(parser, roles, share, arrays) for share in shares]
    try:
        assign(roles, list(dict.fromkeys([*parser.first_names, *partitions])), (), tables[0])
    except (KeyError, ValueError):
        _ = tables[0].assigned
    return {role: TableColumns(table, role) for table in tables for role in table.share}


class Table(Store):
    """The columns of the roles in `share`, which are decoded together."""

    __setstate__ = renaming(reader="parser")

    def __init__(
        self,
        parser: TableParser,
        roles: Mapping[str, Any],
        share: Sequence[str],
        partitions: Mapping[str, pa.Array],
    ) -> None:
        self.parser, self.roles, self.share = parser, dict(roles), share
        self.partitions = dict(partitions)
        self.files = parser.files
        # Where the last read of each set of columns stopped, so that a read in order can resume.
        self._cursors: dict[
            Hashable, tuple[int, int, pa.RecordBatch, Iterator[pa.RecordBatch]]
        ] = {}

    @cached_property
    def assigned(self) -> dict[str, str | list[str]]:
        names = list(dict.fromkeys([*self.parser.names, *self.partitions]))
        return assign(self.roles, names, self.parser.hidden, self)

    @cached_property
    def forms(self) -> dict[str, Form]:
        measured = self.parser.with_density
        return {
            role: Form({n: measured(n, each) for n, each in form.columns.items()}, form.is_single)
            for role, form in self.headers.items()
        }

    @cached_property
    def headers(self) -> dict[str, Form]:
        """Each role's form without the sizes of its long rows, which may take a read to find."""
        forms, stored = {}, set(self.parser.names)
        used = dict.fromkeys(name for role in self.share for name in as_list(self.assigned[role]))
        self.parser.check_spelling(wanted := [name for name in used if name in stored])
        found = self.parser.describe(wanted)
        for role in self.share:
            names = as_list(self.assigned[role])
            columns = {name: found.get(name) or self._describe_partition(name) for name in names}
            is_lone_list = len(names) == 1 and is_list(columns[names[0]].type)
            is_single = isinstance(self.assigned[role], str) or (
                role not in self.roles and is_lone_list
            )
            for name, dtype in () if is_single else self._category_types(columns).items():
                columns[name] = replace(columns[name], categories=dtype)
            forms[role] = Form(columns, is_single)
        return forms

    def _category_types(self, columns: Mapping[str, Column]) -> dict[str, Any]:
        return category_types(self.parser, columns)

    def beside(
        self, roles: Mapping[str, Any], share: Sequence[str], parser: TableParser | None = None
    ) -> Table:
        """Make another table over the same files, with the same scratch and cache folders."""
        table = Table(parser or self.parser, roles, share, self.partitions)
        table.scratch, table.cache = self.scratch, self.cache
        return table

    def narrowed(self, role: str, names: list[str]) -> Table:
        """A table that decodes and stages only these columns of a role."""
        table = self.beside({**self.roles, role: names}, [role])
        if "headers" in vars(self):  # reuse them, since finding them may have taken a read
            columns = self.headers[role].columns
            table.headers = {role: Form({name: columns[name] for name in names}, False)}
        return table

    def _describe_partition(self, name: str) -> Column:
        return Column.of(self.partitions[name], repeats=self.units[-1] / len(self.files))

    @cached_property
    def units(self) -> Rows:
        return np.cumsum([0, *(unit.n_rows for unit in self.parser.units)])

    @cached_property
    def copy_bytes(self) -> int:
        n_rows = int(self.units[-1])
        return n_rows * sum(form.row_bytes(n_rows) for form in self.forms.values())

    @property
    def reading(self) -> dict[str, Any]:
        columns = {role: form.names for role, form in self.forms.items()}
        return {"columns": columns, "options": self.parser.options}

    @property
    def copy_files(self) -> Sequence[str]:
        return [f"{role}{kind}" for role in self.share for kind in ("", "-loose", "-codes")]

    @property
    def prefers_copy(self) -> bool:
        return self.parser.is_text or super().prefers_copy

    def _stream(
        self, number: int, columns: Mapping[str, Column], spool: Path | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        """Yield a unit's rows, with every column in the type that it has over the whole table."""
        unit, stored = self.parser.units[number], set(self.parser.names)
        file, n_rows = self.parser.files[unit.file], 0
        wanted = {name: column for name, column in columns.items() if name in stored}
        schema = pa.schema({name: column.type for name, column in columns.items()})
        with closing(self.parser.stream(unit, wanted, spool)) as batches:
            for batch in batches:
                n_rows += len(batch)
                if n_rows > unit.n_rows:
                    break
                is_ready = batch.schema == schema or (spool and not len(batch))  # as in a pause
                yield batch if is_ready else self._conform(batch, schema, unit.file)
            if n_rows != unit.n_rows:
                raise file.corrupt(f"it gave {n_rows:,} rows where {unit.n_rows:,} were counted")

    def _conform(self, batch: pa.RecordBatch, schema: pa.Schema, file: int) -> pa.RecordBatch:
        arrays, found = [], dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, kind in zip(schema.names, schema.types, strict=True):
            if name in found:
                array = found[name]
            elif name in self.partitions:
                array = pa.repeat(self.partitions[name][file], len(batch))
            else:
                array = pa.nulls(len(batch), kind)
            try:
                arrays.append(array if array.type == kind else array.cast(kind))
            except pa.ArrowException as error:
                raise ValueError(
                    f"The column {name!r} is {kind} over the whole table, which cannot hold its "
                    f"values in {self.parser.files[file]} ({error}). Write it with one type."
                ) from None
        return pa.record_batch(arrays, schema=schema)

    def decode(self, unit: int, copy: OwnCopy) -> Iterator[None]:
        columns = {
            name: each for form in self.forms.values() for name, each in form.columns.items()
        }
        start = int(self.units[unit])
        for batch in self._stream(unit, columns, copy.path):
            for role, form in self.forms.items() if len(batch) else ():
                if form.blocks:
                    copy.write(role, start, form.pack(batch))
                if form.loose:
                    copy.write_arrow(f"{role}-loose", start, batch.select(form.loose.names))
                if form.has_codes:
                    codes = copy.levels.encode([batch[name] for name in form.loose.names])
                    copy.write(f"{role}-codes", start, codes)
            start += len(batch)
            yield
        pa.default_memory_pool().release_unused()  # else Arrow keeps each thread's peak memory

    def fill(self, units: Rows, *, required: bool = False) -> Copy | None:
        copy = super().fill(units, required=required)
        if copy is not None and not len(copy.lacks(self.all_units)):
            self.parser.release()
        return copy

    def read(self, role: str, form: Form, rows: Rows, *, as_codes: bool = False) -> Batch:
        """Read increasing rows of a role, or of the columns of it that `form` has."""
        n_rows = int(self.units[-1])
        if self.parser.is_text and rows[-1] * self.copy_bytes > _UNCOPIED_BYTES * n_rows:
            self._wanted = True
        copied = partial(self._read_copied, role, form, rows, as_codes)
        if form.loose and len(rows) * form.peak_row_bytes(n_rows) > BATCH_BYTES:
            pa.default_memory_pool().release_unused()  # else earlier buffers stay resident
        return self.fetch(rows, copied, partial(self._read_stored, form, rows))

    def _read_copied(self, role: str, form: Form, rows: Rows, as_codes: bool, copy: Copy) -> Batch:
        whole, loose = self.forms[role], None
        if form is not whole:  # read in pieces, as the budget counts only this form's columns
            step = max(1, BATCH_BYTES // whole.peak_row_bytes(int(self.units[-1])))
            if len(rows) > step:
                pieces = np.split(rows, range(step, len(rows), step))
                return concat(
                    [self._read_copied(role, form, piece, as_codes, copy) for piece in pieces]
                )
        records = np.empty(len(rows), whole.record)
        if form.blocks:
            records = copy.read(role, rows, whole.record)
        if form.loose and as_codes and whole.has_codes:
            loose = self._read_codes(role, form, rows, copy)
        if form.loose and loose is None:
            loose = copy.read_arrow(f"{role}-loose", rows, whole.loose).select(form.loose.names)
        return form.unpack(records if form is whole else form.narrow(whole, records), loose, rows)

    def _read_codes(self, role: str, form: Form, rows: Rows, copy: Copy) -> pd.DataFrame | None:
        if not (copy.path / f"{role}-codes").stat().st_size:  # a cache may have been left without
            return None
        stored = self.forms[role].loose.names
        codes = copy.read(f"{role}-codes", rows, np.dtype(np.int32), (len(stored),))
        marks_by_none = copy.levels.dtype().categories.dtype == object
        if codes.min() <= (-1 if marks_by_none else UNCODED):
            return None
        coded = partial(pd.Categorical.from_codes, dtype=copy.levels.dtype(), validate=False)
        columns = {name: coded(codes[:, stored.index(name)]) for name in form.loose.names}
        return pd.DataFrame(columns, copy=False)

    def _read_stored(self, form: Form, rows: Rows) -> Batch:
        edges = np.searchsorted(rows, self.units)
        records = np.empty(len(rows), form.record)

        def read(unit: int) -> list[pa.RecordBatch]:
            start, loose = edges[unit], []
            within = rows[start : edges[unit + 1]] - self.units[unit]
            for batch in self._take(unit, form.columns, within):
                records[start : start + len(batch)] = form.pack(batch)
                loose.append(batch.select(form.loose.names))
                start += len(batch)
            return loose

        pieces = list(in_threads(read, self.units_of(rows).tolist()))
        loose = pa.Table.from_batches([batch for piece in pieces for batch in piece], form.loose)
        self.check_now_and_then()
        return form.unpack(records, loose, rows)

    def _take(
        self, unit: int, columns: Mapping[str, Column], rows: Rows
    ) -> Iterator[pa.RecordBatch]:
        key, n_rows = (os.getpid(), *columns), self.parser.units[unit].n_rows
        cursor = self._cursors.get(key)
        if cursor and cursor[0] == unit and cursor[1] <= rows[0]:
            cursor = self._cursors.pop(key, None)  # unless another thread was quicker
        if cursor and cursor[0] == unit and cursor[1] <= rows[0]:
            _, start, batch, batches = cursor
        else:
            batches = self._stream(unit, columns)
            start, batch = 0, next(batches)
            self.note_waste(len(batch))
        while True:
            low, high = np.searchsorted(rows, [start, start + len(batch)])
            self.note_waste(low - high)
            if high - low == len(batch):
                yield batch
            elif high > low:
                yield batch.take(rows[low:high] - start)
            if high == len(rows):
                break
            start, batch = start + len(batch), next(batches)
            self.note_waste(len(batch))
        if len(batch) < n_rows and rows[-1] < n_rows - 1:
            self._cursors[key] = unit, start, batch, batches
        else:
            list(batches)  # run the stream's final checks

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cursors": {}}

    def __repr__(self) -> str:
        first, more = self.parser.files[0].name, len(self.parser.files) - 1
        return f"{first} and {more:,} more" if more else first


class TableColumns(Source):
    """The columns of one role as a source, or only those named in `some`."""

    as_codes = False

    def __init__(self, table: Table, role: str, some: Sequence[str] = ()) -> None:
        self.table, self.role, self.some = table, role, some

    def __len__(self) -> int:
        return int(self.table.units[-1])

    @cached_property
    def form(self) -> Form:
        return self._own(self.table.forms[self.role])

    @cached_property
    def _header(self) -> Form:
        return self._own(self.table.headers[self.role])

    def _own(self, whole: Form) -> Form:
        return (
            Form({name: whole.columns[name] for name in self.some}, False) if self.some else whole
        )

    def read(self, rows: Rows) -> Batch:
        if not len(rows):
            return self._header.empty
        if is_increasing(rows):
            return self.table.read(self.role, self.form, rows, as_codes=self.as_codes)
        distinct, places = np.unique(rows, return_inverse=True)
        return take(self.read(distinct), places)

    @property
    def spec(self) -> Field:
        return self._header.spec

    @cached_property
    def layout(self) -> Layout:
        sizes = np.diff(self.table.units)
        return Layout(self.form.peak_row_bytes(len(self)), len(sizes), int(sizes.max(initial=1)))

    @property
    def has_header(self) -> bool:
        return self.table.parser.has_header()

    @property
    def identity(self) -> Hashable:
        files = tuple(file.identity for file in self.table.parser.files)
        return files, *self.table.headers[self.role].columns

    @property
    def origin(self) -> dict[str, Any] | None:
        if not self.table.files:
            return None
        return {
            "files": [file.origin for file in self.table.files],
            "columns": self._header.names,
            "options": self.table.parser.options,
        }

    @property
    def store(self) -> Store | None:
        return self.table

    def only(self, wanted: Collection[Hashable]) -> Source:
        return type(self)(
            self.table, self.role, [name for name in self.form.columns if name in wanted]
        )

    def with_columns(self, names: Sequence[Hashable]) -> Source:
        table, wanted = self.table, set(names)
        own = self.some or table.assigned[self.role]
        kept = [] if isinstance(own, str) else [name for name in own if name in wanted]
        if len(kept) in (0, len(own)):
            return self
        if table.parser.is_text or not table.files:  # one copy serves all of the roles
            return type(self)(table, self.role, kept)
        return TableColumns(table.narrowed(self.role, kept), self.role)

    def with_codes(self) -> Source:
        coded = type(self)(self.table, self.role, self.some)
        coded.as_codes = True
        return coded

    def place_of(self, rows: Rows) -> Places:
        edges = self.table.units
        units = np.searchsorted(edges, rows, side="right") - 1
        return np.asarray(units + (rows - edges[units]) / (edges[units + 1] - edges[units]), float)

    def __repr__(self) -> str:
        given = self.some or self.table.roles.get(self.role)
        if given is None:
            return repr(self.table)
        is_one = isinstance(given, str) or not isinstance(given, Collection)
        return f"{self.table!r}:{given if is_one else f'[{abridge(list(given), 3)}]'}"
