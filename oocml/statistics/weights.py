"""A batch's weights, checked as they are read."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.sources.base import describe_rows


def checked_weights(batch: FoldBatch, field: str | None) -> NDArray[np.float64] | None:
    if (weights := batch.floats(field)) is not None:
        wrong = ~np.isfinite(weights) | (weights < 0)
        refuse_rows("A sample_weight must be finite and non-negative", weights, wrong, batch)
    return weights


def weights_or_ones(batch: FoldBatch, field: str | None) -> NDArray[np.float64]:
    weights = checked_weights(batch, field)
    return np.ones(len(batch.rows)) if weights is None else weights


def refuse_rows(rule: str, values: NDArray[Any], wrong: NDArray[Any], batch: FoldBatch) -> None:
    if wrong.any():
        raise ValueError(
            f"{rule}; got {values[wrong].flat[0]:g}. Correct {describe_rows(batch.rows[wrong])} "
            "(and perhaps rows not yet read), or drop such rows with view.filter."
        )
