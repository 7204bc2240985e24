"""Dates and times as plain numbers that can be compared and subtracted."""

from __future__ import annotations

import datetime
import re
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.sources.base import Source, describe_rows, load
from oocml.sources.batches import Batch, Rows, is_frame, is_pandas, to_numpy
from oocml.views.labels import check_present
from oocml.views.spans import parse_span

# Such as 2024-01, 2024/1/31, 2024.01.31 and 2024Q1, which `fromisoformat` does not read.
_YEAR_FIRST = re.compile(r"\d{4}(([-/]|\.(?=\d+\.))(0?[1-9]|1[0-2])\b|-?Q[1-4]$)")


@dataclass(frozen=True)
class TimeScale:
    """Maps times to numbers. Dates count `unit`s since 1970, in UTC if they have a zone."""

    unit: str | None
    zone: Any = None

    @classmethod
    def of(cls, source: Source) -> TimeScale:
        first = _as_series(load(source, rows := np.arange(1)), rows)
        if first.dtype.kind in "iuf":
            return cls(None)
        stamp = _stamps(first, rows)[0]
        return cls("ns" if stamp.unit == "ns" else "us", stamp.tzinfo)

    def numbers(self, batch: Batch, rows: Rows) -> NDArray[Any]:
        times = _as_series(batch, rows)
        if self.unit is None:
            numbers: NDArray[Any] = times.to_numpy(
                np.float64 if times.dtype.kind == "f" else np.int64
            )
            return numbers
        if times.dtype.kind == "M":
            self._check_zones([times.dt.tz], np.zeros(len(rows), int), rows)
            index = pd.DatetimeIndex(times)
        else:
            codes, _ = pd.factorize(
                times if isinstance(times.iloc[0], str) else np.arange(len(times))
            )
            firsts = np.unique(codes, return_index=True)[1]
            stamps = _stamps(times.iloc[firsts], rows[firsts])
            self._check_zones([each.tzinfo for each in stamps], codes, rows)
            index = pd.to_datetime(stamps, utc=True)[codes]
        return np.asarray(index.as_unit(self.unit).asi8)

    def _check_zones(self, zones: list[Any], codes: Rows, rows: Rows) -> None:
        differs = np.array([_zone_name(each) != _zone_name(self.zone) for each in zones])[codes]
        if differs.any():
            raise ValueError(
                f"All times must be in one zone or in none, but the first row has "
                f"{_zone_name(self.zone)}, and {describe_rows(rows[differs])} "
                f"{_zone_name(zones[codes[differs][0]])}. Convert them with "
                "pd.to_datetime(..., utc=True)."
            )

    def span(self, name: str, value: Any) -> Any:
        """Convert a user's length of time to this scale's numbers, or to a pandas offset."""
        span: Any = None
        if isinstance(value, Real) and not isinstance(value, np.timedelta64):
            span = value if value == 0 or (self.unit is None and not value < 0) else None
        elif self.unit is not None:
            span = parse_span(value)
        if pd.isna(span):
            kind = f'dates, so {name} is a span such as "7D" or "1MS" (a month), with a unit'
            kind = kind if self.unit else f"numbers, so {name} is one"
            raise ValueError(f"The times are {kind}, and not negative; got {value!r}.")
        return span // self.tick if isinstance(span, pd.Timedelta) else span

    @property
    def tick(self) -> pd.Timedelta:
        return pd.Timedelta(np.timedelta64(1, self.unit))  # type: ignore[call-overload]

    def moment(self, number: int) -> pd.Timestamp:
        """The local time for a number, as a timestamp without a zone."""
        return self.shown(np.array([number]))[0].tz_localize(None)

    def number(self, moment: pd.Timestamp) -> int:
        """The last time at which the zone's clocks show this moment or an earlier one."""
        zoned = moment.tz_localize(self.zone, ambiguous=False, nonexistent="shift_backward")
        return int(zoned.as_unit(self.unit).asm8.astype(np.int64))

    def on_wall_clock(self, numbers: NDArray[Any]) -> NDArray[Any]:
        if self.zone is None:
            return numbers
        return np.asarray(self.shown(numbers).dt.tz_localize(None).astype(np.int64))

    def shown(self, numbers: NDArray[Any]) -> pd.Series:
        if self.unit is None:
            return pd.Series(numbers)
        times = pd.Series(numbers.astype(f"datetime64[{self.unit}]"))
        return times if self.zone is None else times.dt.tz_localize("UTC").dt.tz_convert(self.zone)


def _as_series(batch: Batch, rows: Rows) -> pd.Series:
    batch = batch.iloc[:, 0] if is_frame(batch) and batch.shape[1] == 1 else batch
    if np.size(batch) != len(rows):
        raise ValueError(
            f"Each row has one time; got {np.shape(batch)[1:]} for each. Name one column."
        )
    times = batch if is_pandas(batch) else pd.Series(to_numpy(batch).ravel())
    if isinstance(times.dtype, pd.CategoricalDtype):
        times = pd.Series(times.to_numpy())
    if isinstance(times.dtype, pd.ArrowDtype) and times.dtype.kind == "M":
        times = times.array.__arrow_array__().to_pandas(date_as_object=False)
    if isinstance(times.dtype, pd.PeriodDtype):
        times = times.dt.to_timestamp()
    check_present(np.where(times.isna(), np.nan, 0), rows, "time")
    return times


def _stamps(times: pd.Series, rows: Rows) -> list[pd.Timestamp]:
    """Parse times. Text must have the order year, month, day, since others could be misread."""
    stamps = []
    for value, row in zip(times, rows, strict=True):
        try:
            is_iso = isinstance(value, str) and not _YEAR_FIRST.match(value)
            stamps.append(pd.Timestamp(datetime.datetime.fromisoformat(value) if is_iso else value))
        except (ValueError, TypeError):
            raise ValueError(
                f"A time is a number, a date, or text such as 2024-01-31 12:00; row {row} has "
                f"{value!r:.40}. Convert the column with view.map and pd.to_datetime."
            ) from None
    return stamps


def _zone_name(zone: Any) -> str:
    """Name a zone. All offsets from UTC count as one, since daylight saving changes them."""
    if zone is None:
        return "no zone"
    return "an offset from UTC" if isinstance(zone, datetime.timezone) else f"the zone {zone}"
