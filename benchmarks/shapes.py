"""Problems of unusual shapes: many folds, targets, classes, permutations, segments and levels.

Each job runs in a fresh process, and each peer is timed with its read.
"""

import os
import time
import tracemalloc
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, RidgeCV
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from threadpoolctl import threadpool_limits

import oocml
from benchmarks import data
from benchmarks.harness import Measured, best_of, compare, measure, target
from oocml import cross_val_score_ooc, cross_validate_ooc, permutation_importance_ooc

PEER = "scikit-learn in memory"
MEMORY_MB = 128
TIMED_FOLDS = 10


def numbers(n_rows: int, width: int, n_outputs: int = 1) -> Path:
    """Correlated float32 columns of unequal scales, with `amounts` and a skewed `label`.

    There are `n_outputs` amounts, and as many classes or two. The groups are uneven: those in
    `sorted_*` lie together, and those in `mixed_*` are scattered over the file.
    """

    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((n_rows, 10), np.float32) @ rng.standard_normal((10, width), "f4")
        X += rng.standard_normal(X.shape, np.float32)
        amounts = X @ rng.standard_normal((width, max(2, n_outputs)), np.float32) / width**0.5
        amounts += rng.standard_normal(amounts.shape, np.float32)
        with h5py.File(path, "w") as file:
            file["X"] = X * np.geomspace(0.1, 100, width, dtype=np.float32) + 50
            file["amounts"] = amounts if n_outputs > 1 else amounts[:, 0]
            labels = amounts.argmax(axis=1)
            labels[: 5 * amounts.shape[1]] = (
                np.arange(5 * amounts.shape[1]) // 5
            )  # one for each fold
            file["label"] = labels
            for count in (200, 1000, 50_000):
                file[f"mixed_{count}"] = groups = (count * rng.random(n_rows) ** 2).astype("i4")
                file[f"sorted_{count}"] = np.sort(groups)

    return data.cached(f"shapes-{n_rows}x{width}-{n_outputs}.h5", write)


def load(path: Path, *names: str) -> list[np.ndarray]:
    with h5py.File(path) as file:
        return [file[name][:] for name in ("X", *names)]


def loader(path: Path, y: str, **roles: str) -> oocml.DataLoader:
    return oocml.DataLoader(oocml.open(path, X="X", y=y, **roles), memory=f"{MEMORY_MB}MB")


def scaled(model: Any) -> Any:
    return make_pipeline(StandardScaler(), model)


def report(title: str, peer: Measured, own: Measured, least: float) -> None:
    compare(title, {PEER: peer, "oocml": own}, PEER)
    target("against scikit-learn", peer.seconds / own.seconds, least=least)


def report_floor(own: Measured, path: Path, n_products: int) -> None:
    """The floor is X's products with `n_products` columns in float64, shared by all cores."""
    with h5py.File(path) as file:
        n_rows, width = file["X"].shape
    block, other = np.ones((2000, width)), np.ones((2000, n_products))
    with threadpool_limits(1):
        seconds = min(_seconds(lambda: block.T @ other) for _ in range(5))
    seconds *= n_rows / len(block) / (os.cpu_count() or 1)
    print(f"- the floor: {seconds:.2f} s; oocml takes {own.seconds / seconds:.1f}×", flush=True)


def _seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def some_groups_in_memory(path: Path, groups: str, n_jobs: int) -> float:
    """The seconds that all folds would take, from those of the first few."""
    began = time.perf_counter()
    X, y, ids = load(path, "amounts", groups)
    read, cv = time.perf_counter() - began, LeaveOneGroupOut()

    def validate(count: int) -> None:
        folds = islice(cv.split(X, y, ids), count)
        cross_val_score(scaled(Ridge()), X, y, cv=folds, n_jobs=n_jobs)

    validate(2)  # starts the workers, whose cost must not be scaled
    return read + _seconds(lambda: validate(TIMED_FOLDS)) / TIMED_FOLDS * len(np.unique(ids))


def each_group(path: Path, groups: str) -> float:
    rows = loader(path, "amounts", groups=groups)
    return cross_val_score_ooc(scaled(Ridge()), rows, cv=LeaveOneGroupOut()).mean()


