"""How one CSV file is written: found from its first lines, and checked on all of them."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from oocml.sources.filesystem.files import DataFile
from oocml.sources.tables.columns import check_width
from oocml.sources.tables.text.lines import Block, last_line_end

_SEPARATORS = "\t;|,"  # ties go to the earlier one, which is less likely to occur in a value
_SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 50
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_DATE = re.compile(r"\d{1,4}[-/]\d\d?[-/]\d{1,4}\b.*")


@dataclass(frozen=True)
class Dialect:
    sep: str
    escape: str | None  # the character before a quote inside quotes, if quotes are not doubled
    has_quotes: bool
    is_spaced: bool  # whether spaces around a field are padding
    skip_lines: int = 0  # the lines of the title and the header
    names: tuple[str, ...] = ()

    @cached_property
    def _patterns(self) -> tuple[re.Pattern[bytes], ...]:
        """Patterns for whole records, an unfinished record, and a quoted field with its padding.

        They check the quoting, since Arrow silently joins rows where a quote is missing.
        """
        sep, pad = re.escape(self.sep), " *+" * self.is_spaced
        escape = re.escape(self.escape or "")
        inside = rf'(?>(?:[^"{escape}]++|""{escape and f"|{escape}."})*)'
        quoted = rf'{pad}("{inside}"){pad}'
        field = rf'(?>{quoted}|(?!{pad}")[^{sep}\r\n]*+)'
        records = rf'(?>(?:[^"\r\n]*+[\r\n]|(?>(?:{field}{sep})*){field}[\r\n])*)'
        begun = rf'(?>(?:{field}{sep})*)(?:{field}|{pad}"{inside}{escape and f"{escape}?"})'
        padded = rf"(?<![^{sep}\r\n]){quoted}"
        return tuple(re.compile(each.encode(), re.DOTALL) for each in (records, begun, padded))

    def whole_records(self, data: bytes) -> int:
        whole = self._patterns[0].match(data)
        return whole.end() if whole else 0

    def cut(self, file: DataFile, block: Block, is_last: bool) -> int:
        if not self.has_quotes or b'"' not in block.data:
            return last_line_end(block, is_last)
        end = self.whole_records(block.data)
        if end < len(block.data) and (is_last or not self._patterns[1].fullmatch(block.data, end)):
            text = block.data[end : end + 60].decode(errors="replace").splitlines()[0]
            raise ValueError(
                f"A quoted field must end with a quote before the next separator, but the row at "
                f"line {block.line_at(end):,} of {file} has one that does not: {text!r}. Close the "
                "quote, and double those inside it. If the file puts a backslash before them, "
                r"pass escape='\\'; if it quotes nothing, quoted=False."
            )
        return end

    def without_padding(self, data: bytes) -> bytes:
        is_padded = self.is_spaced and self.has_quotes and b'"' in data
        return self._patterns[2].sub(rb"\1", data) if is_padded else data


class _Row(NamedTuple):
    cells: list[str]
    last_line: int

    @property
    def n_filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def reach(self) -> int:
        """The number of cells up to and including the last that is not empty."""
        return max(number + 1 for number, cell in enumerate(self.cells) if cell)


def _rows(text: str, sep: str, escape: str | None, has_quotes: bool) -> list[_Row]:
    """The first rows that are not blank."""
    parsed = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=sep,
        escapechar=escape,
        skipinitialspace=sep != " ",
        quoting=csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
    )
    rows: list[_Row] = []
    with suppress(csv.Error):  # a very long cell ends the sample
        while len(rows) < _SAMPLE_ROWS and (cells := next(parsed, None)) is not None:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append(_Row(cells, parsed.line_num))
    return rows


def _width(rows: list[_Row]) -> tuple[int, int]:
    """How many rows have the usual number of cells, and that number."""
    counts = Counter(len(row.cells) for row in rows if row.n_filled > 1 or len(row.cells) > 1)
    width, count = (counts.most_common(1) or [(1, 0)])[0]
    n_titles = next((n for n, row in enumerate(rows) if len(row.cells) > 1), len(rows))
    is_usual = 2 * count >= len(rows) - n_titles and (not n_titles or count > 1)
    return (count, width) if count and is_usual else (0, 1)


def is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _DATE.fullmatch(cell))


def _heads_numbers(row: _Row, body: list[_Row]) -> bool:
    """Whether the row has a word above a column of numbers or dates, as only a header would."""
    for number, cell in enumerate(row.cells[:200]):
        is_missing = cell.casefold() in ("", "na", "nan", "null", "n/a", "?")
        if not is_missing and not is_value(cell):
            below = [each.cells[number] for each in body[:20] if number < len(each.cells)]
            if 2 * sum(map(is_value, below)) > sum(map(bool, below)):
                return True
    return False


def _first_of_table(rows: list[_Row], width: int) -> int:
    """The index of the table's first row, after any title rows."""
    reach = max((row.reach for row in rows[1:] if len(row.cells) == width), default=width)
    for number, row in enumerate(rows[:_MOST_TITLE_ROWS] if width > 1 else ()):
        is_lone = row.reach == 1 and (len(row.cells) != width or not is_value(row.cells[0]))
        is_note = is_lone or (row.cells[0].startswith("#") and len(row.cells) != width)
        if is_note and number + 1 < len(rows) and (reach > 1 or len(row.cells) != width):
            continue
        if row.reach <= width and row.n_filled >= reach - 1 and row.reach >= reach:
            return number
        # A row of another width is a title only if a header plainly follows.
        later = range(number + 1, min(len(rows), _MOST_TITLE_ROWS))
        first = next((n for n in later if reach <= rows[n].reach <= width), None)
        if first is None or any(map(is_value, rows[first].cells)):
            return number
        is_apart = rows[first].last_line > rows[first - 1].last_line + 1
        return first if is_apart or _heads_numbers(rows[first], rows[first + 1 :]) else number
    return 0


