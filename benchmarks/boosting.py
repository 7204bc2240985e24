"""The three boosting libraries on 2,000,000 × 100 float32, against themselves in memory.

Each job has three folds and both cores. Memory is anonymous memory, since mapped files in scratch
belong to the system's cache.

Early stopping and the number of trees are measured on 100,000 × 20 with skewed, correlated columns,
sorted by label. There the trees take most of the time, so the cost of each round shows.
"""

import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier, early_stopping
from sklearn import model_selection
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from xgboost import XGBClassifier

import oocml
from benchmarks import data
from benchmarks.harness import measure, table, target
from benchmarks.linear import load, loader
from oocml import GridSearchCV, cross_val_score_ooc
from oocml.callbacks import EarlyStopping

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


def skewed(n_rows: int) -> tuple[Any, Any]:
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 20)) + random.normal(size=(n_rows, 1))
    y = np.sin(2 * X[:, :8]).sum(axis=1) + X[:, 8] * X[:, 9] + random.normal(size=n_rows) > 4
    order = y.argsort()
    return np.exp(X[order]).astype(np.float32), y[order].astype(int)


def with_trees(model: Any, n_trees: int) -> Any:
    return clone(model).set_params(**{count_name(model): n_trees})


def count_name(model: Any) -> str:
    return "max_iter" if isinstance(model, HistGradientBoostingClassifier) else "n_estimators"


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    value = job()
    return time.perf_counter() - began, value


def stop_in_memory(model: Any, X: Any, y: Any, patience: int) -> None:
    X, X_val, y, y_val = model_selection.train_test_split(X, y, test_size=0.1, stratify=y)
    if isinstance(model, LGBMClassifier):
        callbacks = [early_stopping(patience, verbose=False)]
        model.fit(X, y, eval_set=[(X_val, y_val)], callbacks=callbacks)
    elif isinstance(model, XGBClassifier):
        model.set_params(early_stopping_rounds=patience)
        model.fit(X, y, eval_set=[(X_val, y_val)], verbose=False)
    else:
        model.set_params(early_stopping=True, n_iter_no_change=patience)
        model.fit(X, y, X_val=X_val, y_val=y_val)


def stopping(n_rows: int = 100_000, n_rounds: int = 400) -> None:
    """The patience is as long as the training, so that both sides do every round."""
    X, y = skewed(n_rows)
    times = {}
    for name, (model, _) in MODELS.items():
        model = with_trees(model, n_rounds)
        if isinstance(model, HistGradientBoostingClassifier):
            model.set_params(early_stopping=False)
        ours = oocml.Incremental(model, callbacks=[EarlyStopping(patience=n_rounds)])
        jobs = partial(stop_in_memory, clone(model), X, y, n_rounds), partial(ours.fit, X, y)
        times[name] = [timed(job)[0] for job in jobs]
    rows = ([name, *(f"{each:.1f} s" for each in pair)] for name, pair in times.items())
    table(f"early stopping, {n_rounds} rounds", ["", "its own", "EarlyStopping"], rows)
    for name, (own, seconds) in times.items():
        target(f"{name}: time against its own", seconds / own, most=1.5)


def numbers_of_trees(n_rows: int = 100_000, step: int = 40) -> None:
    X, y = skewed(n_rows)
    models = {name: (model, step) for name, (model, _) in MODELS.items()}
    models["random forest"] = RandomForestClassifier(n_jobs=-1, random_state=0), step // 20
    found = {}
    for name, (model, least) in models.items():
        if isinstance(model, HistGradientBoostingClassifier):
            model = clone(model).set_params(early_stopping=False)
        counts, options = range(least, 6 * least, least), {"cv": 3, "scoring": "roc_auc"}
        search = GridSearchCV(model, {count_name(model): counts}, refit=False, **options)
        largest = with_trees(model, counts[-1])
        alone, _ = timed(partial(cross_val_score_ooc, largest, X, y, **options))
        together, _ = timed(partial(search.fit, X, y))
        own = model_selection.cross_val_score(with_trees(model, least), X, y, **options).mean()
        found[name] = alone, together, abs(search.cv_results_["mean_test_score"][0] - own)
    rows = ([name, f"{each[0]:.1f} s", f"{each[1]:.1f} s"] for name, each in found.items())
    table("five numbers of trees, three folds", ["", "the largest alone", "all five"], rows)
    for name, (alone, together, difference) in found.items():
        target(f"{name}: time against the largest alone", together / alone, most=1.3)
        target(f"{name}: difference from the smallest in memory", difference, most=1e-9)


def main(n_rows: int = 2_000_000) -> None:
    stopping()
    numbers_of_trees()
    for name in MODELS:
        compare(name, data.correlated(n_rows), None)
