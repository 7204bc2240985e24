"""Minimising a loss that has a scale of its own, over the coefficients and that scale.

The minimum over the coefficients is a convex function of the scale. So the coefficients are solved
for one scale, a pass finds the slope of that function, and a secant step gives the next scale.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from oocml.learners.models.optimum.bfgs import BFGS
from oocml.learners.models.optimum.derivatives import Derivatives
from oocml.learners.models.optimum.evaluation import Query
from oocml.learners.models.optimum.losses import Array, Loss
from oocml.learners.models.optimum.objective import ConvexObjective, TrainingData
from oocml.learners.models.optimum.penalty import project
from oocml.learners.models.optimum.problem import Problem
from oocml.learners.models.optimum.solver import Solver, Stopping

_LARGEST_FACTOR = 8  # between one scale and the next
_LEAST_VALUE = 1e-8  # an objective below this is a perfect fit
_MOST_SAMPLE_STEPS = 60
# Without a whole Hessian, the decrease that a solver expects may be this share of the true one.
_UNDERESTIMATE, _LEAST_GAP = 1e-3, 1e-8
_ROUGH_GAP = 1e-3  # while the scale is far off, the coefficients need not be exact


@dataclass(frozen=True)
class ScaledLoss(Loss):
    """A loss of the residuals that is convex in them and in `scale` together."""

    scale: float = 1.0
    # What to assume for the scale times the second derivative by it, until that is measured.
    usual_bend: ClassVar[float] = 0

    def link(self, mean: Array) -> Array:
        return np.zeros_like(mean)  # y is centred on its median, which outliers do not move

    @abstractmethod
    def by_scale(self, residuals: Array) -> tuple[Array, Array]:
        """What `with_gradient` gives, differentiated by the scale."""


@dataclass(frozen=True, kw_only=True)
class _ByScale(Loss):
    """The derivative of a loss by its scale, in the form that a pass sums."""

    loss: ScaledLoss

    def with_gradient(self, raw: Array, y: Array) -> tuple[Array, Array]:
        return self.loss.by_scale(raw - y)

    def curvature(self, raw: Array, y: Array) -> Array:
        raise NotImplementedError("No Hessian is asked of this sum.")


class ScaledProblem(Problem):
    """y must be in units of its spread. The objective's `tol` bounds the decrease that is still
    expected, as a share of the objective.
    """

    def __init__(self, objective: ConvexObjective, data: TrainingData) -> None:
        super().__init__(objective, data)
        assert isinstance(objective.loss, ScaledLoss)
        self.loss, self.value, sample = objective.loss, 1.0, data.first_pass.sample
        first_gap = _ROUGH_GAP
        if self.solver.fallback is not None:  # the sample is large enough to give a start
            sampling_error = self.solver.point.size / len(sample.y)
            self._begin(sampling_error, sampling_error, _MOST_SAMPLE_STEPS)
            while not self.done:
                sums = Derivatives(replace(self.query(), weights="sample_weight", rate=1))
                sums.add(sample.batch)
                self.tell(sums)
            first_gap *= sampling_error
        self._begin(objective.tol, first_gap, objective.max_passes)

    def _begin(self, gap: float, first_gap: float, max_passes: int) -> None:
        self.gap, self.max_passes, self.earlier_passes, self.is_settled = gap, max_passes, 0, False
        self.last: tuple[float, float] | None = None  # the last scale, and the slope there
        self._solve_from(self.solver.point, first_gap, self.loss.scale)

    @property
    def done(self) -> bool:
        return self.is_settled or self.n_passes >= self.max_passes

    @property
    def converged(self) -> bool:
        return self.is_settled

    @property
    def n_passes(self) -> int:
        return self.earlier_passes + self.solver.n_passes

    def query(self) -> Query:
        if not self.solver.done:
            return replace(super().query(), loss=self.loss)
        query = self.coordinates.query(self.solver.point, with_hessian=False)
        return replace(query, loss=_ByScale(loss=self.loss))

    def tell(self, sums: Derivatives) -> None:
        if self.solver.done:
            self.earlier_passes += 1
            self._change_scale(*self.coordinates.derivatives(sums, self.objective.total_weight)[:2])
            return
        super().tell(sums)
        self.value = max(self.solver.best.value, _LEAST_VALUE)
        self.solver.stopping = self._stopping()
        if self.done:
            self.solver.point = self.solver.best.point  # the next point may be a worse one

    def _change_scale(self, slope: float, by_point: Array) -> None:
        solver, scale = self.solver, self.loss.scale
        change = self._next_scale(slope) - scale
        gain = abs(slope * change) / min(self.value, 1)
        self.is_settled = max(gain, self.solver_gap) <= self.gap
        if self.done:
            return
        # The gradient that the new scale will have tells where its minimum will be.
        best = solver.best
        step, orthant = solver.model.direction(best.point, best.gradient + change * by_point)
        self.earlier_passes += solver.n_passes
        self.loss, self.last = replace(self.loss, scale=scale + change), (scale, slope)
        self._solve_from(project(best.point + step, orthant), gain * _ROUGH_GAP, scale)

    def _next_scale(self, slope: float) -> float:
        scale = self.loss.scale
        bend = self.loss.usual_bend / scale
        if self.last is not None and scale != self.last[0]:
            bend = (slope - self.last[1]) / (scale - self.last[0])
        step = -slope / max(bend, 1e-30)  # without a bend, the step is as long as it may be
        return float(np.clip(scale + step, scale / _LARGEST_FACTOR, scale * _LARGEST_FACTOR))

    def _solve_from(self, start: Array, gap: float, radius: float) -> None:
        model, least = self.solver.model, self.gap
        if isinstance(model, BFGS):
            model.radius = radius
        else:
            least = min(least, max(least * _UNDERESTIMATE, _LEAST_GAP))
        self.solver_gap = max(gap, least)
        self.solver = Solver(start, model, self._stopping(), None)

    def _stopping(self) -> Stopping:
        """Outliers may make up nearly all of the objective, so it counts as 1 at most."""
        gap = self.solver_gap / max(self.value, 1)
        return Stopping(np.inf, gap, self.max_passes, self.coordinates.rounding)
