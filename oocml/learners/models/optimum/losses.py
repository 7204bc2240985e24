"""The loss of each row, as a function of its raw predictions.

Raw predictions have the axes (models, outputs, rows), and y broadcasts against them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_LEAST_MEAN = 1e-12  # keeps the logarithm finite for a class without weight


@dataclass(frozen=True)
class Loss(ABC):
    n_outputs: int = 1
    reach: ClassVar[float] = 3  # the change in a raw prediction that may alter its curvature much

    @property
    def is_convex(self) -> bool:
        return True

    @abstractmethod
    def with_gradient(self, raw: Array, y: Array) -> tuple[Array, Array]:
        """Each row's loss, on an output axis of size 1, and its gradient. May overwrite `raw`."""

    @abstractmethod
    def curvature(self, raw: Array, y: Array) -> Array:
        """The second derivative by each output, never negative."""

    def link(self, mean: Array) -> Array:
        """The best constant raw prediction for this mean of y."""
        return mean


class Squared(Loss):
    reach = np.inf

    def with_gradient(self, raw: Array, y: Array) -> tuple[Array, Array]:
        raw -= y
        return raw * raw / 2, raw

    def curvature(self, raw: Array, y: Array) -> Array:
        return np.ones_like(raw)


class SquaredHinge(Loss):
    """The squared hinge loss, for y of -1 or 1."""

    def with_gradient(self, raw: Array, y: Array) -> tuple[Array, Array]:
        shortfall = np.maximum(1 - raw * y, 0)
        return shortfall * shortfall, shortfall * (-2 * y)

    def curvature(self, raw: Array, y: Array) -> Array:
        return np.multiply(raw * y < 1, 2, dtype=raw.dtype)


class Binomial(Loss):
    """The logistic loss, for y of -1 or 1."""

    def with_gradient(self, raw: Array, y: Array) -> tuple[Array, Array]:
        raw *= -y
        odds = np.clip(raw, -60, 60)  # what is cut off is below rounding
        np.exp(odds, out=odds)  # the odds against the true class
        total = odds + 1
        loss = np.log(total)
        np.maximum(loss, raw, out=loss)
        # Take back the rounding of `total`. np.log1p does the same, but is several times slower.
        excess = np.subtract(total, 1, out=raw)
        excess -= odds
        excess /= total
        loss -= excess
        odds /= total
        odds *= -y
        return loss, odds

    def curvature(self, raw: Array, y: Array) -> Array:
        odds = np.exp(-np.minimum(np.abs(raw), 60))
        curvature: Array = odds / (1 + odds) ** 2
        return curvature

    def link(self, mean: Array) -> Array:
        raw: Array = 2 * np.arctanh(mean.clip(_LEAST_MEAN - 1, 1 - _LEAST_MEAN))
        return raw


class Multinomial(Loss):
    """The softmax cross-entropy, for one-hot y."""

    def with_gradient(self, raw: Array, y: Array) -> tuple[Array, Array]:
        raw -= raw.max(axis=-2, keepdims=True)
        true = (raw * y).sum(axis=-2, keepdims=True)
        total = _exp(raw).sum(axis=-2, keepdims=True)
        raw /= total
        raw -= y
        return np.log(total) - true, raw

    def probabilities(self, raw: Array) -> Array:
        odds = _exp(raw - raw.max(axis=-2, keepdims=True))
        odds /= odds.sum(axis=-2, keepdims=True)
        return odds

    def curvature(self, raw: Array, y: Array) -> Array:
        curvature = self.probabilities(raw)
        curvature *= 1 - curvature
        return curvature

    def link(self, mean: Array) -> Array:
        raw: Array = np.log(np.maximum(mean, _LEAST_MEAN))
        raw -= raw.mean()
        return raw


@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the deviance with a log link, less what depends on y alone. 1 is Poisson, 2 is gamma."""

    power: float = 1.0

    @property
    def is_convex(self) -> bool:
        return 1 <= self.power <= 2

    def with_gradient(self, raw: Array, y: Array) -> tuple[Array, Array]:
        high, low = 2 - self.power, 1 - self.power
        own = np.exp(high * raw) if high else 1.0
        cross = _times(y, np.exp(low * raw)) if low else y
        loss = (own / high if high else raw) - (cross / low if low else y * raw)
        return loss, own - cross

    def curvature(self, raw: Array, y: Array) -> Array:
        high, low = 2 - self.power, 1 - self.power
        expected: Array = np.exp(high * raw)
        if not 1 < self.power <= 2:  # the observed curvature equals this or may be negative
            return expected
        observed: Array = high * expected - low * _times(y, np.exp(low * raw))
        return observed

    def link(self, mean: Array) -> Array:
        return np.log(np.where(mean > 0, mean, _LEAST_MEAN))


def _times(y: Array, factor: Array) -> Array:
    """Multiply so that a target of 0 gives 0, even where the factor has overflowed."""
    product: Array = np.multiply(y, factor, out=np.zeros_like(factor), where=y != 0)
    return product


def _exp(raw: Array) -> Array:
    """Exponentiate in place, with a floor, since arithmetic near underflow is slow."""
    np.maximum(raw, -60, out=raw)
    np.exp(raw, out=raw)
    return raw
