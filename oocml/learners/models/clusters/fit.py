"""What k-means and mixtures have in common: a start, and then a pass for each step."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from sklearn.utils.validation import validate_data

from oocml.engine.learner import Learner, Reader, Stage
from oocml.engine.statistic import Summary
from oocml.learners.base import Fit, FitContext, PlanContext, weights_field
from oocml.learners.in_memory.tables import places_of
from oocml.learners.models.clusters.sample import Importance, SampleSize, StartingSample
from oocml.learners.plan import FitPlan, Way
from oocml.statistics.clusters import Floats
from oocml.statistics.columns import Matrix
from oocml.warning_filters import caught_warnings


class Clustering(Fit):
    way = Way.OPTIMUM
    can_pause = False
    usual_passes: ClassVar[Sequence[Stage]]

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.context, self.weights = context, weights_field(estimator, context.params)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        weights_field(estimator, context.params)
        return FitPlan(estimator, cls.way, cls.usual_passes, "how fast the clusters settle")

    def after(self, found: Any) -> Learner | None:
        """Take the statistic or the reader that is done, and return what to wait for next."""
        raise NotImplementedError

    def find_start(self, X: Matrix, weights: Floats) -> None:
        """Give the estimator its starting values, by its own `fit` on sampled rows."""
        raise NotImplementedError

    def proceed(self) -> Sequence[Learner]:
        (done,), began = self.waiting, time.perf_counter()
        assert isinstance(done, Summary | Reader)
        following = self.after(done.result if isinstance(done, Summary) else done)
        self.seconds += done.seconds + time.perf_counter() - began
        return [following] if following else ()

    def gather(self, make: partial[Any]) -> Learner:
        fields = self.context.fields - {"y"}
        return self.context.summarize(make, fields, in_parts=False, comes_again=True)

    def draw_sample(
        self, n_clusters: int, importance: Importance | None = None, *, is_pilot: bool = False
    ) -> Learner:
        fold, rounded = self.context.fold, max(16, 1 << int(n_clusters - 1).bit_length())
        size = SampleSize(fold.rows.size, fold.allowance, rounded, is_pilot)
        seed = fold.seed_for("pilot" if is_pilot else "sample")
        return self.gather(partial(StartingSample, size, seed, self.weights, importance))

    def fit_on(self, sample: StartingSample) -> None:
        """Fit the estimator on the sample. If that is whole, nothing is left to do."""
        ((rows, X, weights),) = sample.pieces
        # This also copies the rows, which other candidates share.
        order = places_of(self.context.fold.rows.indices() if sample.is_whole else rows, rows)
        if sample.is_whole:
            params = {"sample_weight": weights[order]} if self.weights else {}
            self.estimator.fit(X[order], **params)
        else:
            with caught_warnings():  # they are about a start, which the steps will improve
                self.find_start(X[order], weights[order])
        validate_data(self.estimator, sample.example, skip_check_array=True)
