"""Arrays in mapped files without a name, which the system removes however the process ends.

Their pages belong to the system's cache, so they take nothing from the memory budget.
"""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from typing import IO, Any

import joblib
import numpy as np
from numpy.typing import DTypeLike, NDArray

from oocml.engine.spill import naming_scratch, scratch_folder
from oocml.sources.batches import Batch, nbytes
from oocml.sources.staging.scratch import temporary_folder

_SMALL_BYTES = 1 << 20  # not worth a file

Scratch = str | os.PathLike[str] | None


def empty_columns(shape: tuple[int, int], dtype: DTypeLike, scratch: Scratch) -> NDArray[Any]:
    """A matrix in Fortran order, to be filled."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) <= _SMALL_BYTES:
        return np.empty(shape, dtype, order="F")
    with (
        naming_scratch(folder := scratch_folder(scratch)),
        tempfile.TemporaryFile(dir=folder) as file,
    ):
        # Writing to a map would crash on a full disk; this raises.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape, order="F"))


class GrowingArray:
    """Numbers that are appended to, and then read as one flat array."""

    def __init__(self, dtype: DTypeLike, scratch: Scratch) -> None:
        self.dtype, self.folder, self.size = np.dtype(dtype), scratch_folder(scratch), 0
        self.file: IO[bytes] = tempfile.SpooledTemporaryFile(_SMALL_BYTES, dir=str(self.folder))  # noqa: SIM115
        weakref.finalize(self, self.file.close)  # a fit that fails never reaches `finish`

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def append(self, values: NDArray[Any]) -> None:
        with naming_scratch(self.folder):
            self.file.write(np.ascontiguousarray(values, self.dtype).ravel().data)
        self.size += values.size

    def finish(self) -> NDArray[Any]:
        with naming_scratch(self.folder), self.file:
            self.file.seek(0)
            if self.nbytes <= _SMALL_BYTES:
                return np.frombuffer(self.file.read(), self.dtype)
            return np.asarray(np.memmap(self.file, self.dtype, "r", shape=self.size))


def in_scratch(batch: Batch, scratch: Scratch) -> Batch:
    """A read-only copy whose numbers lie in a mapped file."""
    if nbytes(batch) <= _SMALL_BYTES:
        return batch
    with (
        naming_scratch(parent := scratch_folder(scratch)),
        temporary_folder(parent) as folder,
    ):
        joblib.dump(batch, path := folder / "rows")
        return joblib.load(path, mmap_mode="r")
