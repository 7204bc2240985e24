"""Arrays in mapped temporary files.

Their pages belong to the system's cache, so they take nothing from the memory budget.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from typing import Any

import joblib
import numpy as np
from numpy.typing import DTypeLike, NDArray

from oocml.sources.batches import Batch, is_sparse, nbytes
from oocml.sources.staging.scratch import (
    Scratch,
    ScratchFile,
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


def mapped_rows(matrices: Iterable[Any], dtype: DTypeLike, scratch: Scratch) -> Any:
    """Dense or CSR matrices, one below another. The file lasts as long as the result does."""
    values, columns = ScratchFile(scratch, SMALL_BYTES), ScratchFile(scratch, SMALL_BYTES)
    lengths = [np.zeros(1, np.int32)]
    for X in matrices:
        values.append_array(X.data[: X.nnz] if is_sparse(X) else X, dtype)
        if is_sparse(X):
            columns.append_array(X.indices[: X.nnz], np.int32)
            lengths.append(np.diff(X.indptr))
    if not is_sparse(X):
        return values.as_array(dtype).reshape(-1, X.shape[1])
    starts, indices = np.concatenate(lengths).cumsum(), columns.as_array(np.int32)
    # SciPy's constructor would copy the indices to give them the type of the starts.
    table = type(X)((len(starts) - 1, X.shape[1]), dtype=dtype)
    table.data, table.indices = values.as_array(dtype), indices
    table.indptr = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
    return table
