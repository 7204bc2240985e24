"""Steps that give a training row another output than `transform` would."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Step, Threads
from oocml.sources.batches import Batch, Rows, concat, duplicate, is_sparse, take


class ForTrainingRows(Step):
    """A step whose `apply` finds training rows by number. Called on X, it treats rows as new."""

    def __init__(self, for_new_rows: Step) -> None:
        self.for_new_rows, self.name = for_new_rows, for_new_rows.name

    def __call__(self, X: Batch) -> Batch:
        return self.for_new_rows(X)


class TrainingOutput:
    """What these steps give a next one for the training rows with these numbers."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps, self.__name__ = steps, steps[-1].name

    def __call__(self, X: Batch, rows: Rows) -> Batch:
        batch = FoldBatch(rows, X, None, {})
        for step in self.steps:
            batch = step.apply(batch)
        return batch.X


class KeptOutput(ForTrainingRows):
    """Looks up what a transformer's `fit_transform` gave. Rows outside its sample count as new."""

    def __init__(self, for_new_rows: Step, rows: Rows, output: Batch) -> None:
        super().__init__(for_new_rows)
        self.rows, self.places, self.output = *np.unique(rows, return_index=True), output

    def apply(self, batch: FoldBatch) -> FoldBatch:
        found = self.rows.searchsorted(batch.rows).clip(max=len(self.rows) - 1)
        is_new = self.rows[found] != batch.rows
        output = take(self.output, self.places[found[~is_new]])
        if is_new.any():
            both = concat([output, self.for_new_rows(take(batch.X, np.flatnonzero(is_new)))])
            output = take(both, is_new.argsort(kind="stable").argsort())
        return batch.with_features(np.asarray(output) if isinstance(output, np.memmap) else output)


class JoinedBranches(ForTrainingRows):
    """A `ColumnTransformer` or `FeatureUnion` with branches that treat training rows specially."""

    threads = Threads.ONE_AT_A_TIME

    def __init__(
        self, for_new_rows: Step, joined: Any, branches: Mapping[str, Sequence[Step]]
    ) -> None:
        super().__init__(for_new_rows)
        self.joined, self.branches = joined, branches

    def apply(self, batch: FoldBatch) -> FoldBatch:
        joined = copy.copy(self.joined)
        attribute = "transformers_" if hasattr(joined, "transformers_") else "transformer_list"
        vars(joined)[attribute] = [
            (name, self._done(name, each, batch) if name in self.branches else each, *columns)
            for name, each, *columns in getattr(joined, attribute)
        ]
        X = joined.transform(duplicate(batch.X))
        return batch.with_features(X.tocsr() if is_sparse(X) else X)

    def _done(self, name: str, transformer: Any, batch: FoldBatch) -> _WithOutput:
        for step in self.branches[name]:
            batch = step.apply(batch)
        done = _WithOutput(transformer)
        done.output = batch.X
        return done


class _WithOutput(FrozenEstimator):
    output: Batch = None

    def transform(self, X: Batch) -> Batch:
        return self.output
