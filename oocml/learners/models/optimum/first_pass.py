"""The statistic of the first pass: it checks the rows, totals their weights and keeps a sample."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.sample import WeightedSample
from oocml.learners.models.optimum.storage import Storage, columns_in_use, storage_of
from oocml.sources.batches import Batch
from oocml.statistics.importance import draw
from oocml.statistics.weights import refuse_rows, weights_or_ones

_MOST_ROWS = 20_000
_LEAST_ROWS = 32


@dataclass(frozen=True)
class FirstPassOptions:
    """The options of a first pass. Its numbers are rounded, so that folds can share the work."""

    n_rows: float
    max_bytes: int
    seed: int
    weights: str | None  # the name of the field that holds the weights
    classes: tuple[Any, ...] = ()
    boosts: tuple[float, ...] = ()  # how much likelier each class is to be sampled
    y_must_be: Literal["positive", "non-negative"] | None = None


def class_boosts(counts: Array) -> tuple[float, ...]:
    """Each class's sampling factor, such that half of the sample is split equally among classes."""
    boosts = (1 + counts.mean() / counts) / 2
    return tuple((2 ** np.round(np.log2(boosts))).tolist())


class FirstPass(Statistic):
    """Rare classes, rare one-hot levels and outliers are preferred for the sample."""

    largest_group = 1024
    example: Batch = None  # the first row, which shows X's names and type
    used: Array | None = None  # for each column of wide sparse X, whether any row has it

    def __init__(self, options: FirstPassOptions) -> None:
        self.options = options
        self.totals = np.zeros(len(options.classes) or 1)  # the sum of weights in each class
        self.pieces: list[WeightedSample] = []  # none ever changes, so merging may share them

    def group(self) -> Hashable:
        return FirstPass

    def add(self, batch: FoldBatch) -> None:
        self.consume_group([self], batch)[0]()

    @classmethod
    def consume_group(cls, members: Sequence[Self], batch: FoldBatch) -> list[Callable[[], None]]:
        X = storage_of(batch)
        with np.errstate(over="ignore", invalid="ignore"):
            # The sample of wide X gives only the columns' means, so it needs no rare rows.
            rarities = np.zeros(len(batch.rows)) if X.is_wide else X.rarity()
        if X.is_wide or not np.isfinite(rarities).all():
            assert_all_finite(X.values, input_name="X")
        rarities, used = np.nan_to_num(rarities), columns_in_use(X.values) if X.is_wide else None
        return [partial(member._add, batch, X, rarities, used) for member in members]

    def _add(self, batch: FoldBatch, X: Storage, rarities: Array, used: Array | None) -> None:
        options, y = self.options, self._checked_y(batch)
        weights = weights_or_ones(batch, options.weights)
        importance = (1 + weights / (weights.mean() or 1)) / 2
        if options.classes:
            codes = np.searchsorted(options.classes, y.reshape(-1))
            self.totals += np.bincount(codes, weights, len(options.classes))
            importance *= np.array(options.boosts)[codes]
        else:
            self.totals += weights.sum()
        if self.example is None:
            self.example = batch.take(np.arange(1)).X
        if used is not None:
            self.used = used if self.used is None else self.used | used
        row_bytes = X.row_bytes + y[:1].nbytes + 16
        size = min(_MOST_ROWS, max(_LEAST_ROWS, options.max_bytes / row_bytes))
        kept, counts = draw(batch.rows, size / options.n_rows, importance, rarities, options.seed)
        features = X.take(kept).matrix()
        self.pieces.append(
            WeightedSample(batch.rows[kept], features, y[kept], weights[kept] * counts)
        )

    def _checked_y(self, batch: FoldBatch) -> Array:
        assert batch.y is not None
        if self.options.classes:
            return batch.y
        y = batch.y.astype(float)
        assert_all_finite(y, input_name="y")
        if rule := self.options.y_must_be:
            wrong = y.reshape(-1) <= 0 if rule == "positive" else y.reshape(-1) < 0
            refuse_rows(f"This model's y must be {rule}", y, wrong, batch)
        return y

    def merge(self, other: Self) -> None:
        self.totals += other.totals
        self.pieces += other.pieces
        self.example = other.example if self.example is None else self.example
        if other.used is not None:
            self.used = other.used.copy() if self.used is None else self.used | other.used

    @cached_property
    def sample(self) -> WeightedSample:
        """The whole sample, with only the `used` columns. Read it only after all merging."""
        pieces, self.pieces = self.pieces, []
        rows, X, y, weights = zip(*((p.rows, p.X, p.y, p.weights) for p in pieces), strict=True)
        is_sparse = any(sparse.issparse(each) for each in X)
        table = sparse.csr_array(sparse.vstack(X)) if is_sparse else np.vstack(X)
        table = table if self.used is None else table[:, self.used]
        return WeightedSample(
            np.concatenate(rows), table, np.concatenate(y), np.concatenate(weights)
        )

    @cached_property
    def places(self) -> Array | None:
        """The position of each used column among the used columns."""
        return None if self.used is None else np.cumsum(self.used, dtype=np.int32) - 1
