"""How large each step's training rows will be, found by trying the steps before it on a few."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import parallel_config
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import OneHotEncoder

from oocml.engine.batch import FoldBatch
from oocml.engine.dataset import Dataset
from oocml.learners.composite.branches import select_columns
from oocml.learners.estimators import is_native, with_nested
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.loading.budget import Budget
from oocml.sources.base import load
from oocml.sources.batches import Batch, duplicate, settle, take
from oocml.sources.record import ROLES
from oocml.sources.row_size import bytes_per_row
from oocml.warning_filters import caught_warnings

_TRIED_ROWS = 1000
_WIDENING = (CountVectorizer, DictVectorizer, OneHotEncoder)  # each new value gets a column


def sizes_of(
    plan: FitPlan, is_wanted: Callable[[FitPlan], bool], data: Dataset, budget: Budget, n_rows: int
) -> dict[str, Size]:
    """The size of each wanted step's input, by path. Those that cannot be known are left out."""
    sizes: dict[str, Size] = {}

    def has_wanted(plans: Sequence[FitPlan]) -> bool:
        return any(is_wanted(each) for plan in plans for each in plan.walk())

    def measure(plan: FitPlan, batch: FoldBatch, may_widen: bool) -> None:
        if is_wanted(plan):
            sizes[plan.path] = replace(Size.of(batch, n_rows), may_widen=may_widen)
        for number, member in enumerate(plan.members):
            if has_wanted([member]) and (own := _input_of(plan, member, batch)) is not None:
                measure(member, own, may_widen)
            if plan.way is Way.IN_SEQUENCE and has_wanted(plan.members[number + 1 :]):
                if (X := _output(member.estimator, batch, budget)) is None:
                    return
                batch = batch.with_features(X)
                may_widen |= any(isinstance(e.estimator, _WIDENING) for e in member.leaves)

    if has_wanted([plan]):
        rows = np.arange(min(_TRIED_ROWS, budget.batch_rows))
        fields = [name for name in ROLES[:3] if name in data]
        few_rows = data.unpack(settle(load(data.source(fields), rows)), rows, fields)
        with caught_warnings(), parallel_config(backend="sequential"):
            measure(plan, few_rows, may_widen=False)
    return sizes


def _input_of(plan: FitPlan, member: FitPlan, batch: FoldBatch) -> FoldBatch | None:
    if not isinstance(plan.estimator, ColumnTransformer):
        return batch if member.gets_X else None
    with suppress(Exception):  # the remainder, or columns that its own fit will object to
        (columns,) = (c for _, each, c in plan.estimator.transformers if each is member.estimator)
        return batch.with_features(select_columns(batch.X, columns))
    return None


def _output(transformer: Any, batch: FoldBatch, budget: Budget) -> Batch:
    """The transformed rows, or None if that would run the user's code or fails on so few."""
    nested = with_nested(transformer)
    if not all(map(is_native, nested)) or any(getattr(each, "func", None) for each in nested):
        return None
    with suppress(Exception):
        fitted = clone(transformer).fit(duplicate(batch.X), batch.y)
        row_bytes = bytes_per_row(fitted.transform(take(batch.X, slice(1))))
        if row_bytes * len(batch.rows) <= budget.memory / 4:
            return fitted.transform(duplicate(batch.X))
    return None
