"""Jobs whose module has imported numba, as the peers' has imported theirs, before timing starts."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data, ours
from oocml.learners.compiled.lanes import advance


def imported(job: Callable[..., float], *args: Any, **options: Any) -> float:
    return job(*args, **options)


def floor(path: Path, n_rows: int, n_models: int) -> float:
    """The seconds of three bare reads and the bare kernel, if all cores shared them perfectly."""
    X, y = next(data.blocks(5000))
    X /= X.std(axis=0)
    models = [ours.model()[-1].partial_fit(X, y, classes=[0, 1]) for _ in range(n_models)]
    batch = X, y.astype(X.dtype), np.ones(len(y), X.dtype), len(y)
    advance(models, *batch)
    buffer, began = bytearray(16 << 20), time.perf_counter()
    for _ in range(3):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    for _ in range(4 * n_rows // len(y)):  # a row trains four folds of five
        advance(models, *batch)
    return (time.perf_counter() - began) / (os.cpu_count() or 1)
