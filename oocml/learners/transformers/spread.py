"""`RobustScaler` and `VarianceThreshold`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import validate_data

from oocml.engine.learner import Stage
from oocml.learners.base import FitContext, PlanContext, Summarizing
from oocml.learners.plan import FitPlan
from oocml.statistics.columns import Accepts
from oocml.statistics.moments import MomentsAndExtremes
from oocml.statistics.quantiles import Quantiles, Sketches


def with_quantiles(plan: FitPlan) -> FitPlan:
    """Exact quantiles take one pass if the columns fit in memory, and otherwise usually two."""
    return replace(plan, passes=[Stage.STATISTICS] * 2, depends_on="the memory for quantiles")


class RobustScaling(Summarizing):
    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.quantiles = Quantiles([each / 100 for each in (50, *estimator.quantile_range)])

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        low, high = estimator.quantile_range
        if not 0 <= low <= high <= 100:
            raise ValueError(
                f"quantile_range is two rising percentages, such as (25, 75); got {(low, high)}."
            )
        return with_quantiles(super().plan(estimator, context))

    def statistic(self) -> partial[Sketches]:
        dense = "Sparse X cannot be centred. Use RobustScaler(with_centering=False)."
        accepts = Accepts(sparse_error=dense if self.estimator.with_centering else None)
        fold = self.context.fold
        return partial(Sketches, accepts, fold.allowance, self.quantiles.pivots, fold.rough_size)

    def finish(self, sketches: Sketches) -> partial[Sketches] | None:
        if (found := self.quantiles.narrow(sketches)) is None:
            self.merges_parts = False  # each fold has pivots of its own
            return self.statistic()
        scaler, scale, levels = self.estimator, found[2] - found[1], self.quantiles.levels
        validate_data(scaler, sketches.example, skip_check_array=True)
        scale[scale < 10 * np.finfo(float).eps] = 1
        if scaler.unit_variance:
            scale /= ndtri(levels[2]) - ndtri(levels[1])
        scaler.center_ = found[0].astype(sketches.dtype) if scaler.with_centering else None
        scaler.scale_ = scale if scaler.with_scaling else None
        return None


class VarianceSelection(Summarizing):
    def statistic(self) -> partial[MomentsAndExtremes]:
        return partial(MomentsAndExtremes)

    def finish(self, columns: MomentsAndExtremes) -> None:
        validate_data(self.estimator, columns.example, skip_check_array=True)
        variances, threshold = columns.variance, self.estimator.threshold
        if threshold == 0:  # rounding may leave a constant column some variance, but no range
            is_whole = columns.count == self.context.fold.rows.size  # else its range counts as NaN
            ranges = np.where(is_whole, columns.most.astype(float) - columns.least, np.nan)
            variances = np.fmin(variances, ranges)
        if not (variances > threshold).any():
            raise ValueError(
                f"No feature has a variance above the threshold {threshold:g}. Lower it."
            )
        self.estimator.variances_ = variances
