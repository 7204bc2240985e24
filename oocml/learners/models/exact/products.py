"""The cross-products that the candidates on one fold share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from oocml.engine.learner import Learner, Reader, Request, Sharing, Stage, Step, Together
from oocml.engine.statistic import Accumulator, S
from oocml.learners.base import FitContext
from oocml.learners.estimators import ByValue
from oocml.learners.fold import RunContext, TrainingFold
from oocml.learners.models.exact.least_squares import Factored, LeastSquares
from oocml.learners.transformers.stateless import Peek
from oocml.sources.batches import Batch
from oocml.splitting.parts import smallest_parts
from oocml.splitting.rowsets import RowSet
from oocml.statistics.columns import as_matrix
from oocml.statistics.cross_products import CrossProducts, QRFactor, TargetCoding

_LEAST_LIMIT = 256_000_000  # the matrices of all folds may take this, or the run's memory if more
_WORKING_MATRICES = 12  # held for the current batches, or by a solver


def matrix_bytes(run: RunContext, width: int, n_inner_folds: int) -> int:
    """The memory that all folds take for the products of so many columns with each other.

    Products with separate targets are left out. They are the size of the coefficients, of which
    any other way of fitting holds more copies.
    """
    return 8 * width**2 * (run.n_folds * (2 + 3 * n_inner_folds) + _WORKING_MATRICES)


def most_matrix_bytes(run: RunContext) -> int:
    return max(_LEAST_LIMIT, run.budget.memory)


class FoldProducts(Learner):
    """Gathers the cross-products of a fold, and of its inner folds. Wait for `peek` first."""

    def __init__(self, context: FitContext, coding: TargetCoding, cv: Any) -> None:
        fold, steps = context.fold, context.before.training
        self.coding, self.peek, self.run = coding, Peek(None, context), fold.run
        self.inner = [] if cv is None else fold.split(cv, stratify=False)
        self.examples: dict[Step | None, Batch] = {}
        are_equal = all(step.sharing is not Sharing.NOTHING for step in steps)
        is_shared = are_equal and coding.class_weights is None

        # The sets of rows whose problems can be asked for, each as a union of parts.
        self.parts_of = _outer_parts(fold, self.inner, is_shared=is_shared)
        self.outer_rows = list(self.parts_of)
        for train, test in self.inner:
            self.parts_of |= {train.rows: train.parts, test: [test]}

        self.requests = [
            Request(Stage.STATISTICS, part, steps, context.fields)
            for part in dict.fromkeys(chain.from_iterable(self.parts_of.values()))
        ]
        self.kept_parts = fold.partition if is_shared else []
        self.accumulators = self._gather(partial(CrossProducts, coding))
        self.factors: dict[RowSet, Accumulator[QRFactor]] = {}
        self.waiting = list(self.accumulators.values())

    def _gather(self, make: partial[S]) -> dict[RowSet, Accumulator[S]]:
        found = {request.rows: Accumulator(make, request) for request in self.requests}
        for part in filter(found.__contains__, self.kept_parts):
            found[part] = self.run.accumulators.setdefault(found[part].key, found[part])
        return found

    @cached_property
    def factoring(self) -> Learner:
        """The second pass, which gathers QR factors for models that need more correct digits."""
        self.factors = self._gather(partial(QRFactor, self.coding))
        return Together(self.factors.values())

    @classmethod
    def shared(cls, context: FitContext, coding: TargetCoding, cv: Any) -> FoldProducts:
        key = coding, context.before, ByValue.of(cv).digest
        return context.fold.shared(key, cls, context, coding, cv)

    @cached_property
    def n_features(self) -> int:
        return int(as_matrix(self.peek.X).shape[1])

    @property
    def bytes_needed(self) -> int:
        n_joint = len(self.coding.classes or ()) if self.coding.is_joint else 0
        return matrix_bytes(self.run, self.n_features + n_joint, len(self.inner))

    @property
    def is_too_wide(self) -> bool:
        return self.bytes_needed > most_matrix_bytes(self.run)

    def example(self, scaler: Step | None) -> Batch:
        """A few rows of X as a model after this scaler would get them."""
        if scaler not in self.examples:
            self.examples[scaler] = self.peek.X if scaler is None else scaler(self.peek.X)
        return self.examples[scaler]

    def problem(self, rows: RowSet) -> LeastSquares:
        merged = CrossProducts(self.coding)
        for part in self.parts_of[rows]:
            merged.merge(self.accumulators[part].statistic)
        weight, origin, mean, scatter, target_squares = merged.scatter
        return LeastSquares(merged.n_rows, weight, origin + mean, scatter, target_squares)

    def factored(self, rows: RowSet) -> LeastSquares:
        merged = QRFactor(self.coding)
        for part in self.parts_of[rows]:
            merged.merge(self.factors[part].statistic)
        mean, root, d = merged.origin + merged.mean, merged.whole_root, self.n_features
        scatter, target_squares = root.T @ root[:, :d], np.square(root[:, d:]).sum(axis=0)
        return Factored(merged.n_rows, merged.weight, mean, scatter, target_squares, root=root)

    def time_spent(self) -> float:
        readers: list[Reader] = [*self.accumulators.values(), *self.factors.values()]
        return sum(each.seconds for each in readers)


def _outer_parts(
    fold: TrainingFold, inner: Sequence[tuple[TrainingFold, RowSet]], *, is_shared: bool
) -> dict[RowSet, Sequence[RowSet]]:
    """Map the training rows to their parts, and the test rows too if other folds gather them."""
    if is_shared and fold.partition and not fold.is_fold:
        return {fold.rows: fold.partition}
    if is_shared and fold.partition:
        return {fold.rows: fold.parts, fold.partition[-1]: fold.partition[-1:]}
    tests = [test for _, test in inner]
    if inner and smallest_parts(inner[0][0].parts) == tests[1:]:  # each row is tested once
        return {fold.rows: [tests[0], *inner[0][0].parts]}
    return {fold.rows: fold.parts if is_shared else [fold.rows]}
