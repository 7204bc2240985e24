"""Least squares on data too wide for a features × features matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import ElasticNet

from oocml.learners.models.optimum.classifiers import Classifier
from oocml.learners.models.optimum.fit import Optimum, like
from oocml.learners.models.optimum.losses import Array, Squared
from oocml.learners.models.optimum.objective import ConvexObjective
from oocml.learners.models.optimum.penalty import Penalty
from oocml.learners.models.optimum.problem import Problem
from oocml.learners.models.optimum.targets import Target, TargetColumn

_MOST_PASSES = 1000  # where the estimator sets no limit


class WideRegression(Optimum):
    """Fits `LinearRegression`, `Ridge`, `Lasso` and `ElasticNet` iteratively on wide data."""

    takes_several_targets = True

    def stand_in_y(self) -> Array:
        shape = self.context.fold.run.data.field("y").spec.shape
        return np.multiply.outer([0.0, 1.0], np.ones(shape))

    def objectives(self, totals: Array) -> list[ConvexObjective]:
        targets = [TargetColumn(column) for column in range(self.context.fold.targets.n_outputs)]
        return _objectives(self.estimator, targets, totals.sum())

    def finish(self) -> None:
        super().finish()
        model = self.estimator
        for name in ("rank_", "singular_"):  # as after a fit on sparse X
            vars(model).pop(name, None)
        if isinstance(model, ElasticNet):
            model.dual_gap_ = like(model.dual_gap_, [*map(_duality_gap, self.problems)])


class WideRidgeClassifier(Classifier):
    def objectives(self, totals: Array) -> list[ConvexObjective]:
        weights, positives = self.class_weights(totals), range(len(totals))
        targets = [self.labels(weights, each) for each in positives[len(totals) == 2 :]]
        return _objectives(self.estimator, targets, float(totals @ weights))


def _objectives(model: Any, targets: Sequence[Target], total: float) -> list[ConvexObjective]:
    # ElasticNet sets its penalty against the mean loss, and Ridge against the sum.
    l1_ratio, divisor = (model.l1_ratio, 1) if isinstance(model, ElasticNet) else (0, total)
    alphas = np.broadcast_to(np.ravel(getattr(model, "alpha", 0)), len(targets)) / divisor
    return [
        ConvexObjective(
            Squared(),
            target,
            total,
            Penalty(alpha * l1_ratio, alpha * (1 - l1_ratio), positive=model.positive),
            bias=float(model.fit_intercept),
            tol=model.tol,
            max_passes=getattr(model, "max_iter", None) or _MOST_PASSES,
            is_relative=True,
        )
        for target, alpha in zip(targets, alphas.tolist(), strict=True)
    ]


def _duality_gap(problem: Problem) -> float:
    """Bound how far the objective is above its minimum, from residuals scaled to be feasible."""
    best, penalty = problem.solver.best, problem.solver.penalty
    coef, gradient = best.point[0, :-1], best.gradient[0, :-1]
    if not penalty.l1:
        return problem.solver.decrement
    largest = (-gradient if penalty.positive else np.abs(gradient)).max(initial=penalty.l1)
    factor, l1_value = penalty.l1 / largest, penalty.l1_value(best.point)
    return float((1 - factor) ** 2 * (best.value - l1_value) + factor * coef @ gradient + l1_value)
