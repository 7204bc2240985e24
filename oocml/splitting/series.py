"""Which series each window of a view belongs to."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sources.base import Layout, Source, blocks
from oocml.sources.batches import Batch, Rows, deal
from oocml.sources.spec import Spec, spec_of
from oocml.views.concatenation import Concatenated
from oocml.views.selection import Selected
from oocml.views.windows import Windows

_LEAST_LONG_RUN = 8


def windows_in(source: Source) -> list[Windows]:
    return list(dict.fromkeys(node for node in source.walk() if isinstance(node, Windows)))


def count_series(source: Source) -> int:
    return sum(len(windows.ends) for windows in windows_in(source))


def series_of(source: Source, rows: Rows) -> Rows:
    """Number each row's series, below `count_series`. Windows that were made separately count as
    different series, unless they were made from overlapping slices.
    """
    every = windows_in(source)
    firsts = np.cumsum([0, *(len(windows.ends) for windows in every)])
    for later, windows in enumerate(every):
        firsts[later] = next(
            (firsts[n] for n in range(later) if _overlap(every[n], windows)), firsts[later]
        )

    return from_windows(source, rows, lambda w, own: w.series_of(own) + int(firsts[every.index(w)]))


def from_windows(source: Source, rows: Rows, ask: Callable[[Windows, Rows], Any]) -> NDArray[Any]:
    """Apply `ask` to the window behind each row. A row without a window gets 0."""
    if isinstance(source, Windows):
        return np.asarray(ask(source, rows))
    if isinstance(source, Concatenated) and len(rows):
        shares = list(deal(source.edges, rows))
        found = np.concatenate([from_windows(source.children[n], own, ask) for n, _, own in shares])
        return found[np.argsort(np.concatenate([places for _, places, _ in shares]))]
    links = (link for link in source.behind(rows) if windows_in(link.source))
    return next(
        (from_windows(link.source, link.rows, ask) for link in links), np.zeros(len(rows), np.int64)
    )


class ByRow(Source):
    """A value for each row, which is worked out from its number."""

    has_header = False

    def __init__(self, n: int, value_of: Callable[[Rows], Batch]) -> None:
        self.n, self.value_of = n, value_of

    def __len__(self) -> int:
        return self.n

    def read(self, rows: Rows) -> Batch:
        return self.value_of(rows)

    @property
    def spec(self) -> Spec:
        return spec_of(self.read(np.arange(1)))

    @property
    def layout(self) -> Layout:
        return Layout(64, self.n)


def series_labels(source: Source) -> Source:
    """A source of each window's series: its id if series were named, or else its number."""
    if any(windows.labels is None for windows in windows_in(source)):
        return ByRow(len(source), partial(series_of, source))
    return ByRow(len(source), partial(from_windows, source, ask=_label))


def _label(windows: Windows, rows: Rows) -> Any:
    return windows.labels[windows.series_of(rows)]


def _overlap(first: Windows, second: Windows) -> bool:
    (one, rows), (other, others) = _as_slice(first.base), _as_slice(second.base)
    are_single = len(first.ends) == len(second.ends) == 1
    meet = max(rows.start, others.start) < min(rows.stop, others.stop)
    return are_single and one.identity == other.identity and meet


def _as_slice(source: Source) -> tuple[Source, range]:
    if isinstance(source, Selected) and isinstance(source.index, range) and source.index.step == 1:
        return source.base, source.index
    return source, range(len(source))


def are_stacked(source: Source) -> bool:
    """Whether several series lie one after another, rather than side by side in time order."""
    if count_series(source) < 2:
        return False
    seen = np.zeros(count_series(source), bool)
    long = max(_LEAST_LONG_RUN, *(windows.span for windows in windows_in(source)))
    n_runs = n_long = start = 0
    last = series_of(source, np.arange(1))
    for rows in blocks(len(source)):
        series = series_of(source, rows)
        seen[series] = True
        starts = np.r_[start, rows[np.diff(series, prepend=last) != 0]]
        n_runs, n_long = n_runs + len(starts) - 1, n_long + int(np.sum(np.diff(starts) >= long))
        start, last = starts[-1], series[-1:]
    n_runs, n_long = n_runs + 1, n_long + (len(source) - start >= long)
    # Stacked series split over several files still come in long runs; rows in time order do not.
    return bool(n_runs > 1 and (n_runs == seen.sum() or n_long > 0.75 * n_runs))
