"""`LogisticRegressionCV`: every inner fold and penalty, and their refits, on the same passes."""

from __future__ import annotations

import copy
import inspect
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, make_scorer

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner, Stage, TargetStep
from oocml.engine.metadata import WEIGHTS, is_routing_enabled, requests_of
from oocml.learners.base import Fit, FitContext, PerRow, PlanContext
from oocml.learners.models.optimum.classifiers import Logistic
from oocml.learners.models.optimum.losses import Array
from oocml.learners.plan import FitPlan, Way
from oocml.scoring.scoring import Scorers, Scoring
from oocml.sklearn_private import scorer_parts
from oocml.sklearn_private.versions import (
    CLASS_WEIGHTS_COUNT_IN_SCORES,
    LogisticGrid,
    intercept_scaling,
    logistic_regression,
)

_SHARED_OPTIONS = ("class_weight", "dual", "fit_intercept", "max_iter", "solver", "tol")
_SHARED_ATTRIBUTES = {"classes_", "feature_names_in_", "n_features_in_", "solver_"}


def _weights_scores(estimator: Any) -> bool:
    return CLASS_WEIGHTS_COUNT_IN_SCORES and estimator.class_weight is not None


@dataclass(unsafe_hash=True)
class _ClassWeighting(TargetStep):
    """Multiplies the weight of each row by that of its class."""

    classes: tuple[Any, ...]
    weights: tuple[float, ...]
    field: str = WEIGHTS  # holds the rows' own weights, if they have any

    def apply(self, batch: FoldBatch) -> FoldBatch:
        assert batch.y is not None
        weights = np.array(self.weights)[np.searchsorted(self.classes, batch.y.ravel())]
        if self.field in batch.fields:
            weights = weights * batch.floats(self.field)
        return replace(batch, fields={**batch.fields, self.field: weights})


