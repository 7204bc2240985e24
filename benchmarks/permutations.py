"""A permutation test of Ridge on 500,000 × 100 float32, against scikit-learn's in memory.

The peer cross-validates once for each permutation, so it is timed on a few and scaled.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import permutation_test_score

from benchmarks import data
from benchmarks.harness import Measured, best_of, compare, measure, target
from benchmarks.linear import load, loader
from oocml import permutation_test_score_ooc

N_PERMUTATIONS = 100
TIMED_PERMUTATIONS = 4


def streamed(path: Path) -> Any:
    return permutation_test_score_ooc(
        Ridge(), loader(path, "amount"), n_permutations=N_PERMUTATIONS
    )


def in_memory(path: Path, n_jobs: int) -> tuple[float, Any]:
    """The seconds that all permutations would take, without reading the file, and the result."""
    X, y = load(path, "amount")

    def timed(count: int) -> tuple[float, Any]:
        began = time.perf_counter()
        result = permutation_test_score(Ridge(), X, y, n_permutations=count, n_jobs=n_jobs)
        return time.perf_counter() - began, result

    # The difference leaves out what is done once: the true y, and starting the workers.
    timed(n_jobs)
    (few, _), (more, result) = timed(n_jobs), timed(n_jobs + TIMED_PERMUTATIONS)
    return few + (more - few) / TIMED_PERMUTATIONS * (N_PERMUTATIONS - n_jobs), result


def main() -> None:
    path = data.correlated(500_000)
    ours, results = best_of(3, streamed, path), dict[str, Measured]()
    for n_jobs in (1, 2):
        peer = measure(in_memory, path, n_jobs)
        seconds, (score, permuted, _) = peer.value
        name = f"scikit-learn, n_jobs={n_jobs}, scaled from {TIMED_PERMUTATIONS} permutations"
        results[name] = peer._replace(seconds=seconds, value=score)
    best = min(results, key=lambda name: results[name].seconds)
    results['oocml, "128MB"'] = ours._replace(value=ours.value[0])
    compare(f"{N_PERMUTATIONS} permutations of Ridge, five folds", results, best)
    target("speed against scikit-learn", results[best].seconds / ours.seconds, least=20)
    gap = np.abs(ours.value[1][: len(permuted)] - permuted).max()
    target("largest difference in a permutation's R²", gap, most=1e-6)
