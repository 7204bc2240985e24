"""Refusing, before any features are read, a model that cannot work on this data."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import is_classifier
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.utils import get_tags

from oocml.evaluation.routing import check_requests
from oocml.learners.strategies import Outline, outline
from oocml.learners.targets import Targets
from oocml.scoring.scorers import check_scorer, last_step
from oocml.scoring.scoring import Rubric
from oocml.sources.batches import is_record
from oocml.sources.record import ROLES


class WarnOnce:
    def __init__(self) -> None:
        self.given: set[str] = set()

    def __call__(self, message: str) -> None:
        if message not in self.given:
            self.given.add(message)
            warnings.warn(message, stacklevel=5)


@dataclass(frozen=True)
class Review:
    targets: Targets
    epochs: int
    params: Mapping[str, Any]
    warn: Any

    def __call__(self, estimator: Any, rubric: Rubric | None = None) -> Outline:
        data, model = self.targets.data, last_step(estimator)
        plan = outline(estimator, self.epochs, self.params, weighted="sample_weight" in data)
        if "y" not in data and hasattr(model, "fit") and get_tags(model).target_tags.required:
            raise ValueError(
                f"{type(model).__name__} requires y to be passed, but the target y is None. Pass "
                'y, or open the data with y="...".'
            )
        steps = [part.estimator for part in plan.walk() if not part.parts]
        if (
            steps
            and isinstance(steps[0], DictVectorizer | FeatureHasher)
            and is_record(data.field("X").structure)
        ):
            raise TypeError(
                f"{type(steps[0]).__name__} takes a dict for each row, but a list of dicts is read "
                "as a field for each key. Pass np.array(dicts, dtype=object) instead."
            )
        given = [*self.params, *(name for name in ROLES[2:] if name in data)]
        check_requests(steps, estimator, rubric.scorers.values() if rubric else (), given)
        classes = self.classes_of(estimator)
        if rubric:
            self.scorers(estimator, rubric, classes)
        for part in plan.walk():
            for message in part.warnings:
                self.warn(message)
        return plan

    def classes_of(self, estimator: Any) -> Any:
        return self.targets.classes_for(last_step(estimator)) if is_classifier(estimator) else None

    def scorers(self, estimator: Any, rubric: Rubric, classes: Any) -> None:
        weighted = "sample_weight" in self.targets.data
        n_outputs = self.targets.n_outputs if "y" in self.targets.data else 0
        for name, scorer in rubric.scorers.items():
            check_scorer(
                name, scorer, estimator, classes=classes, n_outputs=n_outputs, weighted=weighted
            )
