"""Rows of totals, which spreadsheets and reports put above or below their data."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

import pyarrow as pa

from oocml.sources.tables.text import numbers
from oocml.sources.tables.text.cells import Evidence, convert

FOOTER_ROWS = 4  # a mean or a note may follow the total
_LABEL = re.compile(r"(?i)\W*(grand |sub)?(totals?|sums?)\b")
_RARE = 1e-3  # without a label, sums must be this unlikely to agree by chance
_UNLIKELY = 0.05  # with a label, if most columns disagree

Row = Sequence[str | None]


def total_row(
    first: Row, last: Sequence[Row], n_rows: int, seen: Sequence[Evidence]
) -> tuple[int, Row] | None:
    """The number, from 1, and the cells of a first or last row that sums up the others."""
    candidates = [(n_rows - len(last) + n + 1, last[n:]) for n in range(len(last))]
    for number, rows in [*candidates, (1, [first])]:
        if _sums_up(rows, seen):
            return number, rows[0]
    return None


def _sums_up(rows: Sequence[Row], seen: Sequence[Evidence]) -> bool:
    """Whether the first of these rows holds the column sums of all rows that are not given."""
    has_label = any(cell and _LABEL.match(cell) for cell in rows[0])
    chances, n_unequal = [], 0
    for cells, evidence in zip(zip(*rows, strict=True), seen, strict=True):
        if cells[0] and evidence.sums:
            found = _chance(cells, evidence.sums, has_label)
            chances += [found] if found else []
            n_unequal += found is None
            if not has_label and n_unequal > max(len(chances), 20):
                return False  # a wide table need not be compared to its end
    if has_label:
        # A name such as "Total Recall" and one small number may match by chance.
        return bool(chances) and (len(chances) >= n_unequal or math.prod(chances) < _UNLIKELY)
    return len(chances) > n_unequal and math.prod(chances) < _RARE


def _chance(cells: Row, sums: Mapping[str, numbers.Sum], has_label: bool) -> float | None:
    """How likely the first cell is to match the sum as well as it does; None if it does not."""
    for mark, whole in sums.items():
        values = convert(pa.array(cells, pa.string()), mark, pa.float64()).drop_null().to_pylist()
        n_others = whole.n_nonzero - sum(map(bool, values))
        if not (values and values[0] and n_others >= (2 if has_label else 3)):
            continue
        # Each of the cells may have been rounded as the total is, and the sum made in float32.
        decimals = re.search(rf"[{mark}](\d+)", str(cells[0]))
        rounding = 10.0 ** -len(decimals[1]) * math.sqrt(n_others) if decimals else 0.5
        tolerance = rounding + 1e-6 * abs(values[0])
        others = whole.total - sum(values)
        # Subtotals make the rows above a grand total sum to twice as much.
        expected = (others, others / 2) if has_label else (others,)
        if any(abs(values[0] - each) <= tolerance for each in expected):
            return min(1.0, 2 * tolerance / abs(values[0]))
    return None
