"""scikit-learn's group folds, kept in a byte or two for each row."""

from __future__ import annotations

import heapq
import math
from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from oocml.sklearn_private.versions import GROUPS_SORT_STABLY
from oocml.sources.base import blocks
from oocml.sources.batches import Rows
from oocml.splitting.population import Population
from oocml.splitting.rowsets import Fold, partition
from oocml.splitting.splitters import Shuffling, Splitter
from oocml.views.labels import Factorized, read_labels

MOST_SPLITS = 50  # stratifying holds n_splits² numbers for each class


class _ByGroup(Shuffling):
    uses_groups = True

    @abstractmethod
    def _assign(self, groups: Factorized, population: Population) -> Rows:
        """The fold of each group."""

    def _folds(self, population: Population) -> list[Fold]:
        groups = _groups_for(self, population)
        if self.n_splits > len(groups.values):
            raise ValueError(
                f"Cannot have number of splits n_splits={self.n_splits} greater than the number "
                f"of groups: {len(groups.values)}. Use fewer folds."
            )
        folds = self._assign(groups, population).astype(np.min_scalar_type(self.n_splits))
        return partition(population.n, self.n_splits, folds[groups.codes].take)


class LeaveOneGroupOut(Splitter):
    uses_groups = True
    n_splits = 2  # the least; the groups decide

    def _folds(self, population: Population) -> list[Fold]:
        groups = _groups_for(self, population)
        if len(groups.values) < 2:
            raise ValueError(
                f"LeaveOneGroupOut needs 2 groups or more; got only {groups.values.tolist()}. Use "
                "other groups, or another splitter."
            )
        return partition(population.n, len(groups.values), groups.codes.take)


def _groups_for(splitter: Splitter, population: Population) -> Factorized:
    if population.groups is None:
        raise ValueError(
            f"{type(splitter).__name__} needs groups, but the 'groups' parameter is None. Pass "
            'groups, or open the data with groups="...".'
        )
    return _sorted(read_labels(population.groups, "groups"))


def _sorted(labels: Factorized) -> Factorized:
    """scikit-learn numbers groups and classes in sorted order, and breaks ties by that."""
    order = labels.values.argsort()
    ranks = order.argsort().astype(labels.codes.dtype)
    return Factorized(labels.values[order], ranks[labels.codes], labels.counts[order])


class GroupKFold(_ByGroup):
    def _assign(self, groups: Factorized, population: Population) -> Rows:
        n_groups = len(groups.values)
        folds = np.empty(n_groups, np.int64)
        if self.shuffle:
            order = check_random_state(self.random_state).permutation(n_groups)
            folds[order] = self._numbers(self._even_sizes(n_groups))
            return folds
        # The largest group that is left goes to the lightest fold.
        order = np.argsort(groups.counts, kind="stable" if GROUPS_SORT_STABLY else None)[::-1]
        heap = [(0, fold) for fold in range(self.n_splits)]
        for group, size in zip(order.tolist(), groups.counts[order].tolist(), strict=True):
            weight, fold = heap[0]
            heapq.heapreplace(heap, (weight + size, fold))
            folds[group] = fold
        return folds


class StratifiedGroupKFold(_ByGroup):
    def _uses_labels(self) -> bool:
        return True

    def _assign(self, groups: Factorized, population: Population) -> Rows:
        labels = _sorted(population.labels)
        self._check_class_sizes(labels.counts)
        counts = np.zeros((len(groups.values), len(labels.values)))
        for rows in blocks(population.n):
            np.add.at(counts, (groups.codes[rows], labels.codes[rows]), 1.0)
        order = np.arange(len(counts))
        if self.shuffle:
            check_random_state(self.random_state).shuffle(order)
        order = order[np.argsort(-np.std(counts, axis=1)[order], kind="stable")]
        folds = np.empty(len(counts), np.int64)
        folds[order] = _spread_classes(counts[order], self.n_splits)
        return folds


def _spread_classes(counts: NDArray[np.float64], n_splits: int) -> list[int]:
    """Give each group in turn to the fold where it leaves the classes spread most evenly.

    Each choice depends on the last, so this is a loop, but it tries all folds at once. Rounding
    decides between equal folds, so the arithmetic is that of `np.std`, step by step.
    """
    n_classes = counts.shape[1]
    shape = (n_splits, n_splits, n_classes)  # each fold, the fold that is tried, each class
    # NumPy sums in another order along a contiguous axis, as that of the folds is for one class.
    held = np.zeros(shape, order="F" if n_classes == 1 else "C")
    shares, tried, totals = (np.empty_like(held) for _ in range(3))
    tried[:], totals[:] = np.eye(n_splits)[:, :, None], counts.sum(axis=0)
    by_fold, sizes, folds = list(held), [0.0] * n_splits, []
    total, divisor = np.add.reduce, np.array(float(n_splits))
    for group, size in zip(counts, counts.sum(axis=1).tolist(), strict=True):
        np.multiply(tried, group, out=shares)
        shares += held
        shares /= totals
        shares -= total(shares) / divisor
        shares *= shares
        spreads = total(np.sqrt(total(shares) / divisor), 1)
        best = _best_fold([spread / n_classes for spread in spreads.tolist()], sizes)
        by_fold[best] += group
        sizes[best] += size
        folds.append(best)
    return folds


def _best_fold(spreads: list[float], sizes: list[float]) -> int:
    """The fold with the least spread. A later, smaller one wins if `np.isclose` calls it equal."""
    best, least = 0, math.inf
    for fold, spread in enumerate(spreads):
        if spread < least or (spread - least <= 1e-8 + 1e-5 * least and sizes[fold] < sizes[best]):
            best, least = fold, spread
    return best
