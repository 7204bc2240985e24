"""A fitted model on a table, some of whose columns are changed before it sees them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from oocml.evaluation.estimators.streaming import Streaming
from oocml.evaluation.running.run import Run
from oocml.learners.steps.transform import step_by_step
from oocml.scoring.fitted import Fitted
from oocml.sources.base import load
from oocml.sources.batches import Batch, is_frame


def prepare(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    options: Mapping[str, Any],
    params: Mapping[str, Any] | None = None,
) -> tuple[Fitted, Run, Batch]:
    """Check the arguments, and return the fitted model, the run and X's first row."""
    check_is_fitted(estimator)
    if "checkpoint" in options:
        raise TypeError("checkpoint is for calls that fit a model. Leave it out.")
    fitted = estimator._fitted() if isinstance(estimator, Streaming) else step_by_step(estimator)
    if (schema := getattr(estimator, "_schema", None)) is not None:
        X, y, sample_weight = schema.conform_scored(X, y, sample_weight)
    run = Run(X, y, None, {"sample_weight": sample_weight, **(params or {})}, options)
    first = load(run.data.field("X"), np.arange(1))
    if not (is_frame(first) or (isinstance(first, np.ndarray) and first.ndim == 2)):
        raise TypeError(
            f"Columns are changed one at a time, so X must be a dense table; got "
            f"{run.data.field('X').spec!r}. Pass the table that the model's first step takes."
        )
    return fitted, run, first


def column_of(X: Batch, place: int) -> Any:
    return X.iloc[:, place].array if is_frame(X) else X[:, place]


def with_columns(X: Batch, columns: Mapping[int, Any]) -> Batch:
    """A copy of X in which the columns at these positions have new values."""
    if is_frame(X):
        X = X.copy(deep=False)
        for place, values in columns.items():
            X.isetitem(place, values)
        return X
    X = X.astype(np.result_type(X, *columns.values()))
    for place, values in columns.items():
        X[:, place] = values
    return X
