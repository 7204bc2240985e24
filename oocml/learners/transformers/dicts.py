"""`DictVectorizer`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.feature_extraction import DictVectorizer

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.learners.base import Summarizing
from oocml.sources.batches import Rows, take


class _FeatureNames(Statistic):
    """The features' names, each with the row in which it first comes and its rank among those."""

    def __init__(self, separator: str, positions: Rows | None) -> None:
        self.separator, self.positions = separator, positions  # of the rows, if their order counts
        self.first: dict[Any, tuple[int, int]] = {}

    def add(self, batch: FoldBatch) -> None:
        vectorizer = DictVectorizer(separator=self.separator, sort=False)
        if self.positions is None:
            self.first |= dict.fromkeys(vectorizer.fit(batch.X).feature_names_, (0, 0))
            return
        order = (positions := self.positions[batch.rows]).argsort()
        X = vectorizer.fit_transform(take(batch.X, order)).tocsc()
        rows = positions[order[X.indices[X.indptr[:-1]]]].tolist()
        self._update((name, (rows[rank], rank)) for name, rank in vectorizer.vocabulary_.items())

    def merge(self, other: Self) -> None:
        self._update(other.first.items())

    def _update(self, places: Iterable[tuple[Any, tuple[int, int]]]) -> None:
        for name, place in places:
            self.first[name] = min(place, self.first.get(name, place))


class DictVectorizing(Summarizing):
    only_counts = True

    def statistic(self) -> partial[_FeatureNames]:
        rows, positions = self.context.fold.rows, None
        if not self.estimator.sort:
            self.merges_parts, positions = False, np.zeros(rows.n, np.min_scalar_type(rows.size))
            positions[rows.indices()[::-1]] = np.arange(rows.size)[::-1]
        return partial(_FeatureNames, self.estimator.separator, positions)

    def finish(self, names: _FeatureNames) -> None:
        self.estimator.fit([dict.fromkeys(sorted(names.first, key=names.first.__getitem__), 0)])