def _is_header(file: DataFile, row: _Row, body: list[_Row], wanted: Collection[str]) -> bool:
    values = [cell for cell in row.cells if is_value(cell)]
    words = {cell.casefold() for cell in row.cells if not is_value(cell)}
    if not values or not body or words & set(wanted) or _heads_numbers(row, body):
        return True
    if len(values) > 1 and values == list(map(str, range(len(values)))):  # pandas' default names
        return True
    if len(set(values)) < len(values) or any("." in cell or "," in cell for cell in values):
        return False
    raise ValueError(
        f"Line {row.last_line} of {file} could be a header or the first row: it starts with "
        f"{row.cells[:5]}. Pass header=True or header=False."
    )


def _names(cells: list[str], width: int) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for number, cell in enumerate([*cells, *[""] * (width - len(cells))]):
        name = first = cell.removeprefix("# " * (not number)) or f"Unnamed: {number}"
        repeats = 0
        while name in names:
            repeats += 1
            name = f"{first}.{repeats}"
        names[name] = None
    return tuple(names)


def _quoting(data: bytes, sep: str, is_spaced: bool) -> tuple[str | None, bool]:
    """Find the escape character, and whether quotes are special, from what the text obeys."""
    end = Dialect(sep, None, True, is_spaced).whole_records(data)
    if b'\\"' in data and Dialect(sep, "\\", True, is_spaced).whole_records(data) > end:
        return "\\", True
    # Most programs that write tabs never quote, so a cell may start with a quotation.
    is_quotation = re.match(rb'(?:[^\t\r\n]*\t)*?"[^"\t\r\n]*"[^"\t\r\n]', data[end:])
    return None, not (sep == "\t" and is_quotation)


def sniff(
    file: DataFile,
    head: bytes,
    wanted: Collection[str],
    *,
    sep: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    escape: str | None = None,
    quoted: bool | None = None,
) -> Dialect:
    """Find the dialect of `head`, the text after `skip_rows`. `wanted` has expected names."""
    text, skipped = head.decode(), skip_rows or 0
    if hint := re.match(r'"?sep=(.)"?[ \t,;]*(\r\n?|\n)', text):  # a line for Excel
        text, skipped, sep = text[hint.end() :], skipped + 1, sep or hint[1]
    if sep is None:
        fits = {
            each: _width(_rows(text, each, escape, quoted is not False)) for each in _SEPARATORS
        }
        sep = max(fits, key=lambda each: fits[each][0])
        if not fits[sep][0]:
            sep = "\t" if re.search(r"\.ta(b|sv)\b|\.tsv\b", file.name.lower()) else ","
    bare = re.sub(r'"[^"]*"', '"', text[: 1 << 16])
    is_spaced = sep != " " and (
        2 * (bare.count(f"{sep} ") + bare.count(f" {sep}")) > bare.count(sep)
        or bool(re.search(rf'{re.escape(sep)} +" *[{re.escape(sep)}\r\n]', bare))
    )
    found_escape, found_quotes = _quoting(text.encode(), sep, is_spaced)
    escape, has_quotes = escape or found_escape, found_quotes if quoted is None else quoted
    rows = _rows(text, sep, escape, has_quotes)
    if not rows:
        raise ValueError(f"{file} is empty: it has neither a header nor rows. Write it again.")
    width = _width(rows)[1]
    has_no_title = skip_rows is not None or (header is False and len(rows[0].cells) == width)
    first, *body = rows[0 if has_no_title else _first_of_table(rows, width) :]
    if header is None:
        header = _is_header(file, first, body, wanted)
    if header:
        # Trailing separators, in the header or in every row, add no column.
        ends_empty = all(row.reach <= len(first.cells) for row in body)
        is_alike = first.reach <= width and (width <= len(first.cells) or ends_empty)
        names = _names(first.cells[:width], width) if is_alike else _names(first.cells, 0)
        skipped += first.last_line
    else:
        names = tuple(map(str, range(len(first.cells))))
        skipped += max(
            (row.last_line for row in rows if row.last_line < first.last_line), default=0
        )
    check_width(len(names), file)
    return Dialect(sep, escape, has_quotes, is_spaced, skipped, names)
