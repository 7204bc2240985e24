"""NumPy's `.npy` files and memory maps."""

from __future__ import annotations

import mmap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sources.base import Source
from oocml.sources.files import DataFile
from oocml.sources.raw import RawArray
from oocml.sources.sliced import ArrayLike, Fill, Sliced

MAGIC = b"\x93NUMPY"


def open_npy(file: DataFile) -> Source:
    try:
        header = np.load(file.path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        if "Python objects" in str(error):
            raise ValueError(
                f"{file.path} holds pickled Python objects, which are never loaded from a data "
                "file. Save it with a numeric or string dtype."
            ) from None
        raise OSError(
            f"{file.path} is truncated or corrupt ({error}). Copy or write the file again."
        ) from error
    if not header.ndim:
        raise ValueError(f"{file.path} holds a single value. Save an array with an axis of rows.")
    return _by_path(file, header)


def from_memmap(array: np.memmap[Any, Any]) -> Source:
    """Read a whole read-only map from its file, so that it neither grows nor pickles its data."""
    whole = isinstance(array.base, mmap.mmap)  # a slice keeps its parent's offset
    if whole and array.mode == "r" and array.filename and Path(array.filename).exists():
        return _by_path(DataFile.at(array.filename), array)
    return ArrayLike(array)


def _by_path(file: DataFile, header: np.memmap[Any, Any]) -> Source:
    if header.flags.c_contiguous:
        return RawArray(file, header.offset, header.shape, header.dtype, file.path.name)
    return FortranArray(file, header.offset, header.shape, header.dtype)


class FortranArray(Sliced):
    """An array stored column after column, as `DataFrame.to_numpy()` commonly saves."""

    def __init__(
        self, file: DataFile, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        super().__init__(shape, dtype)
        self.file = file
        self.values = RawArray(file, offset, (int(np.prod(shape)),), dtype, file.path.name)

    @property
    def identity(self) -> Hashable:
        return self.values.identity

    @property
    def origin(self) -> dict[str, Any]:
        return {**self.values.origin, "shape": list(self.shape), "order": "F"}

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        with self.values.opened() as fill_values:

            def fill(start: int, out: NDArray[Any]) -> None:
                columns = np.empty(out.shape[::-1], out.dtype)
                for number, column in enumerate(columns.reshape(-1, len(out))):
                    fill_values(number * len(self) + start, column)
                out[...] = columns.T

            yield fill

    def __repr__(self) -> str:
        return f"{self.file.path.name}{self.shape}"
