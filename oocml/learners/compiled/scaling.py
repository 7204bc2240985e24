"""`StandardScaler` by compiled code, for the batches that allow it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.engine.batch import Picked, PickingStep, Promised, float_values
from oocml.learners.base import Transform
from oocml.statistics.moments import Moments
from oocml.sources.batches import Batch, is_frame


def _plain_values(X: Batch, scaler: Any) -> NDArray[Any] | None:
    """The floats of X, if it is like the scaler's first batch. A run's frames have one spec."""
    has_names = is_frame(X) or getattr(X, "frame", None) is not None
    array = X.array if isinstance(X, Picked) else float_values(X) if has_names else X
    is_plain = (
        type(array) is np.ndarray
        and array.dtype in (np.float32, np.float64)
        and array.shape[1:] == (getattr(scaler, "n_features_in_", None),)
        and (has_names or not hasattr(scaler, "feature_names_in_"))
    )
    return array if is_plain else None


def moments_of(X: Batch, scaler: Any) -> Moments | None:
    """None if the batch is for the scaler itself: its first, or any but plain finite floats."""
    from oocml.learners.compiled.compiler import flat
    from oocml.learners.compiled.kernel import sum_deviations

    if (X := _plain_values(X, scaler)) is None:
        return None
    origin = X[0].astype(float)  # near enough to the mean to lose no digits that matter
    sums, squares = np.zeros((2, len(origin)))
    sum_deviations(flat(X).reshape(X.shape), origin, sums, squares)
    if not np.isfinite(squares).all():
        return None
    shift = sums / len(X)
    return Moments(np.full(len(origin), len(X)), origin + shift, (squares - sums * shift).clip(0))


@dataclass(frozen=True)
class Scaled(Promised):
    """`(array[places] - mean) / scale`, which the SGD kernel can work out row by row."""

    mean: NDArray[Any]
    scale: NDArray[Any]
    scaler: Any

    def make(self) -> Batch:
        from oocml.learners.compiled.compiler import flat
        from oocml.learners.compiled.kernel import standardise

        out = np.empty((len(self.places), len(self.mean)), self.mean.dtype)
        if standardise(flat(self.array), self.places, self.mean, self.scale, out.reshape(-1)):
            return out
        return self.scaler.transform(self.array[self.places])  # for its error on infinity


class Standardise(Transform, PickingStep):
    """The scaler's own output, bit for bit. The first batch is put through both, to make sure."""

    differs = False

    def pick(self, X: Batch) -> Batch:
        scaled = self._promise(X)
        if scaled is not None and self.promises:
            return scaled
        own = self(X.make() if isinstance(X, Picked) else X)
        if scaled is not None:
            self.promises = type(own) is np.ndarray and np.array_equal(own, scaled.make(), True)
            self.differs = not self.promises
        return own

    def _promise(self, X: Batch) -> Scaled | None:
        scaler = self.transformer
        places = X.places if isinstance(X, Picked) else None
        X = None if self.differs else _plain_values(X, scaler)
        if X is None or not X.flags.c_contiguous:
            return None
        mean = scaler.mean_.astype(X.dtype) if scaler.with_mean else np.zeros_like(X[0])
        scale = scaler.scale_.astype(X.dtype) if scaler.with_std else np.ones_like(X[0])
        return Scaled(X, np.arange(len(X)) if places is None else places, mean, scale, scaler)
