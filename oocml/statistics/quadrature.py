"""A few weighted points for each column, on which a smooth function has the same sum as on all."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oocml.statistics.columns import Accepts, ColumnStatistic, Matrix


def logarithms(values: Any, *, signed: bool) -> Any:
    """log(x); or, if `signed`, log(1 + |x|) with the sign of x."""
    values = np.asarray(values, np.float64)
    return np.copysign(np.log1p(np.abs(values)), values) if signed else np.log(values)


class LogQuadrature(ColumnStatistic):
    """Cuts the `logarithms` of each column into equal bins, and keeps four moments of each bin.

    Two points can match those moments, so the error falls with the fourth power of a bin's width.
    """

    sums: Any = 0.0  # columns × powers × bins, about the bins' centres and in units of their width

    def __init__(
        self, signed: bool, least: tuple[float, ...], most: tuple[float, ...], n_bins: int
    ) -> None:
        super().__init__(Accepts())
        self.signed, self.n_bins = signed, n_bins
        self.low, self.high = logarithms([least, most], signed=signed)
        self.width = np.where(self.high > self.low, (self.high - self.low) / (n_bins - 2), 1)
        # Edges are multiples of the width, since a function may change its formula at 0.
        self.first = np.floor(self.low / self.width)

    def add_matrix(self, X: Matrix, weights: NDArray[Any] | None = None) -> None:
        sums = np.empty((X.shape[1], 4, self.n_bins))
        for column, values in enumerate(X.T):
            logs = logarithms(values[~np.isnan(values)], signed=self.signed)
            places = logs / self.width[column] - self.first[column]
            bins = places.astype(np.intp).clip(0, self.n_bins - 1)
            offsets = places - bins - 0.5
            for power, terms in enumerate([None, offsets, offsets**2, offsets**2 * offsets]):
                sums[column, power] = np.bincount(bins, terms, self.n_bins)
        self.sums = self.sums + sums

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.sums = self.sums + other.sums

    def points(self, column: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """The logarithms and the weights that stand for a column: Gauss's rule for each bin."""
        (bins,) = self.sums[column, 0].nonzero()
        count = self.sums[column, 0, bins]
        mean, second, third = self.sums[column][1:, bins] / count
        variance = (second - mean**2).clip(1e-30)
        # The limits only keep rounding from moving the points of a bin of equal values.
        shift = ((third - 3 * mean * variance - mean**3) / (2 * variance)).clip(-1, 1)
        radius = np.sqrt(shift**2 + variance)
        places = self.first[column] + bins + 0.5 + mean + shift + np.array([-radius, radius])
        weights = count / 2 * (1 + np.array([shift, -shift]) / radius)
        logs = (places * self.width[column]).clip(self.low[column], self.high[column])
        return logs.ravel(), weights.ravel()
