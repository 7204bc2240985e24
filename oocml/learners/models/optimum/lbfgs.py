"""Steps without a whole Hessian: preconditioned L-BFGS, kept within an orthant for L1."""

from __future__ import annotations

from collections import deque

import numpy as np
from scipy.linalg import eigh

from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.penalty import Penalty


class Diagonal:
    def __init__(self, diagonal: Array, l2: Array) -> None:
        total = diagonal + l2
        self.inverse = 1 / np.where(total > 0, total, total.max() or 1)

    def solve(self, values: Array) -> Array:
        solution: Array = self.inverse * values
        return solution


class Kronecker:
    """Approximates the Hessian as if all rows had the same class-by-class one, up to a factor."""

    def __init__(self, by_feature: Array, by_class: Array, l2: Array) -> None:
        strengths, self.classes = eigh(by_class / np.trace(by_class))
        strengths[0] = strengths[-1]  # the loss ignores what is added to all classes alike
        diagonal = by_feature.diagonal() * (1 + 1e-5) + l2
        np.fill_diagonal(by_feature, np.where(diagonal > 0, diagonal, 1))
        penalised, self.features = eigh(np.diag(l2), by_feature, overwrite_b=True)
        self.eigenvalues = np.outer(strengths.clip(1e-9), (1 - penalised).clip(0)) + penalised

    def solve(self, values: Array) -> Array:
        rotated = self.classes.T @ values @ self.features
        solution: Array = self.classes @ (rotated / self.eigenvalues) @ self.features.T
        return solution


class LBFGS:
    preconditioner: Diagonal | Kronecker

    def __init__(self, penalty: Penalty, n_pairs: int) -> None:
        self.penalty = penalty
        self.pairs: deque[tuple[Array, Array]] = deque(maxlen=n_pairs)

    def set_hessian(self, hessian: list[Array], point: Array) -> None:
        l2 = self.penalty.l2_weights(point)
        if len(hessian) == 2:
            self.preconditioner = Kronecker(hessian[0], hessian[1], l2)
        else:
            self.preconditioner = Diagonal(hessian[0], l2)

    def is_stale(self, n_passes: int, contraction: float) -> bool:
        return n_passes.bit_count() == 1  # the curvature changes most in the first steps

    def update(self, step: Array, change: Array) -> None:
        # The pairs only steer the steps, so single precision costs the result no accuracy.
        self.pairs.append((step.astype(np.float32), change.astype(np.float32)))

    def direction(self, point: Array, gradient: Array) -> tuple[Array, Array | None]:
        if self.penalty.is_smooth:
            return -self._solve(gradient, None), None
        subgradient = self.penalty.subgradient(point, gradient)
        direction = -self._solve(subgradient, self.penalty.free(point, subgradient))
        return direction, self.penalty.orthant(point, subgradient)

    def _solve(self, values: Array, free: Array | None) -> Array:
        """The two-loop recursion, on the free entries alone."""
        places = slice(None) if free is None else np.flatnonzero(free)

        def precondition(part: Array) -> Array:
            return self.preconditioner.solve(spread(part)).ravel()[places]

        def spread(part: Array) -> Array:
            whole = np.zeros(values.shape)
            whole.ravel()[places] = part
            return whole

        pairs = [(step.ravel()[places], change.ravel()[places]) for step, change in self.pairs]
        history = [(s, y, product) for s, y in pairs if (product := float(s @ y)) > 0]
        solution, factors = values.ravel()[places].copy(), []
        for step, change, product in reversed(history):
            factors.append(step @ solution / product)
            solution -= factors[-1] * change
        solution = precondition(solution)
        if history:
            _, change, product = history[-1]
            solution *= product / (change @ precondition(change))
        for step, change, product in history:
            solution += (factors.pop() - change @ solution / product) * step
        return spread(solution)
