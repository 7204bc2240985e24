"""CSV and TSV files.

Arrow splits the rows into cells. Its own choice of types rests on the first block and turns 007
into 7, so it is asked for text alone.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from oocml.arguments import check_choice, check_count
from oocml.sources.filesystem.files import DataFile
from oocml.sources.spec import abridge
from oocml.sources.tables.columns import Column
from oocml.sources.tables.reader import Part
from oocml.sources.tables.surveyed import Survey
from oocml.sources.tables.text import lines
from oocml.sources.tables.text.cells import Evidence
from oocml.sources.tables.text.dialect import Dialect, sniff
from oocml.sources.tables.text.encoding import Encoding
from oocml.sources.tables.text.lines import Block
from oocml.sources.tables.text.reader import Arrays, TextReader
from oocml.sources.threads import in_threads

DIALECT_OPTIONS = ("sep", "header", "skip_rows", "escape", "quoted")
_HEAD_BYTES = 128 << 10


class Csv(TextReader):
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
            self._dialects[number] = sniff(file, head, self.expected, **given)
        return self._dialects[number]

    def _head(self, file: DataFile, encoding: Encoding) -> bytes:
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
        """The index that pandas or R wrote first, and the nothing after a last separator."""
        unnamed = [name for name in self.names if name.startswith("Unnamed: ")]
        return [
            name for name in unnamed if name == "Unnamed: 0" or name in self.survey.notes["empty"]
        ]

    def _blocks(self, number: int, encoding: Encoding) -> Generator[Block, None, None]:
        file, dialect = self.files[number], self._dialect(number)
        size = lines.block_bytes(len(dialect.names))
        cut = partial(dialect.cut, file)
        return lines.blocks(file, encoding, cut, skip_lines=dialect.skip_lines, size=size)

    def _cells(self, number: int, block: Block, numbers: Mapping[str, pa.DataType]) -> Arrays:
        """The block's cells as text, with a null for an empty one. Blank rows are left out.

        The columns in `numbers` come in their types, if all are written as programs write them.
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
            f"{self._dialect(number).sep!r}) or skip_rows=."
        )

    def _survey_file(self, number: int, encoding: Encoding) -> tuple[int, dict[str, Evidence]]:
        def observe(block: Block) -> tuple[int, list[Evidence]]:
            columns = list(self._cells(number, block, {}).values())
            return len(columns[0]), list(map(Evidence.of, columns))

        names, file = self._dialect(number).names, str(self.files[number])
        n_rows, seen = 0, [Evidence()] * len(names)
        with closing(self._blocks(number, encoding)) as blocks:
            for count, found in in_threads(observe, blocks):
                seen = [old.then(new, n_rows, file) for old, new in zip(seen, found, strict=True)]
                n_rows += count
        return n_rows, dict(zip(names, seen, strict=True))

    def _read_through(self) -> Survey:
        for number, file in enumerate(self.files):
            if odd := set(self._dialect(number).names) ^ set(self.names):
                raise ValueError(
                    f"All files must have the same columns, but {file} and {self.files[0]} differ "
                    f"in {abridge(sorted(odd), 5)}. Open them apart, and join them with concat."
                )
        survey, seen = Survey(notes={"encodings": []}), dict.fromkeys(self.names, Evidence())
        for number in range(len(self.files)):
            n_rows, found = self._survey_file(number, encoding := self._encoding(number))
            seen = {name: evidence.then(found[name]) for name, evidence in seen.items()}
            survey.notes["encodings"].append(encoding.name)
            survey.parts += [Part(number, n_rows)] * (n_rows > 0)
        survey.notes["empty"] = [name for name, each in seen.items() if not each.n_present]
        self._decide(survey, seen, self._dialect(0).sep)
        return survey

    def _values(self, number: int, block: Block, columns: Mapping[str, Column]) -> Arrays:
        is_as_written = not (self._dialect(number).is_spaced or "na_values" in self.options)
        numbers = {
            name: column.type
            for name, column in columns.items()
            if is_as_written and self.survey.notes["how"][name] == "." and not column.has_missing
        }
        cells, text = self._cells(number, block, numbers), pa.large_string()
        # Numbers and dates are trimmed as they are converted, and only where they need it.
        return cells | {
            name: _trimmed(cells[name]) for name in columns if columns[name].type == text
        }


def _trimmed(cells: pa.Array, missing: Collection[str] = ()) -> pa.Array:
    """Without the spaces around each cell, and with a null for one that is empty or `missing`."""
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(cells, pa.array(["", *map(str.strip, missing)]))
    return pc.if_else(is_missing, None, cells) if is_missing.true_count else cells


def _blank_rows(columns: list[pa.Array]) -> pa.Array | None:
    """Which rows have nothing but spaces in their cells, if any has."""
    is_blank = True
    for column in columns:
        is_text = column.type == pa.string()
        is_empty = pc.ascii_is_space(column).fill_null(True) if is_text else column.is_null()
        is_blank = pc.and_(is_blank, is_empty)
        if not is_blank.true_count:
            return None
    return is_blank
