"""K-means and nearest neighbours, against scikit-learn in memory on all cores.

Memory is anonymous memory above that of a run on a few rows, since mapped files in scratch belong
to the system's cache.
"""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from sklearn import model_selection
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.neighbors import KNeighborsClassifier

import oocml
from benchmarks import data
from benchmarks.harness import Measured, measure, table, target

MEMORY_MB = 128
N_QUERIES = 10_000


def embeddings(n_rows: int, width: int = 384) -> Path:
    """Noisy images of 32 hidden factors, sorted by which of 20 classes they belong to."""

    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        y = np.sort(rng.integers(20, size=n_rows))
        factors = rng.normal(scale=0.5, size=(20, 32))[y] + rng.normal(size=(n_rows, 32))
        X = factors.astype(np.float32) @ rng.standard_normal((32, width), np.float32)
        with h5py.File(path, "w") as file:
            file["X"], file["y"] = X + rng.standard_normal(X.shape, np.float32), y

    return data.cached(f"{n_rows}x{width}-embeddings.h5", write)


def inertia(model: KMeans, X: np.ndarray, y: Any) -> float:
    """`score` in pieces, since one sum of float32 loses its third digit."""
    return sum(map(model.score, np.array_split(X, 100)))


def in_memory(model: Any, path: Path, cv: Any) -> float:
    with h5py.File(path) as file:
        X, y = file["X"][:], file["y"][:]
    scoring = inertia if isinstance(model, KMeans) else None
    return model_selection.cross_val_score(model, X, y, cv=cv, scoring=scoring)[0]


def streamed(model: Any, path: Path, cv: Any, n_rows: int | None = None) -> float:
    loader = oocml.DataLoader(oocml.open(path, X="X", y="y")[:n_rows], memory=f"{MEMORY_MB}MB")
    return oocml.cross_val_score_ooc(model, loader, cv=cv)[0]


def report(title: str, peer: Measured, own: Measured, idle: Measured) -> None:
    rows = (
        [name, f"{m.seconds:.1f} s", f"{m.anonymous_mb:,.0f} MB", f"{m.peak_mb:,.0f} MB", m.value]
        for name, m in {"in memory": peer, "oocml": own}.items()
    )
    table(title, ["", "time", "anonymous memory", "with mapped files", "first score"], rows)
    above = (own.anonymous_mb - idle.anonymous_mb) / MEMORY_MB
    target("memory above an idle run, in budgets", above, most=1.5)


def k_means(idle: Measured, n_rows: int) -> None:
    model, path = KMeans(50, random_state=0), data.correlated(n_rows)
    first_fold = [next(model_selection.KFold(3).split(range(n_rows)))]
    peer, own = measure(in_memory, model, path, first_fold), measure(streamed, model, path, 3)
    peer = peer._replace(seconds=3 * peer.seconds)
    report("KMeans(50), three folds; in memory, three times the first", peer, own, idle)
    target("speed against in memory", peer.seconds / own.seconds, least=5)
    target("held-out inertia against in memory", own.value / peer.value, most=1.01)


def quality(n_rows: int = 200_000, n_seeds: int = 5) -> None:
    """The inertia on data where a start from a sample is hardest."""
    rng = np.random.default_rng(0)
    shares = rng.pareto(1, 40) + 0.02
    sizes = 3 + (n_rows * shares / shares.sum()).astype(int)
    options = {"n_features": 20, "shuffle": False, "random_state": 0}
    cases = {
        "50 sorted blobs": (make_blobs(n_rows, centers=50, **options)[0], 50),
        "40 of very uneven sizes": (make_blobs(sizes, cluster_std=0.3, **options)[0], 40),
        "heavy tails": (np.exp(1.5 * rng.normal(size=(n_rows, 10))), 20),
    }
    for name, (X, n_clusters) in cases.items():
        loader, own, peer = oocml.DataLoader(X, memory=X.nbytes // 4), [], []
        for seed in range(n_seeds):
            model = KMeans(n_clusters, random_state=seed)
            own.append(oocml.Incremental(model, random_state=seed).fit(loader).estimator_.inertia_)
            peer.append(model.fit(X).inertia_)
        excess = 100 * (max(own) / np.median(peer) - 1)
        target(f"{name}: worst inertia above the median in memory, in percent", excess, most=1)


def neighbors(idle: Measured, n_rows: int, metric: str) -> None:
    model, path = KNeighborsClassifier(20, metric=metric), embeddings(n_rows + N_QUERIES)
    is_tested = np.random.default_rng(0).permutation(n_rows + N_QUERIES) < N_QUERIES
    cv = model_selection.PredefinedSplit(np.where(is_tested, 0, -1))
    peer, own = (measure(job, model, path, cv) for job in (in_memory, streamed))
    report(f"20 neighbours of {N_QUERIES:,} rows among {n_rows:,}, {metric}", peer, own, idle)
    target("time against in memory", own.seconds / peer.seconds, most=1.5)
    target("difference in accuracy", abs(own.value - peer.value), most=1e-4)


def main(n_rows: int = 2_000_000) -> None:
    idle = measure(streamed, KMeans(2), data.correlated(n_rows), 3, 3000)
    k_means(idle, n_rows)
    quality()
    for metric in ("euclidean", "cosine"):
        neighbors(idle, n_rows // 10, metric)
