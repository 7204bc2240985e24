"""LightGBM: it bins a mapped copy of the training rows, and keeps the bins in memory."""

from __future__ import annotations

import copy
import math
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.class_weight import compute_sample_weight

from oocml.engine.batch import FoldBatch
from oocml.engine.pulling import Passes
from oocml.extras import require
from oocml.learners.base import FitContext, PlanContext, params_of
from oocml.learners.models.boosting.fit import AfterRound, Boosting, trees_in_round
from oocml.learners.models.boosting.pages import MappedPage, categories_of, pages
from oocml.learners.plan import FitPlan
from oocml.learners.sizes import Size
from oocml.sources.batches import Batch, is_frame, take

# Any other parameter, or another name for one of these, may change the bins.
_TREE_OPTIONS = frozenset(
    """
    bagging_fraction bagging_freq boosting_type cat_l2 cat_smooth colsample_bynode colsample_bytree
    extra_trees feature_fraction importance_type lambda_l1 lambda_l2 learning_rate max_depth
    min_child_weight min_split_gain n_estimators num_leaves objective path_smooth reg_alpha
    reg_lambda scale_pos_weight subsample subsample_freq
    """.split()  # noqa: SIM905
)
_STOPPING = {"early_stopping", "early_stopping_round", "early_stopping_rounds", "n_iter_no_change"}
# Bagging is off for the fit on a few stand-in rows, since a share of them may be no row at all.
_NO_BAGGING = {
    **dict.fromkeys(("bagging_freq", "subsample_freq"), 0),
    **dict.fromkeys(("boost", "boosting"), "gbdt"),
    "data_sample_strategy": "bagging",
}


class LightGBM(Boosting):
    rounds_parameter = "n_estimators"
    fit_parameters = ("sample_weight", "init_score", "categorical_feature")

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        targets = context.fold.targets
        remedy = "Wrap it in MultiOutputRegressor or MultiOutputClassifier."
        targets.check_one_output("LightGBM", remedy)
        if len(self.classes):  # as in memory, it knows only the training rows' classes
            self.classes = np.asarray(self.classes)[targets.counts(self.asked.rows)[0] > 0]

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not callable(estimator.objective)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        for name in _STOPPING:
            if estimator.get_params().get(name):
                raise ValueError(
                    f"{name} needs an eval_set in memory. Remove it, and pass "
                    "callbacks=[oocml.callbacks.EarlyStopping()]."
                )
        return super().plan(estimator, context)

    @classmethod
    def scratch_per_row(cls, size: Size, memory: int) -> float:
        return size.row_bytes

    @classmethod
    def held_per_row(cls, size: Size, n_classes: int) -> int:
        bins = size.n_values * (6 if size.is_sparse else 2)  # held by columns and by rows
        return math.ceil(bins) + 30 + 16 * trees_in_round(n_classes)

    def bin_options(self) -> Any:
        return {k: v for k, v in self.estimator.get_params().items() if k not in _TREE_OPTIONS}

    def train(self, passes: Passes, head: FoldBatch, after_round: AfterRound | None) -> None:
        lightgbm, model = require("lightgbm", "lightgbm", "Boosting"), self.estimator
        self._fit_stand_ins(head.X)
        settings = _settings_of(model)
        if model.n_jobs is None:
            settings["num_threads"] = passes.n_threads
        make = partial(self._dataset, lightgbm, passes, head.X, settings)

        def end_round(state: Any) -> None:
            assert after_round is not None
            so_far = lightgbm.Booster(model_str=state.model.model_to_string())
            if after_round(_with_booster(copy.copy(model), so_far)):
                raise lightgbm.EarlyStopException(state.iteration, [])

        dataset, callbacks = passes.resources.once("dataset", make), [end_round] * bool(after_round)
        booster = lightgbm.train(settings, dataset, model.n_estimators, callbacks=callbacks)
        _with_booster(model, booster)

    def _fit_stand_ins(self, X: Batch) -> None:
        """Train one round on a few rows, to check X and set every attribute but the trees."""
        y = np.tile(self.classes, 2) if len(self.classes) else np.ones(2)
        model, chosen = self.estimator, self.params.get("categorical_feature", "auto")
        own = set(model.get_params())
        few = clone(model).set_params(n_estimators=1, n_jobs=1, verbose=-1, class_weight=None)
        few.set_params(**{name: each for name, each in _NO_BAGGING.items() if name in own})
        few.set_params(boosting_type="gbdt")  # "rf" insists on bagging, and GOSS draws rows too
        few.fit(take(X, np.zeros(len(y), int)), y, categorical_feature=chosen)
        own |= {*few.get_params(), "_other_params"}
        vars(model).update({name: each for name, each in vars(few).items() if name not in own})

    def _dataset(self, lightgbm: Any, passes: Passes, X: Batch, settings: dict[str, Any]) -> Any:
        model, categories = self.estimator, categories_of(X)
        new_page = partial(MappedPage, _precision_of(X), self.scratch)
        (page,) = pages(passes, self.asked, new_page, math.inf)
        params, y = params_of(self.params, page), page["y"].ravel()
        weights = params.get("sample_weight")
        if model.class_weight is not None:
            weights = compute_sample_weight(model.class_weight, y) * (
                1 if weights is None else weights.ravel()
            )
        unordered = [place for place, dtype in categories.items() if not dtype.ordered]
        chosen = params.get("categorical_feature", "auto")
        dataset = lightgbm.Dataset(
            page["X"],
            np.searchsorted(self.classes, y) if len(self.classes) else y,
            weight=weights,
            init_score=params.get("init_score"),
            feature_name=list(map(str, X.columns)) if is_frame(X) else "auto",
            categorical_feature=unordered if chosen == "auto" else chosen,
            params=settings,
        )
        dataset.pandas_categorical = model.booster_.pandas_categorical
        return dataset.construct()


def _precision_of(X: Batch) -> Any:
    """The float type in which LightGBM itself trains on such rows, and predicts them."""
    if is_frame(X):
        dtypes = (each.type for each in X.select_dtypes("number").dtypes)
        return np.float32 if np.result_type(np.float32, *dtypes) == np.float32 else np.float64
    dtype = getattr(X, "dtype", np.dtype(float))
    return np.float64 if dtype in (np.float64, object) else np.float32


# LightGBM's estimators have no public way to give their settings, or to take a booster.
def _settings_of(model: Any) -> dict[str, Any]:
    return dict(model._process_params(stage="fit"))


def _with_booster(model: Any, booster: Any) -> Any:
    model._Booster = booster
    return model
