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
from oocml.learners.estimators import is_native, is_sampler, replacing, writes_to_input
from oocml.learners.fold import TrainingFold
from oocml.learners.in_memory.remedies import too_large
from oocml.learners.in_memory.tables import load_table
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.learners.steps.rowwise import runs_no_user_code, with_probes
from oocml.scoring.scorers import takes
from oocml.sources.batches import Batch, duplicate, take
from oocml.splitting.folds import is_number, takes_groups
from oocml.splitting.rowsets import Fold
from oocml.splitting.splitters import Splitter

_PROBED_ROWS = slice(256)


def _inner_splits(model: Any, fold: TrainingFold) -> Sequence[Fold]:
    """The folds of the model's `cv`, if they need groups or times that its `fit` cannot see."""
    if "cv" not in vars(model) or not fold.has_groups_or_time:
        return ()
    cv, name = model.cv, type(model).__name__
    # In scikit-learn, `cv=None` means five folds, except in ridge models and chains.
    if cv is None and (not is_native(model) or re.search("Ridge|Chain", name)):
        return ()
    if "Chain" in name and fold.walks_forward(cv):  # it needs a prediction for every row
        return ()
    if is_number(cv) or isinstance(cv, Splitter) or takes_groups(cv):
        return fold.positions(cv, stratify=is_classifier(model))
    return ()


def _check_steps(model: Any, X: Batch) -> None:
    """Refuse a Pipeline with a step that looks at other rows, since it will predict in batches."""
    pipeline = getattr(model, "best_estimator_", model)
    if type(pipeline) is Pipeline and len(pipeline) > 1 and not runs_no_user_code(pipeline[:-1]):
        X = duplicate(take(X, _PROBED_ROWS))
        for _, step in pipeline.steps[:-1]:
            X = X if step in (None, "passthrough") else with_probes(step).transform(X)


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
        self.inner_splits = _inner_splits(self.model_of(estimator), context.fold)
        self.ask(Request(Stage.PULL, context.fold.rows, self.before.training, context.fields))

    @staticmethod
    def model_of(estimator: Any) -> Any:
        """The estimator whose own `fit` is called."""
        return estimator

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
            result = getattr(estimator, method)(table["X"], *y, **params)
        _check_steps(estimator, table["X"])
        return result
