"""The statistic of a solver's pass: the summed loss, its gradient and sometimes its Hessian."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from oocml.learners.models.optimum import hessians
from oocml.learners.models.optimum.hessians import Form
from oocml.learners.models.optimum.losses import Array, Loss, Multinomial
from oocml.learners.models.optimum.matrix import DesignMatrix
from oocml.learners.models.optimum.targets import Target
from oocml.statistics.importance import draw, rarity

_BYTES_AT_ONCE = 1 << 20  # of the raw predictions of several models, which should stay in cache


@dataclass(frozen=True, eq=False)
class Query:
    """A model, whose raw predictions are `(X - centre) @ coef.T + intercept`."""

    loss: Loss
    target: Target
    coef: Array
    intercept: Array
    centre: Array
    centred: Array  # the columns where `centre` is not zero
    dtype: type  # of the products
    form: Form | None = None  # of the Hessian, if one is wanted
    rate: float = 1.0  # the share of the rows that the Hessian is estimated from
    seed: int = 0


class Derivatives:
    """The last axis of `gradient` has the columns and then the intercept."""

    def __init__(self, query: Query) -> None:
        self.query, self.loss = query, 0.0
        self.gradient: Array | None = None
        self.hessian: list[Array] = []
        self._columns: Array | slice = slice(None)  # a wide batch has sums for few of them

    def group(self) -> Hashable:
        return Derivatives, self.query.loss, self.query.dtype

    def add(self, batch: Any) -> None:
        self.consume_group([self], batch)

    @classmethod
    def consume_group(cls, members: Sequence[Self], batch: Any) -> None:
        first = members[0].query
        centred = np.concatenate([member.query.centred for member in members])
        X = DesignMatrix(batch.X, first.dtype, centred)
        shared = _SharedBatch(X, batch)
        size = first.loss.n_outputs * max(X.X.shape) * X.X.dtype.itemsize
        count = max(1, _BYTES_AT_ONCE // size)
        with np.errstate(over="ignore", invalid="ignore"):  # the solver then takes a shorter step
            for start in range(0, len(members), count):
                some = members[start : start + count]
                results = shared.derivatives([member.query for member in some])
                for member, (loss, gradient, hessian) in zip(some, results, strict=True):
                    member._include(loss, gradient, hessian, X.columns, owned=True)

    def merge(self, other: Self) -> None:
        if other.gradient is not None:
            self._include(other.loss, other.gradient, other.hessian, other._columns, owned=False)

    def result(self) -> tuple[float, Array, list[Array]]:
        self._widen()
        assert self.gradient is not None
        return self.loss, self.gradient, self.hessian

    def _include(
        self, loss: float, gradient: Array, hessian: list[Array], columns: Any, *, owned: bool
    ) -> None:
        self.loss += loss
        if self.gradient is None:
            arrays = [each if owned else each.copy() for each in (gradient, *hessian)]
            self.gradient, *self.hessian = arrays
            self._columns = columns
            return
        self._widen()
        places = columns if isinstance(columns, slice) else np.append(columns, -1)
        for total, sums in zip([self.gradient, *self.hessian], [gradient, *hessian], strict=True):
            total[:, places] += sums

    def _widen(self) -> None:
        if self.gradient is None or isinstance(self._columns, slice):
            return
        arrays = [self.gradient, *self.hessian]
        wide = [np.zeros((len(each), len(self.query.centre) + 1)) for each in arrays]
        for total, sums in zip(wide, arrays, strict=True):
            total[:, np.append(self._columns, -1)] = sums
        (self.gradient, *self.hessian), self._columns = wide, slice(None)


class _SharedBatch:
    """A batch, with what several models need of it computed once."""

    def __init__(self, X: DesignMatrix, batch: Any) -> None:
        self.X, self.batch = X, batch
        self.encoded: dict[Target, tuple[Array, Array | None]] = {}
        self.rarity = cache(lambda: rarity(X.X))

    def derivatives(self, queries: list[Query]) -> list[tuple[float, Array, list[Array]]]:
        X, columns = self.X, self.X.columns
        centres = np.array([query.centre[columns] for query in queries])
        raw = X.matvec(
            np.array([query.coef[:, columns] for query in queries]),
            np.array([query.intercept for query in queries]),
            centres,
        )
        hessians = [
            self._hessian(query, raw[number], centres[number]) if query.form else []
            for number, query in enumerate(queries)
        ]
        y, weights = self._stacked([query.target for query in queries])
        losses, gradients = queries[0].loss.with_gradient(raw, y)
        if weights is not None:
            losses *= weights
            gradients *= weights
        totals = losses.sum(axis=(1, 2)).tolist()
        return list(zip(totals, X.transpose_matvec(gradients, centres), hessians, strict=True))

    def _encode(self, target: Target) -> tuple[Array, Array | None]:
        if target not in self.encoded:
            y, weights = target.encode(self.batch.y, self.batch.weights)
            weights = None if weights is None else weights.astype(self.X.dtype)
            self.encoded[target] = y.astype(self.X.dtype), weights
        return self.encoded[target]

    def _stacked(self, targets: list[Target]) -> tuple[Array, Array | None]:
        if targets.count(targets[0]) == len(targets):
            return self._encode(targets[0])
        pairs = [self._encode(target) for target in targets]
        ones = np.ones(len(self.batch.y), self.X.dtype)
        weights = np.array([ones if each is None else each for _, each in pairs])
        return np.array([y for y, _ in pairs]), weights[:, None]

    def _hessian(self, query: Query, raw: Array, centre: Array) -> list[Array]:
        y, weights = self._encode(query.target)
        weights = np.ones(raw.shape[1]) if weights is None else weights
        curvature = query.loss.curvature(raw, y)
        if query.form is Form.DIAGONAL:
            return [self.X.sandwich_diagonal(curvature * weights, centre)]
        rows, trace = np.arange(len(weights)), curvature.sum(axis=0) * weights
        if query.rate < 1 and trace.any():
            importance = trace / trace.mean()
            rows, counts = draw(self.batch.rows, query.rate, importance, self.rarity(), query.seed)
            raw, curvature, weights = raw[:, rows], curvature[:, rows], weights[rows] * counts
        if not isinstance(query.loss, Multinomial):
            return hessians.full(self.X, centre, rows, curvature * weights, None)
        coupling = query.loss.probabilities(raw) * np.sqrt(weights)
        form = hessians.full if query.form is Form.FULL else hessians.kronecker
        return form(self.X, centre, rows, curvature * weights, coupling)
