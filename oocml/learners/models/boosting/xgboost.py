"""XGBoost: its matrix in memory if that fits, and else through its external-memory interface."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pandas.api.types import is_numeric_dtype

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Stage
from oocml.engine.pulling import Passes
from oocml.extras import require
from oocml.learners.base import FitContext, PlanContext, params_of
from oocml.learners.estimators import has_own_fit
from oocml.learners.models.boosting.fit import AfterRound, Boosting, trees_in_round
from oocml.learners.models.boosting.pages import MappedPage, pages
from oocml.learners.plan import FitPlan
from oocml.learners.sizes import Size
from oocml.sources.batches import is_frame
from oocml.sources.staging.scratch import scratch_folder, temporary_folder

_INPUTS = {"sample_weight": "weight", "base_margin": "base_margin"}
_BIN_OPTIONS = ("max_bin", "missing", "enable_categorical", "feature_types", "feature_weights")

Pages = Callable[[], Generator[dict[str, Any], None, None]]


class XGBoost(Boosting):
    rounds_parameter = "n_estimators"
    fit_parameters = tuple(_INPUTS)

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        if not np.array_equal(self.classes, np.arange(len(self.classes))):
            raise ValueError(
                "XGBoost takes the classes 0, 1, 2 and so on; got "
                f'{np.asarray(self.classes)[:10].tolist()}. Number them with view.map(..., on="y").'
            )
        self.is_multiclass = len(self.classes) > 2 and context.fold.targets.n_outputs == 1

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not (
            has_own_fit(estimator)
            or estimator.tree_method not in (None, "auto", "hist")
            or estimator.device not in (None, "cpu")
            or estimator.booster == "gblinear"
            or callable(estimator.objective)
            or "Ranker" in type(estimator).__name__
        )

    @classmethod
    def rounds_of(cls, estimator: Any) -> int:
        return int(estimator.n_estimators or 100)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        if estimator.early_stopping_rounds is not None:
            raise ValueError(
                "early_stopping_rounds needs an eval_set in memory. Remove it, and pass "
                "callbacks=[oocml.callbacks.EarlyStopping()]."
            )
        plan, run, size = super().plan(estimator, context), context.run, context.size
        n_passes = 1 if run and size and _matrix_fits(size, run.budget.memory) else 3
        is_known = size and not (size.rows_vary or size.may_widen)
        depends_on = "" if is_known else "the size of the rows"
        return replace(plan, passes=[Stage.PULL] * n_passes, depends_on=depends_on)

    @classmethod
    def scratch_per_row(cls, size: Size, memory: int) -> float:
        return (
            size.n_values * (4 + 4 * size.is_sparse)
            if _matrix_fits(size, memory)
            else _binned_bytes(size)
        )

    @classmethod
    def held_per_row(cls, size: Size, n_classes: int) -> int:
        return 40 + 12 * trees_in_round(n_classes)

    def bin_options(self) -> Any:
        return [getattr(self.estimator, name) for name in _BIN_OPTIONS]

    def train(self, passes: Passes, head: FoldBatch, after_round: AfterRound | None) -> None:
        xgboost, model = require("xgboost", "xgboost", "Boosting"), self.estimator
        settings = model.get_xgb_params()
        settings["n_jobs"] = model.n_jobs if (model.n_jobs or 0) > 0 else passes.n_threads
        if isinstance(metrics := settings.get("eval_metric"), list | tuple):
            settings["eval_metric"] = [each for each in metrics if not callable(each)] or None
        if self.is_multiclass:
            settings["num_class"] = len(self.classes)
            if settings["objective"] != "multi:softmax":
                settings["objective"] = "multi:softprob"
        callbacks = list(model.callbacks or ())
        if after_round:
            callbacks.append(_as_callback(xgboost, model, after_round))
        make = partial(self._matrix, xgboost, passes, head, settings["n_jobs"])
        rounds = model.get_num_boosting_rounds()
        booster = xgboost.train(
            settings, passes.resources.once("matrix", make), rounds, callbacks=callbacks
        )
        _set_booster(model, booster)

    def _matrix(self, xgboost: Any, passes: Passes, head: FoldBatch, n_threads: int) -> Any:
        model, X = self.estimator, head.X
        fits = _matrix_fits(Size.of(head, self.asked.rows.size), self.memory)
        about = {name: getattr(model, name) for name in ("feature_types", "feature_weights")}
        read: Pages = partial(pages, passes, self.asked)
        # Categories stay in a DataFrame, from which the model learns their labels.
        if not is_frame(X) or all(map(is_numeric_dtype, X.dtypes)):
            about["feature_names"] = list(map(str, X.columns)) if is_frame(X) else None
            new_page = partial(MappedPage, np.float32, self.scratch)
            read = partial(pages, passes, self.asked, new_page, math.inf if fits else self.memory)
            if fits:
                whole = list(read())
                read = lambda: (page for page in whole)  # noqa: E731

        def inputs(page: dict[str, Any]) -> dict[str, Any]:
            extra = {_INPUTS[name]: each for name, each in params_of(self.params, page).items()}
            return {"data": page["X"], "label": page["y"], **extra, **about}

        cache = None
        if not fits:
            folder = temporary_folder(scratch_folder(self.scratch))
            cache = str(passes.resources.enter_context(folder) / "cache")
        with closing(_feeder(xgboost, read, inputs, cache)) as feeder:
            return (xgboost.QuantileDMatrix if fits else xgboost.ExtMemQuantileDMatrix)(
                feeder,
                missing=model.missing,
                nthread=n_threads,
                max_bin=model.max_bin,
                enable_categorical=model.enable_categorical,
            )


def _binned_bytes(size: Size) -> float:
    """The bytes of one row's bins, which XGBoost holds both by rows and by columns."""
    return size.n_values * (12 if size.is_sparse else 2)


def _matrix_fits(size: Size, memory: int) -> bool:
    return size.n_rows * _binned_bytes(size) <= memory


def _set_booster(model: Any, booster: Any) -> None:
    """Load a booster, but undo the parameters that this sets, which a clone must not inherit."""
    params = {name: vars(model)[name] for name in vars(model).keys() & model.get_params().keys()}
    model.load_model(booster.save_raw())
    vars(model).update(params)


def _feeder(
    xgboost: Any, read: Pages, inputs: Callable[[Any], dict[str, Any]], cache: str | None
) -> Any:
    class Feeder(xgboost.DataIter):
        """Feeds pages to XGBoost. It re-raises a Ctrl-C, which XGBoost's C code would lose."""

        is_within_pass = was_interrupted = False

        def __init__(self) -> None:
            self.pages = read()
            super().__init__(cache_prefix=cache)

        def next(self, input_data: Callable[..., None]) -> bool:
            self.is_within_pass = False
            try:
                page = None if self.was_interrupted else next(self.pages, None)
            except KeyboardInterrupt:
                self.was_interrupted, page = True, None
            if page is not None:
                input_data(**inputs(page))
            self.is_within_pass = page is not None
            return self.is_within_pass

        def reset(self) -> None:
            self.was_interrupted |= self.is_within_pass
            self.pages.close()
            self.pages = read()

        def close(self) -> None:
            self.pages.close()
            if self.was_interrupted:
                raise KeyboardInterrupt

    return Feeder()


def _as_callback(xgboost: Any, estimator: Any, after_round: AfterRound) -> Any:
    class Round(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            _set_booster(so_far := copy.copy(estimator), model)
            return after_round(so_far)

    return Round()
