"""Ridge and logistic regression on 2,000,000 × 100 float32, against peers that hold it in memory.

Every job has a scaler first, five folds and a fresh process. Peers are timed with their read.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from sklearn import model_selection
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from benchmarks import data, ours
from benchmarks.harness import Measured, compare, measure, target
from examples import fashion_mnist
from oocml import GridSearchCV, cross_val_score_ooc

ALPHAS, CS = np.logspace(-2, 6, 20), np.logspace(-4, 1, 8)


def scaled(model: Any) -> Any:
    return make_pipeline(StandardScaler(), model)


def load(path: Path, y: str) -> tuple[np.ndarray, np.ndarray]:
    with h5py.File(path) as file:
        return file["X"][:], file[y][:]


def loader(path: Path, y: str) -> oocml.DataLoader:
    return oocml.DataLoader(oocml.open(path, X="X", y=y), memory="128MB")


def validate(model: Any, path: Path, y: str) -> float:
    return cross_val_score_ooc(scaled(model), loader(path, y)).mean()


def search(model: Any, grid: dict[str, Any], path: Path, y: str) -> float:
    return GridSearchCV(scaled(model), grid, refit=False).fit(loader(path, y)).best_score_


def validate_in_memory(model: Any, path: Path, y: str, n_jobs: int) -> float:
    return model_selection.cross_val_score(scaled(model), *load(path, y), n_jobs=n_jobs).mean()


def fit_in_memory(model: Any, path: Path, y: str) -> None:
    scaled(model).fit(*load(path, y))


def floor(path: Path, n_passes: int, n_models: int) -> float:
    """The seconds of bare reads and products, if all cores shared them perfectly."""
    from threadpoolctl import threadpool_limits

    block, weights = np.empty((5000, data.WIDTH), np.float32), np.ones((data.WIDTH, n_models), "f4")
    began = time.perf_counter()
    with threadpool_limits(1), h5py.File(path) as file, path.open("rb", buffering=0) as stream:
        for _ in range(n_passes):
            stream.seek(file["X"].id.get_offset())
            for _ in range(len(file["X"]) // len(block)):
                stream.readinto(block)
                block.T @ (block @ weights if n_models else block)
    return (time.perf_counter() - began) / (os.cpu_count() or 1)


def median(job: Callable[..., float], *arguments: Any) -> Measured:
    """A job of seconds feels the machine's other load more than a peer does."""
    return sorted((measure(job, *arguments) for _ in range(3)), key=lambda run: run.seconds)[1]


def report(title: str, peers: dict[str, Measured], own: Measured, least: float | None) -> None:
    fastest = min(peers, key=lambda name: peers[name].seconds)
    compare(title, {**peers, "oocml": own}, fastest)
    if least is not None:
        target("against the fastest peer", peers[fastest].seconds / own.seconds, least=least)


def report_floor(own: Measured, path: Path, n_passes: int, n_models: int) -> None:
    seconds = measure(floor, path, n_passes, n_models).value
    print(f"- the floor: {seconds:.2f} s; oocml takes {own.seconds / seconds:.1f}×", flush=True)


def either_way(name: str, model: Any, path: Path, y: str) -> dict[str, Measured]:
    """The cores go to the folds, or to BLAS."""
    return {
        f"{name}, n_jobs={n_jobs}": measure(validate_in_memory, model, path, y, n_jobs)
        for n_jobs in (1, -1)
    }


def ridge(path: Path) -> None:
    own = median(validate, Ridge(), path, "amount")
    report("Ridge", either_way("scikit-learn", Ridge(), path, "amount"), own, 8)
    report_floor(own, path, 1, 0)
    peers = {"RidgeCV, leave-one-out": measure(fit_in_memory, RidgeCV(ALPHAS), path, "amount")}
    own = median(search, Ridge(), {"ridge__alpha": ALPHAS}, path, "amount")
    report("20 values of alpha", peers, own, 20)


def logistic(path: Path) -> None:
    newton = LogisticRegression(solver="newton-cholesky")
    peers = either_way("newton-cholesky", newton, path, "y")
    peers["lbfgs, n_jobs=-1"] = measure(validate_in_memory, LogisticRegression(), path, "y", -1)
    own = median(validate, LogisticRegression(), path, "y")
    report("LogisticRegression", peers, own, 12)
    report_floor(own, path, 4, 4)
    along_path = LogisticRegressionCV(Cs=CS, solver="newton-cholesky", refit=False, n_jobs=-1)
    peers = {"LogisticRegressionCV": measure(fit_in_memory, along_path, path, "y")}
    own = median(search, LogisticRegression(), {"logisticregression__C": CS}, path, "y")
    report("8 values of C", peers, own, 25)
    report_floor(own, path, 4, 32)


def embeddings(in_memory: bool, n_jobs: int | None = None) -> float:
    """Three penalties for 100 nearly separable classes, on 8,000 × 384 correlated columns."""
    rng = np.random.default_rng(0)
    y = rng.integers(100, size=8000)
    factors = rng.normal(size=(100, 32))[y] + rng.normal(size=(len(y), 32))
    X = factors @ rng.normal(size=(32, 384)) / 32**0.5 + 0.3 * rng.normal(size=(len(y), 384))
    kind = partial(model_selection.GridSearchCV, n_jobs=n_jobs) if in_memory else GridSearchCV
    grid = kind(LogisticRegression(max_iter=1000), {"C": [0.1, 1, 10]}, cv=3, refit=False)
    return grid.fit(X.astype(np.float32), y).best_score_


def many_classes() -> None:
    peers = {f"scikit-learn, n_jobs={n}": measure(embeddings, True, n) for n in (1, -1)}
    report("3 values of C for 100 classes", peers, median(embeddings, False), 1)


def images(in_memory: bool) -> float:
    model = scaled(LogisticRegression(C=0.01, max_iter=1000))
    with fashion_mnist.sorted_by_label() as view:
        if in_memory:
            return model_selection.cross_val_score(model, *view.load(), cv=3).mean()
        return cross_val_score_ooc(model, oocml.DataLoader(view, memory="128MB"), cv=3).mean()


def texts(path: Path, in_memory: bool) -> float:
    model, rows = LogisticRegression(max_iter=1000), ours.load_text(path)
    if in_memory:
        return model_selection.cross_val_score(model, *rows, n_jobs=-1).mean()
    return cross_val_score_ooc(model, oocml.DataLoader(rows, memory="128MB")).mean()


def beside(n_rows: int) -> None:
    peer = "scikit-learn in memory"
    if Path(fashion_mnist.FOLDER).exists():
        report(
            "Fashion-MNIST, three folds",
            {peer: measure(images, True)},
            measure(images, False),
            None,
        )
    path = data.text(n_rows // 2)
    report("Sparse text", {peer: measure(texts, path, True)}, measure(texts, path, False), None)
    path = data.correlated(10 * n_rows)
    jobs = {
        "Ridge": (Ridge(), path, "amount"),
        "LogisticRegression": (LogisticRegression(), path, "y"),
    }
    compare(
        "Ten times the rows", {name: measure(validate, *job) for name, job in jobs.items()}, "Ridge"
    )


def main(n_rows: int = 2_000_000) -> None:
    ridge(path := data.correlated(n_rows))
    logistic(path)
    many_classes()
    beside(n_rows)
