"""Refusing, before any features are read, a model that cannot work on this data."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.utils import get_tags

from oocml.engine.metadata import WEIGHTS
from oocml.engine.storage.spill import check_spill
from oocml.learners.base import PlanContext
from oocml.learners.plan import FitPlan
from oocml.learners.registry import choose
from oocml.learners.targets import Targets
from oocml.scoring.checks import check_scorer, without_classes
from oocml.scoring.choosing import choose_tally
from oocml.scoring.metric import BoundMetric
from oocml.scoring.routing import scorer_routes
from oocml.scoring.scorers import bind_metric, last_step, resolve
from oocml.scoring.scoring import Scorers
from oocml.scoring.tallies import Whole
from oocml.sklearn_private import ScorerParts
from oocml.sources.batches import is_record
from oocml.sources.spec import abridge
from oocml.splitting.rowsets import RowSet, Span

_SPILLED_BYTES = 9  # the least that a row's number and its label take


class WarnOnce:
    """Gives each warning once, attributed to the line of the user's code that called oocml."""

    def __init__(self) -> None:
        self.given: set[str] = set()

    def __call__(self, message: str, category: type[Warning] = UserWarning) -> None:
        if message not in self.given:
            self.given.add(message)
            frame, level = inspect.currentframe(), 1
            while frame and frame.f_globals.get("__name__", "").startswith("oocml."):
                frame, level = frame.f_back, level + 1
            warnings.warn(message, category, stacklevel=level)


@dataclass(frozen=True)
class Review:
    """Checks models and scorers against the data. Calling it with a model gives its plan."""

    targets: Targets
    epochs: int
    params: Mapping[str, Any]
    warn: Callable[..., None]

    @property
    def context(self) -> PlanContext:
        data = self.targets.data
        return PlanContext(
            choose, self.epochs, self.params, WEIGHTS in data, metadata=data.metadata
        )

    def __call__(self, estimator: Any, scorers: Scorers | None = None) -> FitPlan:
        data, model = self.targets.data, last_step(estimator)
        if "y" in data and is_record(structure := data.field("y").structure):
            raise TypeError(
                f"y needs a value or an array for each row, but it has fields: {structure!r:.80}. "
                "For several outputs, make them the columns of one array or DataFrame."
            )
        plan = self.context.plan(estimator)
        if "y" not in data and hasattr(model, "fit") and get_tags(model).target_tags.required:
            raise ValueError(
                f"{type(model).__name__} requires y to be passed, but the target y is None. Pass "
                'y, or open the data with y="...".'
            )
        if get_tags(estimator).input_tags.pairwise:
            raise ValueError(
                "X must hold features, since folds take its rows alone, but this "
                f"{type(model).__name__} takes a matrix between all rows. Give it the kernel or "
                'the metric itself in place of "precomputed".'
            )
        steps = [each.estimator for each in plan.leaves]
        if (
            steps
            and isinstance(steps[0], DictVectorizer | FeatureHasher)
            and is_record(data.field("X").structure)
        ):
            raise TypeError(
                f"{type(steps[0]).__name__} takes a dict for each row, but a list of dicts is read "
                "as a field for each key. Pass np.array(dicts, dtype=object) instead."
            )
        classes = self.classes_of(estimator)
        self._check_given_classes(classes)
        if scorers:
            self.scorers(estimator, scorers, classes)
        for each in plan.walk():
            for message in each.warnings:
                self.warn(message)
        return plan

    def _check_given_classes(self, found: Any) -> None:
        for name, given in {**self.targets.data.metadata.constants, **self.params}.items():
            if name.rpartition("__")[2] != "classes" or found is None or given is None:
                continue
            pairs = zip(found, given, strict=False) if isinstance(found, list) else [(found, given)]
            for labels, listed in pairs:
                if unknown := set(labels.tolist()) - set(np.asarray(listed).tolist()):
                    raise ValueError(
                        f"{name} should include all valid labels, but y also holds "
                        f"{abridge([repr(label) for label in sorted(unknown)])}. Add them, or "
                        "leave it out: the classes are found for you."
                    )

    def classes_of(self, estimator: Any) -> Any:
        return self.targets.classes_for(last_step(estimator)) if is_classifier(estimator) else None

    def whole_fold_metrics(self, estimator: Any, scorers: Scorers) -> list[BoundMetric]:
        """The metrics that keep every prediction of a fold until it is scored."""
        forms = (resolve(scorer, estimator) for scorer in scorers.by_name.values())
        metrics = [
            bind_metric(form, estimator, self.classes_of(estimator))
            for form in forms
            if isinstance(form, ScorerParts)
        ]
        rows = Span(self.targets.data.n)
        return [
            each
            for each in metrics
            if isinstance(choose_tally(each, self.targets.n_outputs, rows, None)[1](), Whole)
        ]

    def check_spill(self, estimator: Any, scorers: Scorers, tests: Sequence[RowSet]) -> None:
        classes = self.classes_of(estimator)
        widths = {
            each.method: 1 if each.method == "predict" or classes is None else len(classes)
            for each in self.whole_fold_metrics(estimator, scorers)
        }
        row_bytes = sum(_SPILLED_BYTES + 4 * width for width in widths.values())
        sizes = [row_bytes * rows.size for rows in tests]
        check_spill(scorers.scratch, sizes, "the predictions that a metric needs")

    def test_rows(
        self, estimator: Any, scorers: Scorers, tests: Sequence[RowSet], *, tolerant: bool
    ) -> None:
        """Refuse, or warn of, scores that could not be taken on these sets of rows."""
        metrics = self.whole_fold_metrics(estimator, scorers)
        classes = self.classes_of(estimator)
        self.check_spill(estimator, scorers, tests)
        if not (metrics and isinstance(classes, np.ndarray) and self.targets.n_outputs == 1):
            return
        self.targets.count_ahead(tests)
        for number, rows in enumerate(tests):
            absent = self.targets.absent(rows)
            for metric in metrics if absent else ():
                if (outcome := without_classes(metric, absent)) is None:
                    continue
                message = (
                    f"{metric.name} needs every class among the test rows, but fold {number} lacks "
                    f"{abridge([repr(label) for label in absent], 5)}, so it has no score. Use a "
                    "stratified splitter, fewer folds or another scorer."
                )
                if isinstance(outcome, Exception) and not tolerant:
                    raise ValueError(message) from outcome
                self.warn(message)

    def scorers(self, estimator: Any, scorers: Scorers, classes: Any) -> None:
        n_outputs = self.targets.n_outputs if "y" in self.targets.data else 0
        for name, scorer in scorers.by_name.items():
            weighted = WEIGHTS in scorer_routes(scorer, estimator, list(scorers.offered))
            check_scorer(
                name, scorer, estimator, classes=classes, n_outputs=n_outputs, weighted=weighted
            )
