"""JSON Lines files. Arrow parses each block, and Python's parser takes those that it refuses."""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from oocml.sources.filesystem.files import DataFile
from oocml.sources.tables.columns import ABSENT, Column, is_list, is_number
from oocml.sources.tables.parser import Unit
from oocml.sources.tables.surveyed import Survey
from oocml.sources.tables.text import lines, numbers
from oocml.sources.tables.text.cells import Evidence
from oocml.sources.tables.text.conventions import FileGroups
from oocml.sources.tables.text.lines import Block
from oocml.sources.tables.text.parser import Arrays, TextParser
from oocml.sources.threads import in_threads

MOST_DEPTH = 32
_MOST_CELLS_A_BYTE = 20  # a limit on rows times distinct keys, for each byte of text
_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*"')
_NO_OBJECT = re.compile(rb"\n[ \t]*+[^{\s]")
# Patterns for a table that pandas or a web service put in one object, and for a possible one.
_TABLE = re.compile(
    rb'\A\s*\{\s*"[^"]*":\s*\{\s*"\d+":|"(data|records|rows|results)":\s*\[\s*[\[{]'
)
_MAY_BE_TABLE = re.compile(rb'\A\s*\{\s*"[^"]*"\s*:\s*[\[{]|"\s*:\s*\[\s*[\[{]')
_CONVERT = (
    "Convert a JSON document to JSON Lines, as with jq -c '.[]' for an array, jq -c '.data[]' for "
    "one under a key, or pandas' to_json(path, orient='records', lines=True)."
)


def _check_not_document(file: DataFile, text: bytes, is_whole: bool, is_alone: bool) -> None:
    """Refuse a JSON document, which might be read as one row. `text` is the start of the file."""
    text, hint = text.strip(), ""
    if text.startswith(b"["):
        what = "a JSON array"
    elif re.match(rb"\{\s*[\r\n]", text):
        what = "a JSON document over several lines"
    elif not is_whole or b"\n" in text or b"\r" in text:
        return
    elif _TABLE.search(text):
        what = "one JSON document that holds a table"
    elif (
        is_alone
        and not re.search(r"(?i)\.(jsonl|ndjson)", file.name)
        and _MAY_BE_TABLE.search(text)
    ):
        what, hint = "one JSON document", " If it is a single row, give it the suffix .jsonl."
    else:
        return
    raise ValueError(
        f"JSON Lines has an object for each row, on a line of its own, but {file} is {what}. "
        f"{_CONVERT}{hint}"
    )


def _check_limits(file: DataFile, block: Block) -> None:
    """Refuse a block on which Arrow's parser would run out of stack or memory."""
    sample = block.data[: 128 << 10]
    keys = set(re.findall(rb'[{,] *+"([^"]*+)" *+:', sample))
    if len(keys) * lines.count_lines(sample) > _MOST_CELLS_A_BYTE * (128 << 10):
        raise ValueError(
            f"Rows must share their keys, but those from line {block.line:,} of {file} have more "
            f"than {len(keys):,} different ones. Store such keys as values."
        )
    for number, line in enumerate(block.data.splitlines() if _has_crowded_line(block.data) else ()):
        codes = np.frombuffer(_STRING.sub(b"", line), np.uint8) | 32  # [ and ] become { and }
        steps = (codes == ord("{")).astype(np.int32) - (codes == ord("}"))
        if len(steps) and np.cumsum(steps).max() > MOST_DEPTH:
            raise ValueError(
                f"Values are nested at most {MOST_DEPTH} deep, but line {block.line + number:,} of "
                f"{file} goes deeper. Flatten it."
            )


def _has_crowded_line(data: bytes) -> bool:
    marks = data.translate(None, bytes(set(range(256)) - set(b"[{\n\r")))
    return b"[" * (MOST_DEPTH + 1) in marks.replace(b"{", b"[")


def _as_written(kind: pa.DataType) -> pa.DataType:
    """Turn timestamp types back into strings, since Arrow guesses them block by block."""
    if pa.types.is_timestamp(kind):
        return pa.string()
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _as_written(field.type)) for field in kind])
    return pa.list_(_as_written(kind.value_type)) if is_list(kind) else kind


def _parse_quickly(data: bytes) -> Arrays | None:
    options = arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    if _NO_OBJECT.search(b"\n" + data) or b"\n" not in data:
        return None
    try:
        table = arrow_json.read_json(pa.BufferReader(data), options)
        schema = pa.schema({field.name: _as_written(field.type) for field in table.schema})
        if schema != table.schema:
            given = arrow_json.ParseOptions(explicit_schema=schema)
            table = arrow_json.read_json(pa.BufferReader(data), options, given)
        columns = {name: table[name].combine_chunks() for name in table.schema.names}
        table.validate()
    except pa.ArrowException:
        return None
    floats = (column for column in columns.values() if column.type == pa.float64())
    if any(pc.any(pc.greater_equal(pc.abs(each), 2.0**63)).as_py() for each in floats):
        return None  # an integer of this size has been rounded
    return columns or None


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key occurs twice")
    return found


