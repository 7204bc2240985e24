"""Meta-estimators that turn a classifier's responses into probabilities or decisions."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import check_scoring, make_scorer
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.preprocessing import LabelEncoder
from sklearn.svm import LinearSVC
from sklearn.utils.metaestimators import available_if

from oocml.engine.learner import Learner, Stage
from oocml.engine.metadata import WEIGHTS, Metadata, Routes
from oocml.learners.base import Fit, PerRow, PlanContext
from oocml.learners.estimators import replacing
from oocml.learners.plan import FitPlan
from oocml.learners.routing import fit_routes
from oocml.learners.wrappers.base import Wrapping, check_one_label, is_prefit
from oocml.scoring.fitted import with_all_classes
from oocml.scoring.routing import scorer_routes
from oocml.scoring.scorers import first_method
from oocml.sklearn_private import scorer_parts
from oocml.sklearn_private.versions import CALIBRATED_RESPONSES
from oocml.sources.batches import concat, take, to_numpy
from oocml.splitting.folds import count_folds
from oocml.splitting.splitters import Holdout


class OnInnerFolds(Wrapping):
    """Fits the classifier on inner folds, and in the same passes on all rows if it `refits`."""

    stages = ("start", "respond", "finish")

    @classmethod
    def cv_of(cls, estimator: Any) -> Any:
        return estimator.cv

    @classmethod
    def refits(cls, estimator: Any) -> bool:
        raise NotImplementedError

    @classmethod
    def response_method(cls, estimator: Any) -> str:
        raise NotImplementedError

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan = super().plan(estimator, context)
        cls.response_method(estimator)
        inner_folds = count_folds(cls.cv_of(estimator)) + cls.refits(estimator)
        return replace(plan, passes=[*plan.passes, Stage.SCORING], inner_folds=inner_folds)

    def start(self) -> Sequence[Fit]:
        wrapper = self.estimator
        self.check_target()
        self.take_metadata()
        ((name, classifier),) = self.members(wrapper).items()
        cv, fold = self.cv_of(wrapper), self.context.fold
        if isinstance(wrapper.cv, float) and fold.has_groups_or_time:
            stratify = not fold.walks_forward(None)
            cv = Holdout(test_size=wrapper.cv, stratify=stratify, random_state=wrapper.random_state)
        self.inner_fits = self.inner_members(name, classifier, cv, stratify=True)
        self.refit = self.member(name, classifier) if self.refits(wrapper) else None
        return [fit for _, fit in self.fits]

    def check_target(self) -> None:
        check_one_label(self.estimator, self.context.fold)

    def routes(self, offered: Collection[str], *, weighted: bool) -> Routes:
        """The metadata that the wrapper uses beside the responses."""
        raise NotImplementedError

    def take_metadata(self) -> None:
        context, given = self.context, self.context.params.get(WEIGHTS)
        weights = {WEIGHTS: given.field} if isinstance(given, PerRow) else {}
        offered = context.metadata | Metadata(weights)
        routes = self.routes(list(offered), weighted=bool(weights) or context.in_last_step)
        self.metadata = offered.along(routes)

    def arguments(self, rows: Mapping[str, Any]) -> dict[str, Any]:
        """The wrapper's metadata for these kept rows, by the names of their parameters."""
        found = {to: rows["fields"][field] for to, field in self.metadata.fields.items()}
        if WEIGHTS in found:
            found[WEIGHTS] = to_numpy(found[WEIGHTS]).astype(np.float64).reshape(-1)
        return found

    def respond(self) -> Sequence[Learner]:
        fields = set(self.metadata.fields.values())
        method, self.responses = self.response_method(self.estimator), []
        for fit, test in self.inner_fits:
            classes = (self.refit or fit).estimator.classes_
            fitted = with_all_classes(fit.fitted(), classes)
            self.responses.append(self.keep_responses(fitted, method, test, fields))
        return self.responses


