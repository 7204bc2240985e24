"""A buffer's DataFrame as NumPy columns, so that a batch of it needs no work from pandas."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

_T = TypeVar("_T")


class Coded(NamedTuple):
    values: pa.Array  # the distinct ones, and last a null for the missing value
    codes: NDArray[Any]


def is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and (dtype.kind in "iu" or dtype in (np.float32, np.float64))


def is_text(dtype: Any) -> bool:
    """Strings whose missing value is NaN."""
    if isinstance(dtype, pd.CategoricalDtype):
        return bool(dtype.categories.inferred_type == "string")
    return isinstance(dtype, pd.StringDtype) and dtype.na_value is not pd.NA


class FrameColumns:
    """Each column is converted when it is first used, once for all folds and steps."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._made:
            self._made[key] = make()
        found: _T = self._made[key]
        return found

    def numbers(self, names: Sequence[Hashable]) -> NDArray[Any] | None:
        """These columns as the rows of one array, in their common type; None unless numeric."""

        def convert() -> NDArray[Any] | None:
            chosen = self.frame[list(names)]
            dtypes = set(chosen.dtypes.tolist())
            if chosen.shape[1] != len(names) or not dtypes or not all(map(is_numeric, dtypes)):
                return None
            return np.ascontiguousarray(chosen.to_numpy(np.result_type(*dtypes)).T)

        return self.once(tuple(names), convert)

    def coded(self, name: Hashable) -> Coded:
        def convert() -> Coded:
            array = pa.array(self.frame[name])
            array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
            if not pa.types.is_dictionary(array.type):
                array = array.dictionary_encode()
            values = pa.concat_arrays([array.dictionary, pa.nulls(1, array.dictionary.type)])
            return Coded(values, array.indices.cast("int32").fill_null(len(values) - 1).to_numpy())

        return self.once((Coded, name), convert)