class LogisticPath(Fit):
    """Fits every penalty on each inner fold (`paths`) and on all training rows (`refits`)."""

    way = Way.OPTIMUM
    can_pause = False

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.context, self.scorings = context, list[Scoring]()
        self.grid = LogisticGrid(estimator)
        penalties = self.grid.penalties
        inner = context.fold.split(estimator.cv or 5, stratify=True)
        self.tests = [test for _, test in inner]
        self.paths = [self._fits(replace(context, fold=fold), penalties) for fold, _ in inner]
        self.refits = self._fits(context, penalties if estimator.refit else penalties[:1])
        self.has_started = False
        self.waiting = [each for fit in self._all_fits for each in fit.waiting]

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        """Decline a scaled intercept, which scikit-learn scales in the folds but not the refit."""
        scoring = estimator.scoring
        if _weights_scores(estimator) and callable(scoring) and scorer_parts(scoring) is None:
            return False  # such a scorer reads the weights of the data itself
        return bool(estimator.solver != "liblinear" or intercept_scaling(estimator) == 1)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        # With routing the scorer asks for its own weights, and without it gets those of the data.
        routed = [WEIGHTS] if is_routing_enabled() else []
        params = {name: value for name, value in context.params.items() if name not in routed}
        if others := [name for name, value in params.items() if value != PerRow(WEIGHTS)]:
            raise ValueError(
                f"LogisticRegressionCV takes no fit parameters; got {', '.join(others)}. Weights "
                'reach its fits and its scorer if the data is opened with sample_weight="...".'
            )
        plan, cv = Logistic.plan(estimator, context), estimator.cv or 5
        n_folds = int(cv) if isinstance(cv, numbers.Integral) else getattr(cv, "n_splits", 5)
        return replace(plan, passes=[*plan.passes, Stage.SCORING], inner_folds=1 + n_folds)

    @property
    def _all_fits(self) -> list[Logistic]:
        return [fit for path in (*self.paths, self.refits) for fit in path]

    def _fits(self, context: FitContext, penalties: list[tuple[float, float]]) -> list[Logistic]:
        options = {name: getattr(self.estimator, name) for name in _SHARED_OPTIONS}
        models = [logistic_regression(C, l1_ratio=ratio, **options) for C, ratio in penalties]
        return [Logistic(model, replace(context, memory=None)) for model in models]

    def proceed(self) -> Sequence[Learner]:
        if not self.has_started:
            self.has_started = True
            self._balance_classes()
            return self._all_fits
        if not self.scorings:
            scorer, field = self._scorer(), self.weighting.field
            # Unless it asks for none or for others, the scorer gets the weights of the fit.
            gets_weights = requests_of(scorer, "score").get(WEIGHTS, False) in (True, None)
            if gets_weights and field != WEIGHTS:
                scorer = copy.deepcopy(scorer).set_score_request(sample_weight=field)
            scorers = Scorers.of(self.context.fold.run.data, scorer)
            by_class = _weights_scores(self.estimator) and (
                gets_weights or not is_routing_enabled()
            )
            weighting = (self.weighting,) if by_class else ()
            self.scorings = [
                Scoring(replace(fitted, steps=(*fitted.steps, *weighting)), rows, scorers)
                for path, rows in zip(self.paths, self.tests, strict=True)
                for fitted in (fit.fitted() for fit in path)
            ]
            return self.scorings
        self._set_attributes()
        return ()

    def _balance_classes(self) -> None:
        """Every inner fold takes the class weights of all the rows, as in scikit-learn."""
        whole = self.refits[0]
        assert whole.first_pass is not None
        weights = whole.class_weights(whole.first_pass.result.totals).tolist()
        field = self.context.params.get(WEIGHTS, PerRow(WEIGHTS)).field
        self.weighting = _ClassWeighting(whole.classes, tuple(weights), field)
        if self.estimator.class_weight == "balanced":
            for fit in self._all_fits:
                fit.estimator.class_weight = dict(zip(whole.classes, weights, strict=True))

    def _scorer(self) -> Any:
        """Build the scorer as scikit-learn does: with all labels, and the last of two positive."""
        scoring, classes = self.estimator.scoring, self.refits[0].estimator.classes_
        scorer = get_scorer("accuracy" if scoring in (None, "warn") else scoring)
        parts = scorer_parts(scorer)
        if parts is None or "labels" not in (takes := inspect.signature(parts.metric).parameters):
            return scorer
        options = {"pos_label": classes[-1]} if len(classes) == 2 and "pos_label" in takes else {}
        rebuilt = make_scorer(
            parts.metric,
            response_method=parts.methods,
            greater_is_better=parts.sign == 1,
            **{"labels": classes, **options, **parts.options},
        )
        requests = requests_of(scorer, "score")
        return rebuilt.set_score_request(**requests) if requests else rebuilt

    def _scores(self) -> Array:
        """The scores, with a row for each inner fold and a column for each penalty."""
        scores = [score for scoring in self.scorings for score in scoring.scores.values()]
        for score in scores:
            if isinstance(score, Exception):
                raise score
        return np.reshape(scores, (len(self.paths), -1))

    def _set_attributes(self) -> None:
        model, scores = self.estimator, self._scores()
        paths = np.array([[_weights(fit.estimator) for fit in path] for path in self.paths])
        if model.refit:
            best = np.array([scores.sum(axis=0).argmax()])
            weights = _weights(self.refits[best[0]].estimator)
        else:
            best = scores.argmax(axis=1)
            weights = paths[np.arange(len(paths)), best].mean(axis=0)
        # A solver that is chosen automatically must suit the largest L1 penalty.
        fitted = vars(max((fit.estimator for fit in self.paths[0]), key=lambda each: each.l1_ratio))
        vars(model).update({name: fitted[name] for name in fitted.keys() & _SHARED_ATTRIBUTES})
        model.coef_ = weights[:, : model.n_features_in_]
        model.intercept_ = weights[:, -1] if model.fit_intercept else np.zeros(len(weights))
        self.grid.record(model, best)
        shape = len(paths), len(self.grid.strengths), -1
        n_iter = np.array([[fit.estimator.n_iter_[0] for fit in path] for path in self.paths])
        by_ratio = (
            scores.reshape(shape),
            n_iter.reshape(shape),
            paths.reshape(*shape, *weights.shape),
        )
        if self.grid.has_legacy_attributes:
            self._set_legacy_attributes(*by_ratio)
        else:
            model.scores_, model.n_iter_, model.coefs_paths_ = (a.swapaxes(1, 2) for a in by_ratio)

    def _set_legacy_attributes(self, scores: Array, n_iter: Array, paths: Array) -> None:
        """Set the older layout: an entry for each class, and no axis for absent `l1_ratios`."""
        model = self.estimator
        classes = model.classes_[-len(model.coef_) :]
        if self.grid.l1_ratios is None:
            scores, n_iter, paths = scores[:, :, 0], n_iter[:, :, 0], paths[:, :, 0]
        model.scores_, model.n_iter_ = dict.fromkeys(classes, scores), n_iter[None]
        model.coefs_paths_ = dict(zip(classes, np.moveaxis(paths, -2, 0), strict=True))

    def time_spent(self) -> float:
        return sum(fit.seconds for fit in self._all_fits) + sum(s.seconds for s in self.scorings)


def _weights(model: Any) -> Array:
    """The coefficients, a row for each class, with the intercept last if it is fitted."""
    columns = [model.coef_, model.intercept_[:, None]] if model.fit_intercept else [model.coef_]
    return np.hstack(columns, dtype=float)
