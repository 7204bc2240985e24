"""`ChannelScaler`: a `StandardScaler` for windows and images."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from oocml.engine.batch import FoldBatch
from oocml.learners.base import Summarizing
from oocml.sources.batches import Batch, to_numpy
from oocml.statistics.moments import Moments


class _ChannelMoments(Moments):
    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis

    def add(self, batch: FoldBatch) -> None:
        self.add_matrix(
            _channels_last(batch.X, self.axis).reshape(-1, np.shape(batch.X)[self.axis])
        )


class _ChannelScaling(Summarizing):
    def statistic(self) -> partial[_ChannelMoments]:
        return partial(_ChannelMoments, self.estimator.axis)

    def finish(self, moments: Moments) -> None:
        self.estimator._take(moments)


class ChannelScaler(TransformerMixin, BaseEstimator):
    """Gives each channel a mean of 0 and a standard deviation of 1, over all rows and positions.

    Missing values are left out of the statistics, and stay missing.

    >>> windows = oocml.sliding_window(np.c_[np.arange(9.0), np.arange(9.0) * 100], 4)
    >>> scaler = oocml.Incremental(ChannelScaler()).fit(windows).estimator_
    >>> scaler.mean_, scaler.transform(windows.load()).shape
    (array([  4., 400.]), (6, 4, 2))

    Parameters
    ----------
    axis
        The axis of a batch that counts channels: the last for windows, and 1 for torch's images.

    Attributes
    ----------
    mean_, scale_
        The mean and the standard deviation of each channel. A constant one has a scale of 1.
    """

    _fit_class = _ChannelScaling

    def __init__(self, *, axis: int = -1) -> None:
        self.axis = axis

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit on data in memory."""
        (moments := _ChannelMoments(self.axis)).add(FoldBatch(np.arange(len(X)), X, None, {}))
        self._take(moments)
        return self

    def _take(self, moments: Moments) -> None:
        scale = np.sqrt(moments.variance)
        self.mean_ = moments.mean
        self.scale_ = np.where(scale > 1e-13 * np.abs(moments.mean), scale, 1.0)

    def transform(self, X: Any) -> NDArray[Any]:
        """Scale X, which keeps its shape. float32 stays, and other numbers become float64."""
        check_is_fitted(self)
        values = _channels_last(X, self.axis)
        if values.shape[-1] != len(self.mean_):
            raise ValueError(
                f"X must have the {len(self.mean_)} channels of training along axis {self.axis}; "
                f"got the shape {np.shape(X)}."
            )
        scaled = ((values - self.mean_) / self.scale_).astype(values.dtype, copy=False)
        return np.asarray(np.moveaxis(scaled, -1, self.axis))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags


def _channels_last(X: Batch, axis: int) -> NDArray[Any]:
    values = to_numpy(X)
    if not -values.ndim < axis < values.ndim or axis == 0:
        raise ValueError(
            f"axis counts the channels, and is not that of the rows; got {axis} for X of the shape "
            f"{values.shape}."
        )
    return np.moveaxis(values if values.dtype == np.float32 else values.astype(float), axis, -1)
