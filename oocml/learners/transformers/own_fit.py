"""Transformers without a streamed fit: stateless ones, and others whose rows fit in memory."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin

from oocml.engine.pulling import Passes
from oocml.engine.storage.scratch_arrays import in_scratch
from oocml.learners.base import Fit, FitContext, PlanContext
from oocml.learners.estimators import is_native
from oocml.learners.in_memory.fit import InMemoryFit
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.learners.steps.training_rows import KeptOutput
from oocml.learners.steps.transform import Steps
from oocml.learners.transformers.hidden_values import learns_only_columns
from oocml.learners.transformers.stateless import Choosing, Peek, Stateless
from oocml.sources.batches import Batch, Rows, duplicate, is_sparse, take, to_numpy
from oocml.splitting.rowsets import RowSet

_COMPARED_ROWS = slice(256)


class InMemoryTransformer(InMemoryFit):
    """Fits in memory, and keeps the output of `fit_transform` if `transform` gives another."""

    output: tuple[Rows, Batch] | None = None

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.has_next_step, self.scratch = context.is_output_used, context.fold.scratch

    def pull(self, passes: Passes) -> None:
        table = passes.resources.once("table", partial(self.load, passes))
        self.fit_on(self.estimator, table, self.asked.rows)
        self.ask(None)

    def fit_on(self, transformer: Any, table: dict[str, Batch], rows: RowSet) -> None:
        if not (self.has_next_step and has_own_fit_transform(transformer)):
            self.fit_table(transformer, table)  # its whole output might be far larger than X
            return
        output = self.fit_table(transformer, table, "fit_transform")
        anew = transformer.transform(duplicate(take(table["X"], _COMPARED_ROWS)))
        if not are_alike(output, anew, 1e-12):
            output = output.tocsr() if is_sparse(output) else output
            self.output = rows.indices(), in_scratch(output, self.scratch)

    @cached_property
    def steps(self) -> Steps:
        steps = self.before.then(self.step)
        if self.output is None:
            return steps
        return steps._replace(training=(*self.before.training, KeptOutput(self.step, *self.output)))


class OwnFit(Choosing):
    """A transformer's own `fit`: on a few rows if it surely ignores them, and else on all."""

    way = Way.IN_MEMORY
    can_pause = False

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        if not _may_be_stateless(estimator, context):
            return InMemoryFit.plan(estimator, context)
        if _is_stateless(estimator, context.size):
            return Stateless.plan(estimator, context)
        plan = InMemoryFit.plan(estimator, context)
        if context.size:
            return plan
        return replace(plan, other_way=Way.STATELESS, depends_on="what a transformer learns")

    def choose(self, peek: Peek) -> Fit:
        transformer, context = self.estimator, self.context
        if _may_be_stateless(transformer, context) and _is_stateless(transformer, peek.size):
            return Stateless(transformer, context)
        return InMemoryTransformer(transformer, context)


def _may_be_stateless(transformer: Any, context: FitContext | PlanContext) -> bool:
    return not (context.params or is_native(transformer) or has_own_fit_transform(transformer))


def _is_stateless(transformer: Any, size: Size | None) -> bool:
    return learns_only_columns(transformer, size.few_rows if size else None)


def has_own_fit_transform(transformer: Any) -> bool:
    own = getattr(type(transformer), "fit_transform", TransformerMixin.fit_transform)
    return bool(own.__qualname__ != TransformerMixin.fit_transform.__qualname__)


def are_alike(first: Batch, second: Batch, tolerance: float) -> bool:
    """Whether the first rows of two outputs are equal. A table may mix numbers with text."""
    first, second = (to_numpy(take(X, _COMPARED_ROWS)) for X in (first, second))
    if first.shape != second.shape:
        return False
    differs = pd.isna(first) != pd.isna(second)
    present = ~(pd.isna(first) | differs)
    differs[present] = first[present] != second[present]
    try:
        first, second = first[differs].astype(float), second[differs].astype(float)
    except (TypeError, ValueError):
        return False
    return np.allclose(first, second, tolerance, tolerance)
