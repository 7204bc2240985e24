"""An uncompressed array at an offset in a file."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from oocml.sources.arrays.sliced import UNIT_BYTES, Sliced
from oocml.sources.base import runs
from oocml.sources.batches import Rows
from oocml.sources.buffers import empty_buffer
from oocml.sources.filesystem.files import DataFile
from oocml.sources.filesystem.spans import MOST_READ_BYTES, Fill, as_bytes, read_into


class RawArray(Sliced):
    """A C-ordered array in a file. A map of it would count as memory, and crash on truncation."""

    def __init__(
        self, file: DataFile, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], label: str
    ) -> None:
        super().__init__(shape, dtype)
        self.file, self.files, self.offset, self.label = file, (file,), offset, label
        self.stored_dtype = dtype
        self.stride = dtype.itemsize * math.prod(shape[1:])

    @property
    def identity(self) -> Hashable:
        return self.file.identity, self.offset

    @property
    def reading(self) -> dict[str, Any]:
        return {"offset": self.offset, "shape": list(self.shape), "dtype": str(self.stored_dtype)}

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        with self.file.guarded(), self.file.open() as stream:
            yield self.filler(stream)

    def _read_stored(self, rows: Rows) -> NDArray[Any]:
        """Read each run of consecutive rows with one system call and little Python overhead."""
        starts, stops = runs(rows)
        is_plain = type(self) is RawArray and self.stored_dtype == self.dtype and self.stride
        if not (is_plain and hasattr(os, "preadv") and 0 < 16 * len(starts) <= len(rows)):
            return super()._read_stored(rows)
        batch = empty_buffer((len(rows), *self.shape[1:]), self.dtype)
        memory, at = as_bytes(batch), 0
        offsets, sizes = self.offset + starts * self.stride, (stops - starts) * self.stride
        with self.file.guarded(), self.file.open() as stream:
            local = stream.fileno() if isinstance(stream, io.FileIO) else None
            for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
                piece, at = memory[at : at + size], at + size
                if local is None or os.preadv(local, [piece[:MOST_READ_BYTES]], offset) < size:
                    read_into(stream, offset, np.asarray(piece), self.file)
        return batch

    def filler(self, stream: BinaryIO) -> Fill:
        def fill(start: int, out: NDArray[Any]) -> None:
            self._read_values(stream, self.offset + start * self.stride, out)

        return fill

    def _read_values(self, stream: BinaryIO, offset: int, out: NDArray[Any]) -> None:
        read_into(stream, offset, out, self.file)
        if self.stored_dtype != self.dtype:
            out[...] = out.view(self.stored_dtype).copy()

    def __repr__(self) -> str:
        return f"{self.label}{self.shape}"


class FortranArray(RawArray):
    """An array stored column after column, as `DataFrame.to_numpy()` commonly saves."""

    def __init__(
        self, file: DataFile, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], label: str
    ) -> None:
        super().__init__(file, offset, shape, dtype, label)
        # A block takes a call for each column, so only a long one is worth reading.
        rows = min(shape[0], UNIT_BYTES // max(1, self.stride), 4096)
        self.chunks = (max(1, rows), *shape[1:])

    @property
    def reading(self) -> dict[str, Any]:
        return {**super().reading, "order": "F"}

    def filler(self, stream: BinaryIO) -> Fill:
        def fill(start: int, out: NDArray[Any]) -> None:
            columns = np.empty(out.shape[::-1], out.dtype)
            for number, column in enumerate(columns.reshape(-1, len(out))):
                place = (number * len(self) + start) * self.dtype.itemsize
                self._read_values(stream, self.offset + place, column)
            out[...] = columns.T

        return fill
