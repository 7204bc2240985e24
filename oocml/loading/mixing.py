"""Cutting the shuffle's stripes so that every class reaches every buffer.

A buffer takes one block from each stripe. A class that fills whole stripes is spread evenly, but
one that lies in a few blocks reaches only a few buffers. Such a class gets stripes of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sources.base import Mask
from oocml.sources.batches import Rows

# A class is poorly mixed if its count in a buffer varies by more than a seventh of its mean, and
# with three times the variance that a full shuffle would give.
_MOST_RELATIVE_VARIANCE = 0.02
_MOST_VARIANCE_RATIO = 3
_AIM_STRIPES, _MOST_STRIPES_EACH = 4096, 16
_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Strata:
    """A code for each row: its class or, for a numeric target, which tail it lies in."""

    codes_of: Callable[[Rows], NDArray[Any]]  # gives one column of codes for each output
    least_rows: NDArray[Any]  # for each code, the count below which its order does not matter


class Stripes:
    """Stretches of the storage, each cut into one block for every buffer."""

    def __init__(self, edges: Rows, n_buffers: int) -> None:
        self.edges, self.n_buffers = edges, n_buffers

    def __len__(self) -> int:
        return len(self.edges) - 1

    def starts(self, numbers: Rows) -> Rows:
        """For each stripe, where its block of that number starts."""
        starts: Rows = self.edges[:-1] + np.diff(self.edges) * numbers // self.n_buffers
        return starts

    def _walk(self, strata: Strata) -> Iterator[tuple[Rows, Rows, Rows]]:
        """The position, block and code of every value, a few whole stripes at a time."""
        firsts = np.flatnonzero(np.diff(self.edges[:-1] // _ROWS_AT_ONCE, prepend=-1))
        for first, stop in pairwise([*firsts.tolist(), len(self)]):
            edges = self.edges[first : stop + 1]
            cuts = np.diff(edges)[:, None] * np.arange(self.n_buffers + 1) // self.n_buffers
            sizes = np.diff(cuts).ravel()
            positions = np.arange(edges[0], edges[-1])
            codes = strata.codes_of(positions)
            width = codes.shape[1]
            block = np.arange(len(sizes)).repeat(sizes * width)
            yield positions.repeat(width), block, codes.ravel()

    def poorly_mixed(self, strata: Strata) -> tuple[Mask, NDArray[np.float64]]:
        """For each code, whether its rows reach the buffers unevenly, and its mean in a buffer."""
        n_codes, n_buffers = len(strata.least_rows), self.n_buffers
        mean, variance = np.zeros((2, n_codes))
        for _, block, codes in self._walk(strata):
            pairs, in_block = _count(block * n_codes + codes)
            block, codes = np.divmod(pairs, n_codes)
            pairs, in_stripe = _count(block // n_buffers * n_codes + codes, in_block)
            mean += np.bincount(codes, in_block, n_codes) / n_buffers
            variance += np.bincount(codes, in_block**2, n_codes) / n_buffers
            variance -= np.bincount(pairs % n_codes, (in_stripe / n_buffers) ** 2, n_codes)
        allowed = np.maximum(_MOST_RELATIVE_VARIANCE * mean**2, _MOST_VARIANCE_RATIO * mean)
        return (variance > allowed) & (mean * n_buffers >= strata.least_rows), mean

    def edges_around(self, strata: Strata, poor: Mask, mean: NDArray[np.float64]) -> Rows:
        """Add edges that give each stretch where a poor class is dense stripes of its own."""
        firsts, stops = [np.arange(0)], [np.arange(0)]
        for positions, block, codes in self._walk(strata):
            chosen = np.flatnonzero(poor[codes])
            chosen = chosen[np.argsort(codes[chosen], kind="stable")]
            positions, block, codes = positions[chosen], block[chosen], codes[chosen]
            starts = np.flatnonzero(np.diff(block, prepend=-1) | np.diff(codes, prepend=-1))
            counts = np.diff(starts, append=len(codes))
            dense = counts > np.maximum(1, mean[codes[starts]] / 50)
            starts, ends = starts[dense], (starts + counts - 1)[dense]
            apart = (np.diff(block[starts]) != 1) | (np.diff(codes[starts]) != 0)
            if len(starts):
                firsts.append(positions[starts[np.r_[True, apart]]])
                stops.append(positions[ends[np.r_[apart, True]]] + 1)
        first, stop = np.concatenate(firsts)[:, None], np.concatenate(stops)[:, None]
        # A fold may train on only a part of a stretch, so each gets several stripes.
        count = int(np.clip(_AIM_STRIPES // max(1, len(first)), 1, _MOST_STRIPES_EACH))
        edges: Rows = np.union1d(self.edges, first + (stop - first) * np.arange(count + 1) // count)
        # Neighbouring stripes whose blocks are single rows mix as well when they are joined.
        is_last = np.diff(edges // self.n_buffers, append=-1) != 0
        return edges.compress(is_last | np.r_[True, is_last[:-1]])


def _count(keys: Rows, weights: NDArray[Any] | None = None) -> tuple[Rows, NDArray[Any]]:
    """The distinct keys, and the total weight of each."""
    if keys.max() > 4 * len(keys):
        distinct, keys = np.unique(keys, return_inverse=True)
        return distinct, np.bincount(keys, weights)
    totals = np.bincount(keys, weights)
    return np.flatnonzero(totals), totals[totals > 0]
