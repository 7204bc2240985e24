"""Folds from a hash, which need no state for each row."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.arguments import check_count, draw_seed
from oocml.loading.permutation import scramble
from oocml.sources.base import Source, load, scan
from oocml.sources.batches import Batch, Rows, is_increasing, to_numpy
from oocml.splitting.population import Population
from oocml.splitting.rowsets import Fold, partition
from oocml.splitting.splitters import Splitter
from oocml.views.labels import check_present

_RECENT_READS = 4  # the buffer in use, and those that are planned ahead of it


class HashKFold(Splitter):
    """Folds from a hash of each row's group, or of its number if there are no groups.

    A row keeps its fold when rows are appended. Folds are of about, not exactly, equal size.

    >>> groups = np.arange(100) % 10
    >>> train, test = next(HashKFold(2).split(groups, groups=groups))
    >>> set(groups[train]) & set(groups[test])
    set()
    """

    uses_groups = True
    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(self, n_splits: int = 5, *, random_state: Any = 0) -> None:
        self.n_splits = check_count("n_splits", n_splits, least=2)
        self.random_state = random_state

    def _folds(self, population: Population) -> list[Fold]:
        key = scramble(np.array([draw_seed(self.random_state)], np.uint64))
        hashed: Callable[[Rows], NDArray[Any]] = partial(_fold_by_hash, key, self.n_splits)
        if population.groups is not None:
            by_group = _FoldOfGroup(population.groups, hashed)
            hashed = by_group if population.is_large else by_group.of_all_rows().take
        folds = partition(population.n, self.n_splits, hashed)
        if not all(fold.test.size for fold in folds):
            what = "rows" if population.groups is None else "groups"
            raise ValueError(
                f"There are too few {what} for HashKFold to fill {self.n_splits} folds. Use fewer "
                f"folds, or {'KFold' if population.groups is None else 'GroupKFold'}."
            )
        return folds


class _FoldOfGroup:
    """Finds rows' folds by reading their groups. It keeps recent reads, which all folds share."""

    def __init__(self, groups: Source, hashed: Callable[[NDArray[Any]], NDArray[Any]]) -> None:
        self.groups, self.hashed = groups, hashed
        self._recent: deque[tuple[Rows, NDArray[Any]]] = deque(maxlen=_RECENT_READS)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.groups, self.hashed)

    def __call__(self, rows: Rows) -> NDArray[Any]:
        for known, folds in self._recent.copy():  # other threads may append
            is_run = known[-1] - known[0] == len(known) - 1
            places = rows - known[0] if is_run else known.searchsorted(rows)
            if np.array_equal(known.take(places, mode="clip"), rows):
                return folds.take(places)
        known = rows if is_increasing(rows) else np.unique(rows)
        folds = self._of(load(self.groups, known), known)
        self._recent.extendleft([(known, folds)] if len(known) else [])
        return folds.take(known.searchsorted(rows))

    def of_all_rows(self) -> NDArray[Any]:
        return np.concatenate([self._of(batch, rows) for rows, batch in scan(self.groups)])

    def _of(self, batch: Batch, rows: Rows) -> NDArray[Any]:
        groups = to_numpy(batch).reshape(len(rows))
        if len(rows):
            check_present(groups, rows, "groups")
        return self.hashed(as_words(groups))


def _fold_by_hash(key: NDArray[np.uint64], n_splits: int, words: NDArray[Any]) -> NDArray[Any]:
    folds = scramble(words.astype(np.uint64) ^ key) % np.uint64(n_splits)
    return folds.astype(np.min_scalar_type(n_splits))


def as_words(groups: NDArray[Any]) -> NDArray[np.uint64]:
    """Hash each group to 64 bits, in a way that does not depend on its dtype."""
    if groups.dtype == object:
        groups = pd.Series(groups).infer_objects().to_numpy()
    if groups.dtype.kind == "f":
        whole = (groups == np.floor(groups)) & (np.abs(groups) < 2**63)
        as_integers = np.where(whole, groups, 0).astype(np.int64)
        return np.where(whole, as_integers, groups.astype(np.float64).view(np.int64)).view(
            np.uint64
        )
    if groups.dtype.kind in "biu":
        return groups.astype(np.uint64)
    words: NDArray[np.uint64] = pd.util.hash_array(groups.astype(str).astype(object))
    return words
