"""The means and variances of columns, in a form that can be merged."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_EPSILON = np.finfo(float).eps


@dataclass(frozen=True)
class Moments:
    """For each column. One without values has zeros."""

    count: NDArray[Any]
    mean: NDArray[np.float64]
    squares: NDArray[np.float64]  # the sum of squared deviations from the mean

    @classmethod
    def of_scaler(cls, scaler: Any) -> Moments:
        count = np.full(scaler.n_features_in_, scaler.n_samples_seen_)
        mean, variance = (
            np.where(count > 0, 0.0 if values is None else values, 0.0)
            for values in (scaler.mean_, scaler.var_)
        )
        return cls(count, mean, variance * count)

    def merged(self, other: Moments) -> Moments:
        """By the pairwise update of Chan, Golub and LeVeque."""
        count = self.count + other.count
        shift, share = other.mean - self.mean, other.count / np.maximum(count, 1, dtype=float)
        between = shift * self.count * share * shift
        return Moments(count, self.mean + shift * share, self.squares + other.squares + between)

    def store_in(self, scaler: Any) -> None:
        """Set a `StandardScaler` that has had a batch, as fitting on all these rows would."""
        count = self.count
        scaler.n_samples_seen_ = count[0] if (count == count[0]).all() else count
        if scaler.mean_ is not None:
            scaler.mean_ = self.mean
        if scaler.var_ is not None:
            scaler.var_ = variance = self.squares / np.maximum(count, 1)
            noise = count * _EPSILON * variance + (count * self.mean * _EPSILON) ** 2
            scaler.scale_ = np.where(variance <= noise, 1.0, np.sqrt(variance))
