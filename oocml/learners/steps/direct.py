"""scikit-learn's imputers, scalers and encoders as a few NumPy operations on a batch.

Their own `transform` spends most of a batch's time in pandas and in validation, once for every step
of every branch. The output here is the same, bit for bit. Whatever is out of the ordinary raises
`NotCovered`, and then goes to scikit-learn.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from oocml.engine.batch import Lazy, LazyFrame
from oocml.learners.steps.encoding import (
    Block,
    NotCovered,
    Ones,
    ValueLookup,
    impute_text,
    n_entries,
)
from oocml.sources.batches import Batch, duplicate, is_sparse, take, to_numpy

_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)
_TRIED_ROWS = 2  # a row may grow to megabytes


class Direct:
    """A stand-in for a fitted transformer, which takes the direct path where it can."""

    tag = "_Tabulated"
    path: _DirectPath | None = None  # None if the transformer has none, or until it was checked
    is_checked = False

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def __getstate__(self) -> dict[str, Any]:
        return {"transformer": self.transformer}

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return self.transformer.get_feature_names_out(input_features)

    def transform(self, X: Batch) -> Batch:
        if (output := self.attempt(X)) is None:
            return self.transformer.transform(X)
        is_ordinal = type(steps_of(self.transformer)[-1]) is preprocessing.OrdinalEncoder
        return np.ascontiguousarray(output) if is_ordinal else output  # layout affects rounding

    def attempt(self, X: Batch | Lazy) -> Batch:
        """The output by the direct path, or None if scikit-learn must transform this X."""
        with suppress(NotCovered):
            if (path := self.checked_path(X)) is not None:
                return path.join(path.blocks(X))
        return None

    def checked_path(self, X: Batch | Lazy) -> _DirectPath | None:
        """The direct path, if any. On first use scikit-learn checks the names and types of X.

        Rows that the path does not cover decide nothing, so that all workers choose alike.
        """
        if not self.is_checked and (path := self._unchecked_path) is not None:
            with suppress(NotCovered):
                self.path, self.is_checked = path if path.passes_check(X) else None, True
        return self.path

    @cached_property
    def _unchecked_path(self) -> _DirectPath | None:
        with suppress(NotCovered):
            return _DirectPath(self.transformer)
        return None


def steps_of(transformer: Any) -> list[Any]:
    is_chain = type(transformer) is Pipeline
    return [step for _, step in transformer.steps] if is_chain else [transformer]


def imputes_or_encodes(steps: Sequence[Any]) -> bool:
    """Whether these are fitted imputers that keep every column, and then at most one encoder."""
    imputers = steps[:-1] if type(steps[-1]) in _ENCODERS else steps
    is_fitted = all(hasattr(step, "n_features_in_") for step in steps)
    return is_fitted and all(map(_keeps_columns, imputers))


def _keeps_columns(step: Any) -> bool:
    is_imputer = type(step) is SimpleImputer
    return is_imputer and not step.add_indicator and not pd.isna(step.statistics_).any()


class _DirectPath:
    """NumPy code for each branch, used only if it gives scikit-learn's output on the first rows."""

    def __init__(self, transformer: Any) -> None:
        members = [transformer]
        if type(transformer) is ColumnTransformer and not transformer.transformer_weights:
            spans = transformer.output_indices_
            used = {name for name, span in spans.items() if span.stop > span.start}
            members = [member for name, member, _ in transformer.transformers_ if name in used]
            if not all(hasattr(each, "feature_names_in_") for each in members):
                raise NotCovered
            transformer = copy.copy(transformer)
            transformer.n_jobs = None
        self.transformer, self.branches = transformer, [_branch(each) for each in members]

    def passes_check(self, X: Batch | Lazy) -> bool:
        first = slice(_TRIED_ROWS)
        few_rows = X.take(first) if isinstance(X, Lazy) else take(X, first)
        try:
            blocks = self.blocks(few_rows)
        except Exception:  # scikit-learn has its own errors, such as for a missing column
            raise NotCovered from None
        own = self.transformer.transform(duplicate(_made(few_rows)))
        own = own.tocsr() if is_sparse(own) else own
        if not (type(own) is np.ndarray or is_sparse(own)) or own.dtype.kind not in "iufO":
            return False
        self.container, self.dtype, self.width = type(own), own.dtype, own.shape[1]
        ours, may_be_nan = self.join(blocks), own.dtype.kind == "f"
        return ours.dtype == own.dtype and np.array_equal(to_numpy(ours), to_numpy(own), may_be_nan)

    def blocks(self, X: Batch | Lazy) -> list[Block]:
        X = LazyFrame.of(X) or _made(X)
        return [branch(X) for branch in self.branches]

    def join(self, blocks: Sequence[Block]) -> Batch:
        return self._dense(blocks) if self.container is np.ndarray else self._sparse(blocks)

    def _dense(self, blocks: Sequence[Block]) -> NDArray[Any]:
        arrays = [each.toarray(self.dtype) if isinstance(each, Ones) else each for each in blocks]
        return arrays[0] if len(arrays) == 1 else np.hstack(arrays)

    def _sparse(self, blocks: Sequence[Block]) -> Batch:
        """Join blocks as CSR, with an entry for each number and encoded column, less the zeros."""
        first, sizes = blocks[0], [*map(n_entries, blocks)]
        n, n_slots = len(first.columns if isinstance(first, Ones) else first), sum(sizes)
        data, indices = np.empty((n, n_slots), self.dtype), np.empty((n, n_slots), np.int32)
        slot = column = 0
        for block, size in zip(blocks, sizes, strict=True):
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


def _made(X: Batch | Lazy) -> Batch:
    return X.make() if isinstance(X, Lazy) else X


def _branch(transformer: Any) -> Callable[[Any], Block]:
    steps = steps_of(transformer)
    if not steps or any(type(step) is SimpleImputer and not _fills_nan(step) for step in steps):
        raise NotCovered
    if not (type(steps[-1]) in _ENCODERS or _imputes_text(steps[0])):
        operations = [_operation(step) for step in steps]
        names = getattr(transformer, "feature_names_in_", None)
        return partial(_on_numbers, names, steps[0], operations)
    if not (imputes_or_encodes(steps) and hasattr(transformer, "feature_names_in_")):
        raise NotCovered
    names = list(transformer.feature_names_in_)
    if type(steps[-1]) in _ENCODERS:
        return ValueLookup(steps, names)
    return partial(impute_text, steps[0], names)  # any later imputer finds nothing to fill


def _imputes_text(step: Any) -> bool:
    return type(step) is SimpleImputer and step.statistics_.dtype == object


def _fills_nan(imputer: Any) -> bool:
    marker = imputer.missing_values
    return isinstance(marker, float) and np.isnan(marker) and _keeps_columns(imputer)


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


def standardise(scaler: Any, X: NDArray[Any]) -> None:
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
    preprocessing.StandardScaler: standardise,
}