def _parse_slowly(file: DataFile, block: Block) -> tuple[Arrays, set[str]]:
    """The columns, and the names of those that mix types and so have become text."""
    rows = {}
    for number, line in enumerate(block.data.splitlines(), block.line):
        if line.strip():
            try:
                rows[number] = json.loads(line, object_pairs_hook=_distinct)
                if not isinstance(rows[number], dict):
                    raise ValueError("it is another kind of value")
            except ValueError as error:
                raise ValueError(
                    f"Each line must hold one JSON object, but line {number:,} of {file} does not "
                    f"({getattr(error, 'msg', error)}): {line[:60].decode(errors='replace')!r}. "
                    "Correct it."
                ) from None
    columns, mixed = {}, set()
    for name in dict.fromkeys(name for row in rows.values() for name in row) or [""]:
        values = [row.get(name) for row in rows.values()]
        kinds = {type(value) for value in values} - {type(None)}
        if len(kinds) < 2 or kinds == {int, float}:
            with suppress(pa.ArrowException, OverflowError, UnicodeError):
                columns[name] = pa.array(values)
                continue
        cells = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
        columns[name] = pa.array([c and c.encode(errors="replace") for c in cells], pa.string())
        mixed |= {name} if kinds != {str} else set()
    return columns, mixed


def _parse(file: DataFile, block: Block) -> tuple[Arrays, set[str]]:
    _check_limits(file, block)
    columns = _parse_quickly(block.data)
    return _parse_slowly(file, block) if columns is None else (columns, set())


def _is_scalar(kind: pa.DataType) -> bool:
    return is_number(kind) or kind in (pa.string(), pa.bool_(), pa.null())


def _evidence(array: pa.Array) -> Evidence:
    """Describe values as if they were text cells, which is how mixed types are read."""
    if array.type == pa.null():
        return Evidence(has_missing=True)
    if not is_number(array.type):
        return Evidence.of(array.cast(pa.string()))
    column, n = Column.of(array), len(array) - array.null_count
    facts = {*numbers.CURRENCIES, "real.", "unpadded", "int64", *["small"] * (not column.is_large)}
    facts |= {"whole.", "whole,", "real,"} if pa.types.is_integer(array.type) else set()
    return Evidence(frozenset(facts), n, n, column.has_missing, array.nbytes)


class JsonLines(TextParser):
    @cached_property
    def first_names(self) -> list[str]:
        with closing(self._blocks(0, 64 << 10)) as blocks:
            return list(_parse(self.files[0], next(blocks, Block(b"\n", 1)))[0])

    def _blocks(self, number: int, size: int = 0) -> Generator[Block, None, None]:
        file, size = (
            self.files[number],
            size or min(2 << 20, lines.block_bytes(len(self.first_names))),
        )
        remedy = f"It may be a JSON array or another whole document. {_CONVERT}"
        found = lines.blocks(file, self._encoding(number), size=size, if_too_long=remedy)
        with closing(found):
            start = list(islice(found, 2))
            if not self.has_header():
                text = b"".join(block.data for block in start)
                _check_not_document(file, text, len(start) < 2, len(self.files) == 1)
            yield from start
            yield from found

    def _columns(self, file: DataFile, block: Block) -> tuple[Arrays, set[str]]:
        columns, mixed = _parse(file, block)
        if missing := self.options.get("na_values"):
            for name, array in columns.items():
                if _is_scalar(array.type):
                    is_missing = pc.is_in(array.cast(pa.string()), pa.array(missing))
                    columns[name] = pc.if_else(is_missing, None, array)
        return columns, mixed

    def _survey_file(self, number: int) -> tuple[int, _Seen]:
        def observe(block: Block) -> tuple[int, _Seen]:
            columns, mixed = self._columns(file, block)
            where = f"the lines from {block.line:,} of {file}"
            pa.default_memory_pool().release_unused()  # else Arrow keeps earlier blocks' buffers
            return len(next(iter(columns.values()))), _Seen.of(columns, mixed, where)

        file, n_rows, seen = self.files[number], 0, _Seen()
        with closing(self._blocks(number)) as blocks:
            for count, found in in_threads(observe, blocks):
                if count:
                    seen.extend(found, n_rows, str(file))
                n_rows += count
        return n_rows, seen

    def _read_through(self) -> Survey:
        seen, units, groups = _Seen(), [], FileGroups()
        for number, file in enumerate(self.files):
            n_rows, found = self._survey_file(number)
            groups.add(found.cells)
            if n_rows:
                seen.extend(found, 0, str(file))
                units.append(Unit(number, n_rows))
        if not units:
            raise ValueError(f"{self.files[0]} is empty: it has no line of JSON. Write it again.")
        survey = replace(seen.nested, units=units, notes={})
        survey.columns.pop("", None)
        cells = {}
        for name, column in survey.columns.items():
            evidence = seen.cells[name]
            if column.type == pa.null():
                cells[name] = evidence
            elif evidence.n_present:
                survey.problems[name] = (
                    f"A column has one type, but {name!r} in {self.files[0]} holds "
                    f"{column.type} and also {evidence.word or 'single numbers'}. Write it "
                    "with one type, or leave it out by naming the columns of X."
                )
        settled = self.trained.types | self._dtypes(list(survey.columns))
        unsettled = {name: each for name, each in cells.items() if name not in settled}
        quoted = {name: each for name, each in unsettled.items() if name not in seen.typed}
        self._decide(survey, cells, groups, [name for name in quoted if _is_text(quoted[name])])
        for name, evidence in unsettled.items():
            is_text = survey.notes["how"][name] == "text"
            if name not in quoted and is_text and (evidence.word or evidence.n_dates):
                survey.problems.setdefault(name, _mixed_types(name, evidence))
            elif name in quoted and _are_numbers(evidence) and not _is_text(evidence):
                survey.problems[name] = (
                    f"The column {name!r} of {self.files[0]} holds numbers in quotes. Pass "
                    f"dtype={{{name!r}: float}} for numbers, or dtype={{{name!r}: str}} for text."
                )
        survey.problems |= _respelt_keys(unsettled, sum(unit.n_rows for unit in units))
        return survey

    def _values(self, number: int, block: Block, columns: Mapping[str, Column]) -> Arrays:
        found, _ = self._columns(self.files[number], block)
        for name in found.keys() & columns.keys():
            if name not in self.survey.notes["how"]:
                if found[name].type == pa.string():  # it holds only spellings of a missing value
                    found[name] = pa.nulls(len(found[name]))
            elif not is_number(found[name].type) or columns[name].type == pa.large_string():
                found[name] = found[name].cast(pa.string())
        return found


