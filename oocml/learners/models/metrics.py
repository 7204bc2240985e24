"""What early stopping watches by default: the model's own metric, else its loss.

Accuracy would not do: with a rare class it stays flat for as long as no row is predicted to be one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier
from sklearn.multiclass import OneVsOneClassifier

from oocml.learners.fold import TrainingFold
from oocml.learners.models.losses import linear_loss, signs_of
from oocml.scoring.scorers import RowMean

# The names that LightGBM, XGBoost and scikit-learn have for each of scikit-learn's scorers.
_NAMES = {
    "accuracy": "binary_error multi_error error merror",
    "average_precision": "average_precision aucpr",
    "roc_auc": "auc",
    "r2": "l2 l2_root mean_squared_error mse r2 regression regression_l2 rmse "
    "root_mean_squared_error reg:squarederror squared_error",
    "neg_mean_absolute_error": "l1 mae mean_absolute_error regression_l1 reg:absoluteerror "
    "absolute_error",
    "neg_mean_absolute_percentage_error": "mape mean_absolute_percentage_error",
    "neg_root_mean_squared_log_error": "rmsle reg:squaredlogerror",
    "neg_mean_poisson_deviance": "poisson count:poisson poisson-nloglik",
    "neg_mean_gamma_deviance": "gamma gamma_deviance reg:gamma gamma-deviance gamma-nloglik",
    "neg_log_loss": "binary binary_logloss logloss mlogloss multi_logloss multiclass softmax",
}
_SCORERS = {name: scorer for scorer, names in _NAMES.items() for name in names.split()}
_METRIC_PARAMS = ("metric", "metrics", "metric_types", "eval_metric")
_NO_METRIC = ("", "None", "na", "null", "custom")


def own_metric(model: Any, fold: TrainingFold) -> Any:
    """The scorer, or its name, that the model stops by; None stands for its `score` method."""
    params, library = model.get_params(), type(model).__module__.partition(".")[0]
    is_booster = hasattr(model, "get_xgb_params") or hasattr(model, "boosting_type")
    if library == "sklearn" and params.get("scoring", "loss") != "loss":
        return params["scoring"]
    if is_booster and (metric := _named_metric(params)):
        if callable(metric):
            return _scorer_of_function(metric, model)
        if (scorer := _scorer_for(metric, params)) is None:
            raise ValueError(
                f"EarlyStopping watches the model's own metric, but does not know {metric!r}. "
                "Tell it what to watch, as in EarlyStopping(scoring=...)."
            )
        if scorer == "roc_auc" and fold.targets.n_outputs == 1 and len(fold.classes) > 2:
            return "roc_auc_ovr_weighted"
        if scorer != "neg_log_loss":
            return scorer
    if is_classifier(model):
        return _loss_of_classifier(model, params, fold)
    loss = params.get("objective" if is_booster else "loss")
    return _scorer_for(loss, params) if isinstance(loss, str) else None


def _named_metric(params: dict[str, Any]) -> Any:
    """The metric that a booster stops by: a function, else XGBoost's last or LightGBM's first."""
    for key in _METRIC_PARAMS:
        given = params.get(key) or []
        listed = (
            given.split(",") if isinstance(given, str) else [given] if callable(given) else given
        )
        if listed := [each for each in listed if each not in _NO_METRIC]:
            return next(filter(callable, listed), listed[-1 if key == "eval_metric" else 0])
    return None


def _scorer_of_function(function: Callable[..., float], model: Any) -> Any:
    """Make a scorer of an XGBoost metric. Lower is better, unless its name says otherwise."""
    name = getattr(function, "__name__", "")
    return metrics.make_scorer(
        function,
        response_method="predict_proba" if is_classifier(model) else "predict",
        greater_is_better=name.endswith("_score") or name.startswith("auc"),
    )


def _scorer_for(name: str, params: dict[str, Any]) -> Any:
    name, _, option = name.strip().partition("@")
    as_loss = partial(metrics.make_scorer, greater_is_better=False)
    if name in ("quantile", "reg:quantileerror"):
        level = params.get("quantile", params.get("quantile_alpha", params.get("alpha", 0.9)))
        return as_loss(_PinballLoss(np.ravel(level)))
    if name in ("tweedie", "reg:tweedie", "tweedie-nloglik"):
        power = float(option or params.get("tweedie_variance_power", 1.5))
        return as_loss(metrics.mean_tweedie_deviance, power=power)
    if name in ("huber", "epsilon_insensitive", "squared_epsilon_insensitive"):
        return as_loss(_LinearLoss(name, params.get("epsilon", params.get("alpha", 0.9))))
    return None if option else _SCORERS.get(name)


def _loss_of_classifier(model: Any, params: dict[str, Any], fold: TrainingFold) -> Any:
    targets, weights = fold.targets, None
    if targets.n_outputs > 1:
        if not all(set(each.tolist()) <= {0, 1} for each in targets.per_output):
            return None
        classes = None
    else:
        classes, weights = targets.per_output[0], _class_weights(params, fold)
    as_loss = partial(metrics.make_scorer, greater_is_better=False)
    loss = params.get("loss", params.get("estimator__loss"))
    if hasattr(model, "predict_proba") and loss != "modified_huber":
        if weights is None and classes is not None:
            return "neg_log_loss"
        return as_loss(_LogLoss(classes, weights), response_method="predict_proba")
    if not hasattr(model, "decision_function") or isinstance(model, OneVsOneClassifier):
        return None
    name = loss if type(model).__module__.startswith("sklearn.") and loss else "hinge"
    metric = _LinearLoss(name, params.get("epsilon", 0.1), classes, weights)
    return as_loss(metric, response_method="decision_function")


def _class_weights(params: dict[str, Any], fold: TrainingFold) -> Any:
    """The class weights of the model's loss. Training on them may raise the unweighted loss."""
    classes, given = fold.targets.per_output[0].tolist(), params.get("class_weight")
    is_balanced = isinstance(given, str) or params.get("is_unbalance")
    by_label = fold.balanced_weights if is_balanced else given or {}
    weights = np.array([by_label.get(label, 1.0) for label in classes], float)
    if len(classes) == 2:
        weights[1] *= params.get("scale_pos_weight") or 1
    return None if (weights == 1).all() else weights