def many_groups(n_rows: int = 1_000_000, width: int = 50) -> None:
    path, idle = numbers(n_rows, width), measure(each_group, numbers(5000, 2), "sorted_200")
    runs = [measure(some_groups_in_memory, path, "sorted_1000", n) for n in (1, -1)]
    peer = min(runs, key=lambda run: run.value)
    for groups in ("sorted_200", "sorted_1000", "mixed_1000"):
        order, count = groups.split("_")
        title = (
            f"Scaler and Ridge, leaving out each of {int(count):,} {order} groups of {n_rows:,} × "
            f"{width} (the peer is scaled from {TIMED_FOLDS} folds)"
        )
        own = measure(each_group, path, groups)
        report(title, peer._replace(seconds=peer.value * int(count) / 1000, value=None), own, 10)
        target("MB above an idle run", own.peak_mb - idle.peak_mb, most=MEMORY_MB)
        report_floor(own, path, width // 2)


def validate_in_memory(model: Any, path: Path, y: str, n_jobs: int) -> float:
    return cross_val_score(model, *load(path, y), n_jobs=n_jobs).mean()


def validate(model: Any, path: Path, y: str) -> float:
    return cross_val_score_ooc(model, loader(path, y)).mean()


def many_targets() -> None:
    per_target = RidgeCV(np.logspace(-1, 5, 7), alpha_per_target=True)
    # Each job ends with the products that a column of X needs. Those with X itself count half.
    jobs = {
        "Ridge, 2,000 targets of 50,000 × 100": (Ridge(), (50_000, 100, 2000), "amounts", 2050),
        "RidgeClassifier, 1,000 classes of 50,000 × 768": (
            RidgeClassifier(), (50_000, 768, 1000), "label", 384 + 500,
        ),
        "RidgeCV, 7 alphas for each of 2,000 targets of 10,000 × 100": (
            per_target, (10_000, 100, 2000), "amounts", 2050 + 4 * 8 * 2000,
        ),
    }  # fmt: skip
    for title, (model, shape, y, n_products) in jobs.items():
        job = scaled(model), numbers(*shape), y
        peer = min((measure(validate_in_memory, *job, n) for n in (1, -1)), key=lambda m: m.seconds)
        report(title, peer, own := measure(validate, *job), 1)
        report_floor(own, job[1], n_products)


def importances_in_memory(model: Any, path: Path, y: str, n_jobs: int) -> float:
    found = permutation_importance(model, *load(path, y), n_jobs=n_jobs, random_state=0)
    return found.importances_mean.max()


def importances(model: Any, path: Path, y: str) -> float:
    return permutation_importance_ooc(model, loader(path, y)).importances_mean.max()


def permutations(n_rows: int = 300_000) -> None:
    jobs = {
        "Ridge": (Ridge(solver="svd"), 50, "amounts"),
        "a scaler and LogisticRegression": (scaled(LogisticRegression()), 30, "label"),
    }
    for name, (model, width, y) in jobs.items():
        path = numbers(n_rows, width)
        job = model.fit(*(each[:20_000] for each in load(path, y))), path, y
        runs = (measure(importances_in_memory, *job, n) for n in (1, -1))
        title = f"Permutation importance of {name}, {n_rows:,} × {width}, five repeats"
        report(title, min(runs, key=lambda run: run.seconds), measure(importances, *job), 1)


def by_segment(path: Path, by: str | None) -> None:
    segments = None if by is None else oocml.open(path, X=by)
    scoring = ["accuracy", "f1", "roc_auc"]
    cross_validate_ooc(RidgeClassifier(), loader(path, "label"), scoring=scoring, by=segments)


def segments(n_rows: int = 1_000_000, width: int = 50) -> None:
    path, without = numbers(n_rows, width), "without by"
    runs = {by or without: best_of(2, by_segment, path, by) for by in (None, "mixed_50000")}
    compare(f"Three metrics for each of 50,000 segments of {n_rows:,} rows", runs, without)
    added = runs["mixed_50000"].seconds - runs[without].seconds
    target("microseconds for a segment and a metric", 1e6 * added / 50_000 / 3, most=50)


def levels(n_rows: int) -> Path:
    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        codes = (30_000 * rng.random(n_rows) ** 2).astype(int)
        y = np.where(rng.random(n_rows) < 0.5, codes, rng.integers(20, size=n_rows)) % 20
        names = pd.array([f"item {code}" for code in range(30_000)], "str")
        pd.DataFrame({"item": names.take(codes), "y": y}).to_parquet(path, index=False)

    return data.cached(f"levels-{n_rows}.parquet", write)


def encode(path: Path, in_memory: bool) -> float:
    """The megabytes that the job allocates at its peak."""
    model, table = make_pipeline(TargetEncoder(), GaussianNB()), oocml.open(path, y="y")
    tracemalloc.start()
    if in_memory:
        cross_val_score(model, *table.load())
    else:
        cross_val_score_ooc(model, oocml.DataLoader(table, memory="16MB"))
    return tracemalloc.get_traced_memory()[1] / 1e6


def many_levels(n_rows: int = 300_000) -> None:
    own, peer = (measure(encode, levels(n_rows), in_memory).value for in_memory in (False, True))
    print('\n### TargetEncoder of 30,000 levels and 20 classes, five folds, memory="16MB"\n')
    print(f"- {PEER} allocates {peer:.0f} MB")
    print("- the floor, five fitted encoders' encodings: 24 MB")
    target("MB allocated at the peak", own, most=round(peer))


def main() -> None:
    many_groups()
    many_targets()
    permutations()
    segments()
    many_levels()
