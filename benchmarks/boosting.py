"""The three boosting libraries on 2,000,000 × 100 float32, against themselves in memory.

Each job has three folds and both cores. Memory is anonymous memory, since mapped files in scratch
belong to the system's cache.
"""

import resource
from pathlib import Path
from typing import Any

from lightgbm import LGBMClassifier
from sklearn import model_selection
from sklearn.ensemble import HistGradientBoostingClassifier
from xgboost import XGBClassifier

import oocml
from benchmarks import data
from benchmarks.harness import measure, table, target
from benchmarks.linear import load, loader
from oocml import GridSearchCV, cross_val_score_ooc

ROUNDS = 20
MODELS = {
    "histogram boosting": (HistGradientBoostingClassifier(max_iter=ROUNDS, random_state=0), 0.25),
    "XGBoost": (XGBClassifier(n_estimators=ROUNDS, random_state=0), 0.25),
    "LightGBM": (LGBMClassifier(n_estimators=ROUNDS, random_state=0, verbose=-1), 0.5),
}
GRID = {"learning_rate": [0.05, 0.1, 0.3], "max_depth": [3, 5]}
CAP_BYTES = 3 * 10**9


def in_memory(model: Any, path: Path, grid: Any) -> float:
    if grid is None:
        return model_selection.cross_val_score(model, *load(path, "y"), cv=3).mean()
    search = model_selection.GridSearchCV(model, grid, cv=3, refit=False)
    return search.fit(*load(path, "y")).best_score_


def streamed(model: Any, path: Path, grid: Any) -> float:
    if grid is None:
        return cross_val_score_ooc(model, loader(path, "y"), cv=3).mean()
    return GridSearchCV(model, grid, cv=3, refit=False).fit(loader(path, "y")).best_score_


def capped(model: Any, path: Path) -> float:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    return cross_val_score_ooc(model, loader(path, "y"), cv=oocml.Holdout(test_size=1 / 3)).mean()


def report(title: str, runs: dict[str, Any]) -> None:
    rows = (
        [name, f"{each.seconds:.1f} s", f"{each.anonymous_mb:,.0f} MB", f"{each.value:.4f}"]
        for name, each in runs.items()
    )
    table(title, ["", "time", "anonymous memory", "accuracy"], rows)


def compare(name: str, path: Path, grid: Any) -> None:
    model, share = MODELS[name]
    peer, own = (measure(job, model, path, grid) for job in (in_memory, streamed))
    title = f"{name}, {ROUNDS} rounds{', six candidates' if grid else ''}"
    report(title, {"in memory": peer, "oocml": own})
    target("time against in memory", own.seconds / peer.seconds, most=1 if grid else 1.2)
    target("memory against in memory", own.anonymous_mb / peer.anonymous_mb, most=share)
    target("difference in accuracy", abs(own.value - peer.value), most=0.002)


def ten_times(n_rows: int) -> None:
    run = measure(capped, MODELS["histogram boosting"][0], data.correlated(10 * n_rows))
    title = (
        f"histogram boosting on {10 * n_rows:,} rows, one fold, capped at {CAP_BYTES / 1e9:g} GB"
    )
    report(title, {"oocml": run})


def main(n_rows: int = 2_000_000) -> None:
    for grid in (None, GRID):
        for name in MODELS:
            compare(name, data.correlated(n_rows), grid)
    ten_times(n_rows)
