"""`TruncatedSVD(50)` on the sparse `.h5ad` file."""

from pathlib import Path

import anndata
from sklearn.decomposition import TruncatedSVD

import oocml
from benchmarks.harness import compare, measure, target
from benchmarks.sparse import MEMORY_MB, PEER, cells
from oocml import Incremental

MODEL = TruncatedSVD(50, random_state=0)


def in_memory(path: Path) -> float:
    return MODEL.fit(anndata.read_h5ad(path).X).explained_variance_.sum()


def streamed(path: Path) -> float:
    loader = oocml.DataLoader(oocml.open(path, X="X"), memory=f"{MEMORY_MB}MB")
    return Incremental(MODEL).fit(loader).estimator_.explained_variance_.sum()


def main(n_rows: int = 500_000) -> None:
    idle, path = measure(streamed, cells(600)), cells(n_rows)
    peer, own = measure(in_memory, path), measure(streamed, path)
    title = f"TruncatedSVD(50) of {n_rows:,} × 20,000 at 2% density (explained variance)"
    compare(title, {PEER: peer, "oocml": own}, PEER)
    target("time against scikit-learn's", own.seconds / peer.seconds, most=1.5)
    target("MB above a run on a few rows", own.peak_mb - idle.peak_mb, most=1.5 * MEMORY_MB)
    target("% off its explained variance", 100 * abs(own.value / peer.value - 1), most=0.1)
