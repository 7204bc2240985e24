"""Grouped cross-validation of logistic regression on a sparse `.h5ad` file that anndata wrote."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

import oocml
from benchmarks import data
from benchmarks.harness import compare, measure, target
from oocml import cross_val_score_ooc

MEMORY_MB, PEER = 256, "scikit-learn in memory"
OPTIONS = {"cv": GroupKFold(3), "scoring": "roc_auc"}


def cells(n_rows: int, width: int = 20_000, per_row: int = 400) -> Path:
    """Logarithms of counts. A row has one entry in each run of 50 columns, some far more often."""

    def write(path: Path) -> None:
        rng, run = np.random.default_rng(0), width // per_row
        indices, values = np.empty((n_rows, per_row), np.int32), np.empty((n_rows, per_row), "f4")
        for rows in np.array_split(np.arange(n_rows), 50):
            shape = len(rows), per_row
            indices[rows] = run * np.arange(per_row) + run * rng.random(shape, "f4") ** 2 * 0.9999
            values[rows] = np.log1p(rng.geometric(0.5, shape))
        starts = np.arange(n_rows + 1, dtype=np.int32) * per_row
        X = sparse.csr_matrix((values.ravel(), indices.ravel(), starts), (n_rows, width))
        odds = X @ rng.normal(scale=0.1, size=width).astype("f4")
        labels = (odds - np.median(odds) + rng.logistic(size=n_rows) > 0).astype(int)
        kinds = pd.Categorical.from_codes(labels, pd.Index(["B cell", "T cell"], dtype=object))
        obs = pd.DataFrame(
            {"kind": kinds, "donor": np.arange(n_rows) * 60 // n_rows}, _names(n_rows)
        )
        anndata.AnnData(X, obs, pd.DataFrame(index=_names(width))).write_h5ad(path)

    return data.cached(f"cells-{n_rows}.h5ad", write)


def _names(count: int) -> pd.Index:
    return pd.Index(list(map(str, range(count))), dtype=object)


def in_memory(path: Path, n_jobs: int) -> float:
    table = anndata.read_h5ad(path)
    y, groups = np.asarray(table.obs["kind"], object), table.obs["donor"]
    return cross_val_score(
        LogisticRegression(), table.X, y, groups=groups, n_jobs=n_jobs, **OPTIONS
    ).mean()


def streamed(path: Path, accelerate: bool | str = "auto") -> float:
    view = oocml.open(path, X="X", y="obs/kind", groups="obs/donor")
    loader = oocml.DataLoader(view, memory=f"{MEMORY_MB}MB")
    model = LogisticRegression()
    return cross_val_score_ooc(model, loader, accelerate=accelerate, **OPTIONS).mean()


def main(n_rows: int = 500_000) -> None:
    # The idle run loads the compiled code too, which is no part of the budget.
    idle, path = measure(streamed, cells(600), accelerate=True), cells(n_rows)
    peer = min((measure(in_memory, path, n) for n in (1, -1)), key=lambda each: each.seconds)
    own = measure(streamed, path)
    compare(
        f"{n_rows:,} × 20,000 at 2% density, three folds (AUC)", {PEER: peer, "oocml": own}, PEER
    )
    target("time against scikit-learn's", own.seconds / peer.seconds, most=1)
    target("MB above a run on a few rows", own.peak_mb - idle.peak_mb, most=MEMORY_MB)
