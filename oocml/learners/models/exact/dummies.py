"""`DummyClassifier` and `DummyRegressor`, from a pass over y alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner, TargetStep
from oocml.engine.statistic import Statistic
from oocml.learners.base import Fit, FitContext, PlanContext, weights_field
from oocml.learners.models.exact.checks import check_weight
from oocml.learners.plan import FitPlan, Way
from oocml.learners.steps.transform import Steps
from oocml.learners.transformers.stateless import Peek
from oocml.sources.batches import take
from oocml.statistics.cross_products import TargetCoding
from oocml.statistics.weights import checked_weights


class TargetSums(Statistic):
    """The weighted sum of each output, or the total weight of each class if classes are given."""

    def __init__(self, field: str | None, classes: list[Any] | None) -> None:
        self.field, self.classes, self.weight = field, classes, 0.0
        self.sums: Any = 0.0

    def add(self, batch: FoldBatch) -> None:
        assert batch.y is not None
        weights = checked_weights(batch, self.field)
        weights = np.ones(len(batch.rows)) if weights is None else weights
        self.weight += weights.sum()
        if self.classes is None:
            self.sums += weights @ TargetCoding()(batch)[0]
            return
        pairs = zip(self.classes, batch.y.reshape(len(weights), -1).T, strict=True)
        self.sums += np.concatenate(
            [np.bincount(each.searchsorted(y), weights, len(each)) for each, y in pairs]
        )

    def merge(self, other: Self) -> None:
        self.sums, self.weight = self.sums + other.sums, self.weight + other.weight


class Baseline(Fit):
    way = Way.EXACT
    can_pause = False

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.classes = context.fold.targets.per_output if is_classifier(estimator) else None
        make = partial(TargetSums, weights_field(estimator, context.params), self.classes)
        fields = context.fields - {"X"}
        on_y = Steps().then(*(s for s in context.before.training if isinstance(s, TargetStep)))
        self.summary = replace(context, before=on_y).summarize(make, fields, in_parts=False)
        self.peek = Peek(None, context)
        self.waiting = [self.peek, self.summary]

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return estimator.strategy not in ("median", "quantile")

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        weights_field(estimator, context.params)
        return FitPlan(estimator, cls.way, passes=())

    def proceed(self) -> Sequence[Learner]:
        self.seconds = self.summary.seconds
        check_weight(self.summary.result.weight)
        means = self.summary.result.sums / self.summary.result.weight
        if self.classes is None:
            self._fit(means[None])
            return ()
        sizes = [len(each) for each in self.classes]
        self._fit(np.column_stack([np.resize(each, max(sizes)) for each in self.classes]))
        priors = np.split(means, np.cumsum(sizes)[:-1])
        self.estimator.class_prior_ = priors if len(priors) > 1 else priors[0]
        return ()

    def _fit(self, y: Any) -> None:
        self.estimator.fit(take(self.peek.X, np.zeros(len(y), np.int64)), y)
