"""`RobustScaler` and `VarianceThreshold`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import ndtri

from oocml.engine.batch import FoldBatch
from oocml.statistics.columns import NO_MOMENTS, Numeric, moments_of
from oocml.statistics.quantiles import Quantiles
from oocml.sources.batches import is_sparse, to_numpy


class RobustScaling(Numeric):
    @classmethod
    def passes(cls, estimator: Any, epochs: int, of_parts: list[int]) -> int:
        return 2

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        low, high = estimator.quantile_range
        if not 0 <= low <= high <= 100:
            raise ValueError(
                f"quantile_range is two rising percentages, such as (25, 75); got {(low, high)}."
            )
        return super().review(estimator, params)

    def begin(self) -> None:
        super().begin()
        self.levels = np.array([50, *self.estimator.quantile_range]) / 100
        self.quantiles = Quantiles(self.levels.tolist(), self.allowance)

    def consume(self, batch: FoldBatch) -> None:
        if self.estimator.with_centering and is_sparse(batch.X):
            raise ValueError("Sparse X cannot be centred. Use RobustScaler(with_centering=False).")
        self.quantiles.add(self.table(batch))

    def finish(self) -> None:
        if (found := self.quantiles.end_pass()) is None:
            self.ask(self.each_pass)
            return
        scaler, scale = self.estimator, found[2] - found[1]
        scale[scale < 10 * np.finfo(float).eps] = 1
        if scaler.unit_variance:
            scale /= ndtri(self.levels[2]) - ndtri(self.levels[1])
        scaler.center_ = found[0].astype(self.dtype) if scaler.with_centering else None
        scaler.scale_ = scale if scaler.with_scaling else None


class VarianceSelection(Numeric):
    def begin(self) -> None:
        super().begin()
        self.moments = NO_MOMENTS
        self.least: Any = np.inf
        self.most: Any = -np.inf

    def consume(self, batch: FoldBatch) -> None:
        X = self.table(batch).astype(np.float64)
        self.moments = self.moments.merged(moments_of(X))
        self.least = np.minimum(self.least, to_numpy(X.min(axis=0)).ravel())
        self.most = np.maximum(self.most, to_numpy(X.max(axis=0)).ravel())

    def finish(self) -> None:
        moments, threshold = self.moments, self.estimator.threshold
        variances = moments.squares / np.where(moments.count, moments.count, np.nan)
        if threshold == 0:  # rounding may leave a constant column some variance, but no range
            variances = np.fmin(variances, self.most - self.least)
        if not (variances > threshold).any():
            raise ValueError(
                f"No feature has a variance above the threshold {threshold:g}. Lower it."
            )
        self.estimator.variances_ = variances
