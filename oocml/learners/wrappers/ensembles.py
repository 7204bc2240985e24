"""Voting and stacking."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner, Step, TargetStep
from oocml.engine.scratch_arrays import empty_columns
from oocml.learners.base import Fit, FitContext
from oocml.learners.estimators import AlreadyFitted, replacing
from oocml.learners.steps.transform import Steps
from oocml.learners.wrappers.base import Wrapping, check_one_label, is_prefit
from oocml.scoring.fitted import with_all_classes
from oocml.scoring.responses import KeptResponses
from oocml.scoring.scorers import first_method
from oocml.sources.batches import is_sparse
from oocml.splitting.folds import check_tested_once, count_folds, untested
from oocml.splitting.rowsets import RowSet


def _members(estimator: Any) -> list[tuple[str, Any]]:
    return [(name, each) for name, each in estimator.estimators if not isinstance(each, str)]


class Voting(Wrapping):
    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        check_one_label(estimator, context.fold)
        self.labels = self.number_classes() if is_classifier(estimator) else np.ones(1)

    @classmethod
    def parts(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        return [(name, each, True) for name, each in _members(estimator)]

    def start(self) -> Sequence[Fit]:
        self.members = {name: self.member(name, each) for name, each in _members(self.estimator)}
        return list(self.members.values())

    def finish(self) -> None:
        self.take_members()

    def take_members(self, **stand_ins: Any) -> None:
        wrapper, fitted = (
            self.estimator,
            {name: fit.estimator for name, fit in self.members.items()},
        )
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
    parts_without_X = ("final_estimator",)

    @classmethod
    def parts(cls, estimator: Any, last: bool) -> list[tuple[str, Any, bool]]:
        if (final := estimator.final_estimator) is None:
            final = LogisticRegression() if is_classifier(estimator) else RidgeCV()
        return [*super().parts(estimator, last), ("final_estimator", final, True)]

    @classmethod
    def inner_folds(cls, estimator: Any) -> int:
        return 1 if is_prefit(estimator) else count_folds(estimator.cv) + 1

    @classmethod
    def passes(cls, estimator: Any, epochs: int, of_parts: list[int]) -> int:
        return max(of_parts[:-1]) + 1 + of_parts[-1] * bool(estimator.passthrough)

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        for _, member in _members(estimator):
            _stack_method(estimator, member)
        return super().review(estimator, params)

    def start(self) -> Sequence[Fit]:
        wrapper = self.estimator
        self.inner_fits = {
            name: self.inner_members(name, each, wrapper.cv, is_classifier(wrapper))
            for name, each in _members(wrapper)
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
            member = self.members[name].estimator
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
        return [self.member(*self.parts(wrapper, True)[-1][:2], context)]

    def _by_row(self, folds: Sequence[KeptResponses]) -> NDArray[Any]:
        """One member's responses in scratch, each at the number of its row."""
        matrix, fold, (method,) = None, self.context.fold, folds[0].methods
        for part in (part for kept in folds for part in kept.kept):
            values = part[method].reshape(len(part["rows"]), -1)
            if method == "predict_proba" and len(self.labels) == 2:
                values = values[:, 1:]  # the other column says nothing more
            if matrix is None:
                matrix = empty_columns((fold.rows.n, values.shape[1]), values.dtype, fold.scratch)
            matrix[part["rows"]] = values
        assert matrix is not None
        return matrix

    def finish(self) -> None:
        stand_in = DummyClassifier() if is_classifier(self.estimator) else DummyRegressor()
        self.take_members(cv="prefit", final_estimator=stand_in)
        self.estimator.final_estimator_ = self.fits[-1][1].estimator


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
