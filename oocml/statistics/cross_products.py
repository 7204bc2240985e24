"""The cross-products of features and targets, or their QR factor, for least squares."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.sources.batches import to_numpy
from oocml.statistics.columns import Matrix, as_matrix
from oocml.statistics.scatter import Floats, Scatter, scatter_of
from oocml.statistics.weights import checked_weights

_BLOCK_ROWS = 1024
_MOST_DENSE_CLASSES = 64


@dataclass(frozen=True)
class TargetCoding:
    """How a batch gives its targets and weights.

    A class is a column of 1 and -1. Of two classes, only the second has a column.
    """

    weights: str | None = None  # the name of a field
    classes: tuple[Any, ...] | None = None  # sorted
    class_weights: tuple[float, ...] | None = None
    is_joint: bool = False  # whether the model relates the targets, rather than fit each alone

    def __call__(self, batch: FoldBatch) -> tuple[Floats, Floats | None]:
        targets, offset, weights = self.compact(batch)
        return to_numpy(targets).astype(np.float64, copy=False) + offset, weights

    def compact(self, batch: FoldBatch) -> tuple[Matrix, float, Floats | None]:
        """The targets as a matrix and a number to add to it, and the weights.

        That matrix is sparse if there are many classes.
        """
        assert batch.y is not None
        y, weights = batch.y.reshape(len(batch.rows), -1), checked_weights(batch, self.weights)
        if self.classes is None:
            targets = y if y.dtype.kind == "f" else y.astype(np.float64)
            if not np.isfinite(targets).all():
                assert_all_finite(targets, input_name="y")
            return targets, 0, weights
        if y.shape[1] > 1:  # a column for each label
            return 2.0 * (y != 0), -1, weights
        codes, n, n_classes = np.searchsorted(self.classes, y[:, 0]), len(y), len(self.classes)
        if self.class_weights is not None:
            weights = np.take(self.class_weights, codes) * (1 if weights is None else weights)
        if n_classes > _MOST_DENSE_CLASSES:
            entries = np.full(n, 2.0), codes, np.arange(n + 1)
            return sparse.csr_array(entries, shape=(n, n_classes)), -1, weights
        columns = [1] if n_classes == 2 else np.arange(n_classes)
        return 2.0 * (codes[:, None] == columns), -1, weights


class CrossProducts(Statistic):
    """The weighted `scatter` of the columns [X, targets]."""

    scatter: Scatter  # once there are rows

    def __init__(self, coding: TargetCoding) -> None:
        self.coding, self.n_rows = coding, 0

    def working_bytes(self, few_rows: FoldBatch) -> float:
        targets = self.coding.compact(few_rows)[0]
        return 16.0 * (1 if sparse.issparse(targets) else targets.shape[1])

    def add(self, batch: FoldBatch) -> None:
        X, (targets, offset, weights) = as_matrix(batch.X), self.coding.compact(batch)
        found = scatter_of(X, weights, targets)
        if not np.isfinite(found.squares.trace() + found.target_squares.sum()):
            assert_all_finite(X, input_name="X")
            raise ValueError("The squares of X or y are too large for float64. Scale them down.")
        found.origin[X.shape[1] :] += offset
        self.scatter = self.scatter.merged(found) if self._has_weight else found
        self.n_rows += len(batch.rows)

    def merge(self, other: Self) -> None:
        if other.n_rows and self._has_weight:
            self.scatter = self.scatter.merged(other.scatter)
        elif other.n_rows:
            self.scatter = other.scatter._replace(squares=other.scatter.squares.copy())
        self.n_rows += other.n_rows

    @property
    def _has_weight(self) -> bool:
        return bool(self.n_rows and self.scatter.weight)


class QRFactor(Statistic):
    """The R of the centred and weighted columns [X, targets], so `root.T @ root` is their scatter.

    Cross-products square the condition number and this does not, but it takes longer.

    Where separate targets outnumber the features, the root has no rows for them. What X leaves
    `unexplained` of each is then kept as a sum of squares.
    """

    n_features = 0
    unexplained: Any = 0.0

    def __init__(self, coding: TargetCoding) -> None:
        self.coding, self.n_rows, self.weight = coding, 0, 0.0
        self.origin: Any = 0.0
        self.mean: Any = 0.0  # relative to the origin
        self.root: Floats = np.zeros((0, 0))

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return float(4 * self.coding(few_rows)[0][0].nbytes)

    def add(self, batch: FoldBatch) -> None:
        X, (targets, weights) = as_matrix(batch.X), self.coding(batch)
        weights = np.ones(len(targets)) if weights is None else weights
        self.n_features, size = X.shape[1], max(_BLOCK_ROWS, X.shape[1])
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
            self.n_features = other.n_features
            self.unexplained = self.unexplained + other.unexplained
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
        if len(self.root) > 1.5 * self._n_reduced:  # not after each of many short batches
            self.compact()

    @property
    def _n_reduced(self) -> int:
        """The number of columns that are made triangular."""
        width = self.root.shape[1]
        return width if self.coding.is_joint or width <= 2 * self.n_features else self.n_features

    def compact(self) -> None:
        X, targets = np.hsplit(self.root, [self._n_reduced])
        if not targets.size:
            self.root = np.asarray(np.linalg.qr(X, mode="r"))
            return
        basis, triangle = np.linalg.qr(X)
        explained = basis.T @ targets
        self.root = np.hstack([triangle, explained])
        self.unexplained = self.unexplained + np.square(targets - basis @ explained).sum(axis=0)

    @property
    def whole_root(self) -> Floats:
        """The root, with a last row that gives each target its whole sum of squares."""
        last = np.zeros(self.root.shape[1])
        last[self.n_features :] = np.sqrt(self.unexplained)
        return np.vstack([self.root, last]) if last.any() else self.root
