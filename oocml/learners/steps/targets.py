"""Steps that give a meta-estimator's member another y."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Step
from oocml.learners.steps.rowwise import with_probes
from oocml.sources.batches import Batch, to_numpy


class TargetChange(Step):
    name = "a change of y"
    changes_y = is_lazy = is_thread_safe = in_all_folds = True

    def __call__(self, X: Batch) -> Batch:
        return X

    def apply(self, batch: FoldBatch) -> FoldBatch:
        if batch.y is None:
            return batch
        y = self.convert_y(batch.y)
        return replace(batch, y=y, fields={**batch.fields, "y": y})


@dataclass(unsafe_hash=True)
class OneOutput(TargetChange):
    column: int

    def convert_y(self, y: Batch) -> NDArray[Any]:
        return np.ascontiguousarray(to_numpy(y)[:, self.column])


@dataclass(unsafe_hash=True)
class OneClass(TargetChange):
    label: Any

    def convert_y(self, y: Batch) -> NDArray[Any]:
        is_own: NDArray[Any] = to_numpy(y).ravel() == self.label
        return is_own.astype(np.int64)


@dataclass(unsafe_hash=True)
class ClassNumbers(TargetChange):
    """Each label's place among those of the training rows. Any other label is never trained on."""

    classes: tuple[Any, ...]

    def convert_y(self, y: Batch) -> NDArray[Any]:
        return np.asarray(pd.Index(self.classes).get_indexer(to_numpy(y).ravel()).clip(0))


class TransformedTarget(TargetChange):
    in_all_folds = is_thread_safe = False

    def __init__(self, transformer: Any) -> None:
        self.transformer = with_probes(transformer)

    def convert_y(self, y: Batch) -> NDArray[Any]:
        y = to_numpy(y)
        if not len(y):  # for its type alone
            return np.empty(y.shape)
        changed = to_numpy(self.transformer.transform(y.reshape(len(y), -1).copy()))
        return changed[:, 0] if y.ndim == 1 and changed.shape[1:] == (1,) else changed


@dataclass(unsafe_hash=True)
class TargetAsFeatures(Step):
    """So that a transformer of y is fitted as one of X would be."""

    name = "y as a table"
    reads_X = False
    is_thread_safe = in_all_folds = True

    def apply(self, batch: FoldBatch) -> FoldBatch:
        assert batch.y is not None
        return batch.with_features(batch.y.reshape(len(batch.rows), -1))
