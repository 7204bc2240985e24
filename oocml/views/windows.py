"""Sliding windows over the rows of a view."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace
from functools import cached_property, partial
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
from oocml.sources.record import named
from oocml.sources.spec import Spec, find_key, key_of, spec_of
from oocml.views.labels import read_labels
from oocml.views.mapped import Mapped, pick
from oocml.views.selection import Index, lookup, select
from oocml.views.view import ObsView


def sliding_window(
    data: Any,
    size: int,
    *,
    stride: int = 1,
    horizon: int = 0,
    target: Any = None,
    series: Any = None,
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
    """
    check_count("size", size)
    check_count("stride", stride)
    check_count("horizon", horizon, least=0)
    if target is not None and not horizon:
        raise ValueError(f"target={target!r} says what to forecast, so it needs horizon=1 or more.")
    source, span = as_source(data), size + horizon
    starts: Index = range(0, len(source) - span + 1, stride)
    ends = np.array([len(source)])
    if series is not None:
        source, starts, ends = _within_series(source, series, span, stride)
    if not len(starts):
        where = f"the data has {len(source):,}" if series is None else "no series has that many"
        raise ValueError(
            f"A window needs size + horizon = {span:,} rows, but {where}. Lower size or horizon."
        )
    windows = Windows(source, starts, size, horizon, target, ends)
    if windows.has_header:
        _ = windows.spec  # refuse a wrong target now, where that costs no read
    return ObsView(windows)


def _within_series(
    source: Source, series: Any, span: int, stride: int
) -> tuple[Source, Rows, Rows]:
    """The rows series by series, where windows start in them, and where each series ends."""
    if isinstance(series, str):
        key = key_of(source.structure, series)
        ids = pick(source, key)
        if not is_record(source.structure):
            source = Mapped(source, partial(_drop_column, key))
    else:
        ids = as_source(series)
        if len(ids) != len(source):
            raise ValueError(
                f"series needs an id for each of {len(source):,} rows; got {len(ids):,}."
            )
    labels = read_labels(ids, "series")
    ends = np.cumsum(labels.counts)
    firsts = ends - labels.counts
    counts = np.maximum(0, (labels.counts - span) // stride + 1)
    starts = np.repeat(firsts, counts) + stride * expand(np.zeros_like(counts), counts)
    if np.count_nonzero(labels.codes[1:] != labels.codes[:-1]) < len(ends):
        return source, starts, ends
    order = np.argsort(labels.codes, kind="stable")
    return select(source, order), starts[np.argsort(order[starts + span - 1])], ends


def _drop_column(name: Hashable, frame: Any) -> Any:
    return frame.drop(columns=[name])


class Windows(Derived):
    """Windows, in the order in which they end. A read holds each row behind them once."""

    def __init__(
        self, base: Source, starts: Index, size: int, horizon: int, target: Any, ends: Rows
    ) -> None:
        self.base, self.starts, self.size = base, starts, size
        self.horizon, self.target = horizon, target
        self.ends = ends  # of each series in the base
        self.with_features = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "ends" not in state:  # an older pickle, where a jump between starts shows a new series
            starts = np.sort(self.starts[:1] if isinstance(self.starts, range) else self.starts)
            steps = np.diff(starts)
            self.ends = np.r_[starts[1:][steps != steps.min(initial=2**62)], len(self.base)]

    def series_of(self, rows: Rows) -> Rows:
        return np.searchsorted(self.ends, lookup(self.starts, rows), "right")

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

        def build(wanted: Rows) -> Batch:
            first = starts[wanted]
            if future is None:
                return _cut(features, first, size)
            y = _cut(future, first + size, horizon)
            return {1: y} if features is None else named({"X": _cut(features, first, size), "y": y})

        return Deferred(len(rows), build)

    def _target(self, batch: Batch) -> Batch:
        target = self.target
        if target is None:
            return batch
        if is_record(batch):
            return batch[key_of(batch, target)]
        several = isinstance(target, list | tuple)
        columns = list(target) if several else [target]
        spec = spec_of(batch)
        by_number = all(isinstance(column, int | np.integer) for column in columns)
        if not by_number or all(find_key(spec, column) is not None for column in columns):
            columns = [key_of(spec, column) for column in columns]
            return batch[columns if several else columns[0]]
        if not spec.shape or not all(-spec.shape[0] <= c < spec.shape[0] for c in columns):
            raise IndexError(f"target={target!r} is not a column of rows with shape {spec.shape}.")
        return (batch.iloc if is_frame(batch) else batch)[:, columns if several else target]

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
        new_rows = min(stride, self.span)
        return replace(
            layout,
            row_bytes=layout.batch_bytes * new_rows,
            run_bytes=layout.batch_bytes * (self.span - new_rows),
            built_bytes=layout.batch_bytes * self.span,
            chunk_rows=math.ceil(layout.chunk_rows / stride),
            by_item=layout.by_item and stride >= self.span,
        )

    def place_of(self, rows: Rows) -> Places:
        return self.base.place_of(lookup(self.starts, rows))

    def only(self, wanted: Collection[Hashable]) -> Source:
        if not self.horizon:
            return Windows(self.base.only(wanted), self.starts, self.size, 0, None, self.ends)
        if 0 in wanted:
            return self
        base, target = self.base, self.target
        if target is not None and is_record(base.structure):
            base, target = pick(base, key_of(base.structure, target)), None
        narrow = Windows(base, self.starts, self.size, self.horizon, target, self.ends)
        narrow.with_features = False
        return narrow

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
        return f"sliding_window({self.base!r}, {self.size}{options})"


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
