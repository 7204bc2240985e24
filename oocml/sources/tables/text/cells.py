"""Finding which types a column's text cells allow, and converting the cells to one."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from oocml.sources.tables.density import Density
from oocml.sources.tables.text import dates, numbers

# These mean a missing value among numbers, dates and truth values, but not among text. An Arrow
# array here would reserve 1 GB at import, which `ulimit -d` counts.
_MISSING = (
    *("", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "null", "none", "nil", "<na>"),
    *("missing", "#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!", "\\n"),
    *("?", ".", "..", "-", "--", "–", "—"),
)
WIDTHS = {f"{n} digits": n for n in range(2, 33)}  # facts: all values have n digits
_ALL = numbers.FACTS | dates.FACTS | {"truth", *WIDTHS}
FEW_WORDS = 3
_MANY_VALUES = 10
_SAMPLE_CELLS = 256  # the cells of a block in which distinct words and values are counted


def _present(cells: pa.Array) -> pa.Array:
    """Trim the cells, and replace each spelling of a missing value with a null."""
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
    """What some cells of a column show about its type and its size."""

    facts: frozenset[str] = _ALL  # those that hold for every cell that is not missing
    n_present: int = 0
    n_numbers: int = 0
    has_missing: bool = False
    nbytes: int = 0
    sample: Cell | None = None  # a cell whose reading may be in doubt, for messages
    word: Cell | None = None  # the first cell that is unlike the column's numbers or dates
    markers: frozenset[str] = frozenset()  # its spellings of a missing value, such as NA
    density: Density = field(default_factory=Density)
    n_dates: int = 0
    words: frozenset[str] = frozenset()  # distinct words, collected until there are over FEW_WORDS
    is_varied: bool = False  # it has many different numbers or dates
    against: Mapping[str, Cell] = field(default_factory=dict)  # a counterexample to each fact
    sums: Mapping[str, numbers.Sum] = field(default_factory=dict)  # the sum under each decimal mark

    @classmethod
    def of(cls, cells: pa.Array) -> Evidence:
        found = cls(has_missing=cells.null_count > 0, nbytes=cells.nbytes)
        present = cells.drop_null() if cells.null_count else cells
        if plain := found._with_plain_numbers(present):
            return plain
        usable = _present(cells)
        found = replace(found, has_missing=usable.null_count > 0, density=Density.of(cells))
        if usable.null_count > cells.null_count:
            spelt = pc.utf8_trim_whitespace(cells.filter(usable.is_null()).unique())
            found = replace(found, markers=frozenset(filter(None, spelt.to_pylist())))
        if not len(present := usable.drop_null()):
            return found
        return (
            found._with_plain_numbers(present)
            or found._with_formatted_numbers(usable, present)
            or found._with_other_cells(usable, present)
        )

    def _with_plain_numbers(self, present: pa.Array) -> Evidence | None:
        values = numbers.plain_values(present) if len(present) else None
        if values is None or not (facts := numbers.plain_facts(present, values)):
            return None
        sums = {mark: numbers.Sum.of(values) for mark in ".," if f"real{mark}" in facts}
        return self._with_numbers(present, facts | numbers.CURRENCIES, sums)

    def _with_formatted_numbers(self, usable: pa.Array, present: pa.Array) -> Evidence | None:
        if not numbers.facts(numbers.unformatted(present[:4])):
            return None
        bare = numbers.unformatted(present)
        if not (facts := numbers.facts(bare)):
            return None
        marks = [mark for mark in ".," if f"real{mark}" in facts]
        sums = {m: numbers.Sum.of(numbers.convert(bare, m, pa.float64()).to_numpy()) for m in marks}
        found = self._with_numbers(present, facts | numbers.currency_facts(present), sums)
        if len(marks) == 2 and facts >= {"whole.", "whole,"}:
            return found
        if len(marks) == 2:
            return replace(found, sample=_first(usable, pc.match_substring_regex(usable, "[.,]")))
        tries = (_against(some, _fitting_marks(some)) for some in (usable[:_SAMPLE_CELLS], usable))
        return replace(found, against=next(filter(None, tries), {}))

    def _with_numbers(
        self, present: pa.Array, facts: set[str], sums: Mapping[str, numbers.Sum]
    ) -> Evidence:
        if "whole." in facts:
            shortest, longest = pc.min_max(pc.binary_length(present)).as_py().values()
            facts |= {f"{longest} digits"} if shortest == longest else set()
        n, is_varied = len(present), _is_varied(present)
        return replace(
            self, facts=frozenset(facts), n_present=n, n_numbers=n, is_varied=is_varied, sums=sums
        )

    def _with_other_cells(self, usable: pa.Array, present: pa.Array) -> Evidence:
        """Add the evidence of dates, truth values, words, or a mixture of those and numbers."""
        n, facts = len(present), dates.facts(present)
        found = replace(self, facts=frozenset(facts), n_present=n)
        if facts:
            if "one date" not in facts:
                found = replace(found, sample=_first(usable, usable.is_valid()))
            is_settled = facts >= {"day first", "month first"} and facts & {"local", "zoned"}
            against = {} if is_settled else _against(usable, dates.fitting(usable))
            return replace(found, n_dates=n, is_varied=_is_varied(present), against=against)
        if numbers.all_match(present, "(?i)^(true|false)$"):
            found = replace(found, facts=frozenset({"truth"}))
        fitting = _fitting_marks(usable)
        is_number = pc.or_(*fitting.values())
        is_date = pc.match_substring_regex(usable, dates.PATTERN)
        is_value = is_number if is_number.true_count >= is_date.true_count else is_date
        words = usable.filter(pc.invert(is_value))[:_SAMPLE_CELLS].unique()[: FEW_WORDS + 1]
        return replace(
            found,
            n_numbers=is_number.true_count,
            n_dates=is_date.true_count,
            word=_first(usable, pc.invert(is_value)),
            words=frozenset(word[:100] for word in words.to_pylist()),
            is_varied=_is_varied(usable.filter(is_value)),
            against={} if len(words) else _against(usable, fitting),
        )

    def then(self, later: Evidence, n_before: int = 0, file: str = "") -> Evidence:
        """Merge in the evidence of later cells, which follow `n_before` rows of `file`."""

        def placed(cell: Cell) -> Cell:
            return Cell(cell.text, cell.row + n_before, cell.file or file)

        if self.n_present and later.n_present:
            sums = {m: s.plus(later.sums[m]) for m, s in self.sums.items() if m in later.sums}
        else:
            sums = dict(self.sums or later.sums)
        return Evidence(
            self.facts & later.facts,
            self.n_present + later.n_present,
            self.n_numbers + later.n_numbers,
            self.has_missing or later.has_missing,
            self.nbytes + later.nbytes,
            self.sample or (later.sample and placed(later.sample)),
            self.word or (later.word and placed(later.word)),
            self.markers | later.markers,
            self.density.then(later.density),
            self.n_dates + later.n_dates,
            self.words if len(self.words) > FEW_WORDS else self.words | later.words,
            self.is_varied or later.is_varied,
            {**{fact: placed(cell) for fact, cell in later.against.items()}, **self.against},
            sums,
        )


def _is_varied(values: pa.Array) -> bool:
    return len(values[:_SAMPLE_CELLS].unique()) >= _MANY_VALUES


def _fitting_marks(cells: pa.Array) -> dict[str, pa.Array]:
    """Which cells are numbers with a decimal point, and which with a decimal comma."""
    bare = numbers.unformatted(cells)
    return {f"real{m}": pc.match_substring_regex(bare, real) for m, real in numbers.REAL.items()}


def _against(cells: pa.Array, fitting: Mapping[str, pa.Array]) -> dict[str, Cell]:
    firsts = {fact: _first(cells, pc.invert(fits)) for fact, fits in fitting.items()}
    return {fact: cell for fact, cell in firsts.items() if cell}


def _first(cells: pa.Array, chosen: pa.Array) -> Cell | None:
    row = pc.index(chosen, True).as_py()
    return None if row < 0 else Cell(cells[row].as_py()[:100], row + 1)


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
