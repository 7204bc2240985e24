"""`StandardScaler` by compiled code, for the batches that allow it."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch, Lazy, LazyRows, float_values
from oocml.learners.steps.transform import Transform
from oocml.sources.batches import Batch, is_frame, n_rows
from oocml.statistics.columns import Table
from oocml.statistics.moments import Moments

_FEW_ROWS = 2  # prove little


class CompiledMoments(Moments):
    def add_table(self, X: Table, weights: NDArray[Any] | None = None) -> None:
        from oocml.learners.compiled.compiler import flat
        from oocml.learners.compiled.kernel import sum_deviations

        if type(X) is np.ndarray and weights is None:
            origin = X[0].astype(float)  # near enough to the mean to lose no digits that matter
            sums, squares = np.zeros((2, len(origin)))
            sum_deviations(flat(X).reshape(X.shape), origin, sums, squares)
            if np.isfinite(squares).all():
                count, shift = np.full(len(origin), len(X)), sums / len(X)
                self.update(count, origin + shift, (squares - sums * shift).clip(0))
                return
        super().add_table(X, weights)


@dataclass(frozen=True, kw_only=True)
class Scaled(LazyRows):
    """`(array[positions] - mean) / scale`, which the SGD kernel can work out row by row."""

    mean: NDArray[Any]
    scale: NDArray[Any]
    scaler: Any

    def make(self) -> Batch:
        from oocml.learners.compiled.compiler import flat
        from oocml.learners.compiled.kernel import standardise

        out = np.empty((len(self.positions), len(self.mean)), self.mean.dtype)
        if standardise(flat(self.array), self.positions, self.mean, self.scale, out.reshape(-1)):
            return out
        return self.scaler.transform(self.array[self.positions])  # for its error on infinity


class Standardise(Transform):
    """The scaler's own output, bit for bit. The first batch is put through both, to make sure."""

    differs = False

    def apply(self, batch: FoldBatch) -> FoldBatch:
        scaled = None if self.differs else self._scaled(batch.features)
        if scaled is not None and self.is_lazy:
            return batch.with_features(scaled)
        own = self._own(batch)
        if scaled is not None and len(batch.rows) > _FEW_ROWS:
            is_same = type(own) is np.ndarray and np.array_equal(own, scaled.make(), True)
            self.is_lazy, self.differs = is_same, not is_same
        return batch.with_features(own)

    def _own(self, batch: FoldBatch) -> Batch:
        """scikit-learn checks a DataFrame column by column, so it gets a plain one as an array."""
        X, names = batch.X, getattr(self.transformer, "feature_names_in_", None)
        values = float_values(X)
        if values is not None and names is not None and X.columns.tolist() == names.tolist():
            nameless = copy.copy(self.transformer)
            del nameless.feature_names_in_
            if type(own := nameless.transform(values, copy=True)) is np.ndarray:
                return own
        return super().apply(batch).X

    def _scaled(self, X: Batch) -> Scaled | None:
        """None unless X is floats like those that the scaler was fitted on."""
        scaler = self.transformer
        if type(X) is not LazyRows:
            X = X.make() if isinstance(X, Lazy) else X
            frame = X if is_frame(X) else None
            values: Any = X if frame is None else float_values(X)
            X = LazyRows(values, np.arange(n_rows(X)), frame)
        if not (
            type(array := X.array) is np.ndarray
            and array.dtype in (np.float32, np.float64)
            and array.shape[1:] == (scaler.n_features_in_,)
            and array.flags.c_contiguous
            and (X.frame is not None or not hasattr(scaler, "feature_names_in_"))
        ):
            return None
        mean = scaler.mean_.astype(array.dtype) if scaler.with_mean else np.zeros_like(array[0])
        scale = scaler.scale_.astype(array.dtype) if scaler.with_std else np.ones_like(array[0])
        return Scaled(array, X.positions, mean=mean, scale=scale, scaler=scaler)
