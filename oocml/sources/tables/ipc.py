"""Arrow IPC files and streams, and so Feather."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from oocml.sources.filesystem.files import DataFile
from oocml.sources.tables.columns import Column, check_distinct, check_width, no_rows
from oocml.sources.tables.parser import (
    SchemaParser,
    Unit,
    arrow_stream,
    group_pieces,
    small_batches,
)
from oocml.sources.tables.surveyed import Survey, Surveyed

_STREAM_MAGIC = b"\xff\xff\xff\xff"


@contextmanager
def _opened(file: DataFile, fields: Sequence[int] = ()) -> Iterator[Any]:
    options = pa.ipc.IpcReadOptions(included_fields=list(fields) or None, use_threads=False)
    with arrow_stream(file) as stream:
        is_stream = stream.read(len(_STREAM_MAGIC)) == _STREAM_MAGIC
        stream.seek(0)
        yield (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(stream, options=options)


def _batches(opened: Any, pieces: Sequence[int] = ()) -> Iterator[pa.RecordBatch]:
    if not hasattr(opened, "get_batch"):
        yield from opened
    else:
        yield from map(opened.get_batch, pieces or range(opened.num_record_batches))


class Ipc(SchemaParser, Surveyed):
    @cached_property
    def _schemas(self) -> list[pa.Schema]:
        schemas = []
        for file in self.files:
            with _opened(file) as opened:
                schemas.append(opened.schema)
            check_width(len(opened.schema), file)
            check_distinct(opened.schema.names, file)
        return schemas

    def _read_through(self) -> Survey:
        survey = Survey()
        for number, file in enumerate(self.files):
            pieces = []
            with _opened(file) as opened:
                for batch in _batches(opened):
                    batch.validate(full=True)  # nothing else checks the offsets in a file
                    pieces.append((len(batch), batch.nbytes))
                    if len(batch):
                        survey.add(_describe(batch), file)
            if hasattr(opened, "get_batch"):
                survey.units += group_pieces(number, pieces)
            elif n_rows := sum(n_rows for n_rows, _ in pieces):
                survey.units.append(Unit(number, n_rows))
        for schema in self._schemas:
            empty = _describe(no_rows(schema))
            survey.columns |= {
                name: replace(column, has_missing=bool(survey.units))
                for name, column in empty.items()
                if name not in survey.columns
            }
        return survey

    def stream(
        self, unit: Unit, columns: Mapping[str, Column], spool: Path | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        fields = [n for n, name in enumerate(self._schemas[unit.file].names) if name in columns]
        with _opened(self.files[unit.file], fields) as opened:
            yield from small_batches(_batches(opened, unit.pieces))


def _describe(batch: pa.RecordBatch) -> dict[str, Column]:
    return dict(zip(batch.schema.names, map(Column.of, batch.columns), strict=True))
