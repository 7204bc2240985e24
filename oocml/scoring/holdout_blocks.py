"""Cutting the test rows of a single split into blocks that are independent of each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.engine.dataset import Dataset
from oocml.engine.learner import Shared
from oocml.loading.loader import budget_of
from oocml.loading.permutation import Words, scramble
from oocml.sources.base import Source, blocks, load
from oocml.sources.batches import Rows, to_numpy
from oocml.splitting.clock import Clock
from oocml.splitting.hashing import as_words
from oocml.splitting.rowsets import Fold, RowSet
from oocml.splitting.series import windows_in

N_BLOCKS = 20
_MOST_HELD_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class HoldoutBlocks(Shared):
    """`number_of` gives each test row's block, below `N_BLOCKS`. Some blocks may be empty."""

    kind: Literal["random", "groups", "time"]
    number_of: Callable[[Rows], NDArray[np.uint8]]
    held_bytes: int  # how much of its predictions a metric may hold before it sorts them by block


def draw_blocks(
    data: Dataset, folds: Sequence[Fold], forward: bool, by_clock: bool | None, *, seed: int
) -> HoldoutBlocks | None:
    """The blocks of a single split, or None for several. The other arguments are its `Split`."""
    if len(folds) > 1:
        return None
    test, population = folds[0].test, data.population
    random = np.random.default_rng([seed, N_BLOCKS])
    held = min(_MOST_HELD_BYTES, budget_of(data.loader).memory // 64)
    if population.groups is not None and not (by_clock and population.has_clock):
        return HoldoutBlocks(
            "groups", _for_rows(test, _dealt(population.groups, test, random)), held
        )
    if population.has_clock:
        clock = Clock(data.in_loader, population.time)
        times = np.concatenate([first[test.has(rows)] for rows, first, _ in clock])
        starts = np.sort(times)[_starts(len(times))]
        return HoldoutBlocks("time", _for_rows(test, _stretch(starts, times)), held)
    if forward or windows_in(data.in_loader):  # the order of the rows stands for their time
        return HoldoutBlocks("time", partial(_stretch, np.sort(test.at(_starts(test.size)))), held)
    key = random.integers(2**63, size=1, dtype=np.uint64)
    return HoldoutBlocks("random", partial(_hashed, key), held)


def _hashed(key: Words, rows: Rows) -> NDArray[np.uint8]:
    high_bits = scramble(rows.astype(np.uint64) ^ key) >> 32
    return (high_bits * N_BLOCKS >> 32).astype(np.uint8)  # far quicker than a remainder


def _starts(n: int) -> Rows:
    return np.arange(1, N_BLOCKS) * n // N_BLOCKS


def _stretch(starts: NDArray[Any], times: NDArray[Any]) -> NDArray[np.uint8]:
    return np.searchsorted(starts, times, "right").astype(np.uint8)


def _dealt(groups: Source, test: RowSet, random: np.random.Generator) -> NDArray[np.uint8]:
    """Deal the groups out in turn, so that a few groups each get a block of their own."""
    members = (rows[test.has(rows)] for rows in blocks(test.n))
    words = [as_words(to_numpy(load(groups, rows)).ravel()) for rows in members if len(rows)]
    codes, distinct = pd.factorize(np.concatenate(words))
    return np.asarray(random.permutation(len(distinct)).take(codes) % N_BLOCKS, np.uint8)


def _for_rows(test: RowSet, numbers: NDArray[np.uint8]) -> Callable[[Rows], NDArray[np.uint8]]:
    """Look up numbers that are given for the test rows in increasing order."""
    table = np.zeros(test.n, np.uint8)
    table[np.concatenate([test.has(rows) for rows in blocks(test.n)])] = numbers
    return table.take
