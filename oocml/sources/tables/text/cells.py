"""The type of a column of text cells: what all of them allow, over the whole table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oocml.sources.tables.columns import Column
from oocml.sources.tables.density import Density
from oocml.sources.tables.text import dates, numbers

# Among numbers, dates and truth values. Among text, they are text.
# Not an Arrow array: Arrow's first allocation reserves 1 GB, which `ulimit -d` would count.
_MISSING = (
    *("", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "null", "none", "nil", "<na>"),
    *("missing", "#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "\\n"),
    *("?", ".", "..", "-", "--", "–", "—"),
)
WIDTHS = {f"{n} digits": n for n in range(2, 33)}  # each is the fact that all are that long
_ALL = numbers.FACTS | dates.FACTS | {"truth", *WIDTHS}


def _present(cells: pa.Array) -> pa.Array:
    """Trimmed, with a null for each spelling of a missing value."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(_MISSING)), None, cells)


class Cell(NamedTuple):
    text: str
    row: int  # counted from 1
    file: str = ""

    def __str__(self) -> str:
        return f"{self.text[:40]!r} in row {self.row:,} of {self.file}"


@dataclass(frozen=True)
class Evidence:
    """What some cells of a column allow."""

    facts: frozenset[str] = _ALL  # true of each that is not missing
    n_present: int = 0
    n_numbers: int = 0
    has_missing: bool = False
    nbytes: int = 0
    sample: Cell | None = None  # one whose reading may be in doubt
    word: Cell | None = None  # the first that is no number
    markers: frozenset[str] = frozenset()  # its spellings of a missing value, such as NA
    density: Density = field(default_factory=Density)

    @classmethod
    def of(cls, cells: pa.Array) -> Evidence:
        present = cells.drop_null() if cells.null_count else cells
        facts, usable = numbers.plain_facts(present) if len(present) else None, cells
        markers, density = frozenset[str](), Density()
        if facts is not None:
            facts |= numbers.CURRENCIES
        else:
            usable, density = _present(cells), Density.of(cells)
            present = usable.drop_null()
            if usable.null_count > cells.null_count:
                spelt = pc.utf8_trim_whitespace(cells.filter(usable.is_null()).unique())
                markers = frozenset(filter(None, spelt.to_pylist()))
            facts = _facts(present) if len(present) else None
        n, nbytes = len(present), cells.nbytes
        found = cls(has_missing=n < len(cells), nbytes=nbytes, markers=markers, density=density)
        if facts is None:  # no cell has a value
            return found
        if "whole." in facts:
            shortest, longest = pc.min_max(pc.binary_length(present)).as_py().values()
            facts |= {f"{longest} digits"} if shortest == longest else set()
        found = replace(found, facts=frozenset(facts), n_present=n, n_numbers=n)
        if not facts & {"real.", "real,"}:
            is_number = pc.match_substring_regex(numbers.unformatted(usable), numbers.ANY_NUMBER)
            word = _first(usable, pc.invert(is_number))
            found = replace(found, n_numbers=is_number.true_count, word=word, sample=word)
        elif facts >= {"real.", "real,"} and not facts >= {"whole.", "whole,"}:
            found = replace(found, sample=_first(usable, pc.match_substring_regex(usable, "[.,]")))
        return found

    def then(self, later: Evidence, n_before: int = 0, file: str = "") -> Evidence:
        """With that of later cells, which follow `n_before` rows of a file."""

        def placed(cell: Cell | None) -> Cell | None:
            return cell and Cell(cell.text, cell.row + n_before, cell.file or file)

        return Evidence(
            self.facts & later.facts,
            self.n_present + later.n_present,
            self.n_numbers + later.n_numbers,
            self.has_missing or later.has_missing,
            self.nbytes + later.nbytes,
            self.sample or placed(later.sample),
            self.word or placed(later.word),
            self.markers | later.markers,
            self.density.then(later.density),
        )


def _facts(cells: pa.Array) -> set[str]:
    if found := numbers.plain_facts(cells):
        return found | numbers.CURRENCIES
    if numbers.facts(numbers.unformatted(cells[:4])) and (
        found := numbers.facts(numbers.unformatted(cells))
    ):
        return found | numbers.currency_facts(cells)
    return dates.facts(cells) or (
        {"truth"} if numbers.all_match(cells, "(?i)^(true|false)$") else set()
    )


def _first(cells: pa.Array, chosen: pa.Array) -> Cell | None:
    row = pc.index(chosen, True).as_py()
    return None if row < 0 else Cell(cells[row].as_py()[:100], row + 1)


def _proven(columns: Iterable[Evidence], options: Mapping[Any, str]) -> set[Any]:
    """The options for which some column allows that one alone."""
    allowed = [[key for key, fact in options.items() if fact in each.facts] for each in columns]
    return {keys[0] for keys in allowed if len(keys) == 1}


