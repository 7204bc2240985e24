"""Voting and stacking."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner, Stage, Step, TargetStep
from oocml.engine.storage.scratch_arrays import empty_columns
from oocml.learners.base import Fit, FitContext, PlanContext
from oocml.learners.estimators import AlreadyFitted, replacing
from oocml.learners.plan import FitPlan
from oocml.learners.steps.transform import Steps
from oocml.learners.wrappers.base import Wrapping, check_one_label, is_prefit
from oocml.scoring.fitted import with_all_classes
from oocml.scoring.responses import KeptResponses
from oocml.scoring.scorers import first_method
from oocml.sources.batches import is_sparse
from oocml.splitting.folds import check_tested_once, count_folds, untested
from oocml.splitting.rowsets import RowSet


class Voting(Wrapping):
    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        check_one_label(estimator, context.fold)
        self.labels = self.number_classes() if is_classifier(estimator) else np.ones(1)

    @classmethod
    def members(cls, estimator: Any) -> dict[str, Any]:
        return {name: each for name, each in estimator.estimators if not isinstance(each, str)}

    def start(self) -> Sequence[Fit]:
        members = self.members(self.estimator)
        self.by_name = {name: self.member(name, each) for name, each in members.items()}
        return list(self.by_name.values())

    def finish(self) -> None:
        self.take_members()

    def take_members(self, **stand_ins: Any) -> None:
        wrapper = self.estimator
        fitted = {name: fit.estimator for name, fit in self.by_name.items()}
        frozen = [
            (name, AlreadyFitted(fitted[name]) if name in fitted else each)
            for name, each in wrapper.estimators
        ]
        y = np.tile(self.labels, 2)
        with replacing(wrapper, estimators=frozen, n_jobs=None, **stand_ins):
            wrapper.fit(self.few_rows(len(y)), y)
        wrapper.estimators_ = list(fitted.values())
        wrapper.named_estimators_.update(fitted)


class Stacking(Voting):
    stages = ("start", "respond", "fit_final", "finish")

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan = super().plan(estimator, context)
        final = context.plan_member("final_estimator", _final(estimator), context.params)
        for member in plan.members:
            _stack_method(estimator, member.estimator)
        if not estimator.passthrough:  # it reads the members' responses, and not X
            final = replace(final, passes=(), depends_on="")
        return replace(
            plan,
            passes=[*plan.passes, Stage.SCORING, *final.passes],
            members=[*plan.members, replace(final, gets_X=False)],
            inner_folds=1 if is_prefit(estimator) else count_folds(estimator.cv) + 1,
        )

    def start(self) -> Sequence[Fit]:
        wrapper = self.estimator
        self.inner_fits = {
            name: self.inner_members(name, each, wrapper.cv, is_classifier(wrapper))
            for name, each in self.members(wrapper).items()
        }
        if not self.context.fold.walks_forward(wrapper.cv):
            check_tested_once(self._tests, self.context.fold.rows, type(wrapper).__name__)
        super().start()
        return [fit for _, fit in self.fits]

    @property
    def _tests(self) -> list[RowSet]:
        return [test for _, test in next(iter(self.inner_fits.values()))]

    def respond(self) -> Sequence[Learner]:
        self.responses: list[list[KeptResponses]] = []
        for name, inner_fits in self.inner_fits.items():
            member = self.by_name[name].estimator
            method, classes = _stack_method(self.estimator, member), getattr(member, "classes_", ())
            self.responses.append(
                [
                    self.keep_responses(with_all_classes(fit.fitted(), classes), method, test)
                    for fit, test in inner_fits
                ]
            )
        return [kept for each in self.responses for kept in each]

    def fit_final(self) -> Sequence[Fit]:
        wrapper, before = self.estimator, self.context.before.training
        step = OutOfFoldResponses(
            [self._by_row(each) for each in self.responses], wrapper.passthrough
        )
        steps = (
            *(each for each in before if isinstance(each, TargetStep) or wrapper.passthrough),
            step,
        )
        context, self.responses = replace(self.context, before=Steps(steps, steps)), []
        if (fold := context.fold).walks_forward(wrapper.cv):  # the earliest rows have no responses
            context = replace(context, fold=fold.without(untested(self._tests, fold.rows)))
        return [self.member("final_estimator", _final(wrapper), context)]

    def _by_row(self, folds: Sequence[KeptResponses]) -> NDArray[Any]:
        """Gather one member's out-of-fold responses into a matrix in scratch, indexed by row."""
        matrix, fold, (method,) = None, self.context.fold, folds[0].methods
        for batch in (batch for kept in folds for batch in kept.kept):
            values = batch[method].reshape(len(batch["rows"]), -1)
            if method == "predict_proba" and len(self.labels) == 2:
                values = values[:, 1:]  # the first column is 1 minus the second
            if matrix is None:
                matrix = empty_columns((fold.rows.n, values.shape[1]), values.dtype, fold.scratch)
            matrix[batch["rows"]] = values
        assert matrix is not None
        return matrix

    def finish(self) -> None:
        stand_in = DummyClassifier() if is_classifier(self.estimator) else DummyRegressor()
        self.take_members(cv="prefit", final_estimator=stand_in)
        self.estimator.final_estimator_ = self.fits[-1][1].estimator


def _final(wrapper: Any) -> Any:
    if wrapper.final_estimator is not None:
        return wrapper.final_estimator
    return LogisticRegression() if is_classifier(wrapper) else RidgeCV()


def _stack_method(wrapper: Any, member: Any) -> str:
    named = getattr(wrapper, "stack_method", "predict")
    return first_method(
        member, ["predict_proba", "decision_function", "predict"] if named == "auto" else [named]
    )


class OutOfFoldResponses(Step):
    name = "the members' responses"

    def __init__(self, matrices: Sequence[NDArray[Any]], passthrough: bool) -> None:
        self.matrices, self.reads_X = matrices, passthrough

    def apply(self, batch: FoldBatch) -> FoldBatch:
        columns = [matrix[batch.rows] for matrix in self.matrices]
        columns += [batch.X] if self.reads_X else []
        is_wide = is_sparse(columns[-1])
        return batch.with_features(sparse.hstack(columns, "csr") if is_wide else np.hstack(columns))
