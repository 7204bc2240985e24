"""Spans of time as users write them: of a fixed length, or in units of the calendar."""

from __future__ import annotations

import datetime
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

_MONTHS = {"M": 1, "Q": 3, "HY": 6, "Y": 12}
_ANY_DAY = pd.Timestamp("2000-01-01")


def parse_span(value: Any) -> Any:
    """Parse a `Timedelta` or a pandas offset. Return None for a negative or invalid span.

    Whole days become an offset, since a day in a time zone may have 23 or 25 hours.
    """
    try:
        span = _from_text(value) if isinstance(value, str) else _from_object(value)
    except (ValueError, TypeError):
        return None
    if isinstance(span, pd.Timedelta):
        return span if span >= pd.Timedelta(0) else None
    is_span = isinstance(span, pd.offsets.BaseOffset) and _ANY_DAY - 2 * span < _ANY_DAY - span
    return span if is_span else None


def _from_text(text: str) -> Any:
    if not re.search(r"[a-zA-Z:]", text):  # pandas would take a bare number for nanoseconds
        return None
    if not re.search("MS|^P[^T]*M", text):  # months, which Timedelta would misread
        with suppress(ValueError):
            length = pd.Timedelta(text)
            return _from_object(length) if re.search(r"\d\s*[dDwW]", text) else length
    return _from_object(to_offset(text))


def _from_object(value: Any) -> Any:
    if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] == "generic":
        return None
    if isinstance(value, pd.offsets.Day):
        value = datetime.timedelta(days=value.n)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        length = pd.Timedelta(value)
        is_whole = length.days and length == pd.Timedelta(days=length.days)
        return pd.DateOffset(days=length.days) if is_whole else length
    return pd.Timedelta(value) if isinstance(value, pd.offsets.Tick) else value


def days_in(span: Any) -> int:
    """The number of days in a span of whole days, or 0 for any other span."""
    is_days = type(span) is pd.DateOffset and span.kwds.keys() == {"days"}
    return int(span.n * span.kwds["days"]) if is_days else 0


def months_in(span: Any) -> int:
    """The number of months in a span of whole months, quarters or years, or else 0."""
    if type(span) is pd.DateOffset and span.kwds.keys() <= {"months", "years"}:
        return int(span.n * (span.kwds.get("months", 0) + 12 * span.kwds.get("years", 0)))
    return int(span.n * _MONTHS[period[1]]) if (period := _period(span)) else 0


def next_period(moment: pd.Timestamp, span: Any) -> pd.Timestamp | None:
    """For a span such as "1QS", the midnight at which the next such period starts."""
    if (period := _period(span)) is None:
        return None
    size = _MONTHS[period[1]]
    first_month = span.rollforward(_ANY_DAY).month + (period[2] == "E")
    return moment.normalize() + pd.offsets.MonthBegin(size - (moment.month - first_month) % size)


def _period(span: Any) -> re.Match[str] | None:
    """The unit in the name of an offset such as "BQE-DEC", and whether it names a start or end."""
    is_named = isinstance(span, pd.offsets.BaseOffset) and type(span) is not pd.DateOffset
    return re.match(r"C?B?(M|Q|HY|Y)([SE])\b", span.rule_code) if is_named else None
