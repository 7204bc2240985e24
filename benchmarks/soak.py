"""100,000,000 rows and 10 GB, in a process that the system keeps to 1 GB."""

import resource
from pathlib import Path

from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import data, ours
from benchmarks.harness import measure, table, target
from oocml import cross_validate_ooc

CAP = 10**9
WIDTH = 25


def capped(path: Path) -> float:
    # This limits all writable memory, touched or not: an allocation past it fails.
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    model = make_pipeline(StandardScaler(), LogisticRegression())
    result = cross_validate_ooc(model, ours.loader(path), scoring=["accuracy", "neg_log_loss"])
    return result["test_accuracy"].mean()


def main(n: int = 100_000_000) -> None:
    runs = {}
    for rows in (n // 10, n):
        path = data.hdf5(rows, width=WIDTH)
        runs[rows] = path.stat().st_size, measure(capped, path)
    table(
        "Five folds of LogisticRegression under a cap of 1 GB",
        ["rows", "file", "time", "peak memory", "accuracy"],
        (
            [
                f"{rows:,}",
                f"{size / 1e9:.1f} GB",
                f"{r.seconds:.0f} s",
                f"{r.peak_mb:.0f} MB",
                f"{r.value:.4f}",
            ]
            for rows, (size, r) in runs.items()
        ),
    )
    (_, tenth), (_, whole) = runs.values()
    target("peak in MB", whole.peak_mb, most=CAP / 1e6)
    target("time for ten times the rows", whole.seconds / tenth.seconds, most=11)
