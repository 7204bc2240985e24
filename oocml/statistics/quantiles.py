"""Exact quantiles in bounded memory.

A pass counts the values on either side of two pivots and keeps an evenly thinned sketch of those
between. If none was thinned out, the answer is among them; otherwise the sketch gives closer
pivots. So one pass does for data that fits, and two for nearly all that does not.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.statistics.columns import Table, stored_columns
from oocml.sources.batches import is_sparse

_LEAST_KEPT = 128
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, so thinning has no bias


class _Window:
    """What one pass learns of a column from a pair of pivots."""

    def __init__(self, low: float, high: float) -> None:
        self.pivots = np.array([low, high])
        self.below = np.zeros(2, np.int64)  # values under each pivot
        self.up_to = np.zeros(2, np.int64)  # and those equal to it
        self.kept: list[NDArray[Any]] = []
        self.size, self.stride, self.n_batches = 0, 1, 0

    def add(self, ordered: NDArray[Any], capacity: int) -> None:
        below, up_to = ordered.searchsorted(self.pivots), ordered.searchsorted(self.pivots, "right")
        self.below += below
        self.up_to += up_to
        self.n_batches += 1
        offset = int(self.n_batches * _GOLDEN % 1 * self.stride)
        if len(between := ordered[up_to[0] + offset : below[1] : self.stride]):
            self.kept.append(between.copy())
            self.size += len(between)
        while self.size > capacity:
            self.kept = [self.sketch()[self.stride.bit_length() % 2 :: 2].copy()]
            self.size, self.stride = len(self.kept[0]), 2 * self.stride

    def sketch(self) -> NDArray[Any]:
        self.kept = [np.sort(np.concatenate(self.kept))]
        return self.kept[0]


@dataclass
class _Rank:
    """The search for the value at one place in a sorted column."""

    place: int
    bounds: tuple[float, float] = (-np.inf, np.inf)  # certain
    pivots: tuple[float, float] = (-np.inf, np.inf)  # likely
    value: float | None = None

    def narrow(self, window: _Window) -> None:
        low, high = self.pivots
        if self.place < window.below[0]:
            self.bounds = self.pivots = self.bounds[0], low
        elif self.place < window.up_to[0]:
            self.value = low
        elif self.place >= window.up_to[1]:
            self.bounds = self.pivots = high, self.bounds[1]
        elif self.place >= window.below[1]:
            self.value = high
        elif window.stride == 1:
            self.value = float(window.sketch()[self.place - window.up_to[0]])
        else:
            sketch = window.sketch()
            share = (self.place - window.up_to[0]) / (window.below[1] - window.up_to[0])
            centre, size = int(share * len(sketch)), len(sketch)
            margin = min(int(2 * math.sqrt(min(size, window.n_batches))) + 2, size // 4)
            self.bounds = low, high
            self.pivots = (
                float(sketch[centre - margin]) if centre >= margin else low,
                float(sketch[centre + margin]) if centre + margin < size else high,
            )


class Quantiles:
    """`add` every batch and call `end_pass`, until that returns NumPy's linear quantiles."""

    def __init__(self, levels: Sequence[float], allowance: int) -> None:
        self.levels, self.allowance = np.asarray(levels, float), allowance
        self.ranks: dict[tuple[int, int], _Rank] | None = None  # by column and place
        self.windows: dict[int, dict[tuple[float, float], _Window]] = {}
        self.n_windows = 0
        self.count: Any = 0
        # A sparse table's zeros are only counted. They lie right after its negative values.
        self.negative: Any = 0
        self.zeros: Any = 0

    def add(self, X: Table) -> None:
        first, width = self.ranks is None, X.shape[1]
        capacity = max(_LEAST_KEPT, self.allowance // 16 // (self.n_windows or width))
        missing, stored, negative = np.zeros((3, width), np.int64)
        for column, values in stored_columns(X):
            if first and column not in self.windows:
                self.windows[column] = {(-np.inf, np.inf): _Window(-np.inf, np.inf)}
            if column in self.windows:
                ordered = np.sort(values)
                negative[column], present = ordered.searchsorted([0, np.inf])
                stored[column], missing[column] = len(ordered), len(ordered) - present
                for window in self.windows[column].values():
                    window.add(ordered[:present], capacity)
        if first:
            self.count = self.count + X.shape[0] - missing
            self.negative = self.negative + negative
            self.zeros = self.zeros + (X.shape[0] - stored) * is_sparse(X)

    def end_pass(self) -> NDArray[np.float64] | None:
        """A row for each level and a column for each of X's; None if that takes another pass."""
        places = self.levels[:, None] * (self.count - 1)
        neighbours = np.stack([np.floor(places), np.ceil(places)]).astype(np.int64)
        if self.ranks is None:
            self.ranks = {
                (column, place): self._rank(column, place)
                for column in np.flatnonzero(self.count).tolist()
                for place in np.unique(neighbours[..., column]).tolist()
            }
        read, self.windows = self.windows, {}
        for (column, _), rank in self.ranks.items():
            if rank.value is None:
                rank.narrow(read[column][rank.pivots])
            if rank.value is None:
                self.windows.setdefault(column, {})[rank.pivots] = _Window(*rank.pivots)
        self.n_windows = sum(map(len, self.windows.values()))
        if self.n_windows:
            return None
        values = np.full(neighbours.shape, np.nan)
        for (column, place), rank in self.ranks.items():
            values[..., column][neighbours[..., column] == place] = rank.value
        found: NDArray[np.float64] = values[0] + (values[1] - values[0]) * (places % 1)
        return found

    def _rank(self, column: int, place: int) -> _Rank:
        negative, zeros = int(self.negative[column]), int(self.zeros[column])
        if place < negative:
            return _Rank(place)
        return _Rank(place, value=0.0) if place < negative + zeros else _Rank(place - zeros)
