"""`RFE` and `RFECV`."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.feature_selection import RFE, RFECV
from sklearn.utils.validation import validate_data

from oocml.engine.learner import Learner, Stage
from oocml.engine.metadata import WEIGHTS, requests_of
from oocml.learners.base import Fit, FitContext, PlanContext
from oocml.learners.estimators import AlreadyFitted
from oocml.learners.models.exact.fit import FromProducts
from oocml.learners.plan import FitPlan, Way
from oocml.learners.steps.subsets import FeatureSubset
from oocml.learners.wrappers.base import Wrapping
from oocml.scoring.fitted import Fitted
from oocml.scoring.scorers import elimination_scoring
from oocml.scoring.scoring import Scorers, Scoring
from oocml.splitting.folds import count_folds
from oocml.splitting.rowsets import RowSet

_USUAL_FEATURES = 10


def _counts(selector: Any, n_features: int) -> list[int]:
    """The number of features that are left before each step, and at the end."""
    is_by_folds, step = isinstance(selector, RFECV), selector.step
    least = selector.min_features_to_select if is_by_folds else selector.n_features_to_select
    if not isinstance(least, Integral):
        least = n_features // 2 if least is None else math.floor(n_features * least)
    step = int(max(1, step * n_features) if step < 1 else step)
    return [*range(n_features, least, -step), min(least, n_features)]


class _Elimination(Learner):
    """Fits the model on fewer and fewer features. With test rows, it scores each of those fits."""

    fit: Fit | None = None
    seconds = 0.0

    def __init__(
        self,
        selector: Any,
        counts: Sequence[int],
        context: FitContext,
        test: tuple[RowSet, Scorers] | None = None,
    ) -> None:
        self.selector, self.counts, self.test = selector, list(counts), test
        # A solver leaves a sample with its fold. On a copy of the fold, each step can free that.
        self.context = replace(context, fold=copy.copy(context.fold))
        self.context.fold.release_shared()
        self.ranking = np.ones(counts[0], int)
        self.scorings: list[_StepScoring] = []

    def start(self, support: NDArray[Any]) -> Fit:
        subset = FeatureSubset(tuple(np.flatnonzero(support).tolist()))
        context = replace(self.context, before=self.context.before.then(subset))
        return context.fit(clone(self.selector.estimator))

    def proceed(self) -> Sequence[Learner]:
        if (fit := self.fit) is not None:
            self.fit = None
            self._eliminate(fit)
            if fit.final.way is not Way.EXACT:  # only exact models are small enough to keep
                self.seconds += fit.time_spent()
                self.context.fold.release_shared()
                if self.scorings:
                    return self.scorings
        if len(self.counts) > (self.test is None):
            self.fit = self.start(self.ranking == 1)
            return [self.fit]
        return [each for each in self.scorings if not each.is_done]

    def _eliminate(self, fit: Fit) -> None:
        if self.test is not None:
            self.scorings.append(_StepScoring(fit.fitted(), *self.test))
        count = self.counts.pop(0)
        if not self.counts:
            return
        # One step of scikit-learn's own elimination ranks the features, and settles any ties.
        model, getter = fit.estimator, self.selector.importance_getter
        one_step = RFE(AlreadyFitted(model), n_features_to_select=self.counts[0], step=count)
        one_step.importance_getter = (lambda _: getter(model)) if callable(getter) else getter
        support = self.ranking == 1
        support[support] = one_step.fit(np.zeros((1, count)), [0]).support_
        self.ranking[~support] += 1

    def ranking_before(self, n_last_steps: int) -> NDArray[Any]:
        return np.asarray(self.ranking - n_last_steps).clip(1)


class _StepScoring(Learner):
    """Scores a model, and then lets go of it."""

    def __init__(self, fitted: Fitted, rows: RowSet, scorers: Scorers) -> None:
        self.waiting = [scoring := Scoring(fitted, rows, scorers)]
        self.scoring: Scoring | None = scoring

    def proceed(self) -> Sequence[Learner]:
        assert self.scoring is not None
        self.score, self.scoring = self.scoring.scores["score"], None
        if isinstance(self.score, Exception):
            raise self.score
        return ()


class Eliminating(Wrapping):
    stages = ("start", "refit", "finish")

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan, size = super().plan(estimator, context), context.size
        member = plan.members[0].final
        is_from_sums = issubclass(context.choose(member.estimator, True), FromProducts)
        if is_from_sums and member.way is Way.EXACT and len(plan.passes) == 1:
            return replace(plan, passes=[*plan.passes, *cls.passes_after_sums(estimator)])
        n_steps = len(_counts(estimator, size.n_features if size else _USUAL_FEATURES))
        passes = cls.passes_of_steps(plan.passes, n_steps)
        depends_on = "" if size and not size.may_widen else "the number of features"
        return replace(plan, passes=passes, depends_on=depends_on, needs_size=True)

    @classmethod
    def passes_after_sums(cls, estimator: Any) -> list[Stage]:
        return []

    @classmethod
    def passes_of_steps(cls, of_one_fit: Sequence[Stage], n_steps: int) -> list[Stage]:
        return [*of_one_fit] * n_steps

    def start(self) -> Sequence[Learner]:
        validate_data(self.estimator, self.head.X, skip_check_array=True)
        self.counts = _counts(self.estimator, self.head.size.n_features)
        self.elimination = _Elimination(self.estimator, self.counts, self.context)
        return [self.elimination]

    def chosen_ranking(self) -> NDArray[Any]:
        return self.elimination.ranking

    def refit(self) -> Sequence[Learner]:
        selector, ranking = self.estimator, self.chosen_ranking()
        selector.ranking_, selector.support_ = ranking, ranking == 1
        selector.n_features_ = selector.support_.sum()
        self.fits.append(("estimator", fit := self.elimination.start(selector.support_)))
        return [fit]

    def finish(self) -> None:
        self.estimator.estimator_ = self.fits[0][1].estimator
        self.seconds += self.elimination.seconds
        del self.elimination

    def fitted(self) -> Fitted:
        if type(self.estimator) not in (RFE, RFECV):  # a subclass may predict in its own way
            return super().fitted()
        fitted = self.fits[0][1].fitted()
        return replace(fitted, estimator=self.estimator, before=self.before.prediction)

    def time_spent(self) -> float:
        return self.seconds + super().time_spent()


class EliminatingByFolds(Eliminating):
    """Eliminates on the inner folds and on all rows in the same passes, and then picks a step."""

    on_folds: list[_Elimination]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        return replace(super().plan(estimator, context), inner_folds=count_folds(estimator.cv) + 1)

    @classmethod
    def passes_after_sums(cls, estimator: Any) -> list[Stage]:
        is_squared = estimator.scoring in (None, "r2", "neg_mean_squared_error")
        return [] if is_squared and is_regressor(estimator) else [Stage.SCORING]

    @classmethod
    def passes_of_steps(cls, of_one_fit: Sequence[Stage], n_steps: int) -> list[Stage]:
        return [*[*of_one_fit, Stage.SCORING] * n_steps, *of_one_fit]

    def start(self) -> Sequence[Learner]:
        on_all_rows, selector, context = super().start(), self.estimator, self.context
        self.on_folds, scorers = [], self._scorers()
        for fold, test in context.fold.split(selector.cv, stratify=is_classifier(selector)):
            fold = copy.copy(fold)
            fold.partition = [*fold.parts, test]  # so least squares has sums for the test rows too
            inner = replace(context, fold=fold, before=context.before.within_training)
            self.on_folds.append(_Elimination(selector, self.counts, inner, (test, scorers)))
        return [*on_all_rows, *self.on_folds]

    def _scorers(self) -> Scorers:
        """Before the last step, the data's weights reach only a scorer that requests them."""
        scorers = Scorers.of(self.context.fold.run.data, elimination_scoring(self.estimator))
        if self.context.in_last_step or requests_of(scorers.by_name["score"], "score").get(WEIGHTS):
            return scorers
        offered = scorers.offered.along({name: name for name in scorers.offered if name != WEIGHTS})
        return replace(scorers, fields=scorers.fields - {WEIGHTS}, offered=offered)

    def chosen_ranking(self) -> NDArray[Any]:
        """Of equally good steps, take the one with the fewest features."""
        on_folds, self.on_folds, steps = self.on_folds, [], range(len(self.counts))
        self.seconds += sum(each.seconds for each in on_folds)
        scores = np.array([[step.score for step in each.scorings[::-1]] for each in on_folds])
        rankings = np.array([[each.ranking_before(n) for n in steps] for each in on_folds])
        self.estimator.cv_results_ = {
            "mean_test_score": scores.mean(axis=0),
            "std_test_score": scores.std(axis=0),
            **{f"split{n}_test_score": each for n, each in enumerate(scores)},
            **{f"split{n}_ranking": each for n, each in enumerate(rankings)},
            **{f"split{n}_support": each == 1 for n, each in enumerate(rankings)},
            "n_features": np.array(self.counts[::-1]),
        }
        return self.elimination.ranking_before(int(scores.sum(axis=0).argmax()))
