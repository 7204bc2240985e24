"""One objective on its way to the minimum, a pass at a time."""

from __future__ import annotations

import numpy as np

from oocml.learners.models.optimum.coordinates import Coordinates
from oocml.learners.models.optimum.derivatives import Derivatives, Query
from oocml.learners.models.optimum.hessians import Form
from oocml.learners.models.optimum.lbfgs import LBFGS
from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.objective import Objective, TrainingData
from oocml.learners.models.optimum.solver import Solver, Stopping
from oocml.learners.models.optimum.start import SampleProblem

_HESSIAN_ROWS = 50  # for each row of the matrix; twice as many each time


class Problem:
    """Until `solver.done`, gather `Derivatives(query())` over the rows and `tell` it those."""

    def __init__(self, objective: Objective, data: TrainingData) -> None:
        self.objective, self.coordinates = objective, Coordinates(objective, data)
        n_outputs, width = self.coordinates.shape
        side = width * n_outputs if self.coordinates.form is Form.FULL else width
        self.hessian_rate = _HESSIAN_ROWS * side / data.n_rows
        self.n_pairs = int(np.clip(data.max_bytes / (4 * n_outputs * width), 5, 30))

        on_sample = SampleProblem(self.coordinates, data.sample)
        self.fallback: Array | None = None
        if on_sample.is_worth_solving():
            start, hessian = on_sample.solve()
            self.solver = self._solver(start)
            self.solver.set_hessian(hessian)
            self.fallback = on_sample.constant
            self.highest_loss = on_sample.constant_loss + abs(on_sample.constant_loss) + 1
        else:
            self.solver = self._solver(on_sample.constant)

    def query(self) -> Query:
        point, with_hessian = self.solver.point, self.solver.wants_hessian
        return self.coordinates.query(point, with_hessian=with_hessian, rate=self.hessian_rate)

    def tell(self, sums: Derivatives) -> None:
        loss, gradient, hessian = self.coordinates.derivatives(sums, self.objective.total_weight)
        if self.fallback is not None and not loss <= self.highest_loss:  # the sample misled
            self.solver = self._solver(self.fallback)
        else:
            self.solver.tell(loss, gradient, hessian)
        self.fallback = None
        if hessian:
            self.hessian_rate = min(1, 2 * self.hessian_rate)

    def coefficients(self) -> tuple[Array, Array]:
        return self.coordinates.coefficients(self.solver.point)

    def _solver(self, start: Array) -> Solver:
        objective, coordinates = self.objective, self.coordinates
        stopping = Stopping(
            objective.tol,
            gap=objective.tol**2 * (1 if objective.is_relative else 100),
            max_passes=objective.max_passes,
            rounding=coordinates.rounding,
            means=coordinates.means,
            is_relative=objective.is_relative,
        )
        if coordinates.form is Form.FULL:
            return Solver(start, coordinates.bfgs(), stopping)
        return Solver(start, LBFGS(objective.penalty, self.n_pairs), stopping)
