"""Minimising one objective, with one pass over the data for each step."""

from __future__ import annotations

import numpy as np

from oocml.learners.models.optimum.bfgs import BFGS
from oocml.learners.models.optimum.coordinates import Coordinates
from oocml.learners.models.optimum.derivatives import Derivatives
from oocml.learners.models.optimum.evaluation import Query
from oocml.learners.models.optimum.hessians import HessianForm
from oocml.learners.models.optimum.lbfgs import LBFGS
from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.objective import ConvexObjective, TrainingData
from oocml.learners.models.optimum.solver import Fallback, Solver, Stopping
from oocml.learners.models.optimum.start import SampleProblem

_HESSIAN_ROWS = 100  # rows sampled for each row of the Hessian; each new Hessian doubles it
_NEWTON_STEPS = 2  # where the Hessian is cheap; after these, it hardly changes
_WIDE_RADIUS = 4  # for a start whose rare levels are well fitted, and so will not leap
_DAMPING, _MOST_DAMPING = 1.4, 10  # the first is multiplied by the coefficients for each row
_VECTORS = 14  # the vectors that a problem and its statistics hold, beside the curvature


class Problem:
    """One minimisation. Until it is `done`, gather `Derivatives(query())` and call `tell`."""

    def __init__(self, objective: ConvexObjective, data: TrainingData) -> None:
        self.objective, self.coordinates = objective, Coordinates(objective, data)
        form, (n_outputs, width) = self.coordinates.form, self.coordinates.shape
        size = n_outputs * width
        side = {HessianForm.FULL: size, HessianForm.BY_CLASS: width, HessianForm.DIAGONAL: 0}[form]
        n_pairs = (
            0 if form is HessianForm.FULL else int(np.clip(data.max_bytes / (8 * size), 5, 30))
        )
        is_cheap, n_rows = self.coordinates.has_cheap_hessian, data.first_pass.options.n_rows
        self.hessian_rate = 1 if is_cheap else _HESSIAN_ROWS * side / n_rows
        self.nbytes = 8 * (2 * side**2 + (_VECTORS + n_pairs) * size)

        on_sample = SampleProblem(self.coordinates, data.first_pass.sample)
        if form is not HessianForm.FULL:
            steps = LBFGS(objective.penalty, n_pairs, min(_MOST_DAMPING, _DAMPING * size / n_rows))
            self.solver = self._solver(on_sample.constant, steps, None)
        elif not on_sample.is_worth_solving():
            self.solver = self._solver(on_sample.constant, on_sample.bfgs(objective.penalty), None)
        else:
            # A small sample's Hessian is not used, since a poor one would cost further passes.
            is_large = len(data.first_pass.sample.y) >= _HESSIAN_ROWS / 2 * side
            with_hessian = not is_cheap and (n_outputs > 1 or is_large)
            start, hessian = on_sample.start(with_hessian=with_hessian)
            model = on_sample.bfgs(objective.penalty, _WIDE_RADIUS if is_cheap else 1)
            self.solver = self._solver(start, model, on_sample.fallback)
            if hessian:
                self.solver.set_hessian(hessian)

    @property
    def done(self) -> bool:
        return self.solver.done

    @property
    def converged(self) -> bool:
        return self.solver.converged

    @property
    def n_passes(self) -> int:
        return self.solver.n_passes

    def query(self) -> Query:
        solver, coordinates = self.solver, self.coordinates
        is_newton = coordinates.has_cheap_hessian and solver.n_passes < _NEWTON_STEPS
        with_hessian = is_newton or solver.wants_hessian
        return coordinates.query(solver.point, with_hessian=with_hessian, rate=self.hessian_rate)

    def tell(self, sums: Derivatives) -> None:
        loss, gradient, hessian = self.coordinates.derivatives(sums, self.objective.total_weight)
        self.solver.tell(loss, gradient, hessian)
        if hessian:
            self.hessian_rate = min(1, 2 * self.hessian_rate)

    def coefficients(self) -> tuple[Array, Array]:
        return self.coordinates.coefficients(self.solver.point)

    def _solver(self, start: Array, model: BFGS | LBFGS, fallback: Fallback | None) -> Solver:
        objective = self.objective
        # Many classes are often separable, and further passes would refine a loss of almost 0.
        is_lenient = self.coordinates.form is HessianForm.BY_CLASS and not objective.penalty.is_zero
        stopping = Stopping(
            objective.tol,
            gap=objective.tol**2 * (1 if objective.is_relative else 100),
            max_passes=objective.max_passes,
            rounding=self.coordinates.rounding,
            means=self.coordinates.means,
            is_relative=objective.is_relative,
            least_share=0.3 if is_lenient else 1e-3,
        )
        return Solver(start, model, stopping, fallback)
