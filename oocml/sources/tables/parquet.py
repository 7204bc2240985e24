"""Parquet files."""

from __future__ import annotations

import ctypes
import math
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from oocml.moved import renaming
from oocml.sources.filesystem.files import DataFile
from oocml.sources.staging.scratch import unnamed_file
from oocml.sources.tables import columns as facts
from oocml.sources.tables.columns import ABSENT, Column
from oocml.sources.tables.density import STRETCH_ROWS, Density
from oocml.sources.tables.parser import BATCH_BYTES, SchemaParser, Unit, arrow_stream, group_pieces
from oocml.sources.threads import in_threads

_BUFFER_BYTES = 64 << 10  # for each column; without one, a column's whole chunk is read at once
_GROUP_BYTES = 32 << 20  # a larger row group is never held whole; a spool quarters this limit
_MOST_BATCH_BYTES = 20 << 20  # a wide table needs large batches, as each column has a fixed cost
_BAND = 4  # columns that are decoded at once, as each holds megabytes of pages and dictionary
_SAMPLE = 256
_WIDE = 1000  # the columns of a wide table; each takes kilobytes of a parsed footer
_UNEVEN_BYTES = 8 << 20  # a larger column chunk is measured, as its mean may hide long rows


@lru_cache(maxsize=8)
def _footer(file: DataFile, stamp: Any) -> pq.FileMetaData:
    with arrow_stream(file, "in its footer") as stream:
        return pq.read_metadata(stream)


@contextmanager
def _opened(file: DataFile, place: str = "") -> Iterator[pq.ParquetFile]:
    """Open a new handle for each read, since one that threads share can crash."""
    footer = _footer(file, file.stamp)
    with arrow_stream(file, place) as stream:
        yield pq.ParquetFile(
            stream,
            metadata=footer,
            pre_buffer=False,
            buffer_size=_BUFFER_BYTES if file.is_local else BATCH_BYTES // 2,
            coerce_int96_timestamp_unit="us",  # nanoseconds overflow after the year 2262
            page_checksum_verification=True,
        )


def _n_leaves(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_n_leaves(kind.field(n).type) for n in range(kind.num_fields)) or 1


class _Summary:
    """What the footer of one file says about its rows and columns."""

    def __init__(self, file: DataFile) -> None:
        with _opened(file) as parquet:
            self.schema, footer = parquet.schema_arrow, parquet.metadata
        facts.check_width(len(self.schema), file)
        facts.check_distinct(self.schema.names, file)
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        self.groups = [(group.num_rows, group.total_byte_size) for group in groups]
        self.filled = [number for number, group in enumerate(groups) if group.num_rows]
        groups = [groups[number] for number in self.filled]
        self.n_rows = sum(group.num_rows for group in groups)
        self.columns: dict[str, Column] = {}
        self.uncounted: set[str] = set()  # columns that must be read, for lack of statistics
        self.lengths: dict[str, set[float]] = {}  # each list column's mean lengths by row group
        # For each column, the bytes per row and the number of its densest large row group.
        self.large: dict[str, tuple[float, int]] = {}
        counts = [_n_leaves(field.type) for field in self.schema]
        for field, first, count in zip(self.schema, accumulate([0, *counts]), counts, strict=False):
            kind = facts.plain_type(field.type)
            self.columns[field.name] = Column(kind, has_missing=kind == pa.null())
            if not pa.types.is_floating(kind):
                leaves = range(first, first + count)
                self._note(field, groups, [[group.column(n) for n in leaves] for group in groups])

    def _note(self, field: pa.Field, groups: list[Any], chunks: list[list[Any]]) -> None:
        column = self.columns[field.name]
        sizes = [sum(chunk.total_uncompressed_size for chunk in each) for each in chunks]
        column = replace(column, nbytes=sum(sizes))
        if not (pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type)):
            for number, group, size in zip(self.filled, groups, sizes, strict=True):
                density = column.density.then(Density(0, group.num_rows, size))
                column = replace(column, density=density)
                if size > _UNEVEN_BYTES:
                    known = self.large.get(field.name, (0, 0))
                    self.large[field.name] = max(known, (size / group.num_rows, number))
        firsts, kind = [each[0] for each in chunks], facts.innermost(column.type)
        if facts.is_list(column.type):
            pairs = zip(firsts, groups, strict=True)
            self.lengths[field.name] = {chunk.num_values / group.num_rows for chunk, group in pairs}
        if pa.types.is_integer(kind) or kind == pa.bool_():
            stats = [chunk.statistics for chunk in firsts]
            if all(each is not None and each.has_null_count for each in stats):
                column = replace(column, has_missing=any(each.null_count for each in stats))
            elif field.nullable or field.name in self.lengths:
                self.uncounted.add(field.name)
            if kind.bit_width == 64 and any(map(_may_be_large, stats)):
                column = replace(column, is_large=True)
        elif kind == pa.large_string():
            stats = [chunk.statistics for chunk in firsts]
            are_full = (each and each.has_null_count and not each.null_count for each in stats)
            column = replace(column, has_missing=not all(are_full))
        elif pa.types.is_decimal(kind):
            stats = [chunk.statistics for chunk in firsts]
            if all(each is not None and each.has_null_count and each.has_min_max for each in stats):
                column = replace(column, has_missing=any(each.null_count for each in stats))
                column = column.within(*(end for each in stats for end in _ends(each, kind)))
            elif kind.precision - kind.scale > facts.DIGITS_IN_FLOAT:
                self.uncounted.add(field.name)
            else:
                column = replace(column, has_missing=True)
        self.columns[field.name] = column


