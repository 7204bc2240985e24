"""Common metrics for all segments at once, since a call of scikit-learn's takes a millisecond."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.scoring.metric import METADATA, BoundMetric
from oocml.sources.batches import Rows
from oocml.statistics.scatter import Floats

_BY_LABEL = ("precision_score", "recall_score", "f1_score", "jaccard_score")


class SegmentedRows:
    """Rows with a weight each, in segments that are numbered from 0."""

    def __init__(self, segments: Rows, weights: Floats | None) -> None:
        self.segments = segments
        self.weights = np.ones(len(segments)) if weights is None else weights

    def sum(self, values: Any = 1.0) -> Floats:
        return np.asarray(np.bincount(self.segments, self.weights * values), float)

    def mean(self, values: Any) -> Floats:
        return self.sum(values) / self.sum()

    def variance(self, values: Floats) -> Floats:
        origins = np.empty(self.segments.max() + 1)
        origins[self.segments] = values  # measured from one of its values, a constant gives 0
        values = values - origins[self.segments]
        return self.mean((values - self.mean(values)[self.segments]) ** 2)

    def split(self, codes: Rows) -> tuple[SegmentedRows, Rows]:
        """Split each segment by the rows' codes, in their order. Tell each piece's segment too."""
        count = int(codes.max()) + 1
        pieces, numbers = np.unique(self.segments * count + codes, return_inverse=True)
        return SegmentedRows(numbers, self.weights), pieces // count


def score_at_once(metric: BoundMetric, batch: FoldBatch, segments: Rows) -> Floats | None:
    """Each segment's unsigned score, or None if the metric or its input is out of the ordinary."""
    y, response, rows = np.asarray(batch.y), batch.X, SegmentedRows(segments, batch.weights)
    is_plain = type(response) is np.ndarray and METADATA not in batch.fields
    if not (is_plain and y.shape == segments.shape and rows.weights.min() > 0):
        return None
    with np.errstate(divide="ignore", invalid="ignore"):  # an undefined score is NaN
        if metric.tags.estimator_type == "regressor":
            return _of_errors(metric, rows, y, response)
        if metric.tags.estimator_type != "classifier":
            return None
        score = _of_labels if metric.method == "predict" else _of_confidence
        return score(metric, rows, y, response)


def _of_errors(metric: BoundMetric, rows: SegmentedRows, y: Any, predicted: Any) -> Floats | None:
    if metric.scorer.options or predicted.shape != y.shape or y.dtype.kind not in "biuf":
        return None
    y = y.astype(float)
    errors = y - predicted
    errors[np.isinf(errors)] = np.nan
    match metric.name:
        case "mean_absolute_error":
            return rows.mean(np.abs(errors))
        case "mean_squared_error":
            return rows.mean(errors**2)
        case "root_mean_squared_error":
            return np.sqrt(rows.mean(errors**2))
        case "r2_score":
            left, total = rows.mean(errors**2), rows.variance(y)
            scores = np.where(total == 0, 1 - np.sign(left), 1 - left / total)
            return np.where(np.bincount(rows.segments) > 1, scores, np.nan)
    return None


def _of_labels(metric: BoundMetric, rows: SegmentedRows, y: Any, predicted: Any) -> Floats | None:
    name, options, n = metric.name, metric.scorer.options, len(y)
    if predicted.shape != y.shape or options.keys() - {"average", "pos_label"}:
        return None
    if name == "accuracy_score":
        return rows.mean(y == predicted)
    if name not in (*_BY_LABEL, "balanced_accuracy_score"):
        return None
    # Each row counts once for its true label, and once for its predicted one.
    codes, labels = pd.factorize(np.concatenate([y, predicted]))
    twice = SegmentedRows(np.tile(rows.segments, 2), np.tile(rows.weights, 2))
    (by_label, segments), is_true = twice.split(codes), np.arange(2 * n) < n
    true, said = by_label.sum(is_true), by_label.sum(~is_true)
    right = by_label.sum(is_true & np.tile(y == predicted, 2))
    totals = dict(zip(_BY_LABEL, [said, true, (said + true) / 2, said + true - right], strict=True))
    scores = np.nan_to_num(right / totals.get(str(name), true))
    average = options.get("average", "binary")
    if name == "balanced_accuracy_score":
        return SegmentedRows(segments, np.sign(true)).mean(scores)
    if average in ("macro", "weighted"):
        return SegmentedRows(segments, true if average == "weighted" else None).mean(scores)
    positive = options.get("pos_label", 1)
    if average == "binary" and len(labels) == 2 and positive in labels.tolist():
        is_positive = by_label.sum((labels == positive)[codes]) > 0
        return SegmentedRows(segments, None).sum(scores * is_positive)
    return None


def _of_confidence(
    metric: BoundMetric, rows: SegmentedRows, y: Any, response: NDArray[Any]
) -> Floats | None:
    classes, is_chance = metric.classes, metric.method == "predict_proba"
    shape = (len(y), len(classes)) if is_chance else y.shape
    is_sound = (
        response.shape == shape and response.dtype.kind == "f" and np.isfinite(response).all()
    )
    if metric.scorer.options or not is_sound or (classes[1:] <= classes[:-1]).any():
        return None
    codes = np.searchsorted(classes, y)
    if metric.name == "log_loss" and is_chance and 0 <= response.min() <= response.max() <= 1:
        chance, least = response[np.arange(len(y)), codes], np.finfo(response.dtype).eps
        if len(classes) == 2:  # scorers use the second column alone
            chance = np.where(codes, response[:, 1], 1 - response[:, 1])
        return -rows.mean(np.log(chance.clip(least, 1 - least), dtype=float))
    if len(classes) != 2:
        return None
    confidence = response[:, 1] if is_chance else response
    if metric.name == "brier_score_loss" and is_chance:
        return rows.mean((codes - confidence) ** 2)
    is_precision = metric.name == "average_precision_score" and classes[1] == 1
    if not (is_precision or metric.name == "roc_auc_score"):
        return None
    tied, segments = rows.split(np.unique(-confidence, return_inverse=True)[1])
    positives, negatives = tied.sum(codes), tied.sum(1 - codes)
    # The weights of the positive and the negative rows that rank at least as high.
    found, mistaken = _running_sums(positives, segments), _running_sums(negatives, segments)
    if is_precision:
        return np.nan_to_num(SegmentedRows(segments, positives).mean(found / (found + mistaken)))
    return SegmentedRows(segments, negatives).mean(found - positives / 2) / rows.sum(codes)


def _running_sums(values: Floats, segments: Rows) -> Floats:
    return np.asarray(pd.Series(values).groupby(segments).cumsum())
