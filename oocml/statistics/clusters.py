"""Rows in clusters: their nearest centres, and the sums that move a cluster's parameters."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.extmath import row_norms

from oocml.sources.batches import Rows, is_sparse
from oocml.statistics.columns import Matrix

Floats = NDArray[np.floating[Any]]


class Centres:
    """Points that are measured from an origin near the rows, so that distances lose no digits."""

    def __init__(self, points: Floats, origin: Floats | float = 0.0) -> None:
        self.points, self.origin = points, origin
        self.norms = row_norms(points, squared=True)
        self.columns = np.ascontiguousarray(-2 * points.T)

    def relative(self, X: Matrix) -> Matrix:
        """The rows as the other methods take them. Sparse rows need an origin of 0."""
        return X if is_sparse(X) else np.subtract(X, self.origin, order="C")

    def nearest(self, X: Matrix) -> Rows:
        squares = X @ self.columns
        squares += self.norms
        labels: Rows = squares.argmin(axis=1)
        return labels

    def squared_distances(self, X: Matrix, labels: Rows) -> Any:
        """How far each row is from the point that its label names."""
        if not is_sparse(X):
            differences = self.points.take(labels, axis=0)
            differences -= X
            return row_norms(differences, squared=True).astype(float)
        rows = np.arange(len(labels)).repeat(np.diff(X.indptr))
        entries = X.data * (X.data + self.columns[X.indices, labels[rows]])
        return (np.bincount(rows, entries, len(labels)) + self.norms[labels]).clip(0)

    def working_bytes(self, X: Matrix) -> float:
        """The memory that these methods need for each row."""
        n_values = 3 * X.nnz / X.shape[0] if is_sparse(X) else X.shape[1]
        return float(self.points.itemsize * (len(self.points) + 2 * n_values))


def sums_by_label(X: Matrix, labels: Rows, n_labels: int, weights: Floats) -> Matrix:
    """The weighted sum of the rows that have each label. It is sparse if X is."""
    entries = weights.astype(X.dtype), labels, np.arange(len(labels) + 1)
    members = sparse.csc_array(entries, shape=(n_labels, len(labels)))
    return ((members.tocsr() if is_sparse(X) else members) @ X).astype(float)
