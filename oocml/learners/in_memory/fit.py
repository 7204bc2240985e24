"""An estimator's own `fit`, on training rows that fit in memory. Folds take turns."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from joblib import parallel_config
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from oocml.engine.learner import Request, Stage
from oocml.engine.pulling import Passes, Puller
from oocml.learners.base import Fit, FitContext, PlanContext, params_of
from oocml.learners.estimators import is_sampler, replacing, writes_to_input
from oocml.learners.in_memory.remedies import too_large
from oocml.learners.in_memory.tables import load_table
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.scoring.scorers import takes
from oocml.sources.batches import Batch, duplicate
from oocml.splitting.folds import is_number
from oocml.splitting.rowsets import Fold


def _has_number_of_folds(estimator: Any) -> bool:
    """In scikit-learn, `cv=None` means five folds, except in ridge models and chains."""
    if (cv := vars(estimator).get("cv", "absent")) is None:
        is_sklearns = type(estimator).__module__.startswith("sklearn.")
        return is_sklearns and not re.search("Ridge|Chain", type(estimator).__name__)
    return is_number(cv)


def check_fit_params(model: Any, params: Mapping[str, Any]) -> None:
    if isinstance(model, Pipeline) and "sample_weight" in params:
        if any(is_sampler(step) for _, step in model.steps):
            raise ValueError(
                "A sampler changes the rows, so their sample_weight cannot follow them. Leave "
                "out the weights, or use class_weight in place of the sampler."
            )
        model, params = model.steps[-1][1], {"sample_weight": None}
    for name in params:
        if not takes(model.fit, name):
            raise ValueError(f"{type(model).__name__}.fit does not take {name}. Leave it out.")


class InMemoryFit(Puller, Fit):
    way = Way.IN_MEMORY
    can_pause = False
    inner_splits: Sequence[Fold] = ()  # these replace its `cv`, which cannot see groups or times

    def __init__(self, estimator: Any, context: FitContext) -> None:
        Fit.__init__(self, estimator, context)
        self.params, self.memory = context.params, context.fold.run.budget.memory
        if _has_number_of_folds(estimator) and context.fold.has_groups_or_time:
            self.inner_splits = context.fold.positions(
                estimator.cv, stratify=is_classifier(estimator)
            )
        self.ask(Request(Stage.PULL, context.fold.rows, self.before.training, context.fields))

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        check_fit_params(estimator, context.params)
        if context.run and context.size:
            cls.check_size(estimator, context.size, context.run.budget.memory)
        return FitPlan(estimator, cls.way, [Stage.PULL], needs_size=True)

    @classmethod
    def check_size(cls, estimator: Any, size: Size, memory: int) -> None:
        if size.surely_exceeds(memory):
            raise too_large(estimator, size, memory)

    def group(self) -> Hashable:
        return self.asked

    def pull(self, passes: Passes) -> None:
        self.fit_table(self.estimator, passes.resources.once("table", partial(self.load, passes)))
        self.ask(None)

    def load(self, passes: Passes) -> dict[str, Batch]:
        size = Size.of(passes.head(self.asked), self.asked.rows.size)

        def check(n_bytes: int, n_rows: int) -> None:
            if Size.COPIES * n_bytes > self.memory:
                raise too_large(
                    self.estimator, replace(size, row_bytes=n_bytes / n_rows), self.memory
                )

        self.check_size(self.estimator, size, self.memory)
        return load_table(passes, self.asked, check)

    def fit_table(self, estimator: Any, table: dict[str, Batch], method: str = "fit") -> Any:
        table = duplicate(table) if writes_to_input(estimator) else table  # candidates share it
        params = params_of(self.params, table)
        routes = get_config()["enable_metadata_routing"]
        if isinstance(estimator, Pipeline) and "sample_weight" in params and not routes:
            params[f"{estimator.steps[-1][0]}__sample_weight"] = params.pop("sample_weight")
        y = [table["y"]] if "y" in table else []
        pairs = [(train.indices(), test.indices()) for train, test in self.inner_splits]
        folds = {"cv": pairs} if pairs else {}
        # The estimator's own n_jobs runs on threads, whatever the back end of the run.
        with parallel_config(backend="threading"), replacing(estimator, **folds):
            return getattr(estimator, method)(table["X"], *y, **params)
