"""Which rule a model has, and the rule of a meta-estimator whose members train as one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import (
    LatentDirichletAllocation,
    MiniBatchDictionaryLearning,
    MiniBatchNMF,
)
from sklearn.feature_selection import SelectFromModel
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neural_network import BernoulliRBM, MLPClassifier, MLPRegressor

from oocml.engine.batch import FoldBatch
from oocml.learners.models.stopping import unsupervised
from oocml.learners.models.stopping.plateau import LinearPlateau, NetworkPlateau, Plateau
from oocml.learners.models.stopping.rule import EpochShape, StoppingRule

_RULES: dict[Any, type[StoppingRule]] = {
    MLPClassifier | MLPRegressor: NetworkPlateau,
    MiniBatchKMeans: unsupervised.CentreRule,
    MiniBatchDictionaryLearning | MiniBatchNMF: unsupervised.StepRule,
    BernoulliRBM: unsupervised.BoltzmannRule,
    LatentDirichletAllocation: unsupervised.TopicRule,
}
_WRAPPERS = (
    MultiOutputClassifier,
    MultiOutputRegressor,
    OneVsOneClassifier,
    OneVsRestClassifier,
    SelectFromModel,
)


def own_rule(model: Any, shape: EpochShape) -> StoppingRule | None:
    """The rule by which the model's `fit` stops; None unless `partial_fit` is scikit-learn's."""
    module = getattr(model.partial_fit, "__module__", None) or ""
    if not module.startswith("sklearn."):
        return None
    if isinstance(model, _WRAPPERS):
        of_member = own_rule(model.estimator, shape)
        is_covered = isinstance(of_member, Plateau | MemberRules)
        return MemberRules(model, shape) if is_covered else None
    if module.startswith("sklearn.linear_model"):
        return LinearPlateau(model, shape)
    return next((rule(model, shape) for k, rule in _RULES.items() if isinstance(model, k)), None)


class MemberRules(StoppingRule):
    """Each member has a rule of its own, and all train until the last of those is met."""

    def __init__(self, model: Any, shape: EpochShape) -> None:
        self.shape, self.first = shape, self._rule_of(model.estimator, shape)
        self.max_epochs, self.warns_at_limit = self.first.max_epochs, self.first.warns_at_limit
        self.step_rows = self.first.step_rows
        self.rules: list[StoppingRule] = []

    @staticmethod
    def _rule_of(member: Any, shape: EpochShape) -> StoppingRule:
        rule = own_rule(member, shape)
        assert rule is not None
        return rule

    @property
    def usual_epochs(self) -> int:
        return self.first.usual_epochs

    def _with_members(self, model: Any) -> Iterator[tuple[StoppingRule, Any]]:
        return zip(self.rules, _members(model) if self.rules else (), strict=True)

    def prepare(self, model: Any, n_rows: int) -> None:
        for rule, member in self._with_members(model):
            rule.prepare(member, n_rows)

    def after_batch(self, model: Any, batch: FoldBatch) -> None:
        self.rules = self.rules or [self._rule_of(each, self.shape) for each in _members(model)]
        batches = _batches_of_members(model, batch)
        for (rule, member), own in zip(self._with_members(model), batches, strict=True):
            if len(own.rows):
                rule.after_batch(member, own)

    def end_epoch(self, model: Any, validation_score: float | None) -> None:
        for rule, member in self._with_members(model):
            rule.end_epoch(member, None)
        self.is_met = all(rule.is_met for rule in self.rules)

    def finish(self, model: Any, n_epochs: int) -> None:
        for rule, member in self._with_members(model):
            rule.finish(member, n_epochs)


def _members(model: Any) -> Any:
    return [model.estimator_] if isinstance(model, SelectFromModel) else model.estimators_


def _batches_of_members(model: Any, batch: FoldBatch) -> Iterator[FoldBatch]:
    """The batch as each member got it."""
    y: Any = batch.y
    batch = batch.with_features(batch.plain_X)  # made once for all of them
    if isinstance(model, SelectFromModel):
        yield batch
    elif isinstance(model, OneVsOneClassifier):
        for first, second in combinations(model.classes_, 2):
            is_first, is_second = y.ravel() == first, y.ravel() == second
            yield replace(batch, y=is_second).take(np.flatnonzero(is_first | is_second))
    elif isinstance(model, OneVsRestClassifier) and y.size == len(y):
        for label in model.classes_[-len(model.estimators_) :]:
            yield replace(batch, y=y.ravel() == label)
    else:
        yield from (replace(batch, y=column) for column in y.T)
