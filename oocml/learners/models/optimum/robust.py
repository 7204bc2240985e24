"""`HuberRegressor` and `QuantileRegressor`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner, Reader, Request, Stage
from oocml.learners.base import Fit, FitContext
from oocml.learners.in_memory.fit import InMemoryFit
from oocml.learners.models.optimum.fit import Optimum
from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.objective import ConvexObjective, TrainingData
from oocml.learners.models.optimum.penalty import Penalty
from oocml.learners.models.optimum.problem import Problem
from oocml.learners.models.optimum.robust_losses import Huber, SmoothPinball
from oocml.learners.models.optimum.scales import ScaledLoss, ScaledProblem
from oocml.learners.models.optimum.targets import TargetColumn

# `QuantileRegressor` has neither `tol` nor `max_iter`.
_QUANTILE_GAP, _QUANTILE_PASSES = 2e-5, 1000


class _Robust(Optimum):
    """Solves for y less its median, in units of its median deviation."""

    usual_passes = 20

    def stand_in_y(self) -> Array:
        return np.arange(8.0) ** 2

    def make_problems(self, data: TrainingData) -> list[Problem]:
        y, weights = data.first_pass.sample.y.ravel(), data.first_pass.sample.weights
        centre = _median(y, weights) if self.estimator.fit_intercept else 0.0
        spread = _median(np.abs(y - centre), weights * (y != centre)) or 1.0
        self.target = TargetColumn(0, centre, spread)
        return [ScaledProblem(each, data) for each in self.objectives(data.first_pass.totals)]

    def objective(
        self, loss: ScaledLoss, total: float, penalty: Penalty, gap: float, max_passes: int
    ) -> ConvexObjective:
        bias = float(self.estimator.fit_intercept)
        return ConvexObjective(
            loss, self.target, total, penalty, bias, gap, max_passes, is_relative=True
        )

    def coefficients(self) -> tuple[Array, Array]:
        coef, intercept = super().coefficients()
        return coef * self.target.spread, intercept * self.target.spread + self.target.centre


class QuantileRegression(_Robust):
    """Thousands of columns that nearly interpolate y are left to the linear program."""

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.own_fit: Fit | None = None

    @property
    def inner(self) -> Fit | None:
        return self.own_fit

    def proceed(self) -> Sequence[Learner]:
        if self.own_fit is not None:
            self.estimator = self.own_fit.estimator
            return ()
        return super().proceed() or ([self.own_fit] if self.own_fit else ())

    def finish(self) -> None:
        if not self.problems[0].converged:
            self.own_fit = InMemoryFit(self.estimator, replace(self.context, before=self.before))
            return
        super().finish()

    def objectives(self, totals: Array) -> list[ConvexObjective]:
        model = self.estimator
        loss, penalty = SmoothPinball(quantile=model.quantile), Penalty(l1=model.alpha)
        return [self.objective(loss, totals.sum(), penalty, _QUANTILE_GAP, _QUANTILE_PASSES)]


class HuberRegression(_Robust):
    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.outliers: _Outliers | None = None

    def objectives(self, totals: Array) -> list[ConvexObjective]:
        model, total = self.estimator, totals.sum()
        loss = Huber(epsilon=model.epsilon)
        penalty = Penalty(l2=2 * model.alpha * self.target.spread / total)
        gap = max(model.tol / 100, 1e-12)  # `tol` is for a gradient, which falls more slowly
        return [self.objective(loss, total, penalty, gap, max(model.max_iter, 1))]

    def finish(self) -> None:
        super().finish()
        (problem,), model, context = self.problems, self.estimator, self.context
        assert isinstance(problem, ScaledProblem)
        model.scale_ = np.float64(problem.loss.scale * self.target.spread)
        del model.outliers_
        if context.may_be_kept:
            steps, fields = self.before.training, frozenset({"X", "y"})
            self.outliers = _Outliers(
                model, Request(Stage.SCORING, context.fold.rows, steps, fields)
            )

    def proceed(self) -> Sequence[Learner]:
        if self.outliers is None:
            return super().proceed() or ([self.outliers] if self.outliers else ())
        self.estimator.outliers_, self.outliers = self.outliers.flags_of_its_rows(), None
        return ()


class _Outliers(Reader):
    """Flags the training rows whose loss is linear."""

    def __init__(self, model: Any, request: Request) -> None:
        self.model, self.rows, self.flags = model, request.rows, np.zeros(request.rows.n, bool)
        self.ask(request)

    def consume(self, batch: FoldBatch) -> None:
        residuals = np.asarray(batch.y).ravel() - self.model.predict(batch.X)
        self.flags[batch.rows] = np.abs(residuals) > self.model.epsilon * self.model.scale_

    def flags_of_its_rows(self) -> Array:
        return self.flags[self.rows.indices()]


def _median(values: Array, weights: Array) -> float:
    if not weights.any():
        return 0.0
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
