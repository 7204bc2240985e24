"""The elastic-net penalty, and the orthants within which it is smooth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oocml.learners.models.optimum.losses import Array


@dataclass(frozen=True)
class Penalty:
    """`l1 |w| + l2 w² / 2`, summed over a point (outputs, columns and intercept)."""

    l1: float = 0.0
    l2: float = 0.0
    on_intercept: bool = False
    positive: bool = False  # coefficients may not be negative

    @property
    def is_zero(self) -> bool:
        return not (self.l1 or self.l2)

    @property
    def is_smooth(self) -> bool:
        return not (self.l1 or self.positive)

    def covers(self, point: Array) -> Array:
        """Whether the penalty applies to each entry of the last axis."""
        covered = np.ones(point.shape[-1], bool)
        covered[-1] = self.on_intercept
        return covered

    def l2_weights(self, point: Array) -> Array:
        return self.l2 * self.covers(point)

    def l1_value(self, point: Array) -> float:
        return self.l1 and self.l1 * float(np.abs(point).sum(where=self.covers(point)))

    def value(self, point: Array) -> float:
        return self.l1_value(point) + float(np.vdot(point, self.l2_weights(point) * point)) / 2

    def subgradient(self, point: Array, gradient: Array) -> Array:
        """The least subgradient, given the gradient without the L1 term; 0 at the minimum."""
        if self.is_smooth:
            return gradient
        rising, falling = gradient + self.l1, gradient - self.l1
        at_zero = np.minimum(rising, 0) + (0 if self.positive else np.maximum(falling, 0))
        covered = np.where(point > 0, rising, np.where(point < 0, falling, at_zero))
        return np.where(self.covers(point), covered, gradient)

    def free(self, point: Array, subgradient: Array) -> Array:
        """The entries that are not held at zero."""
        free: Array = (point != 0) | (subgradient != 0) | ~self.covers(point)
        return free

    def orthant(self, point: Array, subgradient: Array) -> Array:
        """The sign that each entry must keep during a step; 0 where any will do."""
        signs: Array = np.sign(np.where(point != 0, point, -subgradient)) * self.covers(point)
        return signs


def project(point: Array, orthant: Array | None) -> Array:
    return point if orthant is None else np.where(point * orthant < 0, 0, point)
