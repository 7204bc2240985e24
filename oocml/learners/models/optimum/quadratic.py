"""The minimum of a quadratic model plus the L1 term, in memory."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.penalty import Penalty, project

_MOST_ACTIVE_SETS = 200


def newton_step(hessian: Array, point: Array, gradient: Array, penalty: Penalty) -> Array:
    if penalty.is_smooth:
        return -_solve(hessian, gradient, np.ones(point.shape, bool))
    return _active_set_minimum(hessian, point, gradient, penalty) - point


def _active_set_minimum(hessian: Array, point: Array, gradient: Array, penalty: Penalty) -> Array:
    """Newton steps on the entries that are free, which may bring some of them to zero."""
    gain = 0.0
    for _ in range(_MOST_ACTIVE_SETS):
        subgradient = penalty.subgradient(point, gradient)
        free, orthant = penalty.free(point, subgradient), penalty.orthant(point, subgradient)
        direction = -_solve(hessian, subgradient, free)
        while (backward := (point == 0) & (direction * orthant < 0)).any():
            free &= ~backward
            direction = -_solve(hessian, subgradient, free)
        if -float(np.vdot(subgradient, direction)) <= 1e-8 * gain:
            break
        moved = _search(hessian, point, subgradient, direction, orthant)
        step = moved - point
        gain -= float(np.vdot(subgradient, step))
        point, gradient = moved, gradient + (hessian @ step.ravel()).reshape(step.shape)
    return point


def _search(
    hessian: Array, point: Array, subgradient: Array, direction: Array, orthant: Array
) -> Array:
    """Take a long step that clips entries at zero if that helps, or else stop at the first zero."""
    shrinking = direction * orthant < 0
    reach = np.divide(point, -direction, out=np.full(point.shape, np.inf), where=shrinking)
    first, length = min(1.0, reach.min()), 1.0
    while length > max(first, 1e-3):
        moved = project(point + length * direction, orthant)
        step = (moved - point).ravel()
        if step @ (subgradient.ravel() + hessian @ step / 2) < 0:
            return moved
        length /= 2
    return np.where(reach <= first, 0, point + first * direction)


def _solve(hessian: Array, values: Array, free: Array) -> Array:
    solution = np.zeros(values.shape)
    if free.any():
        matrix = hessian if free.all() else hessian[np.ix_(free.ravel(), free.ravel())]
        solution[free] = linalg.cho_solve((cholesky(matrix), False), values[free])
    return solution


def cholesky(matrix: Array) -> Array:
    """The upper factor. If rounding has made the matrix indefinite, its diagonal is raised."""
    margin = 1e-12
    while True:
        try:
            return np.asarray(linalg.cholesky(matrix))
        except linalg.LinAlgError:
            matrix = matrix + np.diag(np.abs(matrix.diagonal()) * margin + np.finfo(float).tiny)
            margin *= 10
