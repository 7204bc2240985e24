"""scikit-learn's imputers, scalers and encoders as a few NumPy operations on a batch.

Its own `transform` spends most of a batch's time in pandas and in validation, once for every step
of every branch. The output here is the same, bit for bit. Whatever is out of the ordinary raises
`NotCovered`, and then goes to scikit-learn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from oocml.engine.batch import LazyFrame
from oocml.learners.steps.encoding import NotCovered, Ones, ValueLookup
from oocml.sources.batches import Batch, is_sparse

_Block: TypeAlias = NDArray[Any] | Ones
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)


def may_be_direct(transformer: Any) -> bool:
    return type(transformer) in (ColumnTransformer, Pipeline, *_ENCODERS, *_IN_PLACE)


class Direct:
    """Made from a fitted transformer, and the output that it gives for some batch."""

    def __init__(self, transformer: Any, output: Batch) -> None:
        if not (type(output) is np.ndarray or is_sparse(output)) or output.dtype.kind not in "iuf":
            raise NotCovered
        self.container, self.dtype, self.width = type(output), output.dtype, output.shape[1]
        parts = [transformer]
        if type(transformer) is ColumnTransformer and not transformer.transformer_weights:
            spans = transformer.output_indices_
            parts = [
                t
                for name, t, _ in transformer.transformers_
                if spans[name].stop > spans[name].start
            ]
            if not all(hasattr(each, "feature_names_in_") for each in parts):
                raise NotCovered
        self.branches = [_branch(each) for each in parts]

    def __call__(self, X: LazyFrame | NDArray[Any]) -> Batch:
        blocks = [branch(X) for branch in self.branches]
        return self._dense(blocks) if self.container is np.ndarray else self._sparse(blocks)

    def _dense(self, blocks: Sequence[_Block]) -> NDArray[Any]:
        arrays = [each.toarray(self.dtype) if isinstance(each, Ones) else each for each in blocks]
        return arrays[0] if len(arrays) == 1 else np.hstack(arrays)

    def _sparse(self, blocks: Sequence[_Block]) -> Batch:
        """Each row has a slot for every number and every encoded column. Zeros are left out."""
        shapes = [each.columns.shape if isinstance(each, Ones) else each.shape for each in blocks]
        n, n_slots = shapes[0][0], sum(width for _, width in shapes)
        data, indices = np.empty((n, n_slots), self.dtype), np.empty((n, n_slots), np.int32)
        slot = column = 0
        for block, (_, size) in zip(blocks, shapes, strict=True):
            own = slice(slot, slot := slot + size)
            if isinstance(block, Ones):
                data[:, own], indices[:, own] = block.columns >= 0, block.columns + column
            else:
                data[:, own], indices[:, own] = block, np.arange(column, column + size)
            column += block.width if isinstance(block, Ones) else size
        starts = np.arange(0, data.size + 1, n_slots, dtype=np.int32)
        matrix = self.container((data.ravel(), indices.ravel(), starts), shape=(n, self.width))
        matrix.eliminate_zeros()
        return matrix


def _branch(transformer: Any) -> Callable[[Any], _Block]:
    is_chain = type(transformer) is Pipeline
    steps = [step for _, step in transformer.steps] if is_chain else [transformer]
    names = getattr(transformer, "feature_names_in_", None)
    if not steps or any(type(step) is SimpleImputer and not _fills_nan(step) for step in steps):
        raise NotCovered
    if type(steps[-1]) in _ENCODERS:
        if names is None or any(type(step) is not SimpleImputer for step in steps[:-1]):
            raise NotCovered
        return ValueLookup(steps, list(names))
    return partial(_on_numbers, names, steps[0], [_operation(step) for step in steps])


def _fills_nan(imputer: Any) -> bool:
    """Whether it does that alone, and keeps every column."""
    marker = imputer.missing_values
    is_nan = isinstance(marker, float) and np.isnan(marker)
    return is_nan and not imputer.add_indicator and not pd.isna(imputer.statistics_).any()


def _on_numbers(names: Any, first: Any, operations: Sequence[Any], X: Any) -> NDArray[Any]:
    if isinstance(X, LazyFrame) and names is not None:
        values = X.numbers(names)
    else:
        is_like = type(X) is np.ndarray and names is None and X.shape[1:] == (first.n_features_in_,)
        values = X.copy(order="K") if is_like and X.dtype.kind in "iuf" else None
    keeps_integers = getattr(first, "strategy", None) in ("most_frequent", "constant")
    if values is not None and values.dtype.kind != "f" and any(operations) and not keeps_integers:
        values = values.astype(np.float64)
    if values is None or (any(operations) and (values.dtype.kind != "f" or np.isinf(values).any())):
        raise NotCovered
    for operation in filter(None, operations):
        operation(values)
    return values


def _operation(step: Any) -> Callable[[NDArray[Any]], None] | None:
    """What a step does to an array in place; None if it passes the array on."""
    kind = type(step)
    if kind is preprocessing.FunctionTransformer and step.func is None and not step.validate:
        return None
    if kind not in _IN_PLACE or getattr(step, "clip", False):
        raise NotCovered
    return partial(_IN_PLACE[kind], step)


def _impute(imputer: Any, X: NDArray[Any]) -> None:
    np.copyto(X, imputer.statistics_.astype(X.dtype), where=np.isnan(X))


def _standardise(scaler: Any, X: NDArray[Any]) -> None:
    if scaler.with_mean:
        X -= scaler.mean_.astype(X.dtype)
    if scaler.with_std:
        X /= scaler.scale_.astype(X.dtype)


def _scale_to_range(scaler: Any, X: NDArray[Any]) -> None:
    X *= scaler.scale_
    X += scaler.min_


def _centre_and_scale(scaler: Any, X: NDArray[Any]) -> None:
    if getattr(scaler, "center_", None) is not None:
        X -= scaler.center_
    if scaler.scale_ is not None:
        X /= scaler.scale_


_IN_PLACE: dict[type, Callable[[Any, NDArray[Any]], None]] = {
    SimpleImputer: _impute,
    preprocessing.MaxAbsScaler: _centre_and_scale,
    preprocessing.MinMaxScaler: _scale_to_range,
    preprocessing.RobustScaler: _centre_and_scale,
    preprocessing.StandardScaler: _standardise,
}
