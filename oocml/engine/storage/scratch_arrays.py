"""Arrays in mapped temporary files.

Their pages belong to the system's cache, so they take nothing from the memory budget.
"""

from __future__ import annotations

import math
import os
from typing import Any

import joblib
import numpy as np
from numpy.typing import DTypeLike, NDArray

from oocml.sources.batches import Batch, nbytes
from oocml.sources.staging.scratch import (
    Scratch,
    guarded,
    scratch_folder,
    temporary_folder,
    unnamed_file,
)

SMALL_BYTES = 1 << 20  # not worth a file


def empty_columns(shape: tuple[int, int], dtype: DTypeLike, scratch: Scratch) -> NDArray[Any]:
    """A matrix in Fortran order, to be filled."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) <= SMALL_BYTES:
        return np.empty(shape, dtype, order="F")
    with guarded(folder := scratch_folder(scratch)), unnamed_file(folder) as file:
        # Writing to a map would crash on a full disk; this raises.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape, order="F"))


def in_scratch(batch: Batch, scratch: Scratch) -> Batch:
    """A read-only copy whose numbers lie in a mapped file."""
    if nbytes(batch) <= SMALL_BYTES:
        return batch
    with guarded(parent := scratch_folder(scratch)), temporary_folder(parent) as folder:
        joblib.dump(batch, path := folder / "rows")
        return joblib.load(path, mmap_mode="r")
