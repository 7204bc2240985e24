"""Refusing to score a model on windows whose targets it has seen in training."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from oocml.sources.base import Source, blocks
from oocml.sources.batches import Rows
from oocml.splitting.series import from_windows, windows_in
from oocml.views.selection import lookup
from oocml.views.windows import Windows


class TrainedWindows:
    """Where a model's training windows start. It holds no data, and is empty once pickled."""

    def __init__(self) -> None:
        self._starts: WeakKeyDictionary[Windows, Rows] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    @classmethod
    def of(cls, source: Source, earlier: TrainedWindows | None = None) -> TrainedWindows | None:
        if not (every := windows_in(source)):
            return earlier
        trained = earlier or cls()
        for windows in every:
            marks = np.zeros(len(windows.base), bool)
            marks[trained._starts.get(windows, [])] = True
            for rows in blocks(len(source)):
                marks[_starts_in(source, rows, windows)] = True
            trained._starts[windows] = np.flatnonzero(marks)
        return trained

    def check(self, source: Source) -> None:
        """Raise if most windows are new, yet have a target inside a training window."""
        n_leaking = 0
        for windows in (each for each in windows_in(source) if each in self._starts):
            trained = self._starts[windows]
            for rows in blocks(len(source)):
                starts = _starts_in(source, rows, windows)
                # Without a horizon, a window's last row stands for its target.
                first, stop = trained.searchsorted(
                    [starts + 1 - max(1, windows.horizon), starts + windows.span]
                )
                is_new = trained.searchsorted(starts) == trained.searchsorted(starts, "right")
                n_leaking += int(np.count_nonzero(is_new & (first < stop)))
        if 2 * n_leaking > len(source):
            raise ValueError(
                f"Neighbouring windows share rows, and {n_leaking:,} of these {len(source):,} have "
                "a target that lies in a training window, so the score would be too good. Test on "
                "one stretch of time, as with train_test_split(windows, shuffle=False)."
            )


def _starts_in(source: Source, rows: Rows, windows: Windows) -> Rows:
    """The first rows of the windows that these rows have in `windows`. Other rows are left out."""

    def places(each: Windows, own: Rows) -> Rows:  # add 1, since 0 stands for no window
        return (1 + lookup(each.starts, own)) * (each is windows)

    found = from_windows(source, rows, places)
    starts: Rows = found[found > 0] - 1
    return starts
