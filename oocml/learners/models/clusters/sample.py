"""The sample on which a clusterer's own `fit` finds its starting values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from sklearn.cluster import kmeans_plusplus

from oocml.engine.batch import FoldBatch
from oocml.sources.batches import Rows, concat, is_sparse, nbytes
from oocml.statistics.clusters import Centres, Floats
from oocml.statistics.columns import Accepts, ColumnStatistic, Matrix
from oocml.statistics.importance import draw
from oocml.statistics.weights import weights_or_ones

# From rows and their weights to how much likelier than the average each is to be drawn.
Importance: TypeAlias = Callable[[Matrix, Floats], Floats]

_USUAL_ROWS = 20_000
_LEAST_PER_CLUSTER, _PILOT_PER_CLUSTER, _MOST_PER_CLUSTER = 8, 32, 256


class SampleSize(NamedTuple):
    n_rows: int  # those to draw from
    max_bytes: int
    n_clusters: int  # rounded up, so that candidates share a sample
    is_pilot: bool  # it is only for `rough_centres`, unless it can have every row

    def rate(self, X: Matrix) -> float:
        """The share to draw of rows that are as large as these."""
        most = max(_USUAL_ROWS, _MOST_PER_CLUSTER * self.n_clusters)
        count = min(most, self.max_bytes * X.shape[0] / nbytes(X))
        if self.is_pilot and count < self.n_rows:
            count = min(count, _PILOT_PER_CLUSTER * self.n_clusters)
        return float(max(count, _LEAST_PER_CLUSTER * self.n_clusters) / self.n_rows)


class StartingSample(ColumnStatistic):
    """Drawn rows, with weights that make their sums estimate those of all rows."""

    def __init__(
        self, size: SampleSize, seed: int, weights: str | None, importance: Importance | None
    ) -> None:
        super().__init__(Accepts(nan=False), weights)
        self.size, self.seed, self.importance = size, seed, importance
        self.pieces: list[tuple[Rows, Matrix, Floats]] = []
        self.is_whole = True  # it has every row, with its own weight

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return 2 * nbytes(few_rows.X) / len(few_rows.rows) + 8 * self.size.n_clusters

    def add(self, batch: FoldBatch) -> None:
        X, weights = self.matrix_of(batch), weights_or_ones(batch, self.weights)
        kept = np.arange(len(weights))
        counts: Floats = np.ones_like(weights)
        if (rate := self.size.rate(X)) < 1:
            self.is_whole, importance = False, self.importance(X, weights) if self.importance else 1
            kept, counts = draw(batch.rows, rate, importance, np.zeros(len(weights)), self.seed)
        self.pieces.append((batch.rows[kept], X[kept], weights[kept] * counts))

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.pieces += other.pieces
        self.is_whole &= other.is_whole

    def compact(self) -> None:
        self.pieces = [concat(self.pieces)]

    @cached_property
    def rough_centres(self) -> Centres:
        """Rows that are spread over the sample. Candidates that share it get the same object."""
        ((_, X, _),), count = self.pieces, self.size.n_clusters
        points, _ = kmeans_plusplus(X, min(count, X.shape[0]), random_state=self.seed)
        origin = 0.0 if is_sparse(X) else np.median(X, axis=0)
        return Centres(points - origin, origin)
