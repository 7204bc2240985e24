"""When each observation's target lies: by the `time` role, or by the times of windows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from numpy.typing import NDArray

from oocml.sources.base import Source, blocks, scan
from oocml.sources.batches import Rows
from oocml.splitting.series import ByRow, count_series, from_windows, series_labels, windows_in
from oocml.views.times import TimeScale
from oocml.views.windows import Windows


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
        """Some rows at a time, with the times of their first and their last targets."""
        if self.time is None:
            for rows in blocks(len(self.source)):
                yield rows, self._at_step(0, rows), self._at_step(self.horizon, rows)
        else:
            for rows, batch in scan(self.time):
                yield rows, (times := self.scale.numbers(batch, rows)), times

    def _at_step(self, step: int, rows: Rows) -> NDArray[Any]:
        return from_windows(self.source, rows, partial(Windows.target_times, step=step))

    def columns(self) -> dict[str, Source]:
        """To stand beside predictions: the series, and the time of each step of the horizon."""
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
