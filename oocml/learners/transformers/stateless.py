"""Transformers that learn nothing from the values of X."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner, Stage, Step
from oocml.learners.base import Fit, FitContext, Gathering, PlanContext
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.learners.steps.transform import StatelessTransform, Steps
from oocml.sources.batches import Batch, duplicate, take

_PEEK_ROWS = 8


class Frozen(Fit):
    """A `FrozenEstimator`. It forwards `partial_fit`, so it must never get a batch."""

    way = Way.FROZEN

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        return replace(super().plan(estimator, context), passes=())


class Peek(Gathering):
    """The first few training rows, which show the width, names and types of X."""

    takes_y = True
    X: Batch = None
    y: Any = None
    size: Size

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.ask(replace(self.each_pass, stage=Stage.PEEK, stop=_PEEK_ROWS))

    def consume(self, batch: FoldBatch) -> None:
        if self.X is None:
            head = slice(_PEEK_ROWS)
            self.size = Size.of(batch.take(head), self.each_pass.rows.size)
            self.X = duplicate(take(batch.X, head))
            self.y = None if batch.y is None else batch.y[head].copy()


class Choosing(Fit):
    """Looks at a few rows, and leaves the work to the fit that suits them."""

    chosen: Fit | None = None

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.context, self.waiting = context, [Peek(None, context)]

    def choose(self, peek: Peek) -> Fit:
        raise NotImplementedError

    def proceed(self) -> Sequence[Learner]:
        if self.chosen is None:
            self.chosen = self.choose(cast(Peek, self.waiting[0]))
            return [self.chosen]
        self.estimator = self.final.estimator  # a worker sends back another object
        return ()

    @property
    def inner(self) -> Fit | None:
        return self.chosen

    @property
    def steps(self) -> Steps:
        return self.final.steps


class Stateless(Peek):
    """Fits a stateless transformer on a few rows, so that it records their width and names."""

    way = Way.STATELESS

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        return replace(super().plan(estimator, context), passes=())

    def finish(self) -> None:
        self.estimator.fit(self.X, self.y)
        self.X = self.y = None

    @cached_property
    def step(self) -> Step:
        return StatelessTransform(self.estimator)
