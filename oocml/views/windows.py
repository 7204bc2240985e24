"""Sliding windows over the rows of a view."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from oocml.arguments import check_count
from oocml.sources.base import Derived, Layout, Link, Mask, Places, Source, expand
from oocml.sources.batches import (
    Batch,
    Deferred,
    Rows,
    is_frame,
    is_pandas,
    is_record,
    is_sparse,
    is_sparse_tensor,
    map_leaves,
    settle,
    take,
)
from oocml.sources.containers import as_source
from oocml.sources.indexes import with_index_as_column
from oocml.sources.record import named
from oocml.sources.spec import Spec, find_key, key_of, spec_of
from oocml.views.mapped import pick
from oocml.views.selection import Index, lookup
from oocml.views.view import ObsView


def sliding_window(
    data: Any,
    size: int,
    *,
    stride: int = 1,
    horizon: int = 0,
    target: Any = None,
    series: Any = None,
    time: Any = None,
    step: Any = None,
    known: Any = None,
) -> ObsView:
    """A view whose observations are runs of `size` consecutive rows.

    >>> sliding_window(np.arange(5), 3).load()
    array([[0, 1, 2],
           [1, 2, 3],
           [2, 3, 4]])
    >>> sliding_window(np.arange(20), 6, stride=6, horizon=1)[1]
    Batch(X=array([ 6,  7,  8,  9, 10, 11]), y=array([12]))

    Parameters
    ----------
    data
        A view or any container. Windows of a DataFrame or Series are NumPy arrays.
    size, stride
        The rows in a window, and the rows from the start of one to the start of the next.
    horizon
        If above 0, an observation is `(X, y)`, y being the `horizon` rows after the window.
    target
        The field, column name or column number (or a list of columns) that y is taken from.
    series
        A field or column name, or one id for each row. No window spans two series, whether they
        are stacked or interleaved. The ids are read now. A named column is left out of the windows.
    time
        A field or column name, or one time for each row, rising within a series. No window spans a
        gap, and `WalkForward` splits the windows by the times of their targets.
    step
        The longest time from row to row that is no gap, such as "1h", "1B" or "1MS". By default
        it is the commonest, and it is an error if that drops most of the windows.
    known
        Columns whose future is known, such as a holiday. Each gives X a further channel, after
        the others, that runs `horizon` rows ahead and so ends with its values over the horizon.
    """
    check_count("size", size)
    check_count("stride", stride)
    check_count("horizon", horizon, least=0)
    if target is not None and not horizon:
        raise ValueError(f"target={target!r} says what to forecast, so it needs horizon=1 or more.")
    if step is not None and time is None:
        raise ValueError(f"step={step!r} is a span of time, so it needs time=. Or use stride.")
    if known is not None and not (0 < horizon <= size and target is not None):
        raise ValueError(
            f"known needs a target, and a horizon from 1 to size, {size}; got horizon={horizon} "
            f"and target={target!r}."
        )
    data, (series, time) = with_index_as_column(data, [series, time])
    source, span, where = as_source(data), size + horizon, "no series has that many without a gap"
    if series is None and time is None:
        starts, where = range(0, len(source) - span + 1, stride), f"the data has {len(source):,}"
        windows = Windows(source, starts, size, horizon, target, np.array([len(source)]))
    else:
        from oocml.views.window_starts import arrange  # which imports pandas

        found = arrange(source, series, time, step, span, stride)
        windows = Windows(found.source, found.starts, size, horizon, target, found.ends)
        windows.labels, windows.times, windows.scale = found.labels, found.times, found.scale
    if not len(windows):
        raise ValueError(
            f"A window needs size + horizon = {span:,} rows, but {where}. Lower size or horizon."
        )
    if known is not None:
        windows.known = _listed(known)
    if windows.has_header or known is not None:
        _ = windows.spec  # refuse a wrong target now, where that costs no read
    return ObsView(windows)


class Windows(Derived):
    """Windows, in the order in which they end. A read holds each row behind them once."""

    known: Sequence[Any] = ()
    labels: Any = None  # the id of each series, if series were given
    times: Any = None  # the time of each row of the base, as a number
    scale: Any = None  # the TimeScale of those numbers

    def __init__(
        self, base: Source, starts: Index, size: int, horizon: int, target: Any, ends: Rows
    ) -> None:
        self.base, self.starts, self.size = base, starts, size
        self.horizon, self.target = horizon, target
        self.ends = ends  # the row of the base at which each series ends
        self.with_features = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "ends" not in state:  # an older pickle, where a jump between starts shows a new series
            starts = np.sort(self.starts[:1] if isinstance(self.starts, range) else self.starts)
            steps = np.diff(starts)
            self.ends = np.r_[starts[1:][steps != steps.min(initial=2**62)], len(self.base)]

    def series_of(self, rows: Rows) -> Rows:
        return np.searchsorted(self.ends, lookup(self.starts, rows), "right")

    def target_times(self, rows: Rows, step: int) -> Any:
        """The target times at one step of the horizon, or the last rows' times if it is 0."""
        return self.times[lookup(self.starts, rows) + self.size + min(step, self.horizon - 1)]

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def span(self) -> int:
        return self.size + self.horizon

    def _cover(self, rows: Rows) -> tuple[Rows, Rows]:
        """The rows of the base behind some windows, and where each window starts among them."""
        starts = lookup(self.starts, rows)
        ordered = np.sort(starts)
        gaps = np.flatnonzero(np.diff(ordered) > self.span)
        lasts = np.r_[ordered[gaps], ordered[-1:]]
        covered = expand(np.r_[ordered[:1], ordered[gaps + 1]], lasts + self.span)
        return covered, np.searchsorted(covered, starts)

    def read(self, rows: Rows) -> Batch:
        covered, starts = self._cover(rows)
        held = settle(self.base.read(covered))
        size, horizon = self.size, self.horizon
        features = map_leaves(_windowable, held) if self.with_features else None
        future = map_leaves(_windowable, self._target(held)) if horizon else None
        known = _windowable(self._known(held)) if self.known and self.with_features else None

        def build(wanted: Rows) -> Batch:
            first = starts[wanted]
            if future is None:
                return _cut(features, first, size)
            y = _cut(future, first + size, horizon)
            if features is None:
                return {1: y}
            X = _cut(features, first, size)
            if known is not None:
                X = np.concatenate([X, _cut(known, first + horizon, size)], axis=2)
            return named({"X": X, "y": y})

        return Deferred(len(rows), build)

    def _target(self, batch: Batch) -> Batch:
        if self.target is None:
            return batch
        if is_record(batch):
            return batch[key_of(batch, self.target)]
        columns = _columns(batch, _listed(self.target), f"target={self.target!r}")
        chosen = columns if isinstance(self.target, list | tuple) else columns[0]
        return (batch.iloc if is_frame(batch) else batch)[:, chosen]

    def _known(self, batch: Batch) -> Batch:
        if is_record(batch) or batch.ndim != 2:
            raise TypeError(
                f"known names columns, so rows must form one table; got {spec_of(batch)}."
            )
        columns = _columns(batch, self.known, f"known={self.known!r}")
        if set(columns) & set(_columns(batch, _listed(self.target), "target")):
            raise ValueError(
                f"known={self.known!r} holds the target, whose future X would then give away. "
                "Leave it out."
            )
        return (batch.iloc if is_frame(batch) else batch)[:, columns]

    @cached_property
    def spec(self) -> Spec:
        return spec_of(settle(self.read(np.arange(0 if self.has_header else 1))))

    @property
    def structure(self) -> Spec:
        if self.horizon:
            return named({"X": None, "y": None}) if self.with_features else {1: None}
        return self.base.structure if is_record(self.base.structure) else self.spec

    @cached_property
    def layout(self) -> Layout:
        layout, starts = self.base.layout, self.starts
        stride = starts.step if isinstance(starts, range) else self.span
        if self.times is not None:  # such windows are mostly evenly spaced
            stride = int(np.median(np.diff(np.sort(starts[:10_000])))) if len(starts) > 1 else 1
        new_rows = min(stride, self.span)
        return replace(
            layout,
            row_bytes=layout.batch_bytes * new_rows,
            run_bytes=layout.batch_bytes * (self.span - new_rows),
            built_bytes=layout.batch_bytes * self.span + 8 * len(self.known) * self.size,
            chunk_rows=math.ceil(layout.chunk_rows / stride),
            by_item=layout.by_item and stride >= self.span,
        )

    def place_of(self, rows: Rows) -> Places:
        return self.base.place_of(lookup(self.starts, rows))

    def only(self, wanted: Collection[Hashable]) -> Source:
        if not self.horizon:
            return self._over(self.base.only(wanted), None)
        if 0 in wanted:
            return self
        base, target = self.base, self.target
        if target is not None and is_record(base.structure):
            base, target = pick(base, key_of(base.structure, target)), None
        narrow = self._over(base, target)
        narrow.with_features = False
        return narrow

    def _over(self, base: Source, target: Any) -> Windows:
        windows = Windows(base, self.starts, self.size, self.horizon, target, self.ends)
        windows.labels, windows.times, windows.scale = self.labels, self.times, self.scale
        return windows

    def behind(self, rows: Rows) -> Iterator[Link]:
        covered, starts = self._cover(rows)

        def any_in_window(flags: Mask) -> Mask:
            before = np.r_[0, np.cumsum(flags)]
            found: Mask = before[starts + self.span] > before[starts]
            return found

        yield Link(self.base, covered, any_in_window)

    def __repr__(self) -> str:
        stride = self.starts.step if isinstance(self.starts, range) else 1
        options = f", stride={stride}" if stride > 1 else ""
        options += f", horizon={self.horizon}" if self.horizon else ""
        options += f", known={self.known}" if self.known else ""
        return f"sliding_window({self.base!r}, {self.size}{options})"


