"""What a table format has to provide."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from oocml.sources.filesystem.files import DataFile
from oocml.sources.tables.columns import Column, is_categorical

BATCH_BYTES = 2 << 20
LEAST_UNIT_BYTES = 128 << 10  # smaller neighbours are read as one unit


class Unit(NamedTuple):
    """Rows of one file that are decoded together, since reading must start at the first."""

    file: int
    n_rows: int
    pieces: tuple[int, ...] = ()  # the numbers of its row groups or record batches


class TableParser(ABC):
    """Reads some files of one format as a single table of Arrow batches."""

    is_text = False  # true if all columns must be decoded together, and slowly
    cache: Path | None = None  # where to keep what a scan of the files has found

    def __init__(self, files: Sequence[DataFile]) -> None:
        self.files = tuple(files)
        self.options: dict[str, Any] = {}  # the options that change what is read

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @property
    def first_names(self) -> list[str]:
        """The column names that can be found without reading the files through."""
        return self.names

    @property
    def hidden(self) -> Collection[str]:
        """The columns that are not features, such as an index."""
        return ()

    @property
    def categorical(self) -> Mapping[str, bool]:
        """The columns that are stored as categories, and whether those are ordered."""
        return {}

    @property
    @abstractmethod
    def units(self) -> Sequence[Unit]: ...

    @abstractmethod
    def describe(self, names: Sequence[str]) -> dict[str, Column]: ...

    def check_spelling(self, names: Sequence[str]) -> None:  # noqa: B027
        """Refuse any of these columns whose name is spelled differently in some files."""

    def with_density(self, name: str, column: Column) -> Column:
        """The column with the size of its longest rows, for formats that must read to find it."""
        return column

    @abstractmethod
    def has_header(self) -> bool:
        """Whether `units` and `describe` read no rows."""

    def release(self) -> None:  # noqa: B027
        """Free what only reading the files needs, since a copy now holds their rows."""

    @abstractmethod
    def stream(
        self, unit: Unit, columns: Mapping[str, Column], spool: Path | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        """Yield a unit's rows, a few megabytes at a time, with those of `columns` that it has.

        `spool` is a folder that it may use to save memory.
        """


def group_pieces(file: int, pieces: Sequence[tuple[int, int]]) -> list[Unit]:
    """Group a file's pieces, given as (rows, bytes), into units. A size of 0 means unknown."""
    units: list[Unit] = []
    size = LEAST_UNIT_BYTES
    for number, (n_rows, nbytes) in enumerate(pieces):
        if n_rows and nbytes and size + nbytes <= LEAST_UNIT_BYTES:
            units[-1] = Unit(file, units[-1].n_rows + n_rows, (*units[-1].pieces, number))
            size += nbytes
        elif n_rows:
            units.append(Unit(file, n_rows, (number,)))
            size = nbytes
    return units


def small_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows in slices of a few megabytes, none of them empty."""
    for batch in batches:
        try:
            size = batch.nbytes
        except pa.ArrowTypeError:  # older pyarrow cannot measure the string views of polars
            size = batch.get_total_buffer_size()
        step = max(1, BATCH_BYTES * len(batch) // max(1, size))
        for start in range(0, len(batch), step):
            yield batch.slice(start, step)


class SchemaParser(TableParser):
    """A format whose files each have an Arrow schema."""

    @property
    @abstractmethod
    def _schemas(self) -> Sequence[pa.Schema]: ...

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for schema in self._schemas for name in schema.names))

    def check_spelling(self, names: Sequence[str]) -> None:
        spellings: dict[str, list[str]] = {}
        for name in self.names:
            spellings.setdefault(name.strip().casefold(), []).append(name)
        for alike in (spellings[name.strip().casefold()] for name in names):
            if len(alike) > 1 and not any(set(alike) <= set(s.names) for s in self._schemas):
                raise ValueError(
                    f"A column has one spelling, but some files have {alike[0]!r} and others "
                    f"{alike[1]!r}. Open them apart, rename the column with view.map, and join "
                    "them with concat."
                )

    @property
    def hidden(self) -> Collection[str]:
        return {name for schema in self._schemas for name in index_columns(schema)}

    @cached_property
    def categorical(self) -> Mapping[str, bool]:
        return {
            field.name: field.type.ordered
            for schema in self._schemas
            for field in schema
            if is_categorical(field.type)
        }


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns that hold the index of a DataFrame."""
    try:
        indexes = list(schema.pandas_metadata["index_columns"])
    except (ValueError, KeyError, TypeError):
        indexes = []
    unnamed = [name for name in schema.names if re.fullmatch(r"__index_level_\d+__", name)]
    return [name for name in indexes if isinstance(name, str)] + unnamed


@contextmanager
def arrow_stream(file: DataFile, place: str = "") -> Iterator[pa.NativeFile]:
    """Open a file for Arrow. A map of it would count as memory, and crash on truncation."""
    with (
        file.guarded(pa.ArrowException, OSError, UnicodeDecodeError, place=place),
        pa.OSFile(str(file)) if file.is_local else pa.PythonFile(file.open(), "r") as stream,
    ):
        yield stream
