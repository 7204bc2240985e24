"""How large each step's training rows will be, found by trying the steps before it on a few."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from joblib import parallel_config
from sklearn.base import clone
from sklearn.compose import ColumnTransformer

from oocml.engine.batch import FoldBatch
from oocml.engine.dataset import Dataset
from oocml.learners.composite.branches import select_columns
from oocml.learners.estimators import is_native, with_nested
from oocml.learners.outline import Outline
from oocml.learners.sizes import Size
from oocml.loading.budget import Budget
from oocml.sources.base import load
from oocml.sources.batches import Batch, duplicate, settle, take
from oocml.sources.record import ROLES
from oocml.sources.row_size import bytes_per_row
from oocml.warning_filters import caught_warnings

_TRIED_ROWS = 1000


def sizes_of(plan: Outline, data: Dataset, budget: Budget, n_rows: int) -> dict[str, Size]:
    """By path, for the parts whose fit depends on it. Those that cannot be known are left out."""
    sizes: dict[str, Size] = {}
    if not _asks_for_size(plan):
        return sizes
    rows, fields = (
        np.arange(min(_TRIED_ROWS, budget.batch_rows)),
        [n for n in ROLES[:3] if n in data],
    )
    few_rows = data.unpack(settle(load(data.source(fields), rows)), rows, fields)
    with caught_warnings(), parallel_config(backend="sequential"):
        for part, batch in _inputs(plan, few_rows, budget):
            sizes[part.path] = Size.of(batch, n_rows)
    return sizes


def _asks_for_size(plan: Outline) -> bool:
    return any(part.fit.depends_on_size for part in plan.walk())


def _inputs(plan: Outline, batch: FoldBatch, budget: Budget) -> Iterator[tuple[Outline, FoldBatch]]:
    if plan.fit.depends_on_size:
        yield plan, batch
    for number, part in enumerate(plan.parts):
        own: FoldBatch | None = batch
        if isinstance(plan.estimator, ColumnTransformer):
            own = _branch_input(plan, part, batch)
        if part.path.endswith(plan.fit.parts_without_X):
            own = None
        if own is not None and _asks_for_size(part):
            yield from _inputs(part, own, budget)
        if plan.fit.is_sequence and any(map(_asks_for_size, plan.parts[number + 1 :])):
            if (X := _output(part.estimator, batch, budget)) is None:
                return
            batch = batch.with_features(X)


def _branch_input(plan: Outline, part: Outline, batch: FoldBatch) -> FoldBatch | None:
    with suppress(Exception):  # the remainder, or columns that its own fit will object to
        (columns,) = (c for _, each, c in plan.estimator.transformers if each is part.estimator)
        return batch.with_features(select_columns(batch.X, columns))
    return None


def _output(transformer: Any, batch: FoldBatch, budget: Budget) -> Batch:
    """None for code of the user's, which is not run unasked, and for what fails on so few rows."""
    nested = with_nested(transformer)
    if not all(map(is_native, nested)) or any(getattr(each, "func", None) for each in nested):
        return None
    with suppress(Exception):
        fitted = clone(transformer).fit(duplicate(batch.X), batch.y)
        row_bytes = bytes_per_row(fitted.transform(take(batch.X, slice(1))))
        if row_bytes * len(batch.rows) <= budget.memory / 4:
            return fitted.transform(duplicate(batch.X))
    return None
