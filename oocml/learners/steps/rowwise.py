"""Whether a transformer's output for a row depends on the other rows of its batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn import compose, impute, pipeline, preprocessing
from sklearn.feature_extraction import text

from oocml.learners.estimators import is_native, with_nested
from oocml.sources.batches import Batch, is_frame, n_rows, take, to_numpy

_LAST_ROWS = slice(-2, None)

_REPEATABLE = (
    compose.ColumnTransformer,
    impute.SimpleImputer,
    pipeline.FeatureUnion,
    pipeline.Pipeline,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.PolynomialFeatures,
    preprocessing.OneHotEncoder,
    preprocessing.OrdinalEncoder,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
    text.CountVectorizer,
    text.HashingVectorizer,
    text.TfidfTransformer,
    text.TfidfVectorizer,
)


def looks_across_rows(transform: Callable[[Batch], Batch], X: Batch, output: Batch) -> bool:
    """Whether the last rows come out differently alone, other than by chance."""
    try:
        if n_rows(X) <= 2:
            return False
        alone = transform(take(X, _LAST_ROWS))
        if not _differ(take(output, _LAST_ROWS), alone):
            return False
        again = transform(take(X, _LAST_ROWS))
        return bool(pd.Series(to_numpy(alone).ravel()).equals(pd.Series(to_numpy(again).ravel())))
    except Exception:  # it need not take so few rows, nor give what can be compared
        return False


def _differ(first: Batch, second: Batch) -> bool:
    if is_frame(first) and not first.columns.equals(second.columns):
        return True
    first, second = to_numpy(first), to_numpy(second)
    if first.shape != second.shape:
        return bool(first.ndim == 2)  # sequences may be padded to their batch
    if first.dtype.kind == "f":
        return not np.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True)
    return any(
        not (pd.isna(a) and pd.isna(b))
        and (not np.isclose(a, b) if isinstance(a, float) else a != b)
        for a, b in zip(first.flat, second.flat, strict=True)
    )


def runs_no_user_code(transformer: Any) -> bool:
    return is_native(transformer) and all(
        is_native(value)
        if hasattr(value, "fit")
        else isinstance(value, type) or not callable(value)
        for value in transformer.get_params().values()
    )


def is_repeatable(transformer: Any) -> bool:
    """Whether a row's output is the same in any batch, to the last bit."""
    return runs_no_user_code(transformer) and all(
        type(step) in _REPEATABLE for step in with_nested(transformer)
    )
