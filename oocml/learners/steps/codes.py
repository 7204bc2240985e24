"""The output of a one-hot encoding step as numbers and codes, for a model that can use those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sklearn.preprocessing import OneHotEncoder

from oocml.engine.batch import FoldBatch, Lazy
from oocml.engine.learner import RowSize, Step
from oocml.learners.estimators import with_nested
from oocml.learners.steps.encoding import Block, NotCovered, Ones, n_entries
from oocml.learners.steps.transform import Steps, Transform
from oocml.sources.batches import Batch, Rows

_DENSEST = 0.3  # a matrix with more of its entries set is multiplied sooner by BLAS


@dataclass(frozen=True)
class NumbersAndCodes(Lazy):
    """The blocks of columns that `join` would put side by side."""

    blocks: Sequence[Block]
    join: Callable[[Sequence[Block]], Batch]

    def make(self) -> Batch:
        return self.join(self.blocks)

    def take(self, rows: Rows | slice) -> NumbersAndCodes:
        blocks = [each.take(rows) if isinstance(each, Ones) else each[rows] for each in self.blocks]
        return replace(self, blocks=blocks)


@dataclass(unsafe_hash=True)
class KeepingCodes(Step):
    """A step whose one-hot matrix is not built, unless it is dense or has over `widest` columns."""

    step: Transform
    widest: int

    def __post_init__(self) -> None:
        step = self.step
        self.name, self.threads, self.determinism = step.name, step.threads, step.determinism

    @property
    def seconds(self) -> float:
        return self.step.seconds

    @seconds.setter
    def seconds(self, seconds: float) -> None:
        self.step.seconds = seconds

    def __call__(self, X: Batch) -> Batch:
        return self.step(X)

    def apply(self, batch: FoldBatch) -> FoldBatch:
        if not (path := self.step.direct.checked_path(batch.features)) or path.dtype == object:
            return self.step.apply(batch)
        with suppress(NotCovered):
            blocks, self.row_size = path.blocks(batch.features), RowSize.EVEN
            is_coded = sum(map(n_entries, blocks)) / _DENSEST <= path.width <= self.widest
            X = NumbersAndCodes(blocks, path.join)
            return batch.with_features(X if is_coded else X.make())
        return self.step.apply(batch)


def keeping_codes(steps: Steps, widest: int) -> Steps:
    """The same steps, but if the last encodes one-hot, training rows come as `NumbersAndCodes`."""
    last = steps.training[-1] if steps.training else None
    if type(last) is Transform and OneHotEncoder in map(type, with_nested(last.transformer)):
        return Steps((*steps.training[:-1], KeepingCodes(last, widest)), steps.prediction)
    return steps