def _listed(columns: Any) -> list[Any]:
    return list(columns) if isinstance(columns, list | tuple) else [columns]


def _columns(batch: Batch, columns: Sequence[Any], what: str) -> list[int]:
    """The places of columns that are given by name or by number."""
    spec = spec_of(batch)
    by_number = all(isinstance(column, int | np.integer) for column in columns)
    if not by_number or all(find_key(spec, column) is not None for column in columns):
        names = [key_of(spec, column) for column in columns]
        return [spec.columns.index(name) for name in names]
    if not spec.shape or not all(-spec.shape[0] <= c < spec.shape[0] for c in columns):
        raise IndexError(f"{what} is not a column of rows with shape {spec.shape}.")
    return [column % spec.shape[0] for column in columns]


def _windowable(leaf: Any) -> Any:
    if is_sparse(leaf) or is_sparse_tensor(leaf):
        raise TypeError(
            "Windows have three axes, which sparse rows cannot. Make the rows dense first, with "
            "view.map(lambda batch: batch.toarray())."
        )
    return np.ascontiguousarray(leaf.to_numpy()) if is_pandas(leaf) else leaf


def _cut(held: Batch, starts: Rows, size: int) -> Batch:
    def windows(leaf: Any) -> Any:
        if isinstance(leaf, list):
            return [leaf[start : start + size] for start in starts.tolist()]
        rows = (starts[:, None] + np.arange(size)).reshape(-1)
        return take(leaf, rows).reshape(len(starts), size, *leaf.shape[1:])

    return map_leaves(windows, held)
