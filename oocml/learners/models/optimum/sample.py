"""A weighted sample of the training rows, and what it says of the columns."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from oocml.engine.batch import FoldBatch
from oocml.learners.models.optimum.losses import Array
from oocml.statistics.importance import rarity

_LARGEST_SINGLE = 1e12  # beyond this, sums of squares may overflow in single precision


class ColumnMoments(NamedTuple):
    mean: Array
    variance: Array
    deviation: Array  # the mean absolute deviation


@dataclass(frozen=True)
class WeightedSample:
    """Sampled rows, with weights that make their sums estimate those of all rows."""

    rows: Array
    X: Any
    y: Array
    weights: Array

    @property
    def batch(self) -> FoldBatch:
        return FoldBatch(self.rows, self.X, self.y, {"sample_weight": self.weights})

    def thinned(self, every: int) -> WeightedSample:
        return self if every == 1 else self._take(np.arange(0, len(self.y), every))

    def without_outliers(self) -> WeightedSample:
        """The sample without the tenth of its rows that have the most extreme values."""
        order = np.argsort(np.nan_to_num(rarity(self.X.astype(float))), kind="stable")
        return self._take(np.sort(order[: len(order) - len(order) // 10]))

    def _take(self, places: Array) -> WeightedSample:
        return WeightedSample(*(each[places] for each in (self.rows, self.X, self.y, self.weights)))

    @cached_property
    def last_start(self) -> dict[Hashable, tuple[Array, list[Array]]]:
        """The last start that was found on this sample, by all that it depends on."""
        return {}

    @cached_property
    def is_single(self) -> bool:
        """Whether X is float32, with values small enough to compute in float32."""
        return bool(
            self.X.dtype == np.float32 and max(self.X.max(), -self.X.min()) < _LARGEST_SINGLE
        )

    @cached_property
    def moments(self) -> ColumnMoments:
        X, weights = self.X, self.weights if self.weights.any() else np.ones(len(self.y))
        shares = weights / weights.sum()
        if not sparse.issparse(X):
            return _dense_moments(X, shares.astype(X.dtype) if self.is_single else shares)
        mean = shares @ X
        moments = ColumnMoments(mean, shares @ X.astype(float) ** 2 - mean**2, shares @ abs(X))
        far = np.flatnonzero(mean**2 > moments.variance)  # there the difference has lost digits
        for values, exact in zip(moments, _dense_moments(X[:, far].toarray(), shares), strict=True):
            values[far] = exact
        return moments


def _dense_moments(X: Array, shares: Array) -> ColumnMoments:
    deviations = (X - X[0]).astype(shares.dtype, copy=False)  # a constant column's mean is exact
    mean = shares @ deviations
    deviations -= mean
    absolute = shares @ np.abs(deviations, out=deviations)
    variance = shares @ np.square(deviations, out=deviations)
    return ColumnMoments(X[0] + mean.astype(float), variance.astype(float), absolute.astype(float))