def _are_numbers(seen: Evidence) -> bool:
    return bool(seen.n_present and seen.facts & {"real.", "real,"} and "unpadded" in seen.facts)


def _is_text(quoted: Evidence) -> bool:
    """Whether quoted values stay text: blanks, truth words, or ids that a number would round."""
    if not quoted.n_present:
        return bool(quoted.nbytes)
    return "truth" in quoted.facts or ("whole." in quoted.facts and "small" not in quoted.facts)


def _mixed_types(name: str, seen: Evidence) -> str:
    where = f": see {seen.word}" if seen.word else ""
    return (
        f"A column has one type, but {name!r} mixes several{where}. If a word marks "
        f"a missing value, pass na_values=. If the column is text, pass dtype={{{name!r}: str}}."
    )


def _respelt_keys(columns: Mapping[str, Evidence], n_rows: int) -> dict[str, str]:
    """Messages that refuse keys which differ only in case and may never share a row."""
    problems, first_spelling = {}, dict[str, str]()
    for name, seen in columns.items():
        other = first_spelling.setdefault(name.strip().casefold(), name)
        if other != name and seen.n_present + columns[other].n_present <= n_rows:
            problems[name] = problems[other] = (
                f"A key has one spelling, but some rows have {other!r} and some {name!r}. Write "
                "them alike; or, if they are two columns, give both a dtype."
            )
    return problems


class _Seen:
    """What some rows show of each column: `nested` for lists and objects, `cells` for scalars."""

    def __init__(self) -> None:
        self.nested = Survey()
        self.cells: dict[str, Evidence] = {}
        self.typed: set[str] = set()  # the columns with an unquoted number or truth value
        self.where = ""

    @classmethod
    def of(cls, columns: Arrays, mixed: set[str], where: str) -> _Seen:
        seen = cls()
        seen.typed, seen.where = set(mixed), where
        for name, array in columns.items():
            is_scalar = _is_scalar(array.type)
            seen.nested.columns[name] = ABSENT if is_scalar else Column.of(array)
            seen.cells[name] = _evidence(array) if is_scalar else Evidence()
            if is_scalar and array.type != pa.string():
                seen.typed |= {name} if array.type != pa.null() else set()
        return seen

    def extend(self, later: _Seen, n_before: int, file: str) -> None:
        absent = Evidence(has_missing=True)
        before = absent if self.cells else Evidence()
        for name in {**self.cells, **later.cells}:
            found = later.cells.get(name, absent)
            self.cells[name] = self.cells.get(name, before).then(found, n_before, file)
        self.nested.add(later.nested.columns, later.where or file)
        self.nested.problems = later.nested.problems | self.nested.problems
        self.typed |= later.typed
