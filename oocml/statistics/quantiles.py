"""Exact quantiles in bounded memory.

A pass counts the values on either side of two pivots and keeps an evenly thinned sketch of those
between. If none was thinned out, the answer is among them; otherwise the sketch gives closer
pivots. So one pass suffices for data that fits, and two for nearly all that does not.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oocml.sources.batches import is_sparse
from oocml.statistics.columns import Accepts, ColumnStatistic, Matrix, stored_columns

Pivots: TypeAlias = tuple[tuple[int, float, float], ...]  # a column, and two of its values

_LEAST_KEPT = 128
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, so thinning has no bias


class _Window:
    """What one pass learns of a column from a pair of pivots."""

    def __init__(self, low: float, high: float) -> None:
        self.pivots = np.array([low, high])
        self.below: Any = 0  # the number of values below each pivot
        self.up_to: Any = 0  # the number of values up to and including each pivot
        self.kept: list[NDArray[Any]] = [np.empty(0, np.float32)]
        self.size, self.stride, self.n_batches = 0, 1, 0
        self.skip = 1  # only one in `skip` values was looked at

    def fill(self, ordered: NDArray[Any]) -> Self:
        self.below = ordered.searchsorted(self.pivots)
        self.up_to = ordered.searchsorted(self.pivots, "right")
        return self._keeping(ordered[self.up_to[0] : self.below[1]])

    def sample(self, values: NDArray[Any], n_present: int, skip: int) -> Self:
        """Fill a window with infinite pivots from a sample of the values, to save sorting all."""
        self.below = self.up_to = np.array([0, n_present])
        self.stride = self.skip = skip
        ordered = np.sort(values[::skip])
        return self._keeping(ordered[: ordered.searchsorted(np.inf)])

    def select(self, values: NDArray[Any]) -> Self:
        """Fill the window from unsorted values, of which few lie between the pivots."""
        under, up_to = values < self.pivots[:, None], values <= self.pivots[:, None]
        self.below, self.up_to = (np.array([*map(np.count_nonzero, m)]) for m in (under, up_to))
        return self._keeping(np.sort(values.compress(under[1] > up_to[0])))

    def _keeping(self, ordered: NDArray[Any]) -> Self:
        self.kept, self.size, self.n_batches = [ordered], len(ordered), 1
        return self

    def merge(self, other: _Window, capacity: float) -> None:
        self.below, self.up_to = self.below + other.below, self.up_to + other.up_to
        self.n_batches, self.skip = self.n_batches + other.n_batches, max(self.skip, other.skip)
        while self.stride < other.stride:
            self._thin()
        step = self.stride // other.stride
        if step > 1 and len(other.kept) > 1:  # thinning its pieces alike would add up their errors
            other.sketch()
        for values in filter(len, other.kept):
            self.kept.append(values[int(self.n_batches * _GOLDEN % 1 * step) :: step].copy())
            self.size += len(self.kept[-1])
        while self.size > capacity:
            self._thin()

    def _thin(self) -> None:
        self.kept = [self.sketch()[self.stride.bit_length() % 2 :: 2].copy()]
        self.size, self.stride = len(self.kept[0]), 2 * self.stride

    def sketch(self) -> NDArray[Any]:
        self.kept = [np.sort(np.concatenate(self.kept))]
        return self.kept[0]


@dataclass
class _Rank:
    """The search for the value at one place in a sorted column."""

    place: int
    bounds: tuple[float, float] = (-np.inf, np.inf)  # the value surely lies between these
    pivots: tuple[float, float] = (-np.inf, np.inf)  # the value probably lies between these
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
        elif not window.size:  # the sample has missed the few values of a column
            self.bounds = low, high
        else:
            sketch = window.sketch()
            share = (self.place - window.up_to[0]) / (window.below[1] - window.up_to[0])
            centre, size = int(share * len(sketch)), len(sketch)
            of_sampling = size * (window.skip - 1) / window.stride
            reach = 2 * math.sqrt(min(size, window.n_batches) + of_sampling) + 2
            margin = int(min(reach, size // 4))
            self.bounds = low, high
            self.pivots = (
                float(sketch[centre - margin]) if centre >= margin else low,
                float(sketch[centre + margin]) if centre + margin < size else high,
            )


class Sketches(ColumnStatistic):
    """One pass of the search: a window for each column and pair of pivots, at first the widest."""

    def __init__(
        self, accepts: Accepts, allowance: int, pivots: Pivots | None, n_rows: float
    ) -> None:
        super().__init__(accepts)
        self.allowance, self.pivots, self.n_rows = allowance, pivots, n_rows
        self.windows: dict[tuple[int, float, float], _Window] = {}
        # A sparse matrix's zeros are only counted. They lie right after its negative values.
        self.counts: Any = 0  # each column's numbers of values, negative values and unstored zeros

    def add_matrix(self, X: Matrix, weights: NDArray[Any] | None = None) -> None:
        wanted = defaultdict(list)
        for column, low, high in self.pivots or ():
            wanted[column].append((low, high))
        missing, stored, negative = np.zeros((3, X.shape[1]), np.int64)
        skip = self._skip(X.shape[1])
        for column, values in stored_columns(X):
            if self.pivots is None and skip > 1 and not is_sparse(X):
                missing[column] = np.count_nonzero(np.isnan(values))
                window = _Window(-np.inf, np.inf)
                self._include(column, window.sample(values, len(X) - missing[column], skip))
            elif self.pivots is None:
                ordered = np.sort(values)
                negative[column], present = ordered.searchsorted([0, np.inf])
                stored[column], missing[column] = len(ordered), len(ordered) - present
                self._include(column, _Window(-np.inf, np.inf).fill(ordered[:present]))
            for low, high in wanted[column]:
                self._include(column, _Window(low, high).select(values))
        zeros = (X.shape[0] - stored) * is_sparse(X)
        self.counts = self.counts + np.stack([X.shape[0] - missing, negative, zeros])

    def _capacity(self, n_windows: int) -> int:
        return max(_LEAST_KEPT, self.allowance // 16 // n_windows)

    def _skip(self, n_columns: int) -> int:
        """The largest stride of sampling with which the second pass can still be the last."""
        capacity = self._capacity(n_columns)
        most = min(capacity**2 / (100 * self.n_rows), self.n_rows / (2 * capacity))
        return 1 << int(math.log2(max(1, most)))

    def _include(self, column: int, window: _Window) -> None:
        low, high = window.pivots.tolist()
        if (known := self.windows.setdefault((column, low, high), window)) is not window:
            known.merge(window, np.inf)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.counts = self.counts + other.counts
        for key, window in other.windows.items():
            own = self.windows.setdefault(key, _Window(*key[1:]))
            own.merge(window, self._capacity(len(self.pivots or self.counts[0])))


class Quantiles:
    """The search for NumPy's linear quantiles. Each pass sketches `pivots` and calls `narrow`."""

    def __init__(self, levels: Sequence[float]) -> None:
        self.levels = np.asarray(levels, float)
        self.ranks: dict[tuple[int, int], _Rank] = {}  # by column and position
        self.pivots: Pivots | None = None

    def narrow(self, sketches: Sketches) -> NDArray[np.float64] | None:
        """The quantiles, as levels × columns, or None if they need another pass."""
        if self.pivots is None:
            self.count, self.negative, self.zeros = sketches.counts
        places = self.levels[:, None] * (self.count - 1)
        neighbours = np.stack([np.floor(places), np.ceil(places)]).astype(np.int64)
        if self.pivots is None:
            self.ranks = {
                (column, place): self._rank(column, place)
                for column in np.flatnonzero(self.count).tolist()
                for place in np.unique(neighbours[..., column]).tolist()
            }
        open_ranks = [(key[0], rank) for key, rank in self.ranks.items() if rank.value is None]
        for column, rank in open_ranks:
            rank.narrow(sketches.windows[column, *rank.pivots])
        self.pivots = tuple({(c, *r.pivots): None for c, r in open_ranks if r.value is None})
        if self.pivots:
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
