"""`OneVsRestClassifier` by epochs. Its own `partial_fit` does not take several labels a row."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import clone

from oocml.learners.base import FitContext
from oocml.learners.models.epochs import Trainer, Training
from oocml.learners.wrappers.targets import set_multilabel, trains_as_one
from oocml.sources.batches import Batch, duplicate


class OneVsRestTraining(Training):
    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return trains_as_one(estimator)

    def make_trainer(self, model: Any, context: FitContext) -> Trainer:
        if context.fold.targets.n_outputs == 1:
            return Trainer(model, context)
        if not hasattr(model, "estimators_"):
            set_multilabel(model, context.fold.targets.per_output)
            model.estimators_ = [clone(model.estimator) for _ in model.classes_]
        return MultilabelTrainer(model, context)


class MultilabelTrainer(Trainer):
    def learn(self, X: Batch, y: Any, params: dict[str, Any]) -> None:
        for member, column in zip(self.model.estimators_, y.T.astype(np.int64), strict=True):
            member.partial_fit(duplicate(X) if self.copies else X, column, classes=[0, 1], **params)
        for name in vars(member).keys() & {"n_features_in_", "feature_names_in_"}:
            setattr(self.model, name, getattr(member, name))