@dataclass
class Conventions:
    """How a table writes numbers and dates: as the user says, or else as its columns prove."""

    decimal: str | None = None
    dayfirst: bool | None = None
    sep: str = ","
    proven_orders: set[bool] = field(default_factory=set)

    def learn(self, columns: Iterable[Evidence]) -> None:
        columns = list(columns)
        marks = _proven(columns, {".": "real.", ",": "real,"})
        if self.decimal is None and marks:
            self.decimal = marks.pop() if len(marks) == 1 else "," if self.sep == ";" else "."
        self.proven_orders = _proven(columns, {True: "day first", False: "month first"})

    def decide(self, name: str, seen: Evidence, dtype: Any = None) -> tuple[Column, str]:
        """The column, and how `convert` reads its cells."""
        column = Column(
            pa.large_string(), seen.has_missing, nbytes=seen.nbytes, density=seen.density
        )
        text = column, "text"
        if dtype == "str":
            return text
        if not seen.n_present:
            return Column(pa.float64() if dtype is None else _arrow(name, dtype, seen), True), "."
        mark = self._mark(name, seen) if dtype or "unpadded" in seen.facts else None
        is_whole = f"whole{mark}" in seen.facts
        if dtype is not None:
            if mark is None or (np.dtype(dtype).kind != "f" and not is_whole):
                raise ValueError(
                    f"dtype asks for {dtype} in the column {name!r}, but it holds "
                    f"{seen.word or 'other numbers'}. Add a missing value's spelling to na_values, "
                    "or choose another dtype."
                )
            return Column(
                _arrow(name, dtype, seen), seen.has_missing, "small" not in seen.facts
            ), mark
        if mark is not None and (not is_whole or "int64" in seen.facts):
            kind = pa.int64() if is_whole else pa.float64()
            return Column(kind, seen.has_missing, "small" not in seen.facts), mark
        if "truth" in seen.facts:
            return Column(pa.bool_(), seen.has_missing), "truth"
        if seen.facts & {"local", "zoned"} and (order := self._order(name, seen)):
            unit = "us" if "microseconds" in seen.facts else "ns"
            kind = pa.timestamp(unit, "UTC" if "zoned" in seen.facts else None)
            return Column(kind, seen.has_missing, nbytes=8 * seen.n_present), order
        return text

    def _mark(self, name: str, seen: Evidence) -> str | None:
        marks = [mark for mark in ".," if f"real{mark}" in seen.facts]
        if not marks or not seen.facts & numbers.CURRENCIES:
            return None
        if self.decimal:
            return self.decimal if self.decimal in marks else None
        if seen.sample is None or ("." in seen.sample.text and self.sep != ";"):
            return "."
        raise ValueError(
            f"Nothing tells whether the mark in {seen.sample} (column {name!r}) stands before "
            "decimals or between thousands. Pass decimal='.' or decimal=','."
        )

    def _order(self, name: str, seen: Evidence) -> str | None:
        orders = [order for order in ("day first", "month first") if order in seen.facts]
        if len(orders) < 2 or "one date" in seen.facts:
            asked = {True: "day first", False: "month first"}.get(self.dayfirst)  # type: ignore[arg-type]
            if orders and asked and asked not in orders:
                raise ValueError(
                    f"dayfirst={self.dayfirst} does not fit the column {name!r}, whose dates can "
                    f"only be read with the {orders[0]}. Leave dayfirst out."
                )
            return orders[0] if orders else None
        if self.dayfirst is None and len(self.proven_orders) != 1:
            raise ValueError(
                f"Nothing tells whether the day or the month comes first in {seen.sample} (column "
                f"{name!r}). Pass dayfirst=True or dayfirst=False."
            )
        day_first = min(self.proven_orders) if self.dayfirst is None else self.dayfirst
        return "day first" if day_first else "month first"


def _arrow(name: str, dtype: Any, seen: Evidence) -> pa.DataType:
    if seen.has_missing and np.dtype(dtype).kind != "f":
        raise ValueError(
            f"The column {name!r} has missing values, which {dtype} cannot hold. Use a float."
        )
    return pa.from_numpy_dtype(np.dtype(dtype))


def mostly_numbers(name: str, seen: Evidence) -> str | None:
    """The warning for a column that a few of its cells have turned into text."""
    if seen.n_numbers < 0.75 * seen.n_present or "unpadded" in seen.facts or seen.word is None:
        return None
    return (
        f"The column {name!r} is mostly numbers, but is read as text because of {seen.word}. If "
        f"that marks a missing value, pass na_values=[{seen.word.text[:40]!r}]; if the column is "
        f"text, pass dtype={{{name!r}: str}}."
    )


def kept_as_text(name: str, markers: Iterable[str]) -> str:
    """The warning for a column of text that holds what other columns write for a missing value."""
    listed = sorted(markers)
    return (
        f"{listed[0]!r} marks a missing value among this table's numbers or dates, but stays text "
        f"in the column {name!r}. If it is missing there too, pass na_values={listed}; if it is "
        f"text, pass dtype={{{name!r}: str}}."
    )


def convert(cells: pa.Array, how: str, kind: pa.DataType) -> pa.Array:
    if how == "text":
        return cells.cast(kind)
    if how in WIDTHS:  # codes that a spreadsheet or pandas has taken for numbers
        cells = pc.replace_substring_regex(cells, r"^(\d+)\.0$", r"\1")
        padded = pc.utf8_lpad(cells, WIDTHS[how], "0")
        return pc.if_else(pc.ascii_is_decimal(cells), padded, cells).cast(kind)
    if how == "." or (how == "," and not pc.any(pc.match_substring(cells, ".")).as_py()):
        with suppress(pa.ArrowInvalid):
            cells[:4].cast(kind)
            return cells.cast(kind)
    cells = _present(cells)
    if how == "truth":
        return pc.equal(pc.ascii_lower(cells), "true")
    if how in ".,":
        return numbers.convert(numbers.unformatted(cells), how, kind)
    return dates.convert(cells, how == "day first", kind)
