"""Steps without a whole Hessian: preconditioned L-BFGS, kept within an orthant for L1."""

from __future__ import annotations

from collections import deque

import numpy as np
from scipy.linalg import cho_solve

from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.penalty import Penalty
from oocml.learners.models.optimum.quadratic import cholesky


class Diagonal:
    """Approximates the Hessian by its diagonal, once the columns are centred by curvature."""

    def __init__(self, diagonal: Array, by_intercept: Array, l2: Array) -> None:
        total, intercept = diagonal + l2, diagonal[:, -1:] + l2[-1]
        self.means = by_intercept[:, :-1] / np.where(intercept > 0, intercept, 1)
        total[:, :-1] -= np.minimum(by_intercept[:, :-1] * self.means, 0.999 * diagonal[:, :-1])
        self.inverse = 1 / np.where(total > 0, total, total.max() or 1)

    def solve(self, values: Array) -> Array:
        solution = values.copy()
        solution[:, :-1] -= values[:, -1:] * self.means
        solution *= self.inverse
        solution[:, -1] -= np.einsum("ij,ij->i", solution[:, :-1], self.means)
        return solution


class ByClass:
    """Approximates the Hessian by a block for each class: `curvature (S + m mᵀ) + l2`.

    m is the mean of the rows that the class is unsure of, and S is their scatter about it, taken
    to be the same for all classes. `damping` adds that multiple of its diagonal to S.
    """

    def __init__(self, hessian: list[Array], penalty: Penalty, damping: float) -> None:
        products, sums, curvatures = hessian
        self.is_centred, largest = penalty.is_smooth, curvatures.max() or 1
        self.curvatures = np.maximum(curvatures, 1e-9 * largest)
        self.means = sums[:, :-1] * (sums[:, -1:] > 0) / self.curvatures  # 0 without an intercept
        scatter = products[:-1, :-1] - self.means.T @ (self.curvatures * self.means)
        margin = damping * scatter.diagonal().clip(0) + 1e-5 * products.diagonal()[:-1]
        # Classes of about equal curvature share a factor: one for each power of 8, and at most 3.
        ranks = np.minimum(np.log2(largest / self.curvatures[:, 0]) / 3, 2).round()
        self.factors = []
        for rank in np.unique(ranks):
            diagonal = margin + penalty.l2 * self.curvatures.sum() * 8**rank / largest
            factor = cholesky(scatter + np.diag(np.where(diagonal > 0, diagonal, 1)))
            self.factors.append((ranks == rank, factor.astype(np.float32)))

    def solve(self, values: Array) -> Array:
        solution = self._centred(values) / self.curvatures
        slopes = solution[:, :-1]
        slopes -= solution[:, -1:] * self.means
        for classes, factor in self.factors:
            own = slopes[classes].astype(factor.dtype).T
            slopes[classes] = cho_solve((factor, False), own, check_finite=False).T
        slopes *= self.curvatures.sum()
        solution[:, -1] -= np.einsum("ij,ij->i", slopes, self.means)
        return self._centred(solution)

    def _centred(self, values: Array) -> Array:
        """The loss ignores what is added to all classes alike, and an L2 penalty wants it 0."""
        return values - values.mean(axis=0) if self.is_centred else values


class LBFGS:
    """`damping` is for the first Hessian of several classes, and fades with each later one.

    With few rows for each coefficient, undamped steps fit the noise in directions of little
    variance, and it takes tens of passes to undo that.
    """

    preconditioner: Diagonal | ByClass

    def __init__(self, penalty: Penalty, n_pairs: int, damping: float) -> None:
        self.penalty, self.damping = penalty, damping
        self.pairs: deque[tuple[Array, Array]] = deque(maxlen=n_pairs)

    def set_hessian(self, hessian: list[Array], point: Array) -> None:
        if len(hessian) == 2:
            self.preconditioner = Diagonal(hessian[0], hessian[1], self.penalty.l2_weights(point))
        else:
            self.preconditioner = ByClass(hessian, self.penalty, self.damping)
            self.damping /= 5

    def is_stale(self, n_passes: int, contraction: float) -> bool:
        return (n_passes + 1).bit_count() == 1  # the curvature changes most in the first steps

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
        solution, factors = values.ravel()[places].astype(np.float32), []
        for step, change, product in reversed(history):
            factors.append(step @ solution / product)
            solution -= factors[-1] * change
        solution = precondition(solution).astype(np.float32)
        if history:
            _, change, product = history[-1]
            solution *= product / float(change @ precondition(change))
        for step, change, product in history:
            solution += (factors.pop() - change @ solution / product) * step
        return spread(solution)
