"""Peak memory on 360 MB of texts that are sorted by length, with a budget of 32 MB."""

import json
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

import oocml
from benchmarks import data
from benchmarks.harness import measure, table, target

MEMORY_MB = 32


def texts_file(kind: str, order: str, n_rows: int) -> Path:
    """The texts have 1,800 characters on average, and the longest have ten times that."""

    def write(path: Path) -> None:
        rng = np.random.default_rng(0)
        letters = "".join(rng.choice(list("abcdefghij  "), 1 << 20))
        lengths = (20 + 17_800 * np.linspace(0, 1, n_rows) ** 9).astype(int)
        lengths = lengths if order == "rising" else lengths[::-1]
        spans = zip(rng.integers(1_000_000, size=n_rows), lengths, strict=True)
        texts = [letters[start : start + length] for start, length in spans]
        whole = pa.table({"text": texts, "y": rng.integers(2, size=n_rows)})
        if kind == "jsonl":
            with path.open("w") as file:
                file.writelines(json.dumps(row) + "\n" for row in whole.to_pylist())
        elif kind == "csv":
            csv.write_csv(whole, path)
        else:
            pq.write_table(whole, path, write_batch_size=64 if "small" in kind else None)

    return data.cached(f"texts-{n_rows}-{order}.{kind}", write)


def two_passes(path: Path) -> None:
    """One in order and one shuffled."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        view = oocml.open(path, X="text", y="y", scratch=scratch)
        for shuffle in (False, True):
            for _ in oocml.DataLoader(view, shuffle=shuffle, memory=f"{MEMORY_MB}MB"):
                pass


def main(n_rows: int = 200_000) -> None:
    kinds = ("csv", "jsonl", "parquet", "small-pages.parquet")
    idle = {kind: measure(two_passes, texts_file(kind, "rising", 200)).peak_mb for kind in kinds}
    runs = {
        (kind, order): measure(two_passes, texts_file(kind, order, n_rows))
        for kind, order in product(kinds, ("rising", "falling"))
    }
    above = {key: run.peak_mb - idle[key[0]] for key, run in runs.items()}
    table(
        f'{n_rows:,} texts sorted by length, with memory="{MEMORY_MB}MB"',
        ["format", "lengths", "time", "peak above a run on 200 rows"],
        ([*key, f"{run.seconds:.1f} s", f"{above[key]:.0f} MB"] for key, run in runs.items()),
    )
    target("MB above a run on 200 rows", max(above.values()), most=1.5 * MEMORY_MB)
