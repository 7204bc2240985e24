"""Which tally suffices for which metric."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from oocml.scoring import tallies
from oocml.scoring.metric import BoundMetric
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
    metric: BoundMetric, n_outputs: int, rows: RowSet, scratch: Any
) -> tuple[str | None, Callable[[], tallies.Tally]]:
    """A key and a maker for the metric's tally. Equal keys share a tally, and None shares none."""
    name, method = metric.name, metric.method
    if isinstance(metric.scorer.metric, RowMean):
        return None, partial(tallies.Mean, metric)
    predicts_labels = method == "predict" and metric.tags.estimator_type != "regressor"
    if predicts_labels and n_outputs == 1 and name in _FROM_PAIRS:
        return "pairs", partial(tallies.Pairs)
    is_multilabel = predicts_labels and _has_binary_outputs(metric.classes)
    if is_multilabel and name in _BY_LABEL and metric.option("average", None) != "samples":
        return "labels", partial(tallies.LabelCounts)
    if is_multilabel and name in _BY_ROW | _BY_LABEL and not _skips_rows(metric):
        return None, partial(tallies.Mean, metric)
    if method == "predict":
        if name == "mean_absolute_error" and not metric.scorer.options:
            return None, partial(tallies.AbsoluteError, metric)
        if name in _MEAN_ERRORS or metric.scorer.metric is all_outputs_right:
            return None, partial(tallies.Mean, metric)
        if name == "root_mean_squared_log_error":
            return None, partial(tallies.RootMean, metric)
        if name in _FROM_MOMENTS:
            return "spread", partial(tallies.Spread)
        if name == "max_error":
            return None, partial(tallies.Largest, metric)
    elif n_outputs == 1 and metric.classes is not None and name in _MEANS_OVER_CLASSES | _SKILLS:
        labelled = _with_every_class(metric)
        is_plain = method == "predict_proba" and not metric.scorer.options
        if name == "log_loss" and is_plain:
            return "log loss", partial(tallies.LogLoss, metric.altered(labels=metric.classes))
        if name == "brier_score_loss" and is_plain and labelled and len(metric.classes) == 2:
            return None, partial(tallies.Brier, labelled)
        if labelled is not None:
            return None, partial(tallies.Skill if name in _SKILLS else tallies.Mean, labelled)
    is_binary = n_outputs == 1 and metric.classes is not None and len(metric.classes) == 2
    return method, partial(tallies.Ranking if is_binary else tallies.Whole, rows, scratch)


def _has_binary_outputs(classes: Any) -> bool:
    return not isinstance(classes, list) or all(set(each) <= {0, 1} for each in classes)


def _skips_rows(metric: BoundMetric) -> bool:
    """Whether rows without a defined value are left out, so a batch's weight is unknown."""
    fallback = metric.option("zero_division", 0)
    return isinstance(fallback, float) and bool(np.isnan(fallback))


def _with_every_class(metric: BoundMetric) -> BoundMetric | None:
    """The metric with all classes as an option, since a batch may lack some; None if it cannot."""
    binary = len(metric.classes) == 2
    if binary and metric.name in ("top_k_accuracy_score", "hinge_loss"):
        return None  # these choose a threshold or a sign from the rows at hand
    if binary and "brier" in str(metric.name) and metric.option("pos_label", None) is None:
        return metric.altered(pos_label=metric.classes[-1])
    return (
        metric.altered(labels=metric.classes) if metric.option("labels", None) is None else metric
    )
