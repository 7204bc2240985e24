"""A search inside another run, on one fold's training rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sklearn.base import is_classifier

from oocml.engine.learner import Learner, Stage
from oocml.evaluation.estimators.schema import Schema
from oocml.evaluation.reporting.intervals import held_out_ratio
from oocml.evaluation.running.review import Review
from oocml.evaluation.search.candidates import build
from oocml.evaluation.search.learner import LEAST_MODEL_BYTES, SearchLearner
from oocml.learners.base import FitContext, PlanContext, StepReport, join_path
from oocml.learners.composite.pipelines import Enclosing
from oocml.learners.plan import FitPlan, Way
from oocml.scoring.fitted import Fitted
from oocml.splitting.folds import count_folds
from oocml.splitting.rowsets import Fold


class NestedSearch(Enclosing):
    way = Way.SEARCH

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        context = replace(self.context, share=None, candidate=None, memory=None)
        search, run = estimator, context.fold.run
        search._schema = None if self.before.prediction else Schema.of(run.data)
        self.epochs = context.epochs or run.epochs  # ignore a learning curve's epochs for a fold
        stratify = is_classifier(search.estimator)
        inner = context.fold.split(search.cv, stratify=stratify, purge=search.purge)
        folds = [Fold(fold.rows, test) for fold, test in inner]
        self.ratio = held_out_ratio(folds)
        seed = search.random_state if isinstance(search.random_state, int) else run.seed
        review = Review(run.targets, self.epochs, context.params, run.warn)
        plan, _ = search._plan(review, folds, seed)
        before = self.before.within_training
        contexts = [(replace(context, fold=fold, before=before), test) for fold, test in inner]
        model_bytes = max(LEAST_MODEL_BYTES, run.budget.memory) // run.n_folds
        self.search = SearchLearner(plan, contexts, context, model_bytes)
        self.waiting = [self.search]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan = cls.plan_around(estimator, estimator._inner, context, last=True)
        if not estimator.refit or estimator.checkpoint is not None:
            raise ValueError(
                "A search inside another run needs refit, and cannot have a checkpoint; got "
                f"refit={estimator.refit!r} and checkpoint={estimator.checkpoint!r}."
            )
        for settings in estimator._some_settings():
            build(estimator.estimator, settings)
        return replace(
            plan,
            passes=[*plan.passes, Stage.SCORING, *plan.passes],
            depends_on="the candidates of the search",
            inner_folds=count_folds(estimator.cv),
        )

    def proceed(self) -> Sequence[Learner]:
        self.estimator._take_results(self.search, self.ratio, self.epochs)
        return ()

    @property
    def callbacks(self) -> Sequence[Any]:
        return self.search.refitted.callbacks if self.search.refitted else ()

    def report(self, path: str = "") -> list[StepReport]:
        path = join_path(path, "estimator")
        return [StepReport(join_path(path, name), *rest) for name, *rest in self.search.steps()]

    def fitted(self) -> Fitted:
        return replace(self.search.fitted, estimator=self.estimator, before=self.before.prediction)

    def time_spent(self) -> float:
        times = [o.fit_time + o.score_time for row in self.search.entries for o in row.outcomes]
        return float(sum(times) + self.estimator.refit_time_)
