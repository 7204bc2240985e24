"""Cutting validation rows from a fold's training rows."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from oocml.sources.base import Source, blocks
from oocml.splitting import purging
from oocml.splitting.rowsets import Bits, Fold, RowSet, Span
from oocml.splitting.splitters import Population
from oocml.splitting.subsets import Within, random_subsets
from oocml.views.labels import Labels, read_labels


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
    """The latest rows where time matters, whole groups where there are any, or else a sample."""
    size, windows = math.ceil(fraction * rows.size), purging.windows_in(source)
    if forward or (windows and population.groups is None):
        held: RowSet = Within(rows, Span(rows.n, _start_of_last(rows, size)))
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


def _from_each_class(rows: RowSet, fraction: float, labels: Labels, seed: int) -> RowSet:
    """Evenly spaced rows of each class, from a random start."""
    start, chosen = np.random.default_rng(seed).random(), np.zeros(rows.n, bool)
    passed = np.zeros(len(labels.values), np.int64)
    for block in blocks(rows.n):
        members = block[rows.has(block)]
        codes = labels.codes[members]
        places = passed[codes] + pd.Series(codes).groupby(codes).cumcount().to_numpy()
        chosen[members] = (start + places * fraction) % 1 < fraction
        passed += np.bincount(codes, minlength=len(passed))
    return Bits(chosen)


def _some_groups(rows: RowSet, size: int, groups: Source, seed: int) -> RowSet:
    labels = read_labels(groups, "groups")
    sizes = np.zeros(len(labels.values), np.int64)
    for block in blocks(rows.n):
        np.add.at(sizes, labels.codes[block[rows.places(block)]], 1)
    # By value, since the order of first appearance would depend on the test rows.
    present = np.flatnonzero(sizes)
    order = np.random.default_rng(seed).permutation(present[labels.values[present].argsort()])
    count = min(np.searchsorted(sizes[order].cumsum(), size) + 1, max(1, len(order) - 1))
    chosen = np.zeros(len(sizes), bool)
    chosen[order[:count]] = True
    return Bits(chosen[labels.codes])
