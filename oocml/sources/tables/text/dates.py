"""Dates and times as people and spreadsheets write them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from oocml.sources.tables.text.numbers import all_match

# The facts that may hold for a column. "one date" means that both orders give the same dates.
FACTS = frozenset({"day first", "month first", "one date", "zoned", "local", "microseconds"})
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
PATTERN = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<date>\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
    rf"|(?:{_DAY}[-/. ]+{_MONTH}|{_MONTH}[-/ ]{_DAY})[-/, ]+(?:\d{{4}}|\d\d))"
    r"(?:(?:T|,? +)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9}))?)?(?:\pZ?(?P<half>[ap])\.?m\.?)?"
    r" ?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?$"
)
_ISO = r"^\d{4}-\d\d-\d\d"


def _days(dates: pa.Array, day_first: bool) -> NDArray[Any]:
    """Parse dates in one order of day and month. A date that is invalid in it becomes NaT."""
    distinct = dates.dictionary_encode()
    text = pd.Series(distinct.dictionary.to_pylist(), dtype=object).str.lower()
    is_dotted = text.str.fullmatch(r"\d\d?\.\d\d?\.\d+")  # nobody writes these with the month first
    text = text.str.replace(r"(?<=\d)(st|nd|rd|th)", "", regex=True)
    text = text.str.replace(r"[-/., ]+", " ", regex=True).str.replace("sept ", "sep ")
    starts = ["%d %m" if day_first else "%m %d", "%d %b", "%b %d", "%d %B", "%B %d"]
    days = np.full(len(text), "NaT", "M8[s]")
    for form in ["%Y %m %d", *(f"{start} {year}" for start in starts for year in ("%Y", "%y"))]:
        if (left := np.isnat(days) & (day_first | ~is_dotted.to_numpy(bool))).any():
            days[left] = pd.to_datetime(text[left], format=form, errors="coerce").to_numpy("M8[s]")
    return np.asarray(days[distinct.indices.to_numpy()])


def facts(cells: pa.Array) -> set[str]:
    """The facts that hold for all these cells, which must be trimmed and not missing."""
    if all_match(cells[:4], _ISO):
        for zone, fact in ((None, "local"), ("UTC", "zoned")):
            with suppress(pa.ArrowInvalid):
                for some in (cells[:4], cells):
                    some.cast(pa.timestamp("us", zone))
                return set(FACTS - {"local", "zoned"}) | {fact}
    if not all_match(cells, PATTERN):
        return set()
    matched = pc.extract_regex(cells, PATTERN)
    by_day, by_month = (_days(matched.field("date"), day_first) for day_first in (True, False))
    zones = pc.binary_length(matched.field("zone")).to_numpy()
    holds = {
        "day first": not np.isnat(by_day).any(),
        "month first": not np.isnat(by_month).any(),
        "one date": np.array_equal(by_day, by_month),
        "zoned": zones.all(),
        "local": not zones.any(),
        "microseconds": pc.binary_length(matched.field("fraction")).to_numpy().max() <= 6,
    }
    return {fact for fact, is_true in holds.items() if is_true}


def fitting(cells: pa.Array) -> dict[str, pa.Array]:
    """A mask of the cells that satisfy each fact. Cells must match `PATTERN` or be missing."""
    matched = pc.extract_regex(cells.fill_null("2000-01-01"), PATTERN)
    is_missing = cells.is_null().to_numpy(zero_copy_only=False)
    has_zone = pc.binary_length(matched.field("zone")).to_numpy() > 0
    fits = {
        "day first": ~np.isnat(_days(matched.field("date"), True)),
        "month first": ~np.isnat(_days(matched.field("date"), False)),
        "zoned": has_zone,
        "local": ~has_zone,
    }
    return {fact: pa.array(each, mask=is_missing) for fact, each in fits.items()}


def convert(cells: pa.Array, day_first: bool, kind: pa.DataType) -> pa.Array:
    if all_match(cells[:4], _ISO):
        with suppress(pa.ArrowInvalid):
            return cells.cast(kind)
    matched = pc.extract_regex(cells.fill_null("2000-01-01"), PATTERN)

    def number(text: pa.Array, width: int = 0) -> Any:
        padded = pc.utf8_lpad(pc.utf8_rpad(text, width, "0"), 1, "0")
        return padded.cast(pa.int64()).to_numpy()

    hours, half = number(matched.field("hour")), pc.utf8_lower(matched.field("half"))
    is_am, is_pm = (pc.equal(half, each).to_numpy(zero_copy_only=False) for each in "ap")
    hours = np.where(is_am | is_pm, hours % 12 + 12 * is_pm, hours)
    zone = number(pc.replace_substring_regex(matched.field("zone"), r"\D", ""), 4)
    is_west = pc.starts_with(matched.field("zone"), "-").to_numpy(zero_copy_only=False)
    ahead = (zone // 100 * 60 + zone % 100) * np.where(is_west, -1, 1)
    minutes = hours * 60 + number(matched.field("minute")) - ahead
    seconds = minutes * 60 + number(matched.field("second"))
    moments = _days(matched.field("date"), day_first) + seconds.astype("m8[s]")
    whole = pa.array(moments, mask=cells.is_null().to_numpy(zero_copy_only=False)).cast(kind)
    fraction = number(matched.field("fraction"), 6 if kind.unit == "us" else 9)
    return pc.add(whole, pa.array(fraction, pa.duration(kind.unit)))
