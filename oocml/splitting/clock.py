"""The time of each observation's target, from the `time` role or from the times of windows."""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.sources.base import Source, blocks, scan
from oocml.sources.batches import Rows
from oocml.splitting.series import ByRow, count_series, from_windows, series_labels, windows_in
from oocml.views.spans import months_in, next_period
from oocml.views.times import TimeScale
from oocml.views.windows import Windows

_HOUR, _SHORTEST_DAY, _SHORTEST_MONTH = (pd.Timedelta(each) for each in ("1h", "23h", "25D"))


def has_clock(source: Source, time: Source | None) -> bool:
    every = windows_in(source)
    return time is not None or (bool(every) and all(each.times is not None for each in every))


class Clock:
    def __init__(self, source: Source, time: Source | None) -> None:
        if not has_clock(source, time):
            raise ValueError(
                'This needs each row\'s time. Pass time="...", here or to open or sliding_window. '
                "For rows that are already in order, TimeSeriesSplit needs none."
            )
        every = windows_in(source)
        self.source, self.time = source, time
        self.horizon = max((each.horizon for each in every), default=0)
        if time is not None and self.horizon > 1:
            raise ValueError(
                f"A window's {self.horizon} targets have a time each, so one time for each window "
                "cannot keep them apart. Give time= to sliding_window instead."
            )
        scales = {each.scale for each in every} if time is None else {TimeScale.of(time)}
        if len(scales) > 1:
            raise ValueError(
                f"Windows that are joined must have times of one kind and zone; got {scales}. "
                "Convert them before the windows are made."
            )
        self.scale: TimeScale = scales.pop()

    def __iter__(self) -> Iterator[tuple[Rows, NDArray[Any], NDArray[Any]]]:
        """Yield blocks of rows, with the times of their first and their last targets."""
        if self.time is None:
            for rows in blocks(len(self.source)):
                yield rows, self._at_step(0, rows), self._at_step(self.horizon, rows)
        else:
            for rows, batch in scan(self.time):
                yield rows, (times := self.scale.numbers(batch, rows)), times

    def _at_step(self, step: int, rows: Rows) -> NDArray[Any]:
        return from_windows(self.source, rows, partial(Windows.target_times, step=step))

    def before(self, time: Any, span: Any, count: int = 1) -> Any:
        """The time that lies `count` spans earlier. The span comes from `TimeScale.span`."""
        if not isinstance(span, pd.offsets.BaseOffset):
            return time - count * span
        if months := months_in(span):
            span = pd.DateOffset(months=months)
            if self._shortest_step >= _SHORTEST_MONTH:  # then a row stands for its whole month
                time = self.end_of_period(time, pd.offsets.MonthBegin())
        moment = self.scale.moment(time)
        zone = self.scale.zone
        is_fixed = isinstance(zone, datetime.timezone) or str(zone) == "UTC"
        if is_fixed and self._shortest_step >= _SHORTEST_DAY:
            moment += _HOUR  # in UTC, daylight saving moves the midnights of daily rows
        # A period ends one tick before midnight, so step back from that midnight instead.
        return self.scale.number(moment + self.scale.tick - count * span - self.scale.tick)

    def end_of_period(self, time: Any, span: Any) -> Any:
        """The end of the time's month, quarter or year if the span is one, or else the time."""
        if isinstance(span, pd.offsets.BaseOffset) and (
            end := next_period(self.scale.moment(time), span)
        ):
            return self.scale.number(end - self.scale.tick)
        return time

    @cached_property
    def _shortest_step(self) -> pd.Timedelta:
        """The least step between two times. The search ends below a day, so few times are held."""
        distinct, shortest = np.zeros(0, np.int64), pd.Timedelta(0)
        for _, first, _ in self:
            if len(distinct := np.union1d(distinct, first)) > 1:
                shortest = pd.Timedelta(np.diff(distinct).min(), self.scale.unit)
                if shortest < _SHORTEST_DAY:
                    break
        return shortest

    def columns(self) -> dict[str, Source]:
        """The columns to put beside predictions: the series, and the time of each target."""
        if self.time is not None:
            return {"time": self.time}
        names = [f"time_{step}" for step in range(self.horizon)] if self.horizon > 1 else ["time"]
        times = {
            name: ByRow(len(self.source), partial(self._shown, step))
            for step, name in enumerate(names)
        }
        is_named = count_series(self.source) > 1 or windows_in(self.source)[0].labels is not None
        return {**({"series": series_labels(self.source)} if is_named else {}), **times}

    def _shown(self, step: int, rows: Rows) -> Any:
        return self.scale.shown(self._at_step(step, rows))
