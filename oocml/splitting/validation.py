"""Cutting validation rows from a fold's training rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.sources.base import Source, blocks
from oocml.sources.batches import Rows
from oocml.splitting import purging, series
from oocml.splitting.clock import Clock
from oocml.splitting.periods import latest_by_clock
from oocml.splitting.population import Population
from oocml.splitting.rowsets import Bits, Fold, RowSet, Span
from oocml.splitting.subsets import Within, random_subsets
from oocml.views.labels import Factorized, read_labels


def hold_out(
    rows: RowSet,
    fraction: float,
    source: Source,
    population: Population,
    *,
    forward: bool,
    stratify: bool,
    seed: int,
) -> Fold:
    """Hold out the latest rows if time matters, whole groups if there are any, or else a sample."""
    size, windows = math.ceil(fraction * rows.size), series.windows_in(source)
    if population.follows_clock():
        return latest_by_clock(rows, size, Clock(source, population.time))
    by_time = forward or bool(windows)
    if population.groups is not None:
        by_time = forward and bool(population.by_clock)
    if by_time and series.are_stacked(source):
        held: RowSet = Within(rows, _tail_of_each_series(rows, fraction, source))
    elif by_time:
        held = Within(rows, Span(rows.n, _start_of_last(rows, size)))
    elif population.groups is not None:
        held = Within(rows, _some_groups(rows, size, population.groups, seed))
    elif stratify:
        held = Within(rows, _from_each_class(rows, fraction, population.labels, seed))
    else:
        (held,) = random_subsets(rows, [size], seed)
    fold = Fold(Within(rows, held, inverted=True), held)
    if not (fold.train.size and held.size):
        raise ValueError(
            f"Holding out {fraction:g} of {rows.size:,} training rows for validation leaves one "
            "side empty. Change validation_fraction, or use more rows or groups."
        )
    return purging.purge(fold, source) if windows else fold


def _start_of_last(rows: RowSet, size: int) -> int:
    before = rows.size - size
    for block in blocks(rows.n):
        places = rows.places(block)
        if len(places) > before:
            return int(block[places[before]])
        before -= len(places)
    return rows.n


def _tail_of_each_series(rows: RowSet, fraction: float, source: Source) -> RowSet:
    sizes = np.zeros(series.count_series(source), np.int64)
    for block in blocks(rows.n):
        np.add.at(sizes, series.series_of(source, block[rows.has(block)]), 1)
    chosen = np.zeros(rows.n, bool)
    for members, codes, places in _ranks(rows, partial(series.series_of, source), len(sizes)):
        chosen[members] = places >= sizes[codes] - np.ceil(fraction * sizes[codes])
    return Bits(chosen)


def _ranks(
    rows: RowSet, code_of: Callable[[Rows], NDArray[Any]], n_codes: int
) -> Iterator[tuple[Rows, NDArray[Any], Rows]]:
    """Yield blocks of members, their codes, and how many earlier members have the same code."""
    passed = np.zeros(n_codes, np.int64)
    for block in blocks(rows.n):
        members = block[rows.has(block)]
        codes = code_of(members)
        yield members, codes, passed[codes] + pd.Series(codes).groupby(codes).cumcount().to_numpy()
        passed += np.bincount(codes, minlength=n_codes)


def _from_each_class(rows: RowSet, fraction: float, labels: Factorized, seed: int) -> RowSet:
    """Evenly spaced rows of each class, from a random start."""
    start, chosen = np.random.default_rng(seed).random(), np.zeros(rows.n, bool)
    for members, _, places in _ranks(rows, labels.codes.take, len(labels.values)):
        chosen[members] = (start + places * fraction) % 1 < fraction
    return Bits(chosen)


def _some_groups(rows: RowSet, size: int, groups: Source, seed: int) -> RowSet:
    labels = read_labels(groups, "groups")
    sizes = np.zeros(len(labels.values), np.int64)
    for block in blocks(rows.n):
        np.add.at(sizes, labels.codes[block[rows.places(block)]], 1)
    # Sort by value, since the order of first appearance would depend on the test rows.
    present = np.flatnonzero(sizes)
    order = np.random.default_rng(seed).permutation(present[labels.values[present].argsort()])
    count = min(np.searchsorted(sizes[order].cumsum(), size) + 1, max(1, len(order) - 1))
    chosen = np.zeros(len(sizes), bool)
    chosen[order[:count]] = True
    return Bits(chosen[labels.codes])
