"""CSV and TSV files.

Arrow splits the rows into cells. Its own choice of types rests on the first block and turns 007
into 7, so it is asked for text alone.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from oocml.arguments import check_choice, check_count
from oocml.sources.filesystem.files import DataFile
from oocml.sources.spec import abridge
from oocml.sources.tables.columns import Column
from oocml.sources.tables.parser import Unit
from oocml.sources.tables.surveyed import Survey
from oocml.sources.tables.text import lines
from oocml.sources.tables.text.cells import Evidence
from oocml.sources.tables.text.conventions import FileGroups
from oocml.sources.tables.text.dialect import Dialect, sniff
from oocml.sources.tables.text.lines import Block
from oocml.sources.tables.text.parser import Arrays, TextParser
from oocml.sources.tables.text.stray_quotes import cell_of_rows
from oocml.sources.tables.text.totals import FOOTER_ROWS, Row, total_row
from oocml.sources.threads import in_threads

DIALECT_OPTIONS = ("sep", "header", "skip_rows", "escape", "quoted")
_HEAD_BYTES = 128 << 10


class _Observed(NamedTuple):
    """What the survey found in one block of a file."""

    n_rows: int
    seen: list[Evidence]
    first: pa.RecordBatch  # its first row; `last` has its last few
    last: pa.RecordBatch
    header: int | None  # a row that repeats the header, from 0


class Csv(TextParser):
    def __init__(
        self, files: Sequence[DataFile], options: Mapping[str, Any], expected: Collection[str]
    ) -> None:
        super().__init__(files, options)
        for name in ("header", "quoted"):
            check_choice(name, options.get(name), (None, True, False))
        for name in ("sep", "escape"):
            value = self.options.get(name, ",")
            if not (isinstance(value, str) and re.fullmatch(r"[\t !#-~]", value)):
                raise ValueError(f"{name} must be one ASCII character, not a quote; got {value!r}.")
        check_count("skip_rows", self.options.get("skip_rows", 0), least=0)
        self.expected = {name.strip().casefold() for name in expected}
        self._dialects: dict[int, Dialect] = {}

    def _dialect(self, number: int) -> Dialect:
        if number not in self._dialects:
            file = self.files[number]
            head = self._head(file, self._encoding(number))
            given = {name: self.options[name] for name in DIALECT_OPTIONS if name in self.options}
            found = sniff(file, head, self.expected, **given)
            if number:
                found = replace(found, names=_spelt_as(self.names, found.names))
            self._dialects[number] = found
        return self._dialects[number]

    def _head(self, file: DataFile, encoding: str | None) -> bytes:
        head, skipped = b"", self.options.get("skip_rows", 0)
        with closing(lines.blocks(file, encoding, skip_lines=skipped, size=_HEAD_BYTES)) as blocks:
            for block in blocks:
                head += block.data
                if lines.count_lines(head) >= 20 or len(head) > 64 * _HEAD_BYTES:
                    break
        return head

    @cached_property
    def names(self) -> list[str]:
        return list(self._dialect(0).names)

    @property
    def hidden(self) -> Collection[str]:
        """The unnamed columns that are an index from pandas or R, or that are wholly empty."""
        unnamed = [name for name in self.names if name.startswith("Unnamed: ")]
        return [
            name for name in unnamed if name == "Unnamed: 0" or name in self.survey.notes["empty"]
        ]

    def _blocks(self, number: int) -> Generator[Block, None, None]:
        file, dialect = self.files[number], self._dialect(number)
        size = lines.block_bytes(len(dialect.names))
        cut = partial(dialect.cut, file)
        return lines.blocks(
            file, self._encoding(number), cut, skip_lines=dialect.skip_lines, size=size
        )

    def _cells(self, number: int, block: Block, numbers: Mapping[str, pa.DataType]) -> Arrays:
        """The block's cells as text, with a null for an empty one. Blank rows are left out.

        The columns in `numbers` are parsed to their types instead, if they all parse plainly.
        """
        dialect, ragged = self._dialect(number), []

        def skip_if_blank(row: Any) -> str:
            if not row.text.strip(f'{dialect.sep}" \t'):
                return "skip"
            ragged.append(row)
            return "error"

        data = dialect.without_padding(block.data)
        try:
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=dialect.names
                ),
                csv.ParseOptions(
                    delimiter=dialect.sep,
                    quote_char=dialect.has_quotes and '"',
                    escape_char=dialect.escape or False,
                    newlines_in_values=True,
                    invalid_row_handler=skip_if_blank,
                ),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types={**dict.fromkeys(dialect.names, pa.string()), **numbers},
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid as error:
            if numbers:
                return self._cells(number, block, {})
            if not ragged:
                raise self.files[number].corrupt(error, f"after line {block.line:,}") from error
            raise self._ragged(number, Block(data, block.line), ragged[0]) from None
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
        if len(columns) > 1 and (is_blank := _blank_rows(columns)) is not None:
            columns = [column.filter(pc.invert(is_blank)) for column in columns]
        if dialect.is_spaced or "na_values" in self.options:
            columns = [_trimmed(column, self.options.get("na_values", ())) for column in columns]
        return dict(zip(dialect.names, columns, strict=True))

    def _ragged(self, number: int, block: Block, row: Any) -> ValueError:
        found = re.search(
            rb"(?<![^\r\n])%s[\r\n]" % re.escape(row.text.encode()[:1000]), block.data
        )
        start = found.start() if found else max(0, block.data.find(row.text.encode()))
        return ValueError(
            f"Every row must have the {row.expected_columns} fields of the header, but line "
            f"{block.line_at(start):,} of {self.files[number]} has {row.actual_columns}: "
            f"{row.text[:60]!r}. Correct it; or, if the file was misjudged, pass sep= (found: "
            f"{self._dialect(number).sep!r}), skip_rows=, or quoted=False if it quotes nothing."
        )

    def _observe(self, number: int, block: Block) -> _Observed:
        cells = self._cells(number, block, {})
        columns, rows = list(cells.values()), pa.record_batch(cells)
        may_span = b'"' in block.data and lines.count_lines(block.data) > len(rows)
        if may_span and "quoted" not in self.options:
            self._check_quotes(number, block, columns)
        seen, last = list(map(Evidence.of, columns)), rows[max(0, len(rows) - FOOTER_ROWS) :]
        pa.default_memory_pool().release_unused()  # else Arrow keeps earlier blocks' buffers
        return _Observed(len(rows), seen, rows[:1], last, _header_row(cells))

    def _check_quotes(self, number: int, block: Block, columns: list[pa.Array]) -> None:
        if cell := cell_of_rows(columns, self._dialect(number).sep):
            start = re.escape(cell[:200].encode()).replace(b'"', b'"+')
            found = re.search(rb'"\s*' + start, block.data)
            raise ValueError(
                f"A quote in line {block.line_at(found.start() if found else 0):,} of "
                f"{self.files[number]} opens a cell of {len(cell.splitlines()):,} lines, which "
                f"look like rows of the table: {cell[:60]!r}. If the file quotes nothing, pass "
                "quoted=False. If those lines are one cell, pass quoted=True."
            )

    def _survey_file(self, number: int, survey: Survey) -> dict[str, Evidence]:
        """Add one file's rows to the survey."""
        names, file = self._dialect(number).names, str(self.files[number])
        n_rows, seen = 0, [Evidence()] * len(names)
        ends: list[pa.RecordBatch] = []  # the file's first row, and the ends of its last two blocks
        with closing(self._blocks(number)) as blocks:
            for block in in_threads(partial(self._observe, number), blocks):
                pairs = zip(seen, block.seen, strict=True)
                seen = [old.then(new, n_rows, file) for old, new in pairs]
                if block.header is not None:
                    survey.notes.setdefault(
                        "header", f"row {n_rows + block.header + 1:,} of {file}"
                    )
                if block.n_rows:
                    ends = [ends[0] if ends else block.first, *ends[1:][-1:], block.last]
                n_rows += block.n_rows
        if n_rows:
            survey.units.append(Unit(number, n_rows))
            first, last = _as_rows(ends[:1])[0], _as_rows(ends[1:])[-FOOTER_ROWS:]
            if total := total_row(first, last, n_rows, seen):
                raise ValueError(
                    f"Every row must be an observation, but row {total[0]:,} of {file} holds the "
                    f"sums of the others: {abridge([cell or '' for cell in total[1]], 5)}. Delete "
                    "that row."
                )
        return dict(zip(names, seen, strict=True))

    def _read_through(self) -> Survey:
        for number, file in enumerate(self.files):
            if odd := set(self._dialect(number).names) ^ set(self.names):
                raise ValueError(
                    f"All files must have the same columns, but {file} and {self.files[0]} differ "
                    f"in {abridge(sorted(odd), 5)}. Correct the header; or open them apart, name "
                    "the columns that they share with X=, and join them with concat."
                )
        survey, seen, groups = Survey(), dict.fromkeys(self.names, Evidence()), FileGroups()
        for number in range(len(self.files)):
            found = self._survey_file(number, survey)
            seen = {name: evidence.then(found[name]) for name, evidence in seen.items()}
            groups.add(found, self._dialect(number).sep)
        survey.notes["empty"] = [name for name, each in seen.items() if not each.n_present]
        self._decide(survey, seen, groups)
        if where := survey.notes.pop("header", None):
            for name in seen.keys() - self._asked(self.names).keys():
                survey.problems[name] = (
                    f"A file has one header, but {name!r} in {where} repeats it. Delete that row, "
                    "as na_values would leave it without values; or, if it is data, pass dtype=str."
                )
        return survey

    def _values(self, number: int, block: Block, columns: Mapping[str, Column]) -> Arrays:
        is_as_written = not (self._dialect(number).is_spaced or "na_values" in self.options)
        hows = self._hows(number)
        numbers = {
            name: column.type
            for name, column in columns.items()
            if is_as_written and hows[name] == "." and not column.has_missing
        }
        cells, text = self._cells(number, block, numbers), pa.large_string()
        # Numbers and dates are trimmed as they are converted, and only where they need it.
        return cells | {
            name: _trimmed(cells[name]) for name in columns if columns[name].type == text
        }


