"""The cross-products of features and targets, or their QR factor, for least squares."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import assert_all_finite

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.sources.batches import to_numpy
from oocml.statistics.columns import as_matrix
from oocml.statistics.moments import Covariance
from oocml.statistics.scatter import Floats, Scatter, scatter_of

_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class TargetCoding:
    """How a batch gives its targets and weights.

    A class is a column of 1 and -1. Of two classes, only the second has a column.
    """

    weights: str | None = None  # the name of a field
    classes: tuple[Any, ...] | None = None  # sorted
    class_weights: tuple[float, ...] | None = None

    def __call__(self, batch: FoldBatch) -> tuple[Floats, Floats | None]:
        assert batch.y is not None
        y, weights = batch.y.reshape(len(batch.rows), -1), checked_weights(batch, self.weights)
        if self.classes is None:
            targets = y.astype(np.float64)
            if not np.isfinite(targets).all():
                assert_all_finite(targets, input_name="y")
            return targets, weights
        if y.shape[1] > 1:  # a column for each label
            return np.where(y != 0, 1.0, -1.0), weights
        codes = np.searchsorted(self.classes, y[:, 0])
        if self.class_weights is not None:
            weights = np.take(self.class_weights, codes) * (1 if weights is None else weights)
        columns = [1] if len(self.classes) == 2 else np.arange(len(self.classes))
        return np.where(codes[:, None] == columns, 1.0, -1.0), weights


def checked_weights(batch: FoldBatch, field: str | None) -> Floats | None:
    weights = batch.floats(field)
    if weights is not None and not 0 <= weights.min() <= weights.max() < np.inf:
        assert_all_finite(weights, input_name="sample_weight")
        raise ValueError(
            f"This model needs weights of 0 or more; got {weights.min()}. Correct sample_weight, "
            "or drop such rows with view.filter."
        )
    return weights


class CrossProducts(Statistic):
    """The weighted `covariance` of the columns [X, targets], as measured from `origin`."""

    def __init__(self, coding: TargetCoding) -> None:
        self.coding, self.covariance, self.n_rows = coding, Covariance(), 0
        self.origin: Any = 0.0

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return float(2 * self.coding(few_rows)[0][0].nbytes)

    def add(self, batch: FoldBatch) -> None:
        X, (targets, weights) = as_matrix(batch.X), self.coding(batch)
        scatter = scatter_of([X, targets], weights)
        if not np.isfinite(scatter.squares.diagonal()).all():
            assert_all_finite(X, input_name="X")
            raise ValueError("The squares of X or y are too large for float64. Scale them down.")
        self._update(len(targets), scatter)

    def merge(self, other: Self) -> None:
        theirs = other.covariance
        self._update(other.n_rows, Scatter(theirs.count, other.origin, theirs.mean, theirs.squares))

    def _update(self, n_rows: int, other: Scatter) -> None:
        if not self.covariance.count:
            self.origin = np.copy(other.origin)
        self.covariance.update(other.weight, other.origin - self.origin + other.mean, other.squares)
        self.n_rows += n_rows


class QRFactor(Statistic):
    """The R of the centred and weighted columns [X, targets], so `root.T @ root` is their scatter.

    Cross-products square the condition number and this does not, but it takes longer.
    """

    def __init__(self, coding: TargetCoding) -> None:
        self.coding, self.n_rows, self.weight = coding, 0, 0.0
        self.origin: Any = 0.0
        self.mean: Any = 0.0  # relative to the origin
        self.root: Floats = np.zeros((0, 0))

    def add(self, batch: FoldBatch) -> None:
        X, (targets, weights) = as_matrix(batch.X), self.coding(batch)
        weights = np.ones(len(targets)) if weights is None else weights
        size = max(_BLOCK_ROWS, X.shape[1])
        for rows in (slice(start, start + size) for start in range(0, len(targets), size)):
            if weight := weights[rows].sum():
                block = np.hstack([to_numpy(X[rows]), targets[rows]])
                block -= (origin := block[weights[rows].argmax()].copy())
                block -= (mean := weights[rows] @ block / weight)
                block *= np.sqrt(weights[rows, None])
                self._update(weight, origin, mean, block)
        self.n_rows += len(targets)

    def merge(self, other: Self) -> None:
        if other.weight:
            self._update(other.weight, other.origin, other.mean, other.root)
        self.n_rows += other.n_rows

    def _update(self, weight: float, origin: Floats, mean: Floats, root: Floats) -> None:
        if self.weight:
            shift, share = origin - self.origin + mean - self.mean, weight / (self.weight + weight)
            self.root = np.vstack([self.root, root, np.sqrt(self.weight * share) * shift])
            self.mean = self.mean + share * shift
        else:
            self.origin, self.mean, self.root = origin, mean, root
        self.weight += weight
        if len(self.root) > 1.5 * self.root.shape[1]:  # not after each of many short batches
            self.compact()

    def compact(self) -> None:
        self.root = np.asarray(np.linalg.qr(self.root, mode="r"))
