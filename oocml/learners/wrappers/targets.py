"""Meta-estimators that give their members another y."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer

from oocml.engine.learner import TargetStep
from oocml.learners.base import Fit, FitContext, PlanContext
from oocml.learners.estimators import AlreadyFitted, replacing, with_nested
from oocml.learners.models.options import is_network
from oocml.learners.plan import FitPlan
from oocml.learners.steps.targets import OneClass, OneOutput, TargetAsFeatures, TransformedTarget
from oocml.learners.steps.transform import Steps
from oocml.learners.wrappers.base import Wrapping
from oocml.scoring.scorers import Wrapper


def trains_as_one(estimator: Any) -> bool:
    """Whether the meta-estimator can train by its own `partial_fit`, and so pause as a whole."""
    return hasattr(estimator, "partial_fit") and not any(
        isinstance(each, Wrapper)
        or is_network(each)
        or getattr(each, "class_weight", None) == "balanced"
        or getattr(each, "early_stopping", None) is True
        for each in with_nested(estimator)
    )


class TargetTransforming(Wrapping):
    stages = ("fit_transformer", "fit_regressor", "finish")

    @classmethod
    def members(cls, estimator: Any) -> dict[str, Any]:
        given = estimator.regressor
        return {"regressor": LinearRegression() if given is None else given}

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan = super().plan(estimator, context)
        if estimator.transformer is None:
            return plan
        of_y = context.plan_member("transformer", estimator.transformer, {}, last=False)
        of_y = replace(of_y, passes=(), depends_on="", gets_X=False)
        return replace(plan, members=[of_y, *plan.members])

    def fit_transformer(self) -> Sequence[Fit]:
        if self.estimator.transformer is None:
            return []
        steps = (
            *(step for step in self.before.training if isinstance(step, TargetStep)),
            TargetAsFeatures(),
        )
        context = FitContext(self.context.fold, Steps(steps, steps), last=False)
        return [self.member("transformer", self.estimator.transformer, context)]

    def fit_regressor(self) -> Sequence[Fit]:
        wrapper, y = self.estimator, self.head.y
        fitted = self.fits[0][1].estimator if self.fits else None
        frozen = None if fitted is None else AlreadyFitted(fitted)
        with replacing(wrapper, regressor=DummyRegressor(), transformer=frozen):
            wrapper.fit(np.zeros((len(y), 1)), y)  # which also checks the inverse
        wrapper.transformer_ = wrapper.transformer_ if fitted is None else fitted
        context = self.context.with_target(TransformedTarget(wrapper.transformer_))
        return [self.member("regressor", self.members(wrapper)["regressor"], context)]

    def finish(self) -> None:
        regressor = self.estimator.regressor_ = self.fits[-1][1].estimator
        if hasattr(regressor, "feature_names_in_"):
            self.estimator.feature_names_in_ = regressor.feature_names_in_


class EachOutput(Wrapping):
    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not trains_as_one(estimator)

    def start(self) -> Sequence[Fit]:
        if self.head.y.ndim == 1:
            raise ValueError(
                f"{type(self.estimator).__name__} needs a y with a column for each output; this "
                "one has one dimension. Use the model without the wrapper."
            )
        return [
            self.member(
                "estimator", self.estimator.estimator, self.context.with_target(OneOutput(n))
            )
            for n in range(self.head.y.shape[1])
        ]

    def finish(self) -> None:
        members = self.estimator.estimators_ = [fit.estimator for _, fit in self.fits]
        self.copy_feature_names(members[0])
        if is_classifier(self.estimator):
            self.estimator.classes_ = [member.classes_ for member in members]


class EachClass(EachOutput):
    def start(self) -> Sequence[Fit]:
        wrapper, fold = self.estimator, self.context.fold
        steps: list[Any]
        if (n_labels := fold.targets.n_outputs) > 1:
            set_multilabel(wrapper, fold.targets.per_output)
            steps = [OneOutput(column) for column in range(n_labels)]
        else:
            wrapper.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(fold.classes)
            wrapper.classes_ = wrapper.label_binarizer_.classes_
            labels = fold.classes.tolist()
            steps = [OneClass(label) for label in (labels[1:] if len(labels) == 2 else labels)]
        self.by_class = [self._member_for(self.context.with_target(step)) for step in steps]
        return [fit for _, fit in self.fits]

    def _member_for(self, context: FitContext) -> Any:
        if len(values := context.fold.classes) > 1:
            return self.member("estimator", self.estimator.estimator, context)
        # For a label that all rows or none have, scikit-learn warns and uses a constant model.
        constant = OneVsRestClassifier(DummyClassifier())
        return constant.fit(self.few_rows(2), np.c_[values.repeat(2), [0, 1]]).estimators_[0]

    def finish(self) -> None:
        members = [each.estimator if isinstance(each, Fit) else each for each in self.by_class]
        self.estimator.estimators_ = members
        self.copy_feature_names(members[0])


def set_multilabel(wrapper: Any, per_output: Sequence[Any]) -> None:
    """Tell a `OneVsRestClassifier` that y has a column of 0 and 1 for each label."""
    if others := {value for values in per_output for value in values.tolist()} - {0, 1}:
        raise ValueError(
            f"With several columns, OneVsRestClassifier takes a y of 0 and 1; got "
            f"{others.pop()!r}. Use MultiOutputClassifier."
        )
    wrapper.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(
        np.eye(len(per_output), dtype=int)
    )
    wrapper.classes_ = wrapper.label_binarizer_.classes_
