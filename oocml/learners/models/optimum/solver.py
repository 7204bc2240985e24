"""A quasi-Newton solver as a state machine: it names a point and is told the derivatives there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oocml.learners.models.optimum.bfgs import BFGS
from oocml.learners.models.optimum.lbfgs import LBFGS
from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.penalty import project

_MOST_STALLS = 3


@dataclass(frozen=True)
class Stopping:
    tol: float  # the bound on the gradient's largest entry
    gap: float  # the bound on the decrease still expected, relative to the objective
    max_passes: int
    rounding: float  # the relative error of a loss
    means: Array | float = 0.0  # the columns' means; `tol` is for the uncentred gradient
    is_relative: bool = False  # `tol` is a share of the first gradient
    least_share: float = 1e-3  # for `gap`, the objective counts as at least this share of the first


@dataclass(frozen=True)
class Iterate:
    point: Array
    value: float
    gradient: Array  # of all but the L1 term


@dataclass(frozen=True)
class Fallback:
    """Where to start again if the loss at the first point is above `highest_loss`."""

    point: Array
    highest_loss: float


class Solver:
    """Minimises a mean loss plus a penalty.

    Until it is `done`, `tell` it the derivatives at `point`. Then `point` is the answer.
    """

    best: Iterate

    def __init__(
        self, start: Array, model: BFGS | LBFGS, stopping: Stopping, fallback: Fallback | None
    ) -> None:
        self.fallback = fallback
        self.point, self.model, self.penalty, self.stopping = start, model, model.penalty, stopping
        self.wants_hessian, self.done, self.converged = True, False, False
        self.tol, self.n_passes, self.n_stalls = stopping.tol, 0, 0
        self.decrement = np.inf  # what a whole step is expected to gain

    def set_hessian(self, hessian: list[Array]) -> None:
        self.model.set_hessian(hessian, self.point)
        self.wants_hessian = False

    def tell(self, loss: float, gradient: Array, hessian: list[Array]) -> None:
        is_finite = np.isfinite(loss) and all(np.isfinite(a).all() for a in (gradient, *hessian))
        fallback, self.fallback = self.fallback, None
        if fallback is not None and not (is_finite and loss <= fallback.highest_loss):
            self.point, self.wants_hessian = fallback.point, True
            return
        self.n_passes += 1
        point, penalty = self.point, self.penalty
        value = loss + penalty.value(point)
        trial = Iterate(point, value, gradient + penalty.l2_weights(point) * point)
        if self.n_passes == 1:
            self.first_value = value
            self.tol *= np.abs(gradient).max() if self.stopping.is_relative else 1
        elif not (is_finite and self._is_lower(trial)):
            self._backtrack(trial)
            return
        self._learn_curvature(trial, hessian)
        self.best = trial
        contraction = self._choose_direction()
        self.wants_hessian = self.model.is_stale(self.n_passes, contraction)
        self._move(1.0)
        if self._is_near_minimum():
            # While the model predicts well, a last small step needs no pass to check it.
            self._finish(self.point if contraction < 0.25 else trial.point, converged=True)
        else:
            self._check_limits()

    @property
    def _noise(self) -> float:
        return self.stopping.rounding * max(abs(self.best.value), abs(self.first_value))

    def _slope(self, point: Array) -> float:
        """The change in the objective from the best point to this one, to first order."""
        best, l1 = self.best, self.penalty.l1_value
        return float(np.vdot(best.gradient, point - best.point)) + l1(point) - l1(best.point)

    def _is_lower(self, trial: Iterate) -> bool:
        allowed = 1e-4 * min(0, self._slope(trial.point)) + self._noise
        return trial.value - self.best.value <= allowed

    def _backtrack(self, trial: Iterate) -> None:
        slope = self._slope(trial.point)
        excess = trial.value - self.best.value - slope
        lowest = -slope / (2 * excess) if excess > 0 else 0  # the minimum of a parabola
        self._move(self.length * min(0.5, max(0.1, lowest)))
        self.wants_hessian |= self.model.is_stale(self.n_passes, np.inf)
        self._check_limits()

    def _learn_curvature(self, trial: Iterate, hessian: list[Array]) -> None:
        if self.n_passes > 1:
            self.model.update(trial.point - self.best.point, trial.gradient - self.best.gradient)
        if hessian:
            self.set_hessian(hessian)

    def _choose_direction(self) -> float:
        """Choose the next direction, and return the new decrement as a share of the last."""
        best, before = self.best, self.decrement
        self.direction, self.orthant = self.model.direction(best.point, best.gradient)
        subgradient = self.penalty.subgradient(best.point, best.gradient)
        self.decrement = abs(float(np.vdot(subgradient, self.direction))) / 2
        return self.decrement / before if before else np.inf

    def _move(self, length: float) -> None:
        self.length = length
        self.point = project(self.best.point + length * self.direction, self.orthant)

    def _meets_tol(self) -> bool:
        best = self.best
        uncentred = best.gradient + best.gradient[:, -1:] * self.stopping.means
        return bool(np.abs(self.penalty.subgradient(best.point, uncentred)).max() <= self.tol)

    def _is_near_minimum(self) -> bool:
        """Check the expected gain too, since rare or small columns hardly show in the gradient."""
        size = max(abs(self.best.value), self.stopping.least_share * abs(self.first_value))
        return self.decrement <= self.stopping.gap * size and self._meets_tol()

    def _check_limits(self) -> None:
        self.n_stalls = self.n_stalls + 1 if self.decrement <= self._noise else 0
        if self.n_stalls > _MOST_STALLS:  # rounding hides any further gain
            self._finish(self.best.point, converged=True)
        elif self.n_passes >= self.stopping.max_passes:
            self._finish(self.best.point, converged=self._meets_tol())

    def _finish(self, point: Array, *, converged: bool) -> None:
        self.point, self.done, self.converged = point, True, converged
