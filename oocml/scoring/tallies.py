"""What is kept of a fold's predictions: for most metrics, a summary of constant size."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain, product
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn import metrics

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.engine.storage.spill import Spill
from oocml.scoring.clustering import score_contingency
from oocml.scoring.metric import METADATA, BoundMetric
from oocml.sources.batches import concat, is_increasing, is_pandas, take, to_numpy
from oocml.splitting.rowsets import Numbered, RowSet
from oocml.statistics.moments import Moments

_RATIOS = ("positive_likelihood_ratio", "negative_likelihood_ratio")


def _y_of(batch: FoldBatch) -> NDArray[Any]:
    assert batch.y is not None
    return batch.y


def _check_weight(weight: float) -> None:
    if not weight:
        raise ValueError("A score needs some weight, but sample_weight is 0 for the whole fold.")


def _is_binary(labels: NDArray[Any]) -> bool:
    return labels.dtype.kind in "biu" and 0 <= np.bitwise_or.reduce(labels) <= 1


def _binary_pairs(true: NDArray[Any], predicted: NDArray[Any]) -> Iterable[tuple[Any, Any]]:
    ones, said, both = map(np.count_nonzero, (true, predicted, np.logical_and(true, predicted)))
    counts = (len(true) - ones - said + both, said - both, ones - both, both)
    keys = product(*(np.array([0, 1], each.dtype).tolist() for each in (true, predicted)))
    return ((key, count) for key, count in zip(keys, counts, strict=True) if count)


def _pairs(true: NDArray[Any], predicted: NDArray[Any], weights: Any) -> Iterable[tuple[Any, Any]]:
    true_codes, true = pd.factorize(true, use_na_sentinel=False)
    codes, predicted = pd.factorize(predicted, use_na_sentinel=False)
    pair_codes, pairs = pd.factorize(true_codes * len(predicted) + codes)
    firsts, seconds = np.divmod(pairs, len(predicted))
    keys = zip(true[firsts].tolist(), predicted[seconds].tolist(), strict=True)
    return zip(keys, np.bincount(pair_codes, weights), strict=True)


class Tally(Statistic):
    """A statistic of batches whose X is a model's response."""

    @abstractmethod
    def score(self, metric: BoundMetric) -> float:
        """The metric on all rows added, without the scorer's sign."""


