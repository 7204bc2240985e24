"""Numbers as people and spreadsheets write them."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oocml.sources.tables.columns import EXACT_IN_FLOAT

# The facts that may hold for a column. The "." or "," in a fact is the decimal mark.
CURRENCIES = frozenset("$€£¥₹")  # each is the fact that no other currency sign occurs
FACTS = CURRENCIES | {"real.", "real,", "whole.", "whole,", "unpadded", "small", "int64"}
_SPACES = " '’\u00a0\u202f\u2009"
_FORMATTED = r"^[-+−(]*[$€£¥₹０-９]|^[-+−(\d.,][\d.,\pZ]*[-%)$€£¥₹]+$"
_TO_FLOAT = pc.CastOptions(pa.float64())
_OTHER = {".": ",", ",": "."}
_NOT_AFTER_ZERO = np.ones(256, bool)
_NOT_AFTER_ZERO[list(b".eE")] = False


def _pattern(mark: str, is_whole: bool) -> str:
    other = _OTHER[mark]
    lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" * (mark == ".")
    digits = rf"(\d+|[1-9]\d{{0,2}}(([{other}]\d{{3}})+|([{_SPACES}]\d{{3}})+){lakhs})"
    real = rf"(({digits}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"
    return rf"^[-+−]?{digits if is_whole else real}$"


REAL = {mark: _pattern(mark, False) for mark in ".,"}
_GROUPED = re.compile(rb"[-+]?[0-9]+(\.[0-9]{3})*([eE][-+]?[0-9]+)?")


class Sum(NamedTuple):
    total: float
    n_nonzero: int

    @classmethod
    def of(cls, values: NDArray[np.float64]) -> Sum:
        with np.errstate(over="ignore", invalid="ignore"):
            return cls(float(values.sum()), int(np.count_nonzero(values)))

    def plus(self, other: Sum) -> Sum:
        return Sum(self.total + other.total, self.n_nonzero + other.n_nonzero)


def all_match(cells: pa.Array, pattern: str) -> bool:
    return all(
        pc.all(pc.match_substring_regex(some, pattern), min_count=0).as_py()
        for some in (cells[:4], cells)
    )


def unformatted(cells: pa.Array) -> pa.Array:
    """Remove spreadsheet formats, as in $5 and 5%, and turn (5.00) or 5.00- into -5.00."""
    if not pc.any(pc.match_substring_regex(cells, _FORMATTED)).as_py():
        return cells
    cells = pc.utf8_normalize(cells, "NFKD")
    for pattern, replacement in (
        (r"^\((.*[.,$€£¥₹].*)\)$|^(.*[.,].*\d)-$", r"-\1\2"),
        (r"^([-+−]?)[$€£¥₹] *(.*\d)$|^(.*\d) *[$€£¥₹]$", r"\1\2\3"),
        (r"^([^e]*\d) ?%$", r"\1e-2"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def currency_facts(cells: pa.Array) -> frozenset[str]:
    found = {sign for sign in CURRENCIES if pc.any(pc.match_substring(cells, sign)).as_py()}
    return CURRENCIES if not found else frozenset(found if len(found) == 1 else ())


def plain_values(cells: pa.Array) -> NDArray[np.float64] | None:
    """Parse cells quickly if all are plain numbers, as programs write them; else return None."""
    try:
        float(cells[0].as_py())  # a cast is slow to fail
        return np.asarray(pc.call_function("cast", [cells], _TO_FLOAT).to_numpy())
    except ValueError:
        return None


def plain_facts(cells: pa.Array, values: NDArray[np.float64]) -> set[str] | None:
    """The facts that hold for cells with these `plain_values`, or None if that is unclear."""
    _, offsets, data = cells.buffers()
    edges = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    text = np.frombuffer(data, np.uint8)
    starts = edges[:-1] + (text[edges[:-1]] < ord("."))  # after any sign
    zeros = starts[(text[starts] == ord("0")) & (starts + 1 < edges[1:])]
    facts = {"real.", "int64"}
    if not _NOT_AFTER_ZERO[text[zeros + 1]].any():
        facts.add("unpadded")
    body, largest = text[edges[0] : edges[-1]], np.abs(values).max()
    if largest < EXACT_IN_FLOAT:
        facts.add("small")
    if ord(".") not in body[:64] and ord(".") not in body and body.max() <= ord("9"):
        facts |= {"real,", "whole.", "whole,"}
        return facts if np.diff(edges).max() < 19 else facts - {"int64"} | _range_facts(cells, ".")
    # With a decimal comma, points would stand between thousands. A few cells rule that out.
    ends = edges[:9].tolist()
    may_be_grouped = all(_GROUPED.fullmatch(data[a:b]) for a, b in pairwise(ends))
    if not np.isfinite(largest) or (may_be_grouped and all_match(cells, REAL[","])):
        return None
    return facts


def _range_facts(cells: pa.Array, mark: str) -> set[str]:
    try:
        values = convert(cells, mark, pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return set()
    is_small = max(-int(values.min()), int(values.max())) <= EXACT_IN_FLOAT
    return {"int64", "small"} if is_small else {"int64"}


def facts(cells: pa.Array) -> set[str]:
    """The facts that hold for all these cells, which must be trimmed and not missing."""
    found = {
        f"{kind}{mark}"
        for mark in ".,"
        for kind in ("real", "whole")
        if all_match(cells, _pattern(mark, kind == "whole"))
    }
    if found and not pc.any(pc.match_substring_regex(cells, r"^[-+−]?0\d")).as_py():
        found.add("unpadded")
    whole = next((mark for mark in ".," if f"whole{mark}" in found), None)
    return found | (_range_facts(cells, whole) if whole else {"int64"} if found else set())


def convert(cells: pa.Array, mark: str, kind: pa.DataType) -> pa.Array:
    cells = pc.replace_substring_regex(cells, rf"^\+|[{_OTHER[mark]}{_SPACES}]", "")
    return pc.cast(pc.replace_substring(pc.replace_substring(cells, mark, "."), "−", "-"), kind)
