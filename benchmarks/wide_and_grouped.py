"""Cross-validating a table of 10,000 columns, and rows in 100,000 groups."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd

import oocml
from benchmarks import data, ours
from benchmarks.harness import best_of, compare, target

MEMORY_MB = 64


def numbers(n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    return X, (X[:, 0] + rng.normal(size=n_rows) > 0).astype(int)


def wide_file(kind: str, n_rows: int, n_columns: int) -> Path:
    def write(path: Path) -> None:
        X, y = numbers(n_rows, n_columns)
        if kind == "parquet":
            pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(path)
        else:
            with h5py.File(path, "w") as file:
                file["X"], file["y"] = X, y

    return data.cached(f"wide-{n_rows}-{n_columns}.{kind}", write)


def grouped_file(n_rows: int) -> Path:
    def write(path: Path) -> None:
        with h5py.File(path, "w") as file:
            file["X"], file["y"] = numbers(n_rows, 10)
            file["groups"] = np.random.default_rng(1).integers(n_rows // 10, size=n_rows)

    return data.cached(f"grouped-{n_rows}.h5", write)


def cross_validate(path: Path, cv: object = 5, accelerate: object = "auto", **roles: str) -> float:
    loader = oocml.DataLoader(oocml.open(path, y="y", **roles), memory=f"{MEMORY_MB}MB")
    return oocml.cross_val_score_ooc(
        ours.model(), loader, cv=cv, epochs=1, accelerate=accelerate
    ).mean()


def wide(n_rows: int = 2000, n_columns: int = 10_000) -> None:
    runs = {
        name: best_of(3, cross_validate, wide_file(kind, n_rows, n_columns))
        for name, kind in (("HDF5", "h5"), ("Parquet", "parquet"))
    }
    # The idle run loads the compiled code too, which is no part of the budget.
    idle = best_of(2, cross_validate, wide_file("parquet", 200, 10), accelerate=True)
    compare(f'{n_rows:,} rows × {n_columns:,} columns, memory="{MEMORY_MB}MB"', runs, "HDF5")
    target("time against HDF5", runs["Parquet"].seconds / runs["HDF5"].seconds, most=3)
    target("MB above an idle run", runs["Parquet"].peak_mb - idle.peak_mb, most=1.5 * MEMORY_MB)


def grouped(n_rows: int = 1_000_000) -> None:
    runs = {
        name: best_of(3, cross_validate, grouped_file(n_rows), cv, groups="groups")
        for name, cv in (("HashKFold", oocml.HashKFold()), ("cv=5", 5))
    }
    compare(f"A classifier on {n_rows:,} rows in {n_rows // 10:,} groups", runs, "HashKFold")
    target("seconds with cv=5", runs["cv=5"].seconds, most=5)


def main() -> None:
    wide()
    grouped()