def _ends(stats: Any, kind: pa.DataType) -> list[Any]:
    """A chunk's least and greatest decimal."""
    if stats.physical_type in ("INT32", "INT64"):  # older pyarrow cannot convert these
        return [Fraction(raw, 10**kind.scale) for raw in (stats.min_raw, stats.max_raw)]
    return [stats.min, stats.max]


def _may_be_large(stats: Any) -> bool:
    if stats is None or not stats.has_min_max:
        return stats is None or stats.num_values > 0
    return facts.is_beyond_float(stats.min, stats.max)


class Parquet(SchemaParser):
    __setstate__ = renaming(parts="units")

    @cached_property
    def _summaries(self) -> list[_Summary]:
        return list(in_threads(_Summary, self.files))

    @property
    def _schemas(self) -> list[pa.Schema]:
        return [each.schema for each in self._summaries]

    @cached_property
    def units(self) -> Sequence[Unit]:
        numbered = enumerate(self._summaries)
        return [unit for number, each in numbered for unit in group_pieces(number, each.groups)]

    @cached_property
    def _n_rows(self) -> int:
        return sum(unit.n_rows for unit in self.units)

    def has_header(self) -> bool:
        return not self.categorical and not any(
            each.uncounted or each.large for each in self._summaries
        )

    def release(self) -> None:
        if len(self.names) > _WIDE:
            _footer.cache_clear()
            # glibc would keep the many small allocations of footers and decoders.
            with suppress(OSError, AttributeError, TypeError):
                ctypes.CDLL(None).malloc_trim(0)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_summaries"}

    def describe(self, names: Sequence[str]) -> dict[str, Column]:
        found: dict[str, Column] = {}
        filled = [number for number, each in enumerate(self._summaries) if each.n_rows]
        for number in filled or [0]:
            summary, read = self._summaries[number], self._read_uncounted(number, names)
            for name in names:
                column = read.get(name) or summary.columns.get(name, ABSENT)
                found[name] = facts.joined(name, found.get(name), column, self.files[number])
        return {name: self._sampled(name, column) for name, column in found.items()}

    def _read_uncounted(self, number: int, names: Sequence[str]) -> dict[str, Column]:
        summary = self._summaries[number]
        found: dict[str, Column] = {}
        uncounted = {name: summary.columns[name] for name in names if name in summary.uncounted}
        for unit in group_pieces(number, summary.groups) if uncounted else ():
            for batch in self.stream(unit, uncounted):
                for name in uncounted:
                    found[name] = replace(Column.of(batch[name]), shape=()).join(
                        found.get(name, Column(pa.null()))
                    )
        return found

    def _sampled(self, name: str, column: Column) -> Column:
        """Add what only rows can tell: the shape of lists, and the size of repeated text."""
        unit = next((p for p in self.units if name in self._summaries[p.file].columns), None)
        is_fixed = pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type)
        if is_fixed or column.type == pa.null() or unit is None:
            return column
        with _opened(self.files[unit.file], f"in row group {unit.pieces[0]}") as parquet:
            batch = next(parquet.iter_batches(_SAMPLE, unit.pieces, [name], use_threads=False))
        sample = Column.of(batch[name], repeats=self._n_rows / len(batch))
        lengths = {
            length
            for each in self._summaries
            for length in (each.lengths.get(name, {0}) if each.n_rows else ())
        }
        is_regular = not sample.shape or lengths == {math.prod(sample.shape)}
        shape = sample.shape if is_regular and sample.type != pa.null() else None
        return replace(column, shape=shape, nbytes=max(column.nbytes, sample.nbytes))

    def with_density(self, name: str, column: Column) -> Column:
        if column.shape or not any(name in each.large for each in self._summaries):
            return column
        return replace(column, density=column.density.then(self._density_within(name)))

    def _density_within(self, name: str) -> Density:
        """Measure the column by reading the densest of its large row groups, if it has one."""
        density, numbered = Density(), enumerate(self._summaries)
        if large := [(*each.large[name], file) for file, each in numbered if name in each.large]:
            _, group, file = max(large)
            with _opened(self.files[file], f"in row group {group}") as parquet:
                for batch in parquet.iter_batches(STRETCH_ROWS, [group], [name], use_threads=False):
                    density = density.then(
                        Density.of(batch[name].cast(facts.plain_type(batch[name].type)))
                    )
            pa.default_memory_pool().release_unused()
        return density

    def stream(
        self, unit: Unit, columns: Mapping[str, Column], spool: Path | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        with _opened(self.files[unit.file], f"in row group {unit.pieces[0]}") as parquet:
            stored = set(parquet.schema_arrow.names)
            names = [name for name in columns if name in stored]
            row_bytes = max(1, sum(_row_bytes(columns[name], self._n_rows) for name in names))
            batch_bytes = max(BATCH_BYTES, min(4096 * len(names), _MOST_BATCH_BYTES))
            size = max(1, batch_bytes // row_bytes)

            def read(some: list[str]) -> Iterator[pa.RecordBatch]:
                for batch in parquet.iter_batches(size, unit.pieces, some, use_threads=False):
                    # The name "a.b" also brings the field b of a struct a.
                    yield batch if batch.num_columns == len(some) else batch.select(some)

            step = max(_BAND, len(names) // 100)
            bands = [read(names[first : first + step]) for first in range(0, len(names), step)]
            is_giant = unit.n_rows * row_bytes > _GROUP_BYTES // (4 if spool else 1)
            if len(bands) < 3 or unit.n_rows <= size or (is_giant and spool is None):
                yield from read(names)
            elif spool is not None and is_giant:
                with closing(_spooled(bands, spool)) as spooled:
                    yield from map(_joined, spooled)
            else:
                held = [deque(band) for band in bands]
                while held[0]:
                    yield _joined([band.popleft() for band in held])


def _row_bytes(column: Column, n_rows: int) -> int:
    is_fixed = pa.types.is_primitive(column.type) and column.type != pa.null()
    if is_fixed:
        return int(-(-column.type.bit_width // 8))
    return int(max(8, column.nbytes // n_rows, column.density.peak))


def _joined(bands: list[pa.RecordBatch]) -> pa.RecordBatch:
    names = [name for band in bands for name in band.schema.names]
    return pa.record_batch([array for band in bands for array in band.columns], names)


def _spooled(
    bands: list[Iterator[pa.RecordBatch]], folder: Path
) -> Generator[list[pa.RecordBatch], None, None]:
    """Decode each band of columns to a file in turn, then yield their batches side by side."""
    places: list[list[tuple[pa.Schema, int, int]]] = []
    with unnamed_file(folder) as spool:
        for band in bands:
            places.append([])
            for batch in band:
                if not places[-1]:
                    types = map(facts.plain_type, batch.schema.types)
                    schema = pa.schema(zip(batch.schema.names, types, strict=True))
                    is_plain = batch.schema.types == schema.types
                plain = batch if is_plain else batch.cast(schema)
                places[-1].append((schema, spool.tell(), spool.write(plain.serialize())))
            yield []  # lets the caller stop here

        def read(schema: pa.Schema, offset: int, size: int) -> pa.RecordBatch:
            spool.seek(offset)
            return pa.ipc.read_record_batch(spool.read(size), schema)

        for across in zip(*places, strict=True):
            yield [read(*place) for place in across]
