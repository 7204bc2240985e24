"""XGBoost at the end of a Pipeline, from a file and in memory. Needs the xgboost extra."""

import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from xgboost import XGBClassifier

import oocml


def write_interactions(path: Path, n_rows: int, width: int = 30) -> None:
    """Made-up rows with gaps, whose label no linear model can learn."""
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        X = file.create_dataset("X", (n_rows, width), np.float32)
        y = file.create_dataset("y", (n_rows,), np.int8)
        for start in range(0, n_rows, 50_000):
            block = rng.standard_normal((min(50_000, n_rows - start), width), np.float32)
            signal = block[:, 0] * block[:, 1] + np.sin(2 * block[:, 2]) + block[:, 3] ** 2
            block[rng.random(block.shape) < 0.02] = np.nan
            rows = slice(start, start + len(block))
            X[rows], y[rows] = block, signal + rng.normal(0, 0.5, len(block)) > 0.7


def model() -> Pipeline:
    return make_pipeline(SimpleImputer(), XGBClassifier(n_estimators=20, max_depth=5))


def streamed(path: Path, memory: str = "32MB") -> float:
    loader = oocml.DataLoader(oocml.open(path, X="X", y="y"), memory=memory)
    return oocml.cross_val_score_ooc(model(), loader, cv=3).mean()


def in_memory(path: Path) -> float:
    with h5py.File(path) as file:
        return cross_val_score(model(), file["X"][:], file["y"][:], cv=3).mean()


def main(n_rows: int = 500_000) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        write_interactions(path := Path(folder, "train.h5"), n_rows)
        ours, theirs = streamed(path), in_memory(path)
    print(f"accuracy streamed {ours:.4f}, in memory {theirs:.4f}")
    return ours, theirs


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
