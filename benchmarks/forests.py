"""Default random forests on rows that do not fit, against scikit-learn in memory.

All files are sorted by label. Both sides use both cores, and are timed with their reads.
"""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from sklearn import model_selection
from sklearn.ensemble import RandomForestClassifier

import oocml
from benchmarks import data
from benchmarks.harness import compare, measure, target
from examples import fashion_mnist

WIDTH = 50


def interactions(n_rows: int) -> Path:
    """Ten of the columns decide y, mostly through products, which no single split reveals."""

    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((n_rows, WIDTH), np.float32)
        a, b, c, d, e, f, g, h, i, j = X[:, :10].T
        y = a * b + c * d + (e > 0) * f + g / 2 + h * i * j > rng.normal(0, 0.3, n_rows)
        X[:, 10:20] += X[:, :10]  # correlated
        X[:, ::3] = np.exp(X[:, ::3])  # skewed
        order = y.argsort(kind="stable")
        with h5py.File(path, "w") as file:
            file["X"], file["y"] = X[order], y[order].astype(np.int32)

    return data.cached(f"{n_rows}-interactions.h5", write)


def in_memory(view: oocml.ObsView, n_trees: int, cv: Any) -> float:
    forest = RandomForestClassifier(n_trees, random_state=0, n_jobs=-1)
    return model_selection.cross_val_score(forest, *view.load(), cv=cv).mean()


def streamed(view: oocml.ObsView, n_trees: int, cv: Any, memory: int | str) -> float:
    forest = RandomForestClassifier(n_trees, random_state=0)
    result = oocml.cross_validate_ooc(forest, oocml.DataLoader(view, memory=memory), cv=cv)
    assert result.steps["fit"].tolist() == ["partitioned"]
    return result["test_score"].mean()


def accuracy(
    name: str, view: oocml.ObsView, cv: Any, training_bytes: int, n_trees: int, most: float
) -> None:
    peer = measure(in_memory, view, n_trees, cv)
    own = measure(streamed, view, n_trees, cv, training_bytes // 20)
    title = f"{name}, {n_trees} trees, with memory for a twentieth of the training rows"
    compare(title, {"in memory": peer, "oocml": own}, "in memory")
    target("loss of accuracy", peer.value - own.value, most=most)


def on_images(n_trees: int = 100, folder: str = fashion_mnist.FOLDER) -> None:
    with fashion_mnist.sorted_by_label(folder) as view:
        cv = fashion_mnist.STANDARD_SPLIT
        accuracy("Fashion-MNIST", view, cv, 60_000 * 784 * 4, n_trees, most=0.003)


def on_interactions(n_trees: int = 100, n_rows: int = 400_000) -> None:
    """On far fewer rows, the sample for a top tree would hold all that the tree draws."""
    view = oocml.open(interactions(2 * n_rows), X="X", y="y")
    cv = [(np.arange(0, 2 * n_rows, 2), np.arange(1, 2 * n_rows, 2))]
    name = f"{n_rows:,} × {WIDTH} with interactions"
    accuracy(name, view, cv, n_rows * WIDTH * 4, n_trees, most=0.01)


def speed(n_trees: int = 20, n_rows: int = 2_000_000) -> None:
    view = oocml.open(interactions(n_rows), X="X", y="y")
    peer = measure(in_memory, view, n_trees, 3)
    own = measure(streamed, view, n_trees, 3, "64MB")
    title = f"{n_trees} trees on three folds of {n_rows:,} × {WIDTH}, memory=64MB"
    compare(title, {"in memory": peer, "oocml": own}, "in memory")
    target("speed against in memory", peer.seconds / own.seconds, least=1)
    target("memory against in memory", own.peak_mb / peer.peak_mb, most=1 / 3)


def main() -> None:
    if Path(fashion_mnist.FOLDER).exists():
        on_images()
    on_interactions()
    speed()
