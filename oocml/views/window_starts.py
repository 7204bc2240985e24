"""Where windows may start, so that none spans two series or a gap in time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.sources.base import Mask, Source, describe_rows, expand, scan
from oocml.sources.batches import Rows, is_record
from oocml.sources.containers import as_source
from oocml.sources.spec import key_of
from oocml.stored import stored_function
from oocml.views.labels import read_labels
from oocml.views.mapped import Mapped, pick
from oocml.views.selection import select
from oocml.views.spans import days_in, months_in
from oocml.views.times import TimeScale


@dataclass(frozen=True)
class Arrangement:
    source: Source  # the rows, series by series
    starts: Rows  # the windows' first rows, ordered by where each ends in the original data
    ends: Rows  # the row at which each series ends
    labels: NDArray[Any] | None  # the id of each series
    times: NDArray[Any] | None
    scale: TimeScale | None


def arrange(
    source: Source, series: Any, time: Any, step: Any, span: int, stride: int
) -> Arrangement:
    ids, clock = (
        _values_of(source, given, name) for name, given in (("series", series), ("time", time))
    )
    for name in (series, time):
        if isinstance(name, str) and not is_record(source.structure):
            source = Mapped(source, partial(_drop_column, name))
    ends, order, labels = np.array([len(source)]), None, None
    if ids is not None:
        found = read_labels(ids, "series")
        ends, labels = np.cumsum(found.counts), found.values
        if np.count_nonzero(found.codes[1:] != found.codes[:-1]) >= len(ends):  # interleaved
            order = np.argsort(found.codes, kind="stable")
    run_ends, times, scale = ends, None, None
    if clock is not None:
        scale = TimeScale.of(clock)
        times = np.concatenate([scale.numbers(batch, rows) for rows, batch in scan(clock)])
        times = times if order is None else times[order]
        run_ends = np.union1d(ends, 1 + _gaps(times, ends, order, scale, step))
    firsts, counts = np.r_[0, run_ends[:-1]], _count_windows(run_ends, span, stride)
    if step is None and 2 * counts.sum() < (possible := _count_windows(ends, span, stride).sum()):
        raise ValueError(
            f"No window spans a gap in time, which leaves {counts.sum():,} of {possible:,}. Any "
            "interval above the commonest counts as a gap. Give the longest that is none as step=, "
            'such as step="4D" to pass over holidays, or the usual one to accept the loss.'
        )
    starts = np.repeat(firsts, counts) + stride * expand(np.zeros_like(counts), counts)
    if order is not None:
        source, starts = select(source, order), starts[np.argsort(order[starts + span - 1])]
    return Arrangement(source, starts, ends, labels, times, scale)


def _count_windows(ends: Rows, span: int, stride: int) -> Rows:
    """The number of windows in each run of rows, given where the runs end."""
    counts: Rows = np.maximum(0, (np.diff(ends, prepend=0) - span) // stride + 1)
    return counts


def _values_of(source: Source, given: Any, name: str) -> Source | None:
    if given is None:
        return None
    if isinstance(given, str):
        return pick(source, key_of(source.structure, given))
    if len(values := as_source(given)) != len(source):
        what = "an id" if name == "series" else "a value"
        raise ValueError(
            f"{name} needs {what} for each of {len(source):,} rows; got {len(values):,}."
        )
    return values


@stored_function
def _drop_column(name: Any, frame: Any) -> Any:
    return frame.drop(columns=[name])


def _gaps(times: NDArray[Any], ends: Rows, order: Rows | None, scale: TimeScale, step: Any) -> Rows:
    """The rows after which more than a step passes."""
    steps, is_within = np.diff(times), np.ones(len(times) - 1, bool)
    is_within[ends[:-1] - 1] = False
    _check_rising(steps, is_within, order, scale)
    longest = _commonest(steps[is_within]) if step is None else scale.span("step", step)
    if scale.unit is None:
        if times.dtype.kind == "f":
            longest += 4 * np.spacing(np.abs(times).max()) + 1e-6 * longest
        return np.flatnonzero(steps > longest)
    local, day = scale.on_wall_clock(times), pd.Timedelta("1D") // scale.tick
    moments = local.view(f"datetime64[{scale.unit}]")
    if step is None and longest == day and _skip_weekends(moments):
        longest = pd.offsets.BusinessDay()
    elif step is None and longest >= 27 * day:  # months differ in length, and in their last weekday
        longest += 7 * day
    if months := months_in(longest):
        return np.flatnonzero(np.diff(moments.astype("datetime64[M]").view(np.int64)) > months)
    if isinstance(longest := days_in(longest) * day or longest, pd.offsets.BaseOffset):
        codes, distinct = pd.factorize(pd.DatetimeIndex(moments[:-1]))
        return np.flatnonzero(moments[1:] > pd.Index([t + longest for t in distinct])[codes])
    if longest % day == 0:  # a day may have 25 hours, and a year 366 days
        longest += day // 24 + day * (longest == 365 * day)
    return np.flatnonzero((steps > longest) & (np.diff(local) > longest))


def _commonest(steps: NDArray[Any]) -> Any:
    lengths, counts = np.unique(_rounded(steps), return_counts=True)
    return lengths[counts.argmax()] if len(lengths) else 0


def _skip_weekends(moments: NDArray[Any]) -> bool:
    return bool(np.is_busday(moments.astype("datetime64[D]")).all())


def _rounded(steps: NDArray[Any]) -> NDArray[Any]:
    """Round float steps, so that those which differ only in their last digits are equal."""
    return steps.astype(np.float32).astype(float) if steps.dtype.kind == "f" else steps


def _check_rising(
    steps: NDArray[Any], is_within: Mask, order: Rows | None, scale: TimeScale
) -> None:
    faults = {"repeats": steps == 0, "falls": steps < 0}
    for fault, is_faulty in faults.items():
        if len(rows := 1 + np.flatnonzero(is_faulty & is_within)):
            remedy = "Sort the rows by time." if fault == "falls" else "Keep one row for each time."
            if scale.unit and scale.zone is None:
                remedy += " If the clocks were put back there, give the times their zone."
            raise ValueError(
                f"The time must rise from row to row of a series, but it {fault} at "
                f"{describe_rows(rows if order is None else order[rows])}. {remedy} If there are "
                "several series, name them with series=."
            )
