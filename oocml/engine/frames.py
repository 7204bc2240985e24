"""A buffer's DataFrame as NumPy columns, so that a batch of it needs no work from pandas."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_T = TypeVar("_T")
_LEAST_REPEATS = 4


class Coded(NamedTuple):
    values: pd.Index  # the distinct values
    codes: NDArray[Any]  # -1 for a missing value


def is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and (dtype.kind in "iu" or dtype in (np.float32, np.float64))


def is_text(column: pd.Series) -> bool:
    """Whether the column holds strings, and marks any missing value by NaN."""
    if isinstance(dtype := column.dtype, pd.CategoricalDtype):
        return bool(dtype.categories.inferred_type == "string")
    if isinstance(dtype, pd.StringDtype):
        return dtype.na_value is not pd.NA or not column.hasnans
    return bool(pd.api.types.infer_dtype(column, skipna=False) == "string")


def with_text(frame: pd.DataFrame, text_types: Mapping[Hashable, Any]) -> pd.DataFrame:
    """The frame with any of these columns that came as codes turned back into text."""
    changed = {}
    for name in text_types.keys() & frame.columns if text_types else ():
        column = frame[name]
        if isinstance(coded := column.array, pd.Categorical):
            changed[name] = coded.categories.array.take(coded.codes, allow_fill=True)
        elif column.dtype != text_types[name]:  # joined from codes of different lists
            changed[name] = column.array.astype(text_types[name])
    return frame.assign(**changed) if changed else frame


def distinct_values(X: Any) -> tuple[pd.DataFrame, NDArray[np.intp]] | None:
    """If texts repeat, return a short frame of the distinct ones, and each cell's row in it."""
    if not isinstance(X, pd.DataFrame) or not all(
        isinstance(d, pd.StringDtype | pd.CategoricalDtype) for d in X.dtypes
    ):
        return None
    coded = [column.array.factorize(use_na_sentinel=False) for _, column in X.items()]
    length = max((len(values) for _, values in coded), default=len(X))
    if _LEAST_REPEATS * length > len(X):
        return None
    short = pd.DataFrame({n: v.take(np.arange(length) % len(v)) for n, (_, v) in enumerate(coded)})
    short.columns = X.columns
    return short, np.column_stack([codes for codes, _ in coded])


class FrameColumns:
    """A frame's columns, each converted on first use and then shared by all folds and steps."""

    def __init__(
        self, frame: pd.DataFrame, text_types: Mapping[Hashable, Any] | None = None
    ) -> None:
        self.frame, self.text_types = frame, text_types or {}
        self._made: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._made:
            with self._lock:  # all threads start on a new buffer at the same moment
                if key not in self._made:
                    self._made[key] = make()
        found: _T = self._made[key]
        return found

    def numbers(self, names: Sequence[Hashable]) -> NDArray[Any] | None:
        """These columns as one array, in their common type; None unless numeric."""

        def convert() -> NDArray[Any] | None:
            chosen = self.frame[list(names)]
            dtypes = chosen.dtypes.tolist()
            if chosen.shape[1] != len(names) or not dtypes or not all(map(is_numeric, dtypes)):
                return None
            values: NDArray[Any] = chosen.to_numpy(np.result_type(*set(dtypes)))
            return values

        return self.once(tuple(names), convert)

    def coded(self, name: Hashable) -> Coded | None:
        """A column of text or signed integers as codes; None for any other column."""

        def convert() -> Coded | None:
            column = self.frame[name]
            dtype, is_categorical = column.dtype, isinstance(column.dtype, pd.CategoricalDtype)
            if is_categorical and not column.hasnans:
                dtype = dtype.categories.dtype
            is_whole = isinstance(dtype, np.dtype) and dtype.kind == "i"
            if not (is_whole or is_text(column)):
                return None
            if is_categorical:
                return Coded(column.array.categories, column.array.codes)
            codes, values = column.factorize()
            return Coded(values, codes.astype(np.int32))

        return self.once((Coded, name), convert)