class Calibrating(OnInnerFolds):
    @classmethod
    def members(cls, estimator: Any) -> dict[str, Any]:
        given = estimator.estimator
        return {"estimator": LinearSVC(random_state=0) if given is None else given}

    @classmethod
    def refits(cls, estimator: Any) -> bool:
        if estimator.ensemble == "auto":
            return isinstance(estimator.estimator, FrozenEstimator)
        return not estimator.ensemble

    @classmethod
    def response_method(cls, estimator: Any) -> str:
        return first_method(cls.members(estimator)["estimator"], CALIBRATED_RESPONSES)

    def routes(self, offered: Collection[str], *, weighted: bool) -> Routes:
        return fit_routes(self.estimator, self.way, offered, is_last=weighted)

    def take_metadata(self) -> None:
        """As in scikit-learn, the classifier may request the weights that the wrapper gets."""
        super().take_metadata()
        self.context = replace(self.context, metadata=self.context.metadata | self.metadata)

    def finish(self) -> None:
        wrapper = self.estimator
        wrapper.classes_ = self.context.fold.targets.per_output[0]
        if self.refit is None:
            pairs = zip(self.inner_fits, self.responses, strict=True)
            calibrated = [self._calibrated(fit, kept.gather()) for (fit, _), kept in pairs]
        else:
            calibrated = [
                self._calibrated(self.refit, concat([k.gather() for k in self.responses]))
            ]
        wrapper.calibrated_classifiers_, self.responses = calibrated, []
        self.copy_feature_names(calibrated[0].estimator)

    def _calibrated(self, fit: Fit, rows: Mapping[str, Any]) -> Any:
        """Calibrate by scikit-learn's own `fit`, on the responses in place of X."""
        wrapper, method = self.estimator, self.response_method(self.estimator)
        # A row of each class is put first as the training fold, on which `_Echo` learns nothing.
        n_classes, n_rows = len(wrapper.classes_), len(rows["y"])
        padded = take(dict(rows), np.r_[np.zeros(n_classes, int), :n_rows])
        # Temperature scaling takes numeric labels for positions, so it is given the positions.
        codes = LabelEncoder().fit(wrapper.classes_).transform
        y = np.r_[:n_classes, codes(rows["y"].ravel())]
        cv = [(np.arange(n_classes), n_classes + np.arange(n_rows))]
        echo = _Echo(codes(fit.estimator.classes_), method)
        own = CalibratedClassifierCV(echo, method=wrapper.method, cv=cv, ensemble=True)
        with config_context(enable_metadata_routing=False):
            own.fit(padded[method], y, **self.arguments(padded))
        (calibrated,) = own.calibrated_classifiers_
        calibrated.estimator, calibrated.classes = fit.estimator, wrapper.classes_
        return calibrated


def _check_binary(fit: Wrapping) -> None:
    check_one_label(fit.estimator, fit.context.fold)
    if len(classes := fit.context.fold.targets.per_output[0]) != 2:
        raise ValueError(
            f"A threshold decides between two classes; y has {len(classes)}. Use the model without "
            f"{type(fit.estimator).__name__}, or wrap that in OneVsRestClassifier."
        )


class FixedThreshold(Wrapping):
    def start(self) -> Sequence[Fit]:
        _check_binary(self)
        return [self.member("estimator", self.estimator.estimator)]

    def finish(self) -> None:
        self.estimator.estimator_ = self.fits[0][1].estimator
        self.copy_feature_names(self.estimator.estimator_)


class TunedThreshold(OnInnerFolds):
    @classmethod
    def cv_of(cls, estimator: Any) -> Any:
        if isinstance(estimator.cv, float):
            return StratifiedShuffleSplit(
                1, test_size=estimator.cv, random_state=estimator.random_state
            )
        return [None] if is_prefit(estimator) else estimator.cv

    @classmethod
    def refits(cls, estimator: Any) -> bool:
        return bool(estimator.refit)

    @classmethod
    def response_method(cls, estimator: Any) -> str:
        named = estimator.response_method
        methods = ["predict_proba", "decision_function"] if named == "auto" else [named]
        return first_method(estimator.estimator, methods)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan = super().plan(estimator, context)
        if not estimator.refit and count_folds(cls.cv_of(estimator)) > 1:
            raise ValueError("With several folds, refit cannot be False. Set it, or use one fold.")
        if scorer_parts(check_scoring(estimator.estimator, estimator.scoring)) is None:
            raise ValueError(
                f"scoring is a name or comes from make_scorer; got {estimator.scoring!r}."
            )
        return plan

    def check_target(self) -> None:
        _check_binary(self)

    def routes(self, offered: Collection[str], *, weighted: bool) -> Routes:
        model = self.estimator.estimator
        scorer = check_scoring(model, self.estimator.scoring)
        return scorer_routes(scorer, model, offered, weighted=weighted)

    def finish(self) -> None:
        """Tune the threshold by the wrapper's own `fit`, on the responses in place of X."""
        wrapper, method = self.estimator, self.response_method(self.estimator)
        model = (self.refit or self.inner_fits[0][0]).estimator
        folds, self.responses = [kept.gather() for kept in self.responses], []
        edges, rows = np.cumsum([0, *(len(fold["y"]) for fold in folds)]), concat(folds)
        cv = [(np.arange(1), np.arange(*span)) for span in pairwise(edges)]
        parts, params = scorer_parts(check_scoring(model, wrapper.scoring)), self.arguments(rows)
        assert parts is not None
        options = {**parts.options, **self.metadata.constants}
        scorer = make_scorer(parts.metric, greater_is_better=parts.sign > 0, **options)
        with config_context(enable_metadata_routing=True):
            scorer.set_score_request(**dict.fromkeys(params, True))
            echo = _Echo(model.classes_, method)
            with replacing(wrapper, estimator=echo, cv=cv, scoring=scorer, refit=True, n_jobs=None):
                wrapper.fit(rows[method], rows["y"].ravel(), **params)
        wrapper.estimator_ = model
        self.copy_feature_names(model)


class _Echo(ClassifierMixin, BaseEstimator):
    """A classifier whose response is X itself."""

    __metadata_request__fit: ClassVar = {"sample_weight": False}

    def __init__(self, classes: Any, method: str) -> None:
        self.classes, self.method = classes, method

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self.classes_ = self.classes
        return self

    @available_if(lambda echo: echo.method == "predict_proba")
    def predict_proba(self, X: Any) -> Any:
        return X

    @available_if(lambda echo: echo.method == "decision_function")
    def decision_function(self, X: Any) -> Any:
        return X
