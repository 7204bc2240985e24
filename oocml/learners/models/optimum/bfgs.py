"""Steps from a Hessian that is held whole, and corrected by each new gradient."""

from __future__ import annotations

import numpy as np

from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.penalty import Penalty
from oocml.learners.models.optimum.quadratic import newton_step

_POOR_CONTRACTION = 0.2
_MOST_DAMPINGS = 10


class BFGS:
    """Quasi-Newton steps in a trust region. `rounding` is the relative error of given Hessians.

    A step times `scales` must stay within a trust region. Without one, a rare level that is
    fitted badly would leap, since it has almost no curvature.
    """

    matrix: Array

    def __init__(self, penalty: Penalty, rounding: float, scales: Array, radius: float) -> None:
        self.penalty, self.rounding, self.scales, self.radius = penalty, rounding, scales, radius

    def set_hessian(self, hessian: list[Array], point: Array) -> None:
        (self.matrix,) = hessian
        l2 = np.tile(self.penalty.l2_weights(point), len(point))
        # The margin keeps rounding errors from driving steps along collinear columns.
        diagonal = self.matrix.diagonal() * (1 + 4 * self.rounding) + l2
        np.fill_diagonal(self.matrix, np.where(diagonal > 0, diagonal, 1))

    def is_stale(self, n_passes: int, contraction: float) -> bool:
        return contraction > _POOR_CONTRACTION

    def update(self, step: Array, change: Array) -> None:
        step, change = step.ravel(), change.ravel()
        expected = self.matrix @ step
        if step @ change > 1e-3 * (step @ expected) > 0:
            self.matrix += np.outer(change, change / (step @ change))
            self.matrix -= np.outer(expected, expected / (step @ expected))

    def direction(self, point: Array, gradient: Array) -> tuple[Array, Array | None]:
        """The step to the minimum of the quadratic model, and None since it needs no orthant."""
        matrix = self.matrix
        for _ in range(_MOST_DAMPINGS):
            step = newton_step(matrix, point, gradient, self.penalty)
            scaled, flat = step * self.scales, step.ravel()
            if (excess := np.abs(scaled).max() / self.radius) <= 1:
                break
            damping = excess * abs(flat @ matrix @ flat) / np.vdot(scaled, scaled)
            matrix = matrix + np.diag(np.tile(damping * self.scales**2, len(point)))
        if matrix is not self.matrix:
            self.radius *= 1.5
        return step, None
