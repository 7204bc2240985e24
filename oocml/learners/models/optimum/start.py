"""Where a solver starts: the best constant model, or the minimum on a sample."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oocml.learners.models.optimum.bfgs import BFGS
from oocml.learners.models.optimum.coordinates import Coordinates
from oocml.learners.models.optimum.derivatives import Derivatives
from oocml.learners.models.optimum.hessians import HessianForm
from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.sample import WeightedSample
from oocml.learners.models.optimum.solver import Fallback, Solver, Stopping

_LEAST_ROWS = 4  # the rows per coefficient that a sample needs to give a useful start
_FEW_STEPS, _MOST_STEPS = 4, 20


class SampleProblem:
    """The objective on a sample, which is in memory."""

    def __init__(self, coordinates: Coordinates, sample: WeightedSample) -> None:
        self.coordinates, self.sample, objective = coordinates, sample, coordinates.objective
        self.constant = np.zeros(coordinates.shape)
        y, weights = objective.target.encode(sample.y, sample.weights)
        assert weights is not None
        self.weights, shares = weights, weights / (weights.sum() or 1)
        if objective.bias:
            self.constant[:, -1] = objective.loss.link(y @ shares) / objective.bias
        raw = np.repeat(self.constant[:, -1:] * objective.bias, len(shares), axis=1)
        self.curvature = (objective.loss.curvature(raw, y) @ shares).mean()
        loss = (objective.loss.with_gradient(raw, y)[0] @ shares).item()
        # One extreme row outside the sample can make the loss at the sample's minimum overflow.
        self.fallback = Fallback(self.constant, loss + abs(loss) + 1)

    def bfgs(self, radius: float = 1) -> BFGS:
        coordinates, (_, variance, deviation) = self.coordinates, self.sample.moments
        # The usual size of a column's deviations; for a rare level that is 1, not its spread.
        sizes = np.divide(variance, deviation, out=np.ones(len(variance)), where=deviation > 0)
        scales = np.append(sizes, 1) * np.abs(coordinates.units) / coordinates.objective.loss.reach
        return BFGS(coordinates.objective.penalty, coordinates.rounding, scales, radius)

    def is_worth_solving(self, every: int = 1) -> bool:
        n_rows = int(np.count_nonzero(self.weights[::every]))
        return (
            self.coordinates.form is HessianForm.FULL and n_rows >= _LEAST_ROWS * self.constant.size
        )

    def minimum(self) -> Array:
        found = self._minimum_from_constant()
        if self.coordinates.objective.loss.is_convex:
            return found
        # Outliers can make a local minimum beside the constant model, so also try without them.
        usual = SampleProblem(self.coordinates, self.sample.without_outliers())
        return min(found, usual._minimum_from_constant(), key=self._value)

    def _minimum_from_constant(self) -> Array:
        """Minimise from the constant model, first on an eighth of the sample and then on all."""
        point = self.constant
        model = self.bfgs()
        for every in filter(self.is_worth_solving, [8, 1]):
            point = self._descend(point, model, every)
        return point

    def _value(self, point: Array) -> float:
        loss = self._derivatives(point, self.sample, 1, with_hessian=False)[0]
        return loss + self.coordinates.objective.penalty.value(point)

    def hessian(self, point: Array) -> list[Array]:
        return self._derivatives(point, self.sample, 1, with_hessian=True)[2]

    def _descend(self, start: Array, model: BFGS, every: int) -> Array:
        coordinates, sample = self.coordinates, self.sample.thinned(every)
        error = start.size / len(sample.y)  # of the objective, from sampling
        # A weak prior keeps a sample that is separable, or nearly, from sending the start far off.
        variances = np.append(self.sample.moments.variance, 0) * coordinates.units**2
        prior = variances * self.curvature * error / 2
        # Rare levels count for little in the objective, but each that is far off costs passes.
        is_newton = coordinates.has_cheap_hessian and every == 1
        stopping = Stopping(
            np.inf, error / (1000 if is_newton else 4), _MOST_STEPS, coordinates.rounding
        )
        solver = Solver(start, model, stopping, None if start is self.constant else self.fallback)
        has_hessian = start is not self.constant
        while not solver.done:
            # The Hessian from fewer rows is usually good enough for the few steps that remain.
            point = solver.point
            has_hessian &= point is not self.constant
            solver.wants_hessian &= not has_hessian or solver.n_passes >= _FEW_STEPS
            solver.wants_hessian |= is_newton
            loss, gradient, hessian = self._derivatives(point, sample, every, solver.wants_hessian)
            if hessian:
                hessian[0][np.diag_indices(point.size)] += np.tile(prior, len(point))
            solver.tell(loss + (prior * point**2).sum() / 2, gradient + prior * point, hessian)
        return solver.point

    def _derivatives(
        self, point: Array, sample: WeightedSample, every: int, with_hessian: bool
    ) -> tuple[float, Array, list[Array]]:
        query = self.coordinates.query(point, with_hessian=with_hessian)
        sums = Derivatives(replace(query, weights="sample_weight"))
        sums.add(sample.batch)
        return self.coordinates.derivatives(sums, self.weights[::every].sum())
