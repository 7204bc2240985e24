"""The fit of a forest: its own if the rows fit in memory, and otherwise tree by tree."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar

from sklearn.base import clone

from oocml.engine.learner import Learner, Request, Stage
from oocml.engine.pulling import Passes
from oocml.learners.base import FitContext, PlanContext, StepReport
from oocml.learners.counted import Counted
from oocml.learners.estimators import is_native, replacing
from oocml.learners.in_memory.fit import InMemoryFit
from oocml.learners.in_memory.remedies import TooLargeForMemory
from oocml.learners.models.forests import room
from oocml.learners.models.forests.growing import Growing
from oocml.learners.models.forests.isolation import IsolationTrees
from oocml.learners.models.forests.partitioned import PartitionedTrees
from oocml.learners.models.forests.sampled import SampledTrees
from oocml.learners.models.forests.votes import Votes, from_votes
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.scoring.fitted import Fitted
from oocml.sklearn_private import has_callbacks


class OwnTrees(InMemoryFit):
    """The forest's own `fit`. If the rows prove too large, it only notes that."""

    earlier: Sequence[Any] = ()  # trees to go on from
    too_large: tuple[Size, TooLargeForMemory] | None = None

    def pull(self, passes: Passes) -> None:
        forest = self.estimator
        # A warm start would warn of "balanced" class weights.
        if goes_on := self.earlier and not isinstance(getattr(forest, "class_weight", None), str):
            forest.estimators_ = list(self.earlier)
        try:
            with replacing(forest, warm_start=True) if goes_on else nullcontext():
                super().pull(passes)
        except TooLargeForMemory as error:
            size = Size.of(passes.head(self.asked), self.asked.rows.size)
            self.too_large = size, TooLargeForMemory(*error.args)  # its traceback holds rows
            self.ask(None)


class Forest(Counted):
    way = Way.PARTITIONED
    can_pause = False
    count_parameter = "n_estimators"
    when_large: ClassVar[tuple[type[Growing], ...]] = (SampledTrees, PartitionedTrees)
    only_adds_trees: ClassVar[bool] = True  # nothing else in the model depends on their number

    def __init__(self, estimator: Any, context: FitContext) -> None:
        # A subclass may predict in its own way.
        self.tested = context.rows_tested(estimator) if is_native(estimator) else ()
        self.context, self.reports = context, list[StepReport]()
        self.votes: Votes | None = None  # these stand for the trees, if those were dropped
        super().__init__(estimator, context, may_share=self.only_adds_trees)
        self.restart()

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not has_callbacks(estimator)

    @classmethod
    def fit_for(cls, estimator: Any, size: Size | None, memory: int) -> type[Growing] | None:
        """The fit for rows that are too large. Samples come first, if each of them fits."""
        fits = [each for each in cls.when_large if each.suits(estimator)]
        if size and fits[1:] and SampledTrees.size_of_tree(estimator, size).surely_exceeds(memory):
            return fits[1]
        return fits[0] if fits else None

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        size, memory = context.size, context.run.budget.memory if context.run else 0
        when_large = cls.fit_for(estimator, size, memory)
        if when_large and size and size.surely_exceeds(memory):
            return when_large.plan(estimator, context)
        plan = InMemoryFit.plan(estimator, context)
        if when_large is None or (size and size.surely_fits(memory)):
            return plan
        return replace(plan, other_way=when_large.way, depends_on="the size of the rows")

    def restart(self) -> None:
        self.own, self.fits = OwnTrees(self.estimator, self.context), list[Growing]()
        self.waiting, self.earlier = [self.own], self.earlier if self.only_adds_trees else None
        self.own.earlier = self.earlier.estimators_ if self.earlier is not None else ()

    def advance(self) -> None:
        super().advance()
        for fit in self.fits:  # they may run on workers, or have been saved on another machine
            fit.available = room.available_bytes()

    def proceed(self) -> Sequence[Learner]:
        if self.own.too_large and not self.fits:
            size, refusal = self.own.too_large
            if (kind := self.fit_for(self.estimator, size, self.own.memory)) is None:
                raise refusal
            self.fits = self._divide(kind)
            return self.fits
        first = self.fits[0] if self.fits else self.own
        self.estimator = first.estimator  # a worker sends back another object
        self.seconds += sum(fit.seconds for fit in (self.own, *self.fits))
        for each in self._alike():
            each.reports = first.report()
        if self.fits:
            self._join_trees()
        self.fits = []
        return ()

    def _alike(self) -> list[Any]:
        """The fits that will take their forests from this one, which is among them."""
        return self.alike.fits

    def _divide(self, kind: type[Growing]) -> list[Growing]:
        """Divide the trees, so that the folds together give every worker the same share.

        If trees are dropped, they are also divided at the count of each candidate that waits.
        """
        fold, is_partitioned = self.context.fold, kind is PartitionedTrees
        n_workers = fold.run.n_workers if is_partitioned else 1
        n_shares = n_workers // math.gcd(n_workers, fold.run.n_folds if fold.is_fold else 1)
        drops = is_partitioned and all(e.tested and e.tested == self.tested for e in self._alike())
        counts = sorted({each.count for each in self._alike()}) if drops else [self.count]
        start = 0 if self.earlier is None else self.earlier.n_estimators
        if start >= counts[0] or drops != bool(self.votes):
            start, self.votes = 0, None
        if drops:
            self.admit_no_others()
        fits = []
        for share in range(n_shares):
            for low, high in pairwise([start, *counts]):
                edges = (low + (high - low) * each // n_shares for each in (share, share + 1))
                if numbers := range(*edges):
                    fits.append(fit := kind(clone(self.estimator), self.context))
                    fit.numbers = numbers
                    fit.tested = tuple(
                        Request(Stage.PULL, rows, self.before.prediction)
                        for rows in (self.tested if drops else ())
                    )
        return fits

    def _join_trees(self) -> None:
        """Collect the trees, or give each candidate that waits the votes of as many as it has."""
        fits = sorted(self.fits, key=lambda fit: fit.numbers.start)
        trees, votes = list(self.own.earlier[: fits[0].numbers.start]), self.votes
        votes_by_count = {}
        for fit in fits:
            if fit.votes is None:
                trees += [fit.estimator.estimators_[number] for number in fit.numbers]
            elif votes is not None:
                fit.votes.merge(votes)
            votes = votes_by_count[fit.numbers.stop] = fit.votes
        self.estimator.estimators_ = trees
        for each in self._alike():
            each.votes = votes and votes_by_count[each.count]

    def take_first(self, larger: Any) -> None:
        first = {"n_estimators": self.count, "estimators_": larger.estimators_[: self.count]}
        vars(self.estimator).update(vars(larger) | first)

    def fitted(self) -> Fitted:
        if self.votes is None:
            return super().fitted()
        return from_votes(self.estimator, self.votes, self.before.prediction)

    def report(self, path: str = "") -> list[StepReport]:
        return [row._replace(step=path or row.step) for row in self.reports]


class Isolation(Forest):
    way = Way.SAMPLED
    when_large = (IsolationTrees,)
    only_adds_trees = False