def _spelt_as(known: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """Respell each name that differs from a known one only in case."""
    given, expected = set(names), set(known)
    lacking = {name.casefold(): name for name in known if name not in given}
    return tuple(name if name in expected else lacking.pop(name.casefold(), name) for name in names)


def _as_rows(batches: Sequence[pa.RecordBatch]) -> list[Row]:
    return [row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True)]


def _header_row(cells: Arrays) -> int | None:
    """The first row whose cells are the names of their columns, as when files were joined."""
    named = {name: column for name, column in cells.items() if not name.startswith("Unnamed: ")}
    if len(named) < 2 or all(map(str.isdecimal, named)):
        return None
    is_header = True
    for name, column in named.items():
        is_name = pc.equal(pc.utf8_trim(column, " \ufeff"), name)
        if not (is_header := pc.and_(is_header, is_name)).true_count:
            return None
    return int(pc.index(is_header, True).as_py())


def _trimmed(cells: pa.Array, missing: Collection[str] = ()) -> pa.Array:
    """Trim the cells, and replace each that is empty or in `missing` with a null."""
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(cells, pa.array(["", *map(str.strip, missing)]))
    return pc.if_else(is_missing, None, cells) if is_missing.true_count else cells


def _blank_rows(columns: list[pa.Array]) -> pa.Array | None:
    """A mask of the rows whose cells hold only spaces, or None if there is no such row."""
    is_blank = True
    for column in columns:
        is_text = column.type == pa.string()
        is_empty = pc.ascii_is_space(column).fill_null(True) if is_text else column.is_null()
        is_blank = pc.and_(is_blank, is_empty)
        if not is_blank.true_count:
            return None
    return is_blank
