"""Which tally suffices for which metric."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from oocml.scoring import tallies
from oocml.scoring.replay import Replay
from oocml.scoring.scorers import RowMean, all_outputs_right
from oocml.splitting.rowsets import RowSet

_BY_LABEL = {"f1_score", "fbeta_score", "jaccard_score", "precision_score", "recall_score"}
_BY_ROW = {"accuracy_score", "hamming_loss", "zero_one_loss"}
_FROM_PAIRS = {
    *_BY_LABEL,
    *_BY_ROW,
    "balanced_accuracy_score",
    "cohen_kappa_score",
    "matthews_corrcoef",
    "negative_likelihood_ratio",
    "positive_likelihood_ratio",
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "completeness_score",
    "fowlkes_mallows_score",
    "homogeneity_score",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "rand_score",
    "v_measure_score",
}
_MEAN_ERRORS = {
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_gamma_deviance",
    "mean_pinball_loss",
    "mean_poisson_deviance",
    "mean_squared_log_error",
    "mean_tweedie_deviance",
}
_FROM_MOMENTS = {
    "explained_variance_score",
    "mean_squared_error",
    "r2_score",
    "root_mean_squared_error",
}
_MEANS_OVER_CLASSES = {"brier_score_loss", "hinge_loss", "log_loss", "top_k_accuracy_score"}
_SKILLS = {"d2_brier_score", "d2_log_loss_score"}


def choose_tally(
    replay: Replay, n_outputs: int, rows: RowSet, scratch: Any
) -> tuple[str | None, Callable[[], tallies.Tally]]:
    """A key that is equal where metrics can share a tally, or else None, and how to make it."""
    name, method = replay.name, replay.method
    if isinstance(replay.parts.metric, RowMean):
        return None, partial(tallies.Mean, replay)
    predicts_labels = method == "predict" and replay.tags.estimator_type != "regressor"
    if predicts_labels and n_outputs == 1 and name in _FROM_PAIRS:
        return "pairs", partial(tallies.Pairs)
    is_multilabel = predicts_labels and _has_binary_outputs(replay.classes)
    if is_multilabel and name in _BY_LABEL and replay.option("average", None) != "samples":
        return "labels", partial(tallies.LabelCounts)
    if is_multilabel and name in _BY_ROW | _BY_LABEL and not _skips_rows(replay):
        return None, partial(tallies.Mean, replay)
    if method == "predict":
        if name == "mean_absolute_error" and not replay.parts.options:
            return None, partial(tallies.AbsoluteError, replay)
        if name in _MEAN_ERRORS or replay.parts.metric is all_outputs_right:
            return None, partial(tallies.Mean, replay)
        if name == "root_mean_squared_log_error":
            return None, partial(tallies.RootMean, replay)
        if name in _FROM_MOMENTS:
            return "spread", partial(tallies.Spread)
        if name == "max_error":
            return None, partial(tallies.Largest, replay)
    elif n_outputs == 1 and replay.classes is not None and name in _MEANS_OVER_CLASSES | _SKILLS:
        labelled = _with_every_class(replay)
        if name == "log_loss" and method == "predict_proba" and not replay.parts.options:
            return "log loss", partial(tallies.LogLoss, replay.altered(labels=replay.classes))
        if labelled is not None:
            return None, partial(tallies.Skill if name in _SKILLS else tallies.Mean, labelled)
    is_binary = n_outputs == 1 and replay.classes is not None and len(replay.classes) == 2
    return method, partial(tallies.Ranking if is_binary else tallies.Whole, rows, scratch)


def _has_binary_outputs(classes: Any) -> bool:
    return not isinstance(classes, list) or all(set(each) <= {0, 1} for each in classes)


def _skips_rows(replay: Replay) -> bool:
    """Whether rows without a defined value are left out, so that batches lose their weights."""
    fallback = replay.option("zero_division", 0)
    return isinstance(fallback, float) and bool(np.isnan(fallback))


def _with_every_class(replay: Replay) -> Replay | None:
    """The metric, told of the classes that a batch may lack; None if telling is not enough."""
    binary = len(replay.classes) == 2
    if binary and replay.name in ("top_k_accuracy_score", "hinge_loss"):
        return None  # these choose a threshold or a sign from the rows at hand
    if binary and "brier" in str(replay.name) and replay.option("pos_label", None) is None:
        return replay.altered(pos_label=replay.classes[-1])
    return (
        replay.altered(labels=replay.classes) if replay.option("labels", None) is None else replay
    )
