"""Clustering scores from a contingency table, since scikit-learn's take no weights."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from sklearn.metrics import mutual_info_score
from sklearn.metrics.cluster import expected_mutual_information

from oocml.scoring.metric import BoundMetric

_AVERAGES: dict[str, Any] = {
    "min": min,
    "max": max,
    "arithmetic": np.mean,
    "geometric": stats.gmean,
}
_EPSILON = float(np.finfo(np.float64).eps)


def score_contingency(
    metric: BoundMetric, true: NDArray[Any], predicted: NDArray[Any], counts: NDArray[np.int64]
) -> float:
    """The score of labels in which each distinct pair comes `counts` times."""
    places = tuple(np.unique(labels, return_inverse=True)[1] for labels in (true, predicted))
    table = sparse.csr_matrix((counts, places))
    if metric.name in ("rand_score", "adjusted_rand_score", "fowlkes_mallows_score"):
        return _from_pairs_of_rows(metric.name, table)
    if 1 in table.shape:  # scikit-learn has conventions for this case, which ignore sizes
        return metric.unsigned(true, predicted)
    shared = mutual_info_score(None, None, contingency=table)
    entropies = [stats.entropy(np.ravel(table.sum(axis=axis))) for axis in (1, 0)]
    homogeneity, completeness = (shared / entropy for entropy in entropies)
    scale = _AVERAGES[metric.option("average_method", "arithmetic")](entropies)
    if metric.name == "adjusted_mutual_info_score":
        chance = expected_mutual_information(table, int(counts.sum()))
        return _not_zero(shared - chance) / _not_zero(scale - chance)
    beta = metric.option("beta", 1.0)
    scores = {
        "mutual_info_score": shared,
        "normalized_mutual_info_score": shared / scale,
        "homogeneity_score": homogeneity,
        "completeness_score": completeness,
        "v_measure_score": (1 + beta) * shared / (beta * entropies[1] + entropies[0]),
    }
    return float(scores[str(metric.name)])


def _not_zero(value: float) -> float:
    return float(np.copysign(max(abs(value), _EPSILON), value))


def _from_pairs_of_rows(name: str, table: Any) -> float:
    def pairs(sizes: Any) -> int:  # in Python's integers, which cannot overflow
        return sum(size * (size - 1) for size in np.ravel(sizes).tolist())

    both, in_class, in_cluster = pairs(table.data), pairs(table.sum(1)), pairs(table.sum(0))
    total, disagree = pairs(table.sum()), in_class + in_cluster - 2 * both
    if name == "fowlkes_mallows_score":
        return float(both / (in_class * in_cluster) ** 0.5) if both else 0.0
    if not disagree:
        return 1.0
    if name == "rand_score":
        return 1 - disagree / total
    chance = 2 * in_class * in_cluster
    return (2 * both * total - chance) / ((in_class + in_cluster) * total - chance)
