"""XGBoost: its matrix in memory if that fits, and else through its external-memory interface."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype
from scipy.special import softmax

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Stage
from oocml.engine.pulling import Passes
from oocml.engine.storage.spill import Spill
from oocml.extras import require
from oocml.learners.base import FitContext, PlanContext
from oocml.learners.estimators import has_own_fit
from oocml.learners.models.boosting.fit import AfterRound, Boosting, trees_in_round
from oocml.learners.models.boosting.pages import MappedPage, page_bytes, pages, per_row_params
from oocml.learners.models.boosting.xgboost_cache import CheckedPages, Pages
from oocml.learners.parameters import understood_by
from oocml.learners.plan import FitPlan
from oocml.learners.sizes import Size
from oocml.sources.batches import is_frame
from oocml.sources.libraries import is_from
from oocml.sources.staging.scratch import scratch_folder, temporary_folder

_INPUTS = {"sample_weight": "weight", "base_margin": "base_margin"}
_BIN_OPTIONS = ("max_bin", "missing", "enable_categorical", "feature_types", "feature_weights")


class XGBoost(Boosting):
    count_parameter = "n_estimators"
    fit_parameters = (*_INPUTS, "eval_set", "verbose")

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
    def count_of(cls, estimator: Any) -> Any:
        return 100 if estimator.n_estimators is None else estimator.n_estimators

    @classmethod
    def needs_eval_set(cls, estimator: Any, params: Mapping[str, Any]) -> bool:
        return (
            super().needs_eval_set(estimator, params)
            or bool(estimator.early_stopping_rounds)
            or any(is_from(each, "xgboost", "EarlyStopping") for each in estimator.callbacks or ())
        )

    @classmethod
    def only_adds_trees(cls, estimator: Any) -> bool:
        return estimator.booster != "dart" and not any("drop" in k for k in estimator.get_params())

    @classmethod
    def counts_rounds(cls, estimator: Any) -> bool:
        return not is_from(estimator, "xgboost", "XGBRFClassifier", "XGBRFRegressor")

    @classmethod
    def first_rounds(cls, model: Any, n_rounds: int) -> Any:
        booster = model.get_booster()
        first = booster[: min(n_rounds, booster.num_boosted_rounds())]
        if "c" in (booster.feature_types or ()):
            _copy_categories(booster, first)
        return _with_booster(model, first)

    def can_go_on(self) -> bool:
        params = self.estimator.get_params()
        shares = [params[name] for name in params if name.startswith(("subsample", "colsample"))]
        return set(shares) <= {None, 1} and params.keys() <= understood_by(type(self.estimator))

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan, run, size = super().plan(estimator, context), context.run, context.size
        further = 0 if run and size and _matrix_fits(size, run.budget.memory) else 2
        is_known = size and not (size.rows_vary or size.may_widen)
        depends_on = plan.depends_on if is_known else "the size of the rows"
        return replace(plan, passes=[*plan.passes, *[Stage.PULL] * further], depends_on=depends_on)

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

    def train(
        self, passes: Passes, head: FoldBatch, held_out: Spill, after_round: AfterRound | None
    ) -> None:
        xgboost, model = require("xgboost", "xgboost", "Boosting"), self.estimator
        settings = model.get_xgb_params()
        settings["n_jobs"] = model.n_jobs if (model.n_jobs or 0) > 0 else passes.n_threads
        metrics = model.eval_metric
        metrics = metrics if isinstance(metrics, list | tuple) else [metrics]
        settings["eval_metric"] = [each for each in metrics if isinstance(each, str)] or None
        if self.is_multiclass:
            settings["num_class"] = len(self.classes)
            if settings["objective"] != "multi:softmax":
                settings["objective"] = "multi:softprob"
        make = partial(self._matrix, xgboost, passes, head, settings["n_jobs"])
        once = passes.resources.once
        matrix = once("matrix", lambda: make(partial(passes.batches, self.asked)))
        validation = held_out and once(
            "validation", lambda: make(lambda: (each for each in held_out), matrix)
        )
        callbacks = list(model.callbacks or ())
        if after_round:
            callbacks.append(self._as_callback(xgboost, after_round, validation))
        start = None if self.earlier is None else self.earlier.get_booster()
        evals_result: dict[str, Any] = {}
        booster = xgboost.train(
            settings,
            matrix,
            model.get_num_boosting_rounds() - (start.num_boosted_rounds() if start else 0),
            evals=[(validation, "validation_0")] if self.validates else None,
            early_stopping_rounds=model.early_stopping_rounds,
            evals_result=evals_result,
            custom_metric=next((partial(_score, each) for each in metrics if callable(each)), None),
            verbose_eval=self.params.get("verbose", False),
            xgb_model=start,
            callbacks=callbacks,
        )
        _load_booster(model, booster)
        if evals_result:
            model.evals_result_ = evals_result

    def _as_callback(self, xgboost: Any, after_round: AfterRound, validation: Any) -> Any:
        estimator, is_scored = copy.copy(self.estimator), self.validation.scorers is not None
        if len(self.classes):
            estimator.n_classes_ = len(self.classes) if self.is_multiclass else 2
        gives_labels = estimator.objective == "multi:softmax"

        class Round(xgboost.callback.TrainingCallback):
            def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
                output = None
                if is_scored:  # XGBoost keeps its output for a matrix, and adds only the new trees
                    output = model.predict(validation, output_margin=gives_labels)
                    output = softmax(output, axis=1) if gives_labels else output
                return after_round(_with_booster(estimator, model), output)

        return Round()

    def _matrix(
        self,
        xgboost: Any,
        passes: Passes,
        head: FoldBatch,
        n_threads: int,
        batches: Callable[[], Generator[FoldBatch, None, None]],
        training: Any = None,
    ) -> Any:
        """The bins of the training rows or, given those, of the validation rows."""
        model, X = self.estimator, head.X
        n_rows = self.asked.rows.size
        n_rows += 0 if training is None else self.validation.held_out.size
        fits = _matrix_fits(Size.of(head, n_rows), self.memory)
        about = {name: getattr(model, name) for name in ("feature_types", "feature_weights")}
        # Categories stay in a DataFrame, from which the model learns their labels.
        is_numeric = not is_frame(X) or all(map(is_numeric_dtype, X.dtypes))
        if is_numeric:
            about["feature_names"] = list(map(str, X.columns)) if is_frame(X) else None
        new_page = partial(MappedPage, np.float32, self.scratch)
        whole = list(pages(batches(), math.inf, new_page)) if is_numeric and fits else None

        def read() -> Generator[dict[str, Any], None, None]:
            if whole:
                return (page for page in whole)
            if is_numeric:
                return pages(batches(), self.memory, new_page)
            by_label = hasattr(xgboost.Booster, "get_categories")  # before 3.1 it predicts by code
            return pages(batches(), page_bytes(passes), like=X, may_differ=by_label)

        def inputs(page: dict[str, Any]) -> dict[str, Any]:
            extra = {_INPUTS[k]: each for k, each in per_row_params(page, self.params).items()}
            return {"data": page["X"], "label": page["y"], **extra, **about}

        cache = None
        if not fits:
            folder = temporary_folder(scratch_folder(self.scratch))
            cache = str(passes.resources.enter_context(folder) / "cache")
        source = read if fits else CheckedPages(read, model, self.scratch)
        with closing(_feeder(xgboost, source, inputs, cache)) as feeder:
            return (xgboost.QuantileDMatrix if fits else xgboost.ExtMemQuantileDMatrix)(
                feeder,
                missing=model.missing,
                nthread=n_threads,
                max_bin=model.max_bin,
                enable_categorical=model.enable_categorical,
                ref=training,
            )


def _score(metric: Any, output: NDArray[Any], matrix: Any) -> tuple[str, float]:
    weights = {"sample_weight": matrix.get_weight()} if matrix.get_weight().size else {}
    return metric.__name__, metric(matrix.get_label(), output, **weights)


def _binned_bytes(size: Size) -> float:
    """The bytes of one row's bins, which XGBoost holds both by rows and by columns."""
    return size.n_values * (12 if size.is_sparse else 2)


def _matrix_fits(size: Size, memory: int) -> bool:
    return size.n_rows * _binned_bytes(size) <= memory


def _with_booster(model: Any, booster: Any) -> Any:
    """A copy of the model around this booster. Loading it instead would copy every tree."""
    model = copy.copy(model)
    model._Booster = booster
    return model


def _copy_categories(booster: Any, part: Any) -> None:
    """A slice of a booster forgets the labels of categories, and would take new rows by code."""
    documents = [json.loads(each.save_raw("json")) for each in (booster, part)]
    whole, first = (each["learner"]["gradient_booster"]["model"] for each in documents)
    if "cats" in whole:
        first["cats"] = whole["cats"]
        part.load_model(bytearray(json.dumps(documents[1]).encode()))


def _load_booster(model: Any, booster: Any) -> None:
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
