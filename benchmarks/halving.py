"""Successive halving against the full grid, on Fashion-MNIST sorted by label."""

import time
from functools import partial
from pathlib import Path

from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from benchmarks.harness import table, target
from examples.fashion_mnist import FOLDER, sorted_by_label

GRID = {
    "sgdclassifier__loss": ["hinge", "log_loss", "modified_huber"],
    "sgdclassifier__alpha": [1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 1],
}
SEARCHES = {
    "the full grid": oocml.GridSearchCV,
    "halving, factor=3": oocml.HalvingGridSearchCV,
    "halving, factor=2": partial(oocml.HalvingGridSearchCV, factor=2),
}
FOLDS, EPOCHS = 3, 3


def main() -> None:
    if not Path(FOLDER).exists():
        print("\nHalving is skipped: install Debian's dataset-fashion-mnist.")
        return
    model = make_pipeline(StandardScaler(), SGDClassifier())
    found = {}
    with sorted_by_label() as data:
        loader = oocml.DataLoader(data[:60_000], memory="64MB")
        for name, kind in SEARCHES.items():
            began = time.perf_counter()
            search = kind(model, GRID, cv=FOLDS, epochs=EPOCHS, refit=False).fit(loader)
            summary = search.summary()
            rows = (
                summary["n_resources"].sum() if "n_resources" in summary else 27 * EPOCHS * 40_000
            )
            found[name] = search.best_score_, FOLDS * rows, time.perf_counter() - began
    table(
        f"27 candidates on sorted Fashion-MNIST, {FOLDS} folds, {EPOCHS} epochs",
        ["", "best accuracy", "rows trained", "time"],
        (
            [name, f"{best:.4f}", f"{rows:,}", f"{t:.1f} s"]
            for name, (best, rows, t) in found.items()
        ),
    )
    full = found.pop("the full grid")
    for name, halving in found.items():
        target(f"{name}, accuracy lost", full[0] - halving[0], most=0.005)
        target(f"{name}, share of the rows trained", halving[1] / full[1], most=0.25)
