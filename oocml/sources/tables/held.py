"""Arrow tables that are in memory, or mapped into it. They are read where they lie."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from oocml.sources.base import Layout, Places, Source
from oocml.sources.batches import Batch, Rows, deal, is_increasing, take
from oocml.sources.spec import Field
from oocml.sources.tables.categories import Categories
from oocml.sources.tables.columns import Column, as_plain, is_categorical, no_rows
from oocml.sources.tables.forms import Form
from oocml.sources.tables.parser import small_batches
from oocml.sources.tables.roles import as_list


class HeldColumns(Source):
    """A list of columns as a frame, or one column's values. `order` picks the table's rows."""

    def __init__(
        self, table: Any, names: str | list[str], order: Rows | None, library: str
    ) -> None:
        self.table, self.names, self.order, self.library = table, names, order, library

    def __len__(self) -> int:
        return len(self.table if self.order is None else self.order)

    @cached_property
    def _batches(self) -> list[pa.RecordBatch]:
        # Hugging Face wraps its table, so that a mapped one pickles as its path.
        table = getattr(self.table, "table", self.table).select(as_list(self.names))
        return list(small_batches(table.to_batches())) or [no_rows(table.schema)]

    @cached_property
    def _edges(self) -> Rows:
        return np.cumsum([0, *map(len, self._batches)])

    @cached_property
    def form(self) -> Form:
        columns = {name: self._describe(name) for name in as_list(self.names)}
        return Form(columns, isinstance(self.names, str))

    def _describe(self, name: str) -> Column:
        arrays = [batch[name] for batch in self._batches]
        column = reduce(Column.join, map(Column.of, arrays))
        if isinstance(self.names, str) or not is_categorical(arrays[0].type):
            return column
        categories = Categories(arrays[0].type.ordered)
        for array in arrays:
            categories.add(array)
        return replace(column, categories=categories.dtype)

    def _stored(self, rows: Rows) -> Rows:
        return rows if self.order is None else self.order[rows].astype(np.int64)

    def read(self, rows: Rows) -> Batch:
        form, stored = self.form, self._stored(rows)
        if not len(rows):
            return form.empty
        if not is_increasing(stored):
            _, firsts, places = np.unique(stored, return_index=True, return_inverse=True)
            return take(self.read(rows[firsts]), places)
        records, loose = np.empty(len(rows), form.record), []
        for number, places, within in deal(self._edges, stored):
            whole = self._batches[number]
            columns = zip(whole.columns, form.columns.values(), strict=True)
            arrays = [_take(array, within).cast(column.type) for array, column in columns]
            batch = pa.record_batch(arrays, whole.schema.names)
            records[places[0] : places[-1] + 1] = form.pack(batch)
            loose.append(batch.select(form.loose.names))
        return form.unpack(records, pa.Table.from_batches(loose, form.loose), rows)

    @property
    def spec(self) -> Field:
        return self.form.spec

    @cached_property
    def layout(self) -> Layout:
        direction = int(self.order is None or is_increasing(self.order))
        n_stored = len(self.table)
        return Layout(self.form.peak_row_bytes(n_stored), n_stored, direction=direction)

    @property
    def has_header(self) -> bool:
        return "form" in vars(self)

    def place_of(self, rows: Rows) -> Places:
        return self._stored(rows).astype(float)

    def only(self, wanted: Collection[Hashable]) -> Source:
        kept = [name for name in as_list(self.names) if name in wanted]
        if len(kept) in (0, len(as_list(self.names))):
            return self
        return HeldColumns(self.table, kept, self.order, self.library)

    def with_columns(self, names: Sequence[Hashable]) -> Source:
        return self.only(set(names))

    def __getstate__(self) -> dict[str, Any]:
        """The slices are left out, since each would pickle all of the table's buffers."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __repr__(self) -> str:
        width = "" if isinstance(self.names, str) else f" {len(self.names)}"
        return f"{self.library}({len(self)},{width})"


def _take(array: pa.Array, rows: Rows) -> pa.Array:
    """Take increasing rows from the array, and convert them to the plain type."""
    span = array[rows[0] : rows[-1] + 1]
    if len(span) == len(rows):
        return as_plain(span)
    try:
        return as_plain(array.take(rows))
    except pa.ArrowNotImplementedError:  # for string views, which polars uses
        return as_plain(span).take(rows - rows[0])