class Pairs(Tally):
    """The weight of each pair of a true and a predicted label."""

    def __init__(self) -> None:
        self.weights: dict[tuple[Any, Any], float] = {}

    def add(self, batch: FoldBatch) -> None:
        true, predicted = _y_of(batch).reshape(-1), to_numpy(batch.X).reshape(-1)
        weights = batch.weights
        binary = weights is None and _is_binary(true) and _is_binary(predicted)
        pairs = _binary_pairs(true, predicted) if binary else _pairs(true, predicted, weights)
        self._count(pairs)

    def merge(self, other: Self) -> None:
        self._count(other.weights.items())

    def _count(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        for key, total in pairs:
            self.weights[key] = self.weights.get(key, 0) + total

    def score(self, metric: BoundMetric) -> float:
        true, predicted = (np.array(labels) for labels in zip(*self.weights, strict=True))
        weights = np.array(list(self.weights.values()))
        if metric.scorer.metric.__module__.startswith("sklearn.metrics.cluster"):
            return score_contingency(metric, true, predicted, weights)
        if metric.name in _RATIOS:  # the named scorers wrap this, and drop its weights
            ratios = metrics.class_likelihood_ratios(
                true, predicted, sample_weight=weights, replace_undefined_by=1.0
            )
            return float(ratios[_RATIOS.index(metric.name)])
        return metric.unsigned(true, predicted, weights)


class LabelCounts(Tally):
    """For multilabel targets: each label's true positives, false negatives and false positives."""

    def __init__(self) -> None:
        self.counts: Any = 0

    def add(self, batch: FoldBatch) -> None:
        true, predicted = _y_of(batch) != 0, to_numpy(batch.X) != 0
        weights = batch.weights
        weights = np.ones(len(true)) if weights is None else weights
        cells = np.stack([true & predicted, true & ~predicted, ~true & predicted])
        self.counts = self.counts + weights @ cells

    def merge(self, other: Self) -> None:
        self.counts = self.counts + other.counts

    def score(self, metric: BoundMetric) -> float:
        each = sparse.eye_array(self.counts.shape[1], dtype=np.int8)
        true, predicted = (
            sparse.kron(np.array(cells)[:, None], each, format="csr")
            for cells in ([1, 1, 0], [1, 0, 1])
        )
        return metric.unsigned(true, predicted, self.counts.reshape(-1))


class Mean(Tally):
    """A metric that is a weighted mean over rows, or with `normalize=False` their sum."""

    def __init__(self, metric: BoundMetric) -> None:
        self.metric = metric
        self.total, self.weight = 0.0, 0.0

    def of_batch(self, y: NDArray[Any], response: Any, weights: Any) -> Any:
        return self.metric.unsigned(y, response, weights)

    def add(self, batch: FoldBatch) -> None:
        weights = batch.weights
        weight = len(batch.rows) if weights is None else float(weights.sum())
        if weights is None or weights.any():
            value = np.float64(self.of_batch(_y_of(batch), batch.X, weights))
            self.total += value * (weight if self.metric.option("normalize", True) else 1)
            self.weight += weight

    def merge(self, other: Self) -> None:
        self.total, self.weight = self.total + other.total, self.weight + other.weight

    def score(self, metric: BoundMetric) -> float:
        _check_weight(self.weight)
        return self.total / (self.weight if self.metric.option("normalize", True) else 1)


class LogLoss(Mean):
    """The log loss, without scikit-learn's checks, which cost ten times its arithmetic."""

    def of_batch(self, y: NDArray[Any], response: Any, weights: Any) -> Any:
        classes = self.metric.classes
        if len(classes) == 2:
            codes = (y.reshape(-1) == classes[1]).astype(np.int64)
        else:
            codes = np.searchsorted(classes, y.reshape(-1)) % len(classes)
        plain = (
            isinstance(response, np.ndarray)
            and response.dtype.kind == "f"
            and response.shape == (len(y), len(classes))
            and 0 <= response.min() <= response.max() <= 1
            and np.array_equal(classes.take(codes), y.reshape(-1))
        )
        if not plain:
            return super().of_batch(y, response, weights)
        if len(classes) == 2:  # scorers use the second column alone
            chance = np.abs((1 - codes).astype(response.dtype) - response[:, 1])
        else:
            chance = response[np.arange(len(y)), codes]
        least = np.finfo(response.dtype).eps
        return -np.average(np.log(chance.clip(least, 1 - least), dtype=float), weights=weights)


class AbsoluteError(Mean):
    """The mean absolute error, without scikit-learn's checks, which cost more than the sum."""

    def of_batch(self, y: NDArray[Any], response: Any, weights: Any) -> Any:
        if type(response) is np.ndarray and response.shape == y.shape and y.dtype.kind in "iuf":
            errors = np.abs(np.subtract(y, response, dtype=float))
            if np.isfinite(errors).all():
                return np.average(errors, axis=0, weights=weights).mean()
        return super().of_batch(y, response, weights)


class RootMean(Mean):
    """The root of a mean square, taken for each output before they are averaged."""

    def __init__(self, metric: BoundMetric) -> None:
        assert metric.name is not None
        square = getattr(metrics, metric.name.removeprefix("root_"))
        super().__init__(metric.altered(square, multioutput="raw_values"))

    def score(self, metric: BoundMetric) -> float:
        weights = metric.option("multioutput", None)
        roots = np.sqrt(super().score(metric))
        return float(np.average(roots, weights=None if isinstance(weights, str) else weights))


class Skill(Mean):
    """D² of a loss on probabilities: its gain over always predicting the class frequencies."""

    def __init__(self, metric: BoundMetric) -> None:
        loss = metrics.log_loss if metric.name == "d2_log_loss_score" else metrics.brier_score_loss
        super().__init__(metric.altered(loss))
        self.frequencies = np.zeros(len(metric.classes))
        self.n_rows = 0

    def add(self, batch: FoldBatch) -> None:
        super().add(batch)
        codes = np.searchsorted(self.metric.classes, _y_of(batch).reshape(-1))
        self.frequencies += np.bincount(codes, batch.weights, len(self.frequencies))
        self.n_rows += len(codes)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.frequencies += other.frequencies
        self.n_rows += other.n_rows

    def score(self, metric: BoundMetric) -> float:
        if self.n_rows < 2:
            return np.nan
        null = np.tile(self.frequencies / self.frequencies.sum(), (len(self.frequencies), 1))
        return 1 - super().score(metric) / np.float64(
            self.metric.unsigned(metric.classes, null, self.frequencies)
        )


class Largest(Tally):
    def __init__(self, metric: BoundMetric) -> None:
        self.metric, self.largest = metric, -np.inf

    def add(self, batch: FoldBatch) -> None:
        self.largest = max(self.largest, self.metric.unsigned(batch.y, batch.X))

    def merge(self, other: Self) -> None:
        self.largest = max(self.largest, other.largest)

    def score(self, metric: BoundMetric) -> float:
        return self.largest


class Spread(Tally):
    """The mean and variance of the targets and of the errors: all that R² and MSE need."""

    def __init__(self) -> None:
        self.n_rows, self.moments = 0, Moments()

    def add(self, batch: FoldBatch) -> None:
        n = len(batch.rows)
        y, predicted = (to_numpy(v).reshape(n, -1).astype(np.float64) for v in (batch.y, batch.X))
        if y.shape != predicted.shape or not np.isfinite(y + predicted).all():
            metrics.mean_squared_error(y, predicted)  # raises, in scikit-learn's words
        # Measured from its first value, a constant y has no variance at all. Columns are
        # contiguous, since NumPy sums a few long ones far sooner that way.
        own = Moments()
        own.add_matrix(np.vstack([(y - y[0]).T, (y - predicted).T]).T, batch.weights)
        own.mean[: y.shape[1]] += y[0]
        self.moments.merge(own)
        self.n_rows += n

    def merge(self, other: Self) -> None:
        self.moments.merge(other.moments)
        self.n_rows += other.n_rows

    def score(self, metric: BoundMetric) -> float:
        _check_weight(self.moments.count[0])
        # Two rows with the same moments get the same score.
        signs = np.array([[1.0], [-1.0]])[: self.n_rows]
        y, errors = (signs * each for each in np.split(np.sqrt(self.moments.variance), 2))
        return metric.unsigned(y, y - errors - np.split(self.moments.mean, 2)[1])


class Whole(Tally):
    """Keeps every prediction. Merged ones wait in scratch until the fold is scored."""

    uses_scratch = True

    def __init__(self, rows: RowSet, scratch: Any) -> None:
        self.rows, self.spill = rows, Spill(scratch)
        self.added: list[Any] = []
        self.gathered: list[Any] = []

    def add(self, batch: FoldBatch) -> None:
        stored = batch.fields.get("y")
        y = stored if is_pandas(stored) else batch.y
        metadata = [batch.fields[METADATA]] if METADATA in batch.fields else []
        self.added.append((batch.rows, y, batch.X, batch.weights, *metadata))

    def merge(self, other: Self) -> None:
        self.spill.join(other.spill)
        self.spill.extend(other.added)

    def batches(self) -> Iterator[Any]:
        return chain(self.spill, self.added)

    def gather(self) -> list[Any]:
        """The labels, responses and weights in the splitter's order, on which a metric may rely."""
        if not self.gathered:
            rows, *columns = map(_join, zip(*self.batches(), strict=True))
            # Listing a numbered fold's rows would take a sweep over those of all folds.
            wanted = np.sort(rows) if isinstance(self.rows, Numbered) else self.rows.indices()
            if not (is_increasing(rows) and is_increasing(wanted)):
                by_row = np.argsort(rows, kind="stable")
                columns = [_take(c, by_row[np.searchsorted(rows[by_row], wanted)]) for c in columns]
            self.gathered = columns
        return self.gathered

    def score(self, metric: BoundMetric) -> float:
        return metric.unsigned(*self.gather())


class Ranking(Whole):
    """Every prediction of a binary model. Unweighted ROC AUC is computed by a quicker sort."""

    def score(self, metric: BoundMetric) -> float:
        if metric.name == "roc_auc_score" and not metric.scorer.options:
            y, response, weights = map(
                _join, zip(*(each[1:] for each in self.batches()), strict=True)
            )
            if weights is None and (area := _area(metric, to_numpy(y), response)) is not None:
                return area
        return super().score(metric)


def _area(metric: BoundMetric, y: NDArray[Any], response: Any) -> float | None:
    """The share of pairs that are ranked right. None if scikit-learn may object to the input."""
    if not (isinstance(response, np.ndarray) and response.dtype.kind == "f"):
        return None
    if metric.method == "predict_proba" and response.shape[1:] == (2,):
        response = response[:, 1]
    elif metric.method != "decision_function":
        return None
    if not (response.shape == y.shape == (len(y),) and np.isfinite(response).all()):
        return None
    lows, highs = (np.sort(response.compress(y == label)) for label in metric.classes)
    if not (
        0 < len(lows) < len(y) == len(lows) + len(highs) and metric.classes[0] < metric.classes[1]
    ):
        return None
    below = np.searchsorted(lows, highs)
    tied = lows.take(below, mode="clip") == highs
    ties = np.searchsorted(lows, highs[tied], "right") - below[tied]
    return float((below.sum(dtype=float) + ties.sum(dtype=float) / 2) / len(lows) / len(highs))


def is_per_output(response: Any) -> bool:
    """Whether it is a list with a matrix for each output, as from a multi-output classifier."""
    return isinstance(response, list) and getattr(response[0], "ndim", 0) == 2


def _join(pieces: Any) -> Any:
    if is_per_output(pieces[0]):
        return [np.concatenate(output) for output in zip(*pieces, strict=True)]
    return None if pieces[0] is None else concat(pieces)


def _take(column: Any, order: NDArray[np.int64]) -> Any:
    if is_per_output(column):
        return [output[order] for output in column]
    return None if column is None else take(column, order)
