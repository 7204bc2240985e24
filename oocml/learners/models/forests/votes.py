"""What remains of trees that are dropped: the sum of their predictions for the rows to test."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import RowSize, Step, TargetStep
from oocml.engine.storage.scratch_arrays import empty_columns
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import Rows
from oocml.sources.staging.scratch import Scratch

_BITS = 44  # of the largest value; the other bits of an int64 leave room for half a million trees


class Votes:
    """Sums of the values of leaves, in scratch.

    They are whole multiples of a tiny `unit`. So a sum is the same however the trees were divided
    among workers, which a sum of floats would not be.
    """

    def __init__(self, table: NDArray[np.int64], unit: NDArray[Any], scratch: Scratch) -> None:
        """`table` has the rows' increasing numbers in its first column, and then their sums."""
        self.table, self.unit, self.scratch = (
            empty_columns(table.shape, np.int64, scratch),
            unit,
            scratch,
        )
        self.table[:] = table

    def __reduce__(self) -> tuple[Any, ...]:
        return Votes, (self.table, self.unit, self.scratch)

    @classmethod
    def empty(cls, rows: Rows, largest: NDArray[Any], scratch: Scratch) -> Votes:
        """`largest` has the shape of a leaf's value, and bounds the size of each entry."""
        unit = 2.0 ** (np.frexp(largest)[1] - _BITS)
        votes = cls(np.broadcast_to(np.int64(0), (len(rows), 1 + unit.size)), unit, scratch)
        votes.table[:, 0] = rows
        return votes

    def add(self, values: NDArray[Any], leaves: Rows) -> None:
        """Add a tree, given the values of its nodes and the leaf of each row."""
        for column, place in enumerate(np.ndindex(self.unit.shape), 1):
            whole = np.rint(values[:, *place] / self.unit[place]).astype(np.int64)
            self.table[:, column] += whole[leaves]

    def merge(self, other: Votes) -> None:
        self.table[:, 1:] += other.table[:, 1:]

    def sums(self, rows: Rows) -> NDArray[Any]:
        found = self.table[self.table[:, 0].searchsorted(rows), 1:]
        sums: NDArray[Any] = found.reshape(-1, *self.unit.shape) * self.unit
        return sums


def from_votes(forest: Any, votes: Votes, before: tuple[Step, ...]) -> Fitted:
    """A forest without trees, which answers for the rows that they voted on. It reads no X."""
    steps = [step for step in before if isinstance(step, TargetStep)]
    model = (_Classifier if is_classifier(forest) else _Regressor)(forest)
    return Fitted(forest, (*steps, _MeanVotes(votes, forest.n_estimators)), model, False, before)


class _MeanVotes(Step):
    name = "the votes of the trees"
    reads_X, row_size = False, RowSize.PREDICTED

    def __init__(self, votes: Votes, n_trees: int) -> None:
        self.votes, self.n_trees = votes, n_trees

    def apply(self, batch: FoldBatch) -> FoldBatch:
        return batch.with_features(self.votes.sums(batch.rows) / self.n_trees)


class _Regressor:
    def __init__(self, forest: Any) -> None:
        self.n_outputs_ = forest.n_outputs_

    def predict(self, means: NDArray[Any]) -> Any:
        return means[:, 0, 0] if self.n_outputs_ == 1 else means[..., 0]


class _Classifier:
    def __init__(self, forest: Any) -> None:
        self.kind, self.n_outputs_, self.classes_ = type(forest), forest.n_outputs_, forest.classes_

    def predict_proba(self, means: NDArray[Any]) -> Any:
        if self.n_outputs_ == 1:
            return means[:, 0]
        return [means[:, number, : len(each)] for number, each in enumerate(self.classes_)]

    # The forest's own methods derive these two from `predict_proba`.
    def predict(self, means: NDArray[Any]) -> Any:
        return self.kind.predict(self, means)

    def predict_log_proba(self, means: NDArray[Any]) -> Any:
        return self.kind.predict_log_proba(self, means)
