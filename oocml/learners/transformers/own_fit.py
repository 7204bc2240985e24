"""Transformers without a streamed fit: in memory if the training rows fit, else on a sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

from oocml.engine.learner import Learner, Stage
from oocml.engine.pulling import Passes
from oocml.engine.storage.scratch_arrays import in_scratch
from oocml.learners.base import Fit, FitContext, PlanContext
from oocml.learners.in_memory.fit import InMemoryFit, check_fit_params
from oocml.learners.in_memory.remedies import TooLargeForMemory
from oocml.learners.plan import FitPlan, Way
from oocml.learners.steps.training_rows import KeptOutput
from oocml.learners.steps.transform import Steps
from oocml.learners.transformers.sampled import (
    COMPARED_ROWS,
    Sampled,
    are_alike,
    check_can_be_sampled,
    has_own_fit_transform,
    sampling_warning,
)
from oocml.learners.transformers.stateless import Peek
from oocml.sources.batches import Batch, Rows, duplicate, is_sparse, take


class InMemoryTransformer(InMemoryFit):
    """Fits in memory, and keeps the output of `fit_transform` if `transform` gives another."""

    is_too_large = False
    output: tuple[Rows, Batch] | None = None

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.has_next_step, self.scratch = not context.last, context.fold.scratch

    def pull(self, passes: Passes) -> None:
        try:
            table = passes.resources.once("table", partial(self.load, passes))
        except TooLargeForMemory:
            self.is_too_large = True
        else:
            self._fit(table)
        self.ask(None)

    def _fit(self, table: dict[str, Batch]) -> None:
        transformer = self.estimator
        if not (self.has_next_step and has_own_fit_transform(transformer)):
            self.fit_table(transformer, table)  # its whole output might be far larger than X
            return
        output = self.fit_table(transformer, table, "fit_transform")
        anew = transformer.transform(duplicate(take(table["X"], COMPARED_ROWS)))
        if not are_alike(output, anew, 1e-12):
            output = output.tocsr() if is_sparse(output) else output
            self.output = self.asked.rows.indices(), in_scratch(output, self.scratch)


class OwnFit(Fit):
    way = Way.IN_MEMORY
    can_pause = False
    when_too_large: ClassVar[type[Fit]] = Sampled
    chosen: Fit | None = None

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.context, self.waiting = context, [Peek(None, context)]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        check_fit_params(estimator, context.params)
        run, size = context.run, context.size
        if run and size and size.surely_exceeds(run.budget.memory):
            check_can_be_sampled(estimator)
            return FitPlan(estimator, Way.SAMPLED, warnings=[sampling_warning(estimator)])
        plan = FitPlan(estimator, Way.IN_MEMORY, [Stage.PULL], needs_size=True)
        if run and size and size.surely_fits(run.budget.memory):
            return plan
        return replace(plan, other_way=Way.SAMPLED, depends_on="the size of the rows")

    def proceed(self) -> Sequence[Learner]:
        (done,), context = self.waiting, self.context
        if isinstance(done, Peek) and not done.size.surely_exceeds(context.fold.run.budget.memory):
            self.chosen = InMemoryTransformer(self.estimator, context)
        elif isinstance(done, Peek) or getattr(done, "is_too_large", False):
            self.chosen = self.when_too_large(self.estimator, context)
        else:
            self.estimator = self.final.estimator  # a worker sends back another object
            return ()
        return [self.chosen]

    @property
    def inner(self) -> Fit | None:
        return self.chosen

    @cached_property
    def steps(self) -> Steps:
        steps = self.before.then(self.step)
        if (output := getattr(self.chosen, "output", None)) is None:
            return steps
        return steps._replace(training=(*self.before.training, KeptOutput(self.step, *output)))


class UnsampledOwnFit(OwnFit):
    """For a transformer whose exact fit cannot be trusted. Rows that do not fit are refused."""

    when_too_large = InMemoryFit

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        return InMemoryFit.plan(estimator, context)
