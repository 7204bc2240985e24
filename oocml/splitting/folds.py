"""From any `cv` argument to folds."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection

from oocml.arguments import check_count
from oocml.sources.base import Source, blocks, describe_rows, load
from oocml.sources.batches import to_numpy
from oocml.splitting import groups, purging, series, splitters
from oocml.splitting.population import Population
from oocml.splitting.rowsets import Fold, RowSet, from_indices
from oocml.splitting.splitters import Splitter
from oocml.splitting.subsets import Within
from oocml.splitting.walk_forward import WalkForward
from oocml.views.resampling import Resampled
from oocml.views.selection import parse_index
from oocml.views.view import ObsView


def draw_folds(
    cv: Any, source: Source, population: Population, *, stratify: bool, purge: bool, seed: int
) -> list[Fold]:
    """The folds, drawn once. `stratify` says whether a number of folds should be stratified."""
    if any(isinstance(node, Resampled) for node in source.walk()):
        raise ValueError(
            "An oversampled or undersampled view cannot be cross-validated: its test rows would "
            "be copies of training rows, or have false class frequencies. Pass the plain view, "
            'and give the model class_weight="balanced".'
        )
    cv = _as_splitter(cv, population, stratify, seed)
    if isinstance(cv, Splitter):
        folds = cv._split(population)
    else:
        pairs = _foreign_pairs(cv, source, population) if hasattr(cv, "split") else cv
        folds = [_from_pair(pair, population.n) for pair in pairs]
    if not folds:
        raise ValueError("cv gave no fold. If it is a generator that was used before, pass a list.")
    for number, fold in enumerate(folds):
        for side, rows in zip(("training", "test"), fold, strict=True):
            if not rows.size:
                raise ValueError(f"Fold {number} has no {side} rows. Use fewer or larger folds.")
    if series.windows_in(source) and not _follows_clock(cv, population):
        purging.check_time_order(folds, source)
        if purge:
            folds = [purging.purge(fold, source) for fold in folds]
    return folds


def is_number(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


def goes_by_clock(cv: Any, population: Population, folds: list[Fold]) -> bool | None:
    """True if these folds split by time, False if by groups or a count, and None otherwise."""
    if population.follows_clock() if is_number(cv) else _follows_clock(cv, population):
        return True
    if is_number(cv) or takes_groups(cv):
        return False
    return (len(folds) > 1 and purging.runs_forward(folds)) or None


def _follows_clock(cv: Any, population: Population) -> bool:
    return isinstance(cv, Splitter) and cv._follows_clock(population)


def takes_groups(cv: Any) -> bool:
    return hasattr(cv, "get_metadata_routing") and bool(
        cv.get_metadata_routing().consumes("split", ["groups"])
    )


def untested(tests: Sequence[RowSet], rows: RowSet) -> RowSet:
    """The rows that no fold tests. Under forward folds, these are the earliest."""
    return reduce(partial(Within, inverted=True), tests, rows)


def check_tested_once(tests: Sequence[RowSet], rows: RowSet, needed_by: str) -> None:
    for block in blocks(rows.n):
        if len(odd := block[sum(t.count(block).astype(int) for t in tests) != rows.count(block)]):
            raise ValueError(
                f"The inner folds of {needed_by} must test each training row exactly once, but "
                f"they do not so test {describe_rows(odd)}. Give it a cv such as KFold."
            )


def count_folds(cv: Any) -> int:
    """How many folds to expect, without the data."""
    if isinstance(cv, Integral):
        return max(1, int(cv))
    return len(cv) if isinstance(cv, list | tuple) else int(getattr(cv, "n_splits", 5))


def _as_splitter(cv: Any, population: Population, stratify: bool, seed: int) -> Any:
    if is_number(cv):
        count = check_count("cv", 5 if cv is None else cv, least=2, also="a splitter")
        if population.follows_clock():
            return WalkForward(count)
        if population.groups is None:
            return splitters.StratifiedKFold(count) if stratify else splitters.KFold(count)
        grouped = model_selection.StratifiedGroupKFold if stratify else model_selection.GroupKFold
        cv = grouped(count)
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(
            f"cv is a number, a splitter such as KFold(5), or pairs of indices; got {cv!r}."
        )
    if getattr(cv, "random_state", 0) is None and getattr(cv, "shuffle", True):
        cv = copy.copy(cv)
        cv.random_state = seed
    # Our splitters give the same folds in far less memory.
    if type(cv) in (model_selection.KFold, model_selection.StratifiedKFold):
        ours = getattr(splitters, type(cv).__name__)
        return ours(cv.n_splits, shuffle=cv.shuffle, random_state=cv.random_state)
    is_few = type(cv) is model_selection.StratifiedGroupKFold and cv.n_splits <= groups.MOST_SPLITS
    if is_few or type(cv) is model_selection.GroupKFold:
        ours = getattr(groups, type(cv).__name__)
        return ours(cv.n_splits, shuffle=cv.shuffle, random_state=cv.random_state)
    return groups.LeaveOneGroupOut() if type(cv) is model_selection.LeaveOneGroupOut else cv


def _foreign_pairs(cv: Any, source: Source, population: Population) -> Iterable[Any]:
    if takes_groups(cv):
        population = population.grouped()
    y, ids = (
        None if field is None else to_numpy(load(field, np.arange(population.n)))
        for field in (population.y, population.groups)
    )
    pairs: Iterable[Any] = cv.split(ObsView(source), y, ids)
    return pairs


def _from_pair(pair: Any, n: int) -> Fold:
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise TypeError(f"Each fold is a pair (training rows, test rows); got {pair!r:.80}.")
    # As an index, a tuple would mean several axes.
    sides = (parse_index(list(side) if isinstance(side, tuple) else side, n) for side in pair)
    return Fold(*(from_indices(n, np.asarray(side, np.int64)) for side in sides))
