"""Scores that judge a model by X alone: inertia, likelihood, and how well clusters stand apart."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import Pipeline

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import Batch, duplicate, nbytes, to_numpy
from oocml.statistics.clusters import Centres, sums_by_label
from oocml.statistics.columns import checked_floats

_COPIES = 4  # arrays of the size of X that a model and its tally hold at once


class RowSums(Statistic):
    """Sums over rows, each under a key. A subclass says what a model's batch adds to them."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.sums = fitted, dict[Any, Any]()

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return _COPIES * nbytes(few_rows.X) / len(few_rows.rows)

    def merge(self, other: Self) -> None:
        self.update(other.sums)

    def update(self, sums: Mapping[Any, Any]) -> None:
        for key, value in sums.items():
            self.sums[key] = self.sums.get(key, 0) + value

    def next_pass(self) -> Callable[[Fitted], RowSums] | None:
        """What to gather in another pass, if the score needs one."""
        return None


class Inertia(RowSums):
    def add(self, batch: FoldBatch) -> None:
        if (weights := batch.weights) is None or weights.any():
            self.update({"score": self.fitted.model.score(batch.X, sample_weight=weights)})


class Likelihood(RowSums):
    def add(self, batch: FoldBatch) -> None:
        scores = self.fitted.respond("score_samples", batch.X)
        self.update({"score": scores.sum(dtype=float), "rows": len(scores)})


class Centroids(RowSums):
    """The number and the sum of the rows that get each label."""

    def add(self, batch: FoldBatch) -> None:
        X, labels = _labelled(self.fitted, batch.X)
        found, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        sums = to_numpy(sums_by_label(X, codes, len(found), np.ones(len(codes))))
        self.update(dict(zip(found.tolist(), np.c_[counts, sums], strict=True)))

    def next_pass(self) -> Callable[[Fitted], RowSums]:
        labels = sorted(self.sums)
        table = np.array([self.sums[label] for label in labels])
        return partial(Dispersion, np.array(labels), Centres(table[:, 1:] / table[:, :1]))


class Dispersion(RowSums):
    """For each label: its rows, and the sums of their distances and squares from its centroid."""

    def __init__(self, labels: Any, centroids: Centres, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.labels, self.centroids = labels, centroids

    def add(self, batch: FoldBatch) -> None:
        X, labels = _labelled(self.fitted, batch.X)
        codes = self.labels.searchsorted(labels)
        squares = self.centroids.squared_distances(X, codes)
        summed = {"rows": None, "distances": np.sqrt(squares), "squares": squares}
        self.update({k: np.bincount(codes, v, len(self.labels)) for k, v in summed.items()})

    def counts(self) -> Any:
        counts = self.sums["rows"]
        if not 1 < len(counts) < counts.sum():
            raise ValueError(
                f"This score needs from 2 to n - 1 clusters, but the {counts.sum():,} scored rows "
                f"fall into {len(counts):,}. If the data is sorted, shuffle the folds."
            )
        return counts


def _labelled(fitted: Fitted, X: Batch) -> tuple[Any, Any]:
    features = checked_floats(_last_input(fitted.model, X), nan=False)
    return features.astype(float, copy=False), to_numpy(fitted.respond("predict", X))


def _last_input(model: Any, X: Batch) -> Batch:
    """X as the last step gets it, through any Pipelines and oocml's wrappers around them."""
    if not isinstance(model, Pipeline):
        return _last_input(model._inner, X) if hasattr(model, "_inner") else X
    for _, step in model.steps[:-1]:
        X = step.transform(duplicate(X)) if hasattr(step, "transform") else X
    return _last_input(model.steps[-1][1], X)


class UnsupervisedScore(ABC):
    """Scores with the same `tally` share it. One that is callable takes no `sample_weight`."""

    tally: ClassVar[type[RowSums]]
    method: ClassVar[str]  # the model must have it
    n_passes: ClassVar[int] = 1

    @abstractmethod
    def score(self, tally: Any) -> float:
        """The score from the tally of the last pass."""


class SummedScore(UnsupervisedScore):
    """The `score` of k-means, which is a sum over rows."""

    tally, method = Inertia, "score"

    def score(self, tally: Inertia) -> float:
        return float(tally.sums.get("score", 0))


class MeanScore(UnsupervisedScore):
    """A `score` that is the mean of `score_samples`."""

    tally, method = Likelihood, "score_samples"

    def score(self, tally: Likelihood) -> float:
        return float(tally.sums["score"] / tally.sums["rows"])

    def __call__(self, estimator: Any, X: Any, y: Any = None) -> float:
        return float(estimator.score(X, y))


class CalinskiHarabasz(UnsupervisedScore):
    tally, method, n_passes = Centroids, "predict", 2

    def score(self, tally: Dispersion) -> float:
        counts, points = tally.counts(), tally.centroids.points
        between = counts @ np.square(points - counts @ points / counts.sum()).sum(axis=1)
        if not (within := tally.sums["squares"].sum()):
            return 1.0
        return float(between / (len(counts) - 1) / (within / (counts.sum() - len(counts))))

    def __call__(self, estimator: Any, X: Any, y: Any = None) -> float:
        features, labels = _last_input(estimator, X), estimator.predict(X)
        return float(metrics.calinski_harabasz_score(features, labels))


class DaviesBouldin(UnsupervisedScore):
    """It is negated, so that higher is better."""

    tally, method, n_passes = Centroids, "predict", 2

    def score(self, tally: Dispersion) -> float:
        spreads = tally.sums["distances"] / tally.counts()
        gaps = squareform(pdist(tally.centroids.points))
        if np.allclose(spreads, 0) or np.allclose(gaps, 0):
            return 0.0
        ratios = np.add.outer(spreads, spreads) / np.where(gaps, gaps, np.inf)
        return -float(ratios.max(axis=1).mean())

    def __call__(self, estimator: Any, X: Any, y: Any = None) -> float:
        features, labels = _last_input(estimator, X), estimator.predict(X)
        return -float(metrics.davies_bouldin_score(features, labels))


BY_NAME = {
    "calinski_harabasz_score": CalinskiHarabasz(),
    "neg_davies_bouldin_score": DaviesBouldin(),
}
BY_METHOD: dict[Any, UnsupervisedScore] = {
    KMeans.score: SummedScore(),
    **{kind.score: MeanScore() for kind in (FactorAnalysis, GaussianMixture, PCA)},
}
