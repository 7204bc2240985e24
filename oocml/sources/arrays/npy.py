"""NumPy's `.npy` files and memory maps."""

from __future__ import annotations

import math
import mmap
import os
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np

from oocml.sources.arrays.raw import FortranArray, RawArray
from oocml.sources.arrays.sliced import ArrayLike
from oocml.sources.base import Source, spread
from oocml.sources.filesystem.files import DataFile, LocalFile

_MOST_HEADER_BYTES = 1 << 18
_MAPS = Path("/proc/self/maps")


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    size: int

    @property
    def end(self) -> int:
        return self.size + math.prod(self.shape) * self.dtype.itemsize

    def array(self, file: DataFile, label: str, start: int = 0) -> RawArray:
        kind = FortranArray if self.is_fortran else RawArray
        return kind(file, start + self.size, self.shape, self.dtype, label)


def open_npy(file: DataFile) -> RawArray:
    with file.open() as stream:
        header = read_header(file, stream, file.name)
    file.check_holds(header.end)
    return header.array(file, file.name)


def read_header(file: DataFile, stream: IO[bytes], label: str) -> Header:
    try:
        major, _ = np.lib.format.read_magic(stream)
        read = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")
        shape, is_fortran, dtype = read(stream, max_header_size=_MOST_HEADER_BYTES)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
    except (ValueError, EOFError, AttributeError, SyntaxError, TokenError) as error:
        raise file.corrupt(error, "in its header") from error
    if major > 2 and dtype.names:  # version 3 stores field names as UTF-8, not Latin-1
        dtype.names = [name.encode("latin-1").decode() for name in dtype.names]
    if dtype.hasobject:
        raise ValueError(
            f"{label} holds pickled Python objects, which are never loaded from a data file. Save "
            "it with a numeric or string dtype."
        )
    if not shape:
        raise ValueError(f"{label} holds a single value. Save an array with an axis of rows.")
    return Header(shape, is_fortran, dtype, stream.tell())


def from_memmap(array: np.memmap[Any, Any]) -> Source:
    """Read a whole read-only map from its file, so its data is neither resident nor pickled."""
    whole = isinstance(array.base, mmap.mmap)  # a slice keeps its parent's offset
    if whole and array.mode == "r" and array.filename and _maps(array, Path(array.filename)):
        file = LocalFile.at(array.filename)
        kind = RawArray if array.flags.c_contiguous else FortranArray
        return kind(file, array.offset, array.shape, array.dtype, file.name)
    return ArrayLike(array)


def _maps(array: np.memmap[Any, Any], path: Path) -> bool:
    """Whether the path still names the file that was mapped, which may have been replaced."""
    if not path.exists():
        return False
    if _MAPS.exists():
        for line in _MAPS.read_bytes().splitlines():
            addresses, *_, name = line.split(maxsplit=5)
            start, stop = (int(each, 16) for each in addresses.split(b"-"))
            if start <= array.ctypes.data < stop:
                return name == os.fsencode(path.resolve())
    # Without /proc, compare a sample of the map's pages with the file.
    mapped, size = array.ravel("K").view(np.uint8), 4096
    with path.open("rb") as stream:
        for start in (spread(-(-len(mapped) // size), 256) * size).tolist():
            page = mapped[start : start + size].tobytes()
            stream.seek(array.offset + start)
            if stream.read(len(page)) != page:
                return False
    return True
