"""An estimator's own `fit`, on a seeded sample of the training rows."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator

from oocml.arguments import check_count, draw_seed
from oocml.engine.learner import Stage, Step
from oocml.engine.pulling import Passes
from oocml.learners.base import FitContext, PlanContext, StepReport
from oocml.learners.estimators import with_nested
from oocml.learners.in_memory.fit import check_fit_params
from oocml.learners.in_memory.tables import load_table, places_of
from oocml.learners.parameters import is_from_library
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.learners.steps.transform import Transform
from oocml.learners.transformers.own_fit import InMemoryTransformer
from oocml.sizes import format_bytes
from oocml.sklearn_private import check_parameters
from oocml.sources.row_size import bytes_per_row
from oocml.splitting.rowsets import Fold, RowSet, from_indices
from oocml.splitting.subsets import random_subsets, stratified_subset

_MEASURED_ROWS = 256


class OnSample(InMemoryTransformer):
    """The fit of `oocml.Subsampled`."""

    way = Way.SAMPLED

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        fold = context.fold
        self.seed = draw_seed(estimator.random_state)
        is_stratified = is_classifier(estimator) and fold.targets.n_outputs == 1
        self.labels = fold.run.data.population.labels if is_stratified else None

    @staticmethod
    def model_of(estimator: Any) -> Any:
        return estimator.estimator

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        if estimator.n_rows != "auto":
            check_count("n_rows", estimator.n_rows, also='"auto"')
        check_parameters(estimator.estimator)
        check_fit_params(estimator.estimator, context.params)
        plan, size = super().plan(estimator, replace(context, params={})), context.size
        if size is None:
            return replace(plan, depends_on="the size of the rows")
        return replace(plan, passes=[Stage.PULL] * (2 if size.rows_vary else 1))

    @classmethod
    def check_size(cls, estimator: Any, size: Size, memory: int) -> None:
        if estimator.n_rows == "auto":
            return
        sample = replace(size, n_rows=min(size.n_rows, estimator.n_rows))
        if sample.surely_exceeds(memory):
            raise ValueError(
                f"A sample must fit in memory={format_bytes(memory)!r}, and {sample.n_rows:,} rows "
                f'need about {format_bytes(sample.needed_bytes)}. Use n_rows="auto", or raise '
                f"memory to {format_bytes(1.1 * sample.needed_bytes)}."
            )

    def group(self) -> Hashable:
        return self.asked, self.seed, self.estimator.n_rows, self.labels is None

    def pull(self, passes: Passes) -> None:
        wrapper = self.estimator
        table, rows = passes.resources.once("table", lambda: self._sample(passes))
        wrapper.n_rows_ = rows.size
        if self.inner_splits:  # they number all training rows, and must number those of the sample
            places = places_of(rows.indices(), self.asked.rows.indices())
            self.inner_splits = [
                Fold(*(from_indices(rows.size, np.flatnonzero(side.has(places))) for side in fold))
                for fold in self.inner_splits
            ]
        self.fit_on(model := clone(wrapper.estimator), table, rows)
        wrapper.estimator_ = model
        self.ask(None)

    @cached_property
    def step(self) -> Step:
        return Transform(self.estimator.estimator_)

    def report(self, path: str = "") -> list[StepReport]:
        return [row._replace(n_rows=self.estimator.n_rows_) for row in super().report(path)]

    def _sample(self, passes: Passes) -> tuple[dict[str, Any], RowSet]:
        rows = self.asked.rows
        size = Size.of(passes.head(self.asked), rows.size)
        if size.rows_vary:  # the first rows may be the shortest
            (few,) = random_subsets(rows, [_MEASURED_ROWS], self.seed)
            measured = bytes_per_row(load_table(passes, replace(self.asked, rows=few)))
            size = replace(size, row_bytes=8 + measured)
        self.check_size(self.estimator, replace(size, rows_vary=False), self.memory)
        count = self.estimator.n_rows
        count = max(1, size.rows_within(self.memory)) if count == "auto" else count
        if count < rows.size and self.labels is not None:
            codes, n_classes = self.labels.codes, len(self.labels.values)
            rows = stratified_subset(rows, count, codes, n_classes, self.seed)
        else:
            (rows,) = random_subsets(rows, [count], self.seed)
        return load_table(passes, replace(self.asked, rows=rows)), rows


def without_subsampled(fitted: Any) -> Any:
    """Replace each `Subsampled` by its estimator, so that the result loads without oocml."""
    is_wrapped = any(map(_is_subsampled, with_nested(fitted)))
    return _unwrapped(fitted) if is_wrapped else fitted


def _is_subsampled(value: Any) -> bool:
    return getattr(type(value), "_fit_class", None) is OnSample


def _unwrapped(value: Any) -> Any:
    """Unwrap within library objects in place. A frozen one is the user's, and is left alone."""
    if _is_subsampled(value):
        return _unwrapped(value._inner)
    if type(value) in (list, tuple):
        return type(value)(map(_unwrapped, value))
    is_container = is_from_library(type(value)) and not isinstance(value, FrozenEstimator)
    members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    if is_container or isinstance(value, dict):
        members.update({name: _unwrapped(each) for name, each in members.items()})
    return value
