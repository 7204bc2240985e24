"""What the fits of meta-estimators have in common."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from oocml.engine.learner import Learner, Stage
from oocml.learners.base import Fit, FitContext, PlanContext, StepReport, join_path
from oocml.learners.fold import TrainingFold
from oocml.learners.plan import FitPlan, Way, side_by_side
from oocml.learners.steps.targets import ClassNumbers
from oocml.learners.transformers.stateless import Peek
from oocml.scoring.fitted import Fitted
from oocml.scoring.responses import KeptResponses
from oocml.sources.batches import Batch, take
from oocml.splitting.rowsets import RowSet


class Wrapping(Fit):
    """Calls the methods named in `stages` in turn. Each returns the learners to wait for."""

    way = Way.WRAPPER
    can_pause = False
    stages: ClassVar[tuple[str, ...]] = ("start", "finish")

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        in_last_step = context.last and context.in_last_step
        self.context = replace(
            context, last=True, in_last_step=in_last_step, share=None, memory=None
        )
        self.fits: list[tuple[str, Fit]] = []
        self.head, self.n_done = Peek(None, FitContext(context.fold, self.before)), 0
        self.waiting = [self.head]

    @classmethod
    def members(cls, estimator: Any) -> dict[str, Any]:
        """The models inside that are fitted on X, by name."""
        return {"estimator": estimator.estimator}

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        inside = cls.members(estimator)
        members = [context.plan_member(name, each, context.params) for name, each in inside.items()]
        if is_prefit(estimator) and not all(
            isinstance(m, FrozenEstimator) for m in inside.values()
        ):
            raise ValueError(
                f'{type(estimator).__name__} is copied before it is fitted, so cv="prefit" would '
                "lose its fitted models. Wrap each in sklearn.frozen.FrozenEstimator."
            )
        passes = side_by_side(members)
        depends_on = "how many models are fitted in turns" if Stage.PULL in passes else ""
        return FitPlan(estimator, cls.way, passes, depends_on, members=members)

    def proceed(self) -> Sequence[Learner]:
        waiting: Sequence[Learner] | None = ()
        while not waiting and self.n_done < len(self.stages):
            waiting, self.n_done = getattr(self, self.stages[self.n_done])(), self.n_done + 1
        return waiting or ()

    def member(self, name: str, estimator: Any, context: FitContext | None = None) -> Fit:
        self.fits.append((name, fit := (context or self.context).fit(clone(estimator))))
        return fit

    def inner_members(
        self, name: str, estimator: Any, cv: Any, stratify: bool
    ) -> list[tuple[Fit, RowSet]]:
        """A fit for each inner fold, with its test rows."""
        context = replace(self.context, before=self.context.before.within_training)
        if is_prefit(self.estimator):
            return [(self.member(name, estimator, context), context.fold.rows)]
        return [
            (self.member(name, estimator, replace(context, fold=fold)), test)
            for fold, test in context.fold.split(cv, stratify=stratify)
        ]

    def keep_responses(
        self, fitted: Fitted, method: str, rows: RowSet, fields: Collection[str] = ()
    ) -> KeptResponses:
        return KeptResponses(fitted, [method], rows, None, self.context.fold.scratch, fields)

    def number_classes(self) -> NDArray[Any]:
        """Give members the classes as numbers from now on, and return the original labels."""
        classes = self.context.fold.classes
        are_numbers = classes.dtype.kind == "i" and np.array_equal(
            self.context.fold.targets.per_output[0], np.arange(len(classes))
        )
        if not are_numbers:
            self.context = self.context.with_target(ClassNumbers(tuple(classes.tolist())))
        return classes

    def few_rows(self, count: int) -> Batch:
        """Stand-ins for X, on which the meta-estimator's own `fit` sets its attributes."""
        return take(self.head.X, np.zeros(count, int))

    def copy_feature_names(self, member: Any) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(member, name):
                setattr(self.estimator, name, getattr(member, name))

    @property
    def callbacks(self) -> Sequence[Any]:
        """The callbacks of the member that was started last."""
        return self.fits[-1][1].final.callbacks if self.fits else ()

    def report(self, path: str = "") -> list[StepReport]:
        rows = (row for name, fit in self.fits for row in fit.report(join_path(path, name)))
        return list(dict.fromkeys(rows))

    def time_spent(self) -> float:
        return sum(fit.time_spent() for _, fit in self.fits)


def is_prefit(estimator: Any) -> bool:
    return isinstance(cv := getattr(estimator, "cv", None), str) and cv == "prefit"


def check_one_label(estimator: Any, fold: TrainingFold) -> None:
    remedy = "Wrap it in MultiOutputClassifier or MultiOutputRegressor."
    fold.targets.check_one_output(type(estimator).__name__, remedy)
