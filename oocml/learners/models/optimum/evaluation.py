"""The loss and its derivatives on one batch, for many models in one matrix product each way."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oocml.engine.batch import FoldBatch
from oocml.learners.models.optimum import hessians
from oocml.learners.models.optimum.hessians import HessianForm
from oocml.learners.models.optimum.losses import Array, Loss, Multinomial
from oocml.learners.models.optimum.matrix import DesignMatrix
from oocml.learners.models.optimum.storage import storage_of
from oocml.learners.models.optimum.targets import Target
from oocml.statistics.importance import draw

_CACHED_BYTES = 1 << 19  # a loss sweeps over its raw predictions many times


@dataclass(frozen=True, eq=False)
class Query:
    """A model whose raw predictions are `(X - centre) @ coef.T + intercept`."""

    loss: Loss
    target: Target
    weights: str | None  # the name of the field that holds the weights
    coef: Array
    intercept: Array
    centre: Array
    used: Array | None  # for wide sparse X: whether `coef` has each column
    places: Array | None  # for wide sparse X: where in `coef` each column that is in use stands
    centred: Array  # for wide sparse X: the columns whose centre is not zero
    is_far: bool  # whether some column lies far from zero, for its spread
    dtype: np.dtype[Any]  # of the products
    form: HessianForm | None  # of the Hessian, if one is wanted
    rate: float  # the share of the rows that the Hessian is estimated from
    is_compiled: bool  # whether kernels multiply sparse X

    @cached_property
    def group(self) -> Hashable:
        """A key that is equal for queries that can be evaluated together."""
        return self.loss, self.weights, self.dtype, self.is_far, self.centred.tobytes()


class Evaluator:
    def __init__(self, batch: FoldBatch, like: Query) -> None:
        assert batch.y is not None
        storage = storage_of(batch, is_compiled=like.is_compiled)
        self.X = DesignMatrix(storage, like.dtype, like.centred, like.is_far)
        self.rows, self.y, self.weights = batch.rows, batch.y, batch.floats(like.weights)
        self.encoded: dict[Target, tuple[Array, Array | None]] = {}

    def evaluate(self, queries: list[Query]) -> list[tuple[float, list[Array], Array | None]]:
        """Each query's loss, gradient and any Hessian, and for wide X the columns they cover."""
        coef = np.array([self._for_batch(query, query.coef) for query in queries])
        centres = np.array([self._for_batch(query, query.centre) for query in queries])
        with np.errstate(over="ignore", invalid="ignore"):  # the solver then takes a shorter step
            raw = self.X.matvec(coef, np.array([query.intercept for query in queries]), centres)
            hessians = self._hessians(queries, raw, centres)
            losses, gradients = self._with_gradients(queries, raw, centres)
        return [
            (loss, *self._for_query(query, [gradient, *hessian]))
            for query, loss, gradient, hessian in zip(
                queries, losses, gradients, hessians, strict=True
            )
        ]

    def _for_batch(self, query: Query, values: Array) -> Array:
        """Rearrange values from the query's columns to the batch's."""
        if query.places is None or query.used is None:
            return values
        if self.X.columns is not None:
            return values[..., query.places[self.X.columns]]
        if query.coef.shape[1] == len(query.used):
            return values
        spread = np.zeros((*values.shape[:-1], len(query.used)))
        spread[..., query.used] = values
        return spread

    def _for_query(self, query: Query, sums: list[Array]) -> tuple[list[Array], Array | None]:
        if query.places is None or query.used is None:
            return sums, None
        if self.X.columns is not None:
            return sums, np.append(query.places[self.X.columns], np.intp(-1))
        if query.coef.shape[1] == len(query.used):
            return sums, None
        return [each.compress(np.append(query.used, True), axis=-1) for each in sums], None

    def _with_gradients(
        self, queries: list[Query], raw: Array, centres: Array
    ) -> tuple[list[float], Array]:
        y, weights = self._encode_all([query.target for query in queries])
        totals, count = list[float](), max(1, _CACHED_BYTES // raw[0].nbytes)
        for some in (slice(start, start + count) for start in range(0, len(raw), count)):
            losses, raw[some] = queries[0].loss.with_gradient(raw[some], _of_models(y, some))
            if weights is not None:
                losses *= _of_models(weights, some)
                raw[some] *= _of_models(weights, some)
            totals += losses.sum(axis=(1, 2)).tolist()
        return totals, self.X.transpose_matvec(raw, centres)

    def _encode(self, target: Target) -> tuple[Array, Array | None]:
        if target not in self.encoded:
            y, weights = target.encode(self.y, self.weights)
            weights = None if weights is None else weights.astype(self.X.dtype)
            self.encoded[target] = y.astype(self.X.dtype), weights
        return self.encoded[target]

    def _encode_all(self, targets: list[Target]) -> tuple[Array, Array | None]:
        if targets.count(targets[0]) == len(targets):
            return self._encode(targets[0])
        pairs, ones = list(map(self._encode, targets)), np.ones(len(self.y), self.X.dtype)
        weights = np.array([ones if each is None else each for _, each in pairs])
        return np.array([y for y, _ in pairs]), weights[:, None]

    @cached_property
    def _rarities(self) -> Array:
        return np.nan_to_num(self.X.X.rarity())

    def _hessians(self, queries: list[Query], raw: Array, centres: Array) -> list[list[Array]]:
        """Diagonals are products like the gradients, so the models share those too."""
        found = [
            [] if query.form in (None, HessianForm.DIAGONAL) else self._hessian(query, *own)
            for query, *own in zip(queries, raw, centres, strict=True)
        ]
        if some := [n for n, query in enumerate(queries) if query.form is HessianForm.DIAGONAL]:
            curvatures = np.array([self._curvature(queries[n], raw[n])[0] for n in some])
            diagonals = self.X.sandwich_diagonal(curvatures, centres[some])
            for number, *parts in zip(some, *diagonals, strict=True):
                found[number] = parts
        return found

    def _curvature(self, query: Query, raw: Array) -> tuple[Array, Array]:
        """Each row's weighted curvature, and its weight."""
        y, weights = self._encode(query.target)
        weights = np.ones(len(self.y), self.X.dtype) if weights is None else weights
        return query.loss.curvature(raw, y) * weights, weights

    def _hessian(self, query: Query, raw: Array, centre: Array) -> list[Array]:
        X, (curvature, weights) = self.X, self._curvature(query, raw)
        if query.rate < 1 and (trace := curvature.sum(axis=0, dtype=float)).any():
            rows, counts = draw(self.rows, query.rate, trace / trace.mean(), self._rarities, seed=0)
            X, raw, weights = X.take(rows), raw[:, rows], weights[rows] * counts
            curvature = curvature[:, rows] * counts
        if not isinstance(query.loss, Multinomial):
            return [X.sandwich(curvature[0], centre)]
        if query.form is HessianForm.BY_CLASS:
            return hessians.by_class(X, centre, curvature)
        return hessians.full(X, centre, curvature, query.loss.probabilities(raw) * np.sqrt(weights))


def _of_models(values: Array, some: slice) -> Array:
    """The values of some models, if each model has its own."""
    return values[some] if values.ndim == 3 else values
