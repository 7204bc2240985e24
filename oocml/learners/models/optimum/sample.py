"""The statistic of the first pass: it checks the rows, totals their weights and keeps a sample."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from oocml.learners.models.optimum.losses import Array
from oocml.statistics.importance import draw, rarity

_MOST_ROWS = 20_000
_LEAST_ROWS = 32


class ColumnMoments(NamedTuple):
    mean: Array
    variance: Array
    deviation: Array  # the mean absolute one


@dataclass(frozen=True)
class Sample:
    """A batch whose weights make it stand for all rows."""

    rows: Array
    X: Any
    y: Array
    weights: Array

    def thinned(self, every: int) -> Sample:
        if every == 1:
            return self
        return Sample(*(each[::every].copy() for each in (self.rows, self.X, self.y, self.weights)))

    @cached_property
    def moments(self) -> ColumnMoments:
        X, weights = self.X, self.weights if self.weights.any() else np.ones(len(self.y))
        shares = weights / weights.sum()
        if not sparse.issparse(X):
            return _dense_moments(X, shares.astype(X.dtype))
        mean = shares @ X
        moments = ColumnMoments(mean, shares @ X.astype(float) ** 2 - mean**2, shares @ abs(X))
        far = np.flatnonzero(mean**2 > moments.variance)  # there the difference has lost digits
        for values, exact in zip(moments, _dense_moments(X[:, far].toarray(), shares), strict=True):
            values[far] = exact
        return moments


def _dense_moments(X: Array, shares: Array) -> ColumnMoments:
    deviations = (X - X[0]).astype(shares.dtype, copy=False)  # a constant column's mean is exact
    mean = shares @ deviations
    deviations -= mean
    absolute = shares @ np.abs(deviations, out=deviations)
    variance = shares @ np.square(deviations, out=deviations)
    return ColumnMoments(X[0] + mean.astype(float), variance.astype(float), absolute.astype(float))


class FirstPass:
    """Rare classes, rare one-hot levels and outliers are preferred for the sample.

    `boosts` is the relative chance for each of the `classes`, of which a regressor has none.
    """

    def __init__(
        self,
        n_rows: int,
        max_bytes: int,
        seed: int,
        classes: tuple[Any, ...] = (),
        boosts: tuple[float, ...] = (),
    ) -> None:
        self.n_rows, self.max_bytes, self.seed = n_rows, max_bytes, seed
        self.classes, self.boosts = classes, boosts
        self.totals = np.zeros(len(classes) or 1)  # of the weights in each class
        self.pieces: tuple[Sample, ...] = ()  # these never change, so merging may share them

    def group(self) -> Hashable:
        return FirstPass

    def add(self, batch: Any) -> None:
        self.consume_group([self], batch)

    @classmethod
    def consume_group(cls, members: Sequence[Self], batch: Any) -> None:
        X = check_array(batch.X, accept_sparse="csr", dtype=[float, np.float32], input_name="X")
        X = sparse.csr_array(X) if sparse.issparse(X) else X
        with np.errstate(over="ignore", invalid="ignore"):
            rarities = np.nan_to_num(rarity(X))
        for member in members:
            member._add(batch, X, rarities)

    def _add(self, batch: Any, X: Any, rarities: Array) -> None:
        y = batch.y
        weights = np.ones(len(y)) if batch.weights is None else batch.weights
        importance = (1 + weights / weights.mean()) / 2 if weights.any() else 1.0
        if self.classes:
            codes = np.searchsorted(self.classes, y.reshape(-1))
            self.totals += np.bincount(codes, weights, len(self.classes))
            importance = importance * np.array(self.boosts)[codes]
        else:
            self.totals += weights.sum()
        row_bytes = (12 * X.nnz if sparse.issparse(X) else X.nbytes) / len(y) + y[:1].nbytes + 16
        size = min(_MOST_ROWS, max(_LEAST_ROWS, self.max_bytes / row_bytes))
        places, counts = draw(batch.rows, size / self.n_rows, importance, rarities, self.seed)
        self.pieces += (Sample(batch.rows[places], X[places], y[places], weights[places] * counts),)

    def merge(self, other: Self) -> None:
        self.totals += other.totals
        self.pieces += other.pieces

    @cached_property
    def sample(self) -> Sample:
        """Once all is merged."""
        rows, X, y, weights = zip(*((p.rows, p.X, p.y, p.weights) for p in self.pieces), strict=True)
        is_sparse = any(sparse.issparse(each) for each in X)
        stacked = sparse.csr_array(sparse.vstack(X)) if is_sparse else np.vstack(X)
        return Sample(np.concatenate(rows), stacked, np.concatenate(y), np.concatenate(weights))


def class_boosts(counts: Array) -> tuple[float, ...]:
    """Chances that give the classes half of the sample in equal parts.

    They are rounded to powers of two, so that folds usually ask for the same sample.
    """
    boosts = (1 + counts.mean() / counts) / 2
    return tuple((2 ** np.round(np.log2(boosts))).tolist())
