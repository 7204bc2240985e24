"""Trying scorers on made-up predictions, so that one that cannot work fails before training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from oocml.scoring.metric import BoundMetric
from oocml.scoring.scorers import OwnScore, bind_metric, first_method, last_step, resolve, takes
from oocml.scoring.unsupervised import UnsupervisedScore
from oocml.sklearn_private import ScorerParts
from oocml.warning_filters import caught_warnings

_MOST_CLASSES = 250  # made-up scores take the square of this, several times over


def check_scorer(
    name: str, scorer: Any, estimator: Any, *, classes: Any, n_outputs: int, weighted: bool
) -> None:
    """Refuse a scorer that would fail on this estimator once it was trained."""
    resolved = resolve(scorer, estimator)
    title = repr(scorer) if name == "score" else repr(name)
    function = resolved.metric if isinstance(resolved, ScorerParts) else resolved
    if isinstance(resolved, OwnScore):
        function = last_step(estimator).score
    if weighted and callable(function) and not takes(function, "sample_weight"):
        raise ValueError(
            f"sample_weight weights every score, but the scorer {title} cannot take it. Choose "
            "another scorer, or leave the weights out."
        )
    if isinstance(resolved, UnsupervisedScore):
        first_method(estimator, [resolved.method])
    if isinstance(resolved, ScorerParts):
        if not n_outputs:
            raise ValueError(f'The scorer {title} needs y. Pass y, or open the data with y="...".')
        _check_metric(title, bind_metric(resolved, estimator, classes), estimator, n_outputs)


def _check_metric(title: str, metric: BoundMetric, estimator: Any, n_outputs: int) -> None:
    classes = metric.classes
    if is_regressor(estimator):
        y = np.array([1.5, 2.5, 3.5]).repeat(n_outputs).reshape(3, -1).squeeze()
        outcome = _try(metric, y, 0.75 * y + 0.5)
    elif not is_classifier(estimator) or not isinstance(classes, np.ndarray):
        return
    elif n_outputs == 1:
        outcome = _on_classes(metric, np.arange(len(classes)))
    else:
        y = np.tile(np.eye(n_outputs, dtype=int), (2, 1))
        outcome = _try(metric, y, y)
    # The user's own metric may fairly object to made-up values.
    if isinstance(outcome, ValueError) and metric.name is not None and n_outputs == 1:
        raise ValueError(
            f"The scorer {title} does not fit this model and target: {outcome} Choose another, "
            'such as "f1_macro" or "roc_auc_ovr" for many classes, or "r2" for a regressor.'
        ) from outcome
    if isinstance(outcome, np.ndarray | list | tuple) and np.size(np.array(outcome, object)) > 1:
        raise ValueError(
            f"A scorer must return a number, but {title} returns several. Give its metric an "
            "average, or make a scorer for each value."
        )


def without_classes(metric: BoundMetric, absent: Sequence[Any]) -> Exception | float | None:
    """The error or the NaN that a metric gives for lack of some classes; None if it does not."""
    if metric.name is None:
        return None
    outcome = _on_classes(metric, np.flatnonzero(~np.isin(metric.classes, absent)))
    return outcome if isinstance(outcome, Exception) or outcome != outcome else None


def _on_classes(metric: BoundMetric, present: Any) -> Any:
    k, codes = len(metric.classes), np.tile(present, 2)
    if k > _MOST_CLASSES * (4 if metric.method == "predict" else 1):
        return None
    y = metric.classes[codes]
    response = y if metric.method == "predict" else (np.eye(k) / 2 + 0.5 / k)[codes]
    is_margin = metric.method == "decision_function" and k == 2
    return _try(metric, y, response[:, 1] if is_margin else response)


def _try(metric: BoundMetric, y: Any, response: Any) -> Any:
    try:
        with caught_warnings():
            return metric.unsigned(y, response)
    except Exception as error:
        return error
