"""Cross-validate a label-sorted file that is several times the memory budget."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml

MEMORY = "64MB"
METRICS = ["accuracy", "roc_auc", "neg_log_loss"]


def write_sorted_file(path: Path, n_rows: int, width: int = 100) -> None:
    rng = np.random.default_rng(0)
    shift = rng.normal(scale=0.25, size=width).astype(np.float32)
    with h5py.File(path, "w") as file:
        y = file.create_dataset("y", data=np.arange(n_rows) >= n_rows // 2, dtype=np.int8)
        X = file.create_dataset("X", (n_rows, width), np.float32)
        for start in range(0, n_rows, 20_000):
            labels = y[start : start + 20_000]
            noise = rng.standard_normal((len(labels), width), np.float32)
            X[start : start + len(labels)] = noise + labels[:, None] * shift


def main(n_rows: int = 1_500_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.h5")
        write_sorted_file(path, n_rows)
        print(
            f"{n_rows:,} rows sorted by label, {path.stat().st_size / 1e6:.0f} MB; budget {MEMORY}"
        )

        began = time.perf_counter()
        loader = oocml.DataLoader(oocml.open(path, X="X", y="y"), memory=MEMORY)
        model = make_pipeline(StandardScaler(), LogisticRegression())
        result = oocml.cross_validate_ooc(model, loader, cv=5, scoring=METRICS)
        seconds = time.perf_counter() - began

    for metric in METRICS:
        print(f"{metric:>13}", result[f"test_{metric}"].round(4))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    print(f"{result.passes} passes in {seconds:.1f} s; peak memory {peak:.0f} MB, Python included")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
