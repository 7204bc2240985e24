"""The losses that grow only linearly with large residuals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.scales import ScaledLoss

# A large residual has no curvature, so a rare level that has only such rows would leap. It gets
# this share of the curvature of the parabola that touches the loss there.
_DAMPING = 0.01


@dataclass(frozen=True)
class Huber(ScaledLoss):
    """`s + r² / s` for a residual r up to `epsilon` times the scale s, and linear beyond."""

    epsilon: float = 1.35
    usual_bend: ClassVar[float] = 0.8  # that of normal residuals

    def with_gradient(self, raw: Array, y: Array) -> tuple[Array, Array]:
        raw -= y
        clipped = np.clip(raw / self.scale, -self.epsilon, self.epsilon)
        return self.scale * (1 - clipped**2) + 2 * clipped * raw, 2 * clipped

    def curvature(self, raw: Array, y: Array) -> Array:
        excess = np.maximum(np.abs(raw - y) / (self.epsilon * self.scale), 1)
        return np.where(excess > 1, _DAMPING / excess, 1) * (2 / self.scale)

    def by_scale(self, residuals: Array) -> tuple[Array, Array]:
        clipped = np.clip(residuals / self.scale, -self.epsilon, self.epsilon)
        is_inlier = np.abs(clipped) < self.epsilon
        return 1 - clipped**2, clipped * is_inlier * (-2 / self.scale)


@dataclass(frozen=True)
class SmoothPinball(ScaledLoss):
    """The pinball loss with `sqrt(r² + s²)` for `|r|`.

    It rises with the scale s, so the solver takes s towards 0. By convexity, s times the slope
    bounds how far the true loss then lies above its minimum.
    """

    quantile: float = 0.5

    def with_gradient(self, raw: Array, y: Array) -> tuple[Array, Array]:
        raw -= y
        size, tilt = np.sqrt(raw**2 + self.scale**2), 0.5 - self.quantile
        return size / 2 + tilt * raw, raw / size / 2 + tilt

    def curvature(self, raw: Array, y: Array) -> Array:
        squares = (raw - y) ** 2 + self.scale**2
        curvature: Array = (self.scale**2 / squares + _DAMPING) / np.sqrt(squares) / 2
        return curvature

    def by_scale(self, residuals: Array) -> tuple[Array, Array]:
        squares = residuals**2 + self.scale**2
        slope = self.scale / np.sqrt(squares) / 2
        return slope, -slope * residuals / squares
