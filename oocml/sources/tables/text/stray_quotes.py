"""Detecting two stray quotes in one column, which join all rows between them into one cell."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from oocml.sources.tables.text.dialect import is_value

_LINE_BREAKS = r"[\r\n]+"


def cell_of_rows(columns: Sequence[pa.Array], sep: str) -> str | None:
    """A cell whose lines, with the cells around it, each look like a row of the table."""
    n_seps = len(columns) - 1
    for column in columns if n_seps else ():
        n_breaks = pc.count_substring_regex(column, _LINE_BREAKS)
        is_wide = pc.equal(pc.count_substring(column, sep), pc.multiply(n_breaks, n_seps))
        for row in pc.indices_nonzero(pc.and_(pc.greater(n_breaks, 0), is_wide)).to_pylist():
            text = sep.join(each[row].as_py() or "" for each in columns)
            rows = [line.split(sep) for line in re.split(_LINE_BREAKS, text)]
            if all(len(cells) == len(columns) for cells in rows) and _are_data(rows, sep):
                return str(column[row].as_py())
    return None


def _are_data(rows: list[list[str]], sep: str) -> bool:
    """Whether these lines are rows, and not an address with commas or code with tabs."""
    has_values = any(all(map(is_value, cells)) for cells in zip(*rows, strict=True))
    n_seps = len(rows) * (len(rows[0]) - 1)
    if sep == "\t":
        return has_values or (n_seps > 2 and any(cells[0] for cells in rows[1:]))
    return n_seps >= (6 if has_values else 20)
