"""Steps that give a meta-estimator's member another y."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Sharing, Step, TargetStep, Threads
from oocml.learners.steps.rowwise import with_probes
from oocml.sources.batches import Batch, to_numpy


@dataclass(unsafe_hash=True)
class OneOutput(TargetStep):
    column: int

    def convert_y(self, y: Batch) -> NDArray[Any]:
        return np.ascontiguousarray(to_numpy(y)[:, self.column])


@dataclass(unsafe_hash=True)
class OneClass(TargetStep):
    label: Any

    def convert_y(self, y: Batch) -> NDArray[Any]:
        is_own: NDArray[Any] = to_numpy(y).ravel() == self.label
        return is_own.astype(np.int64)


@dataclass(unsafe_hash=True)
class ClassNumbers(TargetStep):
    """Gives each label's position in `classes`. Other labels occur only outside training."""

    classes: tuple[Any, ...]

    def convert_y(self, y: Batch) -> NDArray[Any]:
        return np.asarray(pd.Index(self.classes).get_indexer(to_numpy(y).ravel()).clip(0))


class TransformedTarget(TargetStep):
    sharing, threads = Sharing.NOTHING, Threads.ONE_AT_A_TIME

    def __init__(self, transformer: Any) -> None:
        self.transformer = with_probes(transformer)

    def convert_y(self, y: Batch) -> NDArray[Any]:
        y = to_numpy(y)
        if not len(y):  # an empty y only asks for the type of the output
            return np.empty(y.shape)
        changed = to_numpy(self.transformer.transform(y.reshape(len(y), -1).copy()))
        return changed[:, 0] if y.ndim == 1 and changed.shape[1:] == (1,) else changed


@dataclass(unsafe_hash=True)
class TargetAsFeatures(Step):
    """Puts y in the place of X, so that a transformer of y is fitted like any other."""

    name = "y as a table"
    reads_X = False
    sharing = Sharing.STATISTICS

    def apply(self, batch: FoldBatch) -> FoldBatch:
        assert batch.y is not None
        return batch.with_features(batch.y.reshape(len(batch.rows), -1))
