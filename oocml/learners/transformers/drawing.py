"""The training rows that an estimator's own `fit` would draw."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from oocml.learners.base import FitContext
from oocml.learners.fold import TrainingFold
from oocml.sources.base import load
from oocml.sources.batches import Rows, to_numpy
from oocml.splitting.rowsets import from_indices


def draw_distinct(fold: TrainingFold, size: int, random_state: Any) -> Rows:
    """Positions among the training rows: the first of a shuffle of them all."""
    positions = np.arange(n := fold.rows.size, dtype=np.min_scalar_type(n))
    check_random_state(random_state).shuffle(positions)
    return positions[:size].astype(np.int64)


def draw_with_replacement(
    fold: TrainingFold, size: int, random_state: Any, weights_field: str | None
) -> Rows:
    """Positions among the training rows, each with a chance in proportion to its weight."""
    chances = None
    if weights_field is not None:
        weights = load(fold.run.data.field(weights_field), fold.rows.indices())
        chances = to_numpy(weights).astype(np.float64).reshape(-1)
        chances /= chances.sum()
    return np.asarray(check_random_state(random_state).choice(fold.rows.size, size, p=chances))


def rows_at(fold: TrainingFold, positions: Rows) -> Rows:
    distinct, places = np.unique(positions, return_inverse=True)
    return fold.rows.at(distinct)[places]


def on_rows(context: FitContext, rows: Rows) -> FitContext:
    """The context of a fit on these rows alone, without weights. A row may come more than once."""
    fold = context.fold
    drawn = TrainingFold(fold.run, from_indices(fold.rows.n, np.sort(rows)), fold.number)
    return replace(context, fold=drawn, params={})
