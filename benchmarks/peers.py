"""The same jobs without oocml: five folds, a scaler, and one epoch of logistic SGD."""

from collections.abc import Callable, Iterable
from pathlib import Path

import dask
import dask.array as da
import h5py
import numpy as np
from dask_ml import preprocessing, wrappers
from sklearn import metrics, model_selection

from benchmarks.ours import GRID, METRICS, load_text, model

BLOCK = 20_000
Blocks = Callable[[int, int], Iterable[tuple[np.ndarray, np.ndarray]]]


def _accuracy_among_metrics(y: np.ndarray, probability: np.ndarray) -> float:
    metrics.roc_auc_score(y, probability)
    metrics.log_loss(y, probability)
    return metrics.accuracy_score(y, probability > 0.5)


def loop_over(blocks: Blocks, n_rows: int) -> float:
    """A fold at a time, unshuffled, reading only the rows that it needs."""
    scores = []
    for fold in range(5):
        start, stop = fold * n_rows // 5, (fold + 1) * n_rows // 5
        scaler, sgd = model()
        for part in ((0, start), (stop, n_rows)):
            for X, _ in blocks(*part):
                scaler.partial_fit(X)
        for part in ((0, start), (stop, n_rows)):
            for X, y in blocks(*part):
                sgd.partial_fit(scaler.transform(X), y, classes=[0, 1])
        tested = [(y, sgd.predict_proba(scaler.transform(X))[:, 1]) for X, y in blocks(start, stop)]
        scores.append(_accuracy_among_metrics(*map(np.concatenate, zip(*tested, strict=True))))
    return float(np.mean(scores))


def hand_loop(path: Path) -> float:
    with h5py.File(path) as file:
        X, y = file["X"], file["y"]

        def blocks(start: int, stop: int) -> Iterable[tuple[np.ndarray, np.ndarray]]:
            for first in range(start, stop, BLOCK):
                rows = slice(first, min(first + BLOCK, stop))
                yield X[rows], y[rows]

        return loop_over(blocks, len(y))


def dask_ml(path: Path) -> float:
    """One prediction a fold serves all three metrics."""
    with h5py.File(path) as file:
        X, y = da.from_array(file["X"], (2 * BLOCK, -1)), da.from_array(file["y"], 2 * BLOCK)
        scores = []
        for fold in range(5):
            start, stop = fold * len(y) // 5, (fold + 1) * len(y) // 5
            parts = [rows for rows in (slice(start), slice(stop, None)) if len(y[rows])]
            features, labels = (da.concatenate([a[rows] for rows in parts]) for a in (X, y))
            scaler = preprocessing.StandardScaler().fit(features)
            sgd = wrappers.Incremental(model()[-1], random_state=0)
            sgd.fit(scaler.transform(features), labels, classes=[0, 1])
            probability = sgd.predict_proba(scaler.transform(X[start:stop]))[:, 1]
            scores.append(_accuracy_among_metrics(*dask.compute(y[start:stop], probability)))
    return float(np.mean(scores))


def load(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with h5py.File(path) as file:
        return file["X"][:], file["y"][:]


def in_memory(path: Path, scoring: list[str] = METRICS) -> float:
    one_epoch = model(max_iter=1, tol=None)
    result = model_selection.cross_validate(one_epoch, *load(path), scoring=scoring, n_jobs=-1)
    return result["test_accuracy"].mean()


def search_in_memory(path: Path) -> float:
    one_epoch = model(max_iter=1, tol=None)
    search = model_selection.GridSearchCV(one_epoch, GRID, n_jobs=-1, refit=False)
    return search.fit(*load(path)).best_score_


def search_by_hand(path: Path) -> float:
    """A fold at a time. Its candidates share the scaler and each scaled block."""
    scores = np.zeros((5, 8))
    with h5py.File(path) as file:
        X, y = file["X"], file["y"]
        blocks = np.array_split(np.arange(0, len(y), BLOCK), 5)
        for fold, tested in enumerate(blocks):
            test = [slice(first, first + BLOCK) for first in tested]
            train = [slice(n, n + BLOCK) for n in np.setdiff1d(np.concatenate(blocks), tested)]
            scaler = model()[0]
            models = [model(alpha=alpha)[-1] for alpha in GRID["sgdclassifier__alpha"]]
            for rows in train:
                scaler.partial_fit(X[rows])
            for rows in train:
                scaled, labels = scaler.transform(X[rows]), y[rows]
                for sgd in models:
                    sgd.partial_fit(scaled, labels, classes=[0, 1])
            for rows in test:
                scaled, labels = scaler.transform(X[rows]), y[rows]
                scores[fold] += [sgd.score(scaled, labels) / len(test) for sgd in models]
    return scores.mean(axis=0).max()


def text_in_memory(path: Path) -> float:
    one_epoch = model(max_iter=1, tol=None)[-1]
    return model_selection.cross_val_score(one_epoch, *load_text(path), n_jobs=-1).mean()
