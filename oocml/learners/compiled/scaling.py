"""`StandardScaler` in a run that allows the compiled path.

Its step is lazy, so that the SGD kernel can scale each row as it reads it. A scaler alone does not
repay loading numba. So its other work is compiled only if numba is loaded, and is otherwise done
by NumPy, with the same result to the last bit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch, LazyRows, float_values
from oocml.engine.learner import RowSize
from oocml.learners.compiled.choice import is_numba_loaded
from oocml.learners.steps.direct import standardise
from oocml.learners.steps.transform import Transform
from oocml.sources.batches import Batch, cut, is_frame
from oocml.statistics.columns import Matrix
from oocml.statistics.moments import Moments

_BLOCK_VALUES = 1 << 19  # their copy in double precision stays in cache
_SIDE_BY_SIDE = 16  # rows that are laid end to end, since NumPy is slow on short ones
_LONG_ROW = 1024  # values from which a row is fast enough alone


class ShiftedMoments(Moments):
    """Computes moments in one sweep over each batch, from sums of deviations from its first row."""

    def add_matrix(self, X: Matrix, weights: NDArray[Any] | None = None) -> None:
        if type(X) is np.ndarray and weights is None:
            origin = X[0].astype(float)  # near enough to the mean to lose no digits that matter
            blocks = cut(X, _SIDE_BY_SIDE * max(1, _BLOCK_VALUES // _SIDE_BY_SIDE // len(origin)))
            with np.errstate(invalid="ignore", over="ignore"):
                sums, squares = np.sum([_sum_deviations(each, origin) for each in blocks], axis=0)
            if np.isfinite(squares).all():
                count, shift = np.full(len(origin), len(X)), sums / len(X)
                self.update(count, origin + shift, (squares - sums * shift).clip(0))
                return
        super().add_matrix(X, weights)


def _sum_deviations(X: NDArray[Any], origin: NDArray[Any]) -> NDArray[Any]:
    """Two rows: the sums of each column's deviations from the origin, and of their squares."""
    count = math.gcd(len(X), _SIDE_BY_SIDE) if len(origin) < _LONG_ROW else 1
    X, origin = X.reshape(len(X) // count, -1), np.tile(origin, count)
    sums = np.zeros((2, len(origin)))
    if is_numba_loaded():
        from oocml.learners.compiled import compiler, kernel

        kernel.sum_deviations(compiler.flat(X).reshape(X.shape), origin, *sums)
    else:
        terms = X.astype(float, order="C")
        terms -= origin
        # NumPy adds rows in order, as the kernel does, but would add a lone column pairwise.
        sums[0] = terms.sum(axis=0) if len(origin) > 1 else terms.cumsum()[-1]
        terms *= terms
        sums[1] = terms.sum(axis=0) if len(origin) > 1 else terms.cumsum()[-1]
    return np.asarray(sums.reshape(2, count, -1).sum(axis=1))


@dataclass(frozen=True, kw_only=True)
class Scaled(LazyRows):
    """Rows that are not yet scaled, so that the SGD kernel can scale each as it reads it."""

    scaler: Any

    def make(self) -> Batch:
        if is_numba_loaded():
            from oocml.learners.compiled import compiler, kernel

            X = np.empty((len(self.positions), self.array.shape[1]), self.array.dtype)
            rows = compiler.flat(self.array), self.positions
            is_sound = kernel.standardise(*rows, *self.mean_and_scale(), X.reshape(-1))
        else:
            X = self.array.take(self.positions, axis=0)
            if is_sound := not np.isinf(X).any():
                standardise(self.scaler, X)
        # scikit-learn raises its own error for infinity.
        return X if is_sound else self.scaler.transform(self.array[self.positions])

    def mean_and_scale(self) -> tuple[NDArray[Any], NDArray[Any]]:
        scaler, ones = self.scaler, np.ones_like(self.array[0])
        mean = scaler.mean_.astype(ones.dtype) if scaler.with_mean else 0 * ones
        return mean, scaler.scale_.astype(ones.dtype) if scaler.with_std else ones


class LazyScaler(Transform):
    """Gives `Scaled` rows for an array of floats, and is an ordinary step for any other X."""

    def apply(self, batch: FoldBatch) -> FoldBatch:
        X = batch.features
        if type(X) is not LazyRows:
            values: Any = float_values(X) if is_frame(X) else X
            X = LazyRows(values, np.arange(len(batch.rows)))
        if not (
            type(X.array) is np.ndarray
            and X.array.dtype in (np.float32, np.float64)
            and X.array.shape[1:] == (self.transformer.n_features_in_,)
            and X.array.flags.c_contiguous
            and self.direct.checked_path(batch.features)
        ):
            return super().apply(batch)
        self.row_size = RowSize.LAZY
        return batch.with_features(Scaled(X.array, X.positions, scaler=self.transformer))
