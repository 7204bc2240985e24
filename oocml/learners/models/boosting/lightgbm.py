"""LightGBM: it bins a mapped copy of the training rows, and keeps the bins in memory."""

from __future__ import annotations

import copy
import inspect
import math
import re
from collections.abc import Generator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils.class_weight import compute_sample_weight

from oocml.engine.batch import FoldBatch
from oocml.engine.pulling import Passes
from oocml.engine.storage.spill import Spill
from oocml.extras import require
from oocml.learners.base import FitContext
from oocml.learners.models.boosting.fit import AfterRound, Boosting, trees_in_round
from oocml.learners.models.boosting.lightgbm_trees import LightGBMTrees
from oocml.learners.models.boosting.pages import MappedPage, categories_of, pages, per_row_params
from oocml.learners.models.boosting.responses import SharedTrees
from oocml.learners.parameters import understood_by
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
# These further parameters bring no random draws, and no state that outlasts a round.
_STATELESS = frozenset(
    """
    alpha cat_l2 cat_smooth deterministic force_col_wise force_row_wise is_unbalance lambda_l1
    lambda_l2 max_bin metric min_data_in_leaf path_smooth scale_pos_weight tweedie_variance_power
    verbose verbosity
    """.split()  # noqa: SIM905
)
# Any of these takes the place of `n_estimators`.
_ROUNDS = frozenset(
    """
    max_iter n_iter nrounds num_boost_round num_iteration num_iterations num_round num_rounds
    num_tree num_trees
    """.split()  # noqa: SIM905
)
_STOPPING = ("early_stopping", "early_stopping_round", "early_stopping_rounds", "n_iter_no_change")
# The fit on a few stand-in rows has no eval_set, and no bagging, which may draw no row at all.
_FOR_STAND_INS = {
    **dict.fromkeys(("bagging_freq", "subsample_freq", *_STOPPING), 0),
    **dict.fromkeys(("boost", "boosting"), "gbdt"),
    "data_sample_strategy": "bagging",
}


