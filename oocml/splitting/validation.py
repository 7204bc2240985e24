"""Cutting validation rows from a fold's training rows."""

from __future__ import annotations

import math

import numpy as np

from oocml.sources.base import Source, blocks
from oocml.splitting import purging
from oocml.splitting.rowsets import Bits, Fold, RowSet, Span
from oocml.splitting.splitters import Population
from oocml.splitting.subsets import Within, random_subsets
from oocml.views.labels import read_labels


def hold_out(
    rows: RowSet, fraction: float, source: Source, population: Population, forward: bool, seed: int
) -> Fold:
    """The latest rows where time matters, whole groups where there are any, or else a sample."""
    size, windows = math.ceil(fraction * rows.size), purging.windows_in(source)
    if forward or (windows and population.groups is None):
        held: RowSet = Within(rows, Span(rows.n, _start_of_last(rows, size)))
    elif population.groups is not None:
        held = Within(rows, _some_groups(rows, size, population.groups, seed))
    else:
        (held,) = random_subsets(rows, [size], seed)
    fold = Fold(Within(rows, held, inverted=True), held)
    if not fold.train.size:
        raise ValueError(
            f"Holding out {fraction:g} of {rows.size:,} training rows for validation leaves none "
            "to train on. Lower validation_fraction, or use more rows or groups."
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
