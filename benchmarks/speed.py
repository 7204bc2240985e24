"""Five folds of a scaler and logistic SGD on 2,000,000 × 100 float32, against every peer.

Each job has a fresh process. Imports are not timed, except where a row says so.
"""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import compiled, data, ours, peers
from benchmarks.harness import Measured, compare, measure, target

LOOP, DASK, IN_MEMORY = "hand-written loop", "dask-ml", "scikit-learn in memory"
OURS, PLAIN = "oocml", "oocml, accelerate=False"
WITH_IMPORT = "oocml, with numba's import"


def fast(job: Callable[..., float], path: Path, repeats: int = 1, **options: Any) -> Measured:
    """A job of seconds feels the machine's other load more than a peer, so it gives its median."""
    runs = [measure(compiled.imported, job, path, **options) for _ in range(repeats)]
    return sorted(runs, key=lambda run: run.seconds)[repeats // 2]


def report(title: str, rivals: dict[str, Measured], own: dict[str, Measured]) -> float:
    """Print the table, and return the fastest peer's seconds."""
    fastest = min(rivals, key=lambda name: rivals[name].seconds)
    compare(title, {**rivals, **own}, fastest)
    return rivals[fastest].seconds


def report_floor(path: Path, n_rows: int, n_models: int, own: Measured) -> None:
    floor = measure(compiled.floor, path, n_rows, n_models).value
    print(
        f"- bare reads and the bare kernel: {floor:.2f} s; oocml takes {own.seconds / floor:.1f}×"
    )


def first_run(path: Path) -> Measured:
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
        return measure(ours.cross_validate, path)


def cross_validation(n_rows: int, *, gzip: bool) -> None:
    path = data.hdf5(n_rows, gzip=gzip)
    rivals = {
        LOOP: measure(peers.hand_loop, path),
        DASK: measure(peers.dask_ml, path),
        IN_MEMORY: measure(peers.in_memory, path),
    }
    own = {
        OURS: fast(ours.cross_validate, path, 3),
        WITH_IMPORT: measure(ours.cross_validate, path),
        PLAIN: measure(ours.cross_validate, path, accelerate=False),
    }
    if not gzip:
        own["oocml, first run with compilation"] = first_run(path)
        data.evict(path)
        own["oocml, cold page cache"] = fast(ours.cross_validate, path)
    best = report(f"Cross-validation, {'gzip' if gzip else 'contiguous'} HDF5", rivals, own)
    target("against the fastest peer", best / own[OURS].seconds, least=4 if gzip else 5)
    ratio = rivals[LOOP].seconds / own[PLAIN].seconds
    target("accelerate=False against the hand-written loop", ratio, least=2 if gzip else 1.3)
    if not gzip:
        report_floor(path, n_rows, 1, own[OURS])


def grid(n_rows: int) -> None:
    """dask-ml has no search that takes both a Pipeline and folds."""
    path = data.hdf5(n_rows)
    rivals = {
        LOOP: measure(peers.search_by_hand, path),
        IN_MEMORY: measure(peers.search_in_memory, path),
    }
    own = {
        OURS: fast(ours.search, path, 3),
        PLAIN: measure(ours.search, path, accelerate=False),
    }
    best = report("8 candidates × 5 folds", rivals, own)
    target("against the fastest peer", best / own[OURS].seconds, least=10)
    ratio = rivals[IN_MEMORY].seconds / own[PLAIN].seconds
    target("accelerate=False against scikit-learn in memory", ratio, least=1.8)
    report_floor(path, n_rows, 8, own[OURS])


def ten_classes(n_rows: int) -> None:
    path, options = data.hdf5(n_rows, classes=10), {"scoring": ["accuracy"]}
    report(
        f"Cross-validation, ten classes, {n_rows:,} rows",
        {IN_MEMORY: measure(peers.in_memory, path, **options)},
        {
            OURS: fast(ours.cross_validate, path, **options),
            PLAIN: measure(ours.cross_validate, path, accelerate=False, **options),
        },
    )


def sparse_text(n_rows: int) -> None:
    path = data.text(n_rows)
    report(
        f"Cross-validation, sparse text in memory, {n_rows:,} rows",
        {IN_MEMORY: measure(peers.text_in_memory, path)},
        {
            OURS: fast(ours.cross_validate_text, path),
            PLAIN: measure(ours.cross_validate_text, path, accelerate=False),
        },
    )


def main(n_rows: int = 2_000_000) -> None:
    """`n_rows` is a multiple of 100,000."""
    for job, path in ((ours.cross_validate, data.hdf5), (ours.cross_validate_text, data.text)):
        measure(job, path(100_000))  # fills numba's cache
    cross_validation(n_rows, gzip=False)
    cross_validation(n_rows, gzip=True)
    grid(n_rows)
    ten_classes(max(100_000, n_rows // 5))
    sparse_text(max(100_000, n_rows // 2))