@dataclass(eq=False)
class _PinballLoss(RowMean):
    levels: Any

    def of_rows(self, y: Any, response: Any) -> Any:
        error = y.reshape(len(y), -1) - response
        return np.maximum(self.levels * error, (self.levels - 1) * error).mean(axis=1)


@dataclass(eq=False)
class _LogLoss(RowMean):
    classes: Any  # None if each column of y is a label of its own
    class_weights: Any

    def of_rows(self, y: Any, response: Any) -> Any:
        is_true = _signs(y, self.classes) > 0
        if self.classes is not None and len(self.classes) > 2:
            chance = (response * is_true).sum(axis=1, keepdims=True)
        else:
            chance = np.where(is_true, response, 1 - response)
        loss = -np.log(chance.clip(np.finfo(chance.dtype).eps)).sum(axis=1)
        return loss * _weights_of(y, self.classes, self.class_weights)


@dataclass(eq=False)
class _LinearLoss(RowMean):
    name: str
    epsilon: float
    classes: Any = ()  # empty for a regressor; None if each column of y is a label of its own
    class_weights: Any = None

    def of_rows(self, y: Any, response: Any) -> Any:
        is_regression = self.classes is not None and not len(self.classes)
        target = y.reshape(len(y), -1) if is_regression else _signs(y, self.classes)
        loss = linear_loss(self.name, self.epsilon, target, response).sum(axis=1)
        return loss * _weights_of(y, self.classes, self.class_weights)


def _signs(y: Any, classes: Any) -> Any:
    return 2.0 * y - 1 if classes is None else signs_of(y, classes)


def _weights_of(y: Any, classes: Any, class_weights: Any) -> Any:
    return 1 if class_weights is None else class_weights[np.searchsorted(classes, y.ravel())]