class LightGBM(Boosting):
    count_parameter = "n_estimators"
    fit_parameters = (
        *("sample_weight", "init_score", "categorical_feature", "callbacks"),
        *("eval_set", "eval_X", "eval_y", "eval_metric"),
    )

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
    def needs_eval_set(cls, estimator: Any, params: Mapping[str, Any]) -> bool:
        return (
            super().needs_eval_set(estimator, params)
            or any((getattr(estimator, name, None) or 0) > 0 for name in _STOPPING)
            or any(getattr(each, "stopping_rounds", 0) for each in params.get("callbacks") or ())
        )

    @classmethod
    def only_adds_trees(cls, estimator: Any) -> bool:
        return "dart" not in map(estimator.get_params().get, ("boost", "boosting", "boosting_type"))

    @classmethod
    def counts_rounds(cls, estimator: Any) -> bool:
        return not estimator.get_params().keys() & _ROUNDS

    @classmethod
    def first_rounds(cls, model: Any, n_rounds: int) -> Any:
        text = model.booster_.model_to_string(num_iteration=n_rounds)
        first = _with_booster(copy.copy(model), type(model.booster_)(model_str=text))
        first._other_params = dict(model._other_params)
        first._other_params.pop("n_estimators", None)  # `set_params` may have put it there
        return first

    def share_trees(self, counts: Sequence[int]) -> SharedTrees | None:
        return LightGBMTrees.of(self.estimator, counts)

    def can_go_on(self) -> bool:
        model = self.estimator
        further = model.get_params().keys() - understood_by(type(model))
        return (
            (model.boosting_type, model.colsample_bytree, model.subsample_freq) == ("gbdt", 1, 0)
            and further <= _STATELESS
            and "init_score" not in self.params
        )

    @classmethod
    def scratch_per_row(cls, size: Size, memory: int) -> float:
        return size.row_bytes

    @classmethod
    def held_per_row(cls, size: Size, n_classes: int) -> int:
        bins = size.n_values * (6 if size.is_sparse else 2)  # held by columns and by rows
        return math.ceil(bins) + 30 + 16 * trees_in_round(n_classes)

    def bin_options(self) -> Any:
        return {k: v for k, v in self.estimator.get_params().items() if k not in _TREE_OPTIONS}

    def train(
        self, passes: Passes, head: FoldBatch, held_out: Spill, after_round: AfterRound | None
    ) -> None:
        lightgbm, model = require("lightgbm", "lightgbm", "Boosting"), self.estimator
        self._fit_stand_ins(head.X)
        settings = _settings_of(model)
        if model.n_jobs is None:
            settings["num_threads"] = passes.n_threads
        functions: list[Any] = []
        if self.validates:
            settings["metric"], functions = self._metrics(settings["metric"])
        elif held_out:
            settings["metric"] = "None"
        make, once = partial(self._dataset, lightgbm, head.X, settings), passes.resources.once
        dataset = once("dataset", lambda: make(passes.batches(self.asked)))
        kept = (batch for batch in held_out)
        validation = held_out and once("validation", lambda: make(kept, dataset))
        output = None

        def keep_output(predictions: NDArray[Any], _: Any) -> list[Any]:
            nonlocal output
            output = predictions
            return []

        def end_round(state: Any) -> None:
            if after_round and after_round(_with_booster(copy.copy(model), state.model), output):
                raise lightgbm.EarlyStopException(state.iteration, state.evaluation_result_list)

        evals_result: dict[str, Any] = {}
        own = [*copy.deepcopy(self.params.get("callbacks") or ())]
        start = None if self.earlier is None else self.earlier.booster_
        booster = lightgbm.train(
            settings,
            dataset,
            self.count - (start.current_iteration() if start else 0),
            valid_sets=[validation] if held_out else None,
            feval=[*functions, keep_output] if self.validation.scorers else functions,
            init_model=start,
            callbacks=[end_round, *own, lightgbm.record_evaluation(evals_result)],
        )
        _with_booster(model, booster)._evals_result = evals_result

    def _metrics(self, own: Any) -> tuple[list[str], list[Any]]:
        """The names and functions to validate by. Those of `eval_metric` precede the model's."""
        asked = self.params.get("eval_metric") or []
        asked = asked if isinstance(asked, list) else [asked]
        own = [own] if isinstance(own, str) else [name for name in own or () if name]
        names = [each for each in asked if isinstance(each, str)]
        if len(self.classes):
            kind = "multi" if len(self.classes) > 2 else "binary"
            names = [re.sub("^(binary_|multi_)?(logloss|error)$", rf"{kind}_\2", n) for n in names]
        functions = [partial(_evaluate, each) for each in asked if callable(each)]
        return [name for name in names if name not in own] + own, functions

    def _fit_stand_ins(self, X: Batch) -> None:
        """Train one round on a few rows, to check X and set every attribute but the trees."""
        y = np.tile(self.classes, 2) if len(self.classes) else np.ones(2)
        model, chosen = self.estimator, self.params.get("categorical_feature", "auto")
        own = set(model.get_params())
        few = clone(model).set_params(n_estimators=1, n_jobs=1, verbose=-1, class_weight=None)
        few.set_params(**{name: each for name, each in _FOR_STAND_INS.items() if name in own})
        few.set_params(boosting_type="gbdt")  # "rf" insists on bagging, and GOSS draws rows too
        few.fit(take(X, np.zeros(len(y), int)), y, categorical_feature=chosen)
        own |= {*few.get_params(), "_other_params"}
        vars(model).update({name: each for name, each in vars(few).items() if name not in own})

    def _dataset(
        self,
        lightgbm: Any,
        X: Batch,
        settings: dict[str, Any],
        batches: Generator[FoldBatch, None, None],
        training: Any = None,
    ) -> Any:
        """The bins of the training rows or, given those, of the validation rows."""
        model, new_page = self.estimator, partial(MappedPage, _precision_of(X), self.scratch)
        (page,) = pages(batches, math.inf, new_page, like=X)
        params, y = per_row_params(page, self.params), page["y"].ravel()
        weights = params.get("sample_weight")
        if model.class_weight is not None and training is None:
            weights = compute_sample_weight(model.class_weight, y) * (
                1 if weights is None else weights.ravel()
            )
        if len(self.classes) and training is not None and self.validates:
            _check_labels(y, self.classes)
        unordered = [place for place, dtype in categories_of(X).items() if not dtype.ordered]
        chosen = self.params.get("categorical_feature", "auto")
        dataset = lightgbm.Dataset(
            page["X"],
            np.searchsorted(self.classes[:-1], y) if len(self.classes) else y,
            reference=training,
            weight=weights,
            init_score=params.get("init_score"),
            feature_name=list(map(str, X.columns)) if is_frame(X) else "auto",
            categorical_feature=unordered if chosen == "auto" else chosen,
            params=settings,
            free_raw_data=self.earlier is None,  # the earlier trees must predict these rows
        )
        dataset.pandas_categorical = model.booster_.pandas_categorical
        return dataset.construct()


def _evaluate(metric: Any, output: NDArray[Any], dataset: Any) -> Any:
    """Call a function of `eval_metric`, which may also take weights and query groups."""
    arguments = dataset.get_label(), output, dataset.get_weight(), dataset.get_group()
    return metric(*arguments[: len(inspect.signature(metric).parameters)])


def _check_labels(y: NDArray[Any], classes: Any) -> None:
    if len(unseen := np.setdiff1d(y, classes)):
        raise ValueError(
            "The validation rows must have the classes of the training rows, but they also have "
            f"{unseen[:5].tolist()}. Leave those classes out, or pass another eval_set."
        )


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
    model._best_iteration, model._best_score = max(0, booster.best_iteration), booster.best_score
    return model
