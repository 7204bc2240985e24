"""Where a solver starts: the best constant model, or the minimum on a sample."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from oocml.learners.models.optimum.bfgs import BFGS
from oocml.learners.models.optimum.coordinates import Coordinates
from oocml.learners.models.optimum.derivatives import Derivatives
from oocml.learners.models.optimum.hessians import HessianForm
from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.penalty import Penalty
from oocml.learners.models.optimum.sample import WeightedSample
from oocml.learners.models.optimum.solver import Fallback, Solver, Stopping

_LEAST_ROWS = 4  # the rows per coefficient that a sample needs to give a useful start
_NEGLIGIBLE = 0.2  # a penalty, as a share of the prior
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

    def bfgs(self, penalty: Penalty, radius: float = 1) -> BFGS:
        coordinates, (_, variance, deviation) = self.coordinates, self.sample.moments
        # The usual size of a column's deviations; for a rare level that is 1, not its spread.
        sizes = np.divide(variance, deviation, out=np.ones(len(variance)), where=deviation > 0)
        scales = np.append(sizes, 1) * np.abs(coordinates.units) / coordinates.objective.loss.reach
        return BFGS(penalty, coordinates.rounding, scales, radius)

    def is_worth_solving(self, every: int = 1) -> bool:
        n_rows = int(np.count_nonzero(self.weights[::every]))
        return (
            self.coordinates.form is HessianForm.FULL and n_rows >= _LEAST_ROWS * self.constant.size
        )

    def start(self, *, with_hessian: bool) -> tuple[Array, list[Array]]:
        """The sample's minimum, and perhaps the Hessian of the loss there.

        A penalty far below the prior is left out, so that such candidates share the work.
        """
        coordinates, known = self.coordinates, self.sample.last_start
        objective, penalty = coordinates.objective, coordinates.objective.penalty
        least_prior = self._prior(len(self.sample.y))[:-1].min(initial=np.inf)
        if penalty == Penalty(l2=penalty.l2) and penalty.l2 < _NEGLIGIBLE * least_prior:
            penalty = Penalty()
        frame = coordinates.dtype, coordinates.centre.tobytes(), coordinates.units.tobytes()
        if (key := (objective.loss, objective.target, penalty, frame, with_hessian)) not in known:
            point = self._minimum(penalty)
            known.clear()
            found = with_hessian and self._derivatives(point, self.sample, 1, with_hessian)
            known[key] = point, found[2] if found else []
        point, hessian = known[key]
        return point, [each.copy() for each in hessian]

    def _minimum(self, penalty: Penalty) -> Array:
        found = self._minimum_from_constant(penalty)
        if self.coordinates.objective.loss.is_convex:
            return found
        # Outliers can make a local minimum beside the constant model, so also try without them.
        usual = SampleProblem(self.coordinates, self.sample.without_outliers())
        return min(found, usual._minimum_from_constant(penalty), key=partial(self._value, penalty))

    def _minimum_from_constant(self, penalty: Penalty) -> Array:
        """Minimise from the constant model, first on an eighth of the sample and then on all."""
        point = self.constant
        model = self.bfgs(penalty)
        for every in filter(self.is_worth_solving, [8, 1]):
            point = self._descend(point, model, every)
        return point

    def _value(self, penalty: Penalty, point: Array) -> float:
        loss = self._derivatives(point, self.sample, 1, with_hessian=False)[0]
        return loss + penalty.value(point)

    def _prior(self, n_rows: int) -> Array:
        """A weak L2 penalty. Without it, a nearly separable sample sends the start far off."""
        variances = np.append(self.sample.moments.variance, 0) * self.coordinates.units**2
        prior: Array = variances * self.curvature * (self.constant.size / n_rows) / 2
        return prior

    def _descend(self, start: Array, model: BFGS, every: int) -> Array:
        coordinates, sample = self.coordinates, self.sample.thinned(every)
        error = start.size / len(sample.y)  # of the objective, from sampling
        prior = self._prior(len(sample.y))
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
