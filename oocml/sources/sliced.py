"""Arrays that are read by slices: the shared logic, and any array-like as a source."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oocml.sources.base import Layout, Source
from oocml.sources.batches import Batch, Rows, is_increasing
from oocml.sources.spec import Field

# Fills an array with the rows from a given one on.
Fill: TypeAlias = Callable[[int, NDArray[Any]], None]

_SKIP_BYTES = 16 << 10  # reading through a gap this small is cheaper than a second call
_FEW_CALLS = 1024
_SPAN_BYTES = 4 << 20
_OBJECT_BYTES = 200  # a guess at a string or other object, which no header describes


class Sliced(Source):
    """An array in storage where a slice is cheap and a scattered row is not."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], chunk_rows: int = 1) -> None:
        self.shape = shape
        self.dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
        self.chunk_rows = max(1, min(chunk_rows, shape[0]))

    @abstractmethod
    def opened(self) -> AbstractContextManager[Fill]:
        """Open the storage for one `read`. No handle outlives it, so none can leak or go stale."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def spec(self) -> Field:
        return Field(np.ndarray, self.dtype, self.shape[1:])

    @cached_property
    def layout(self) -> Layout:
        item_bytes = _OBJECT_BYTES if self.dtype.hasobject else self.dtype.itemsize
        row_bytes = max(1, item_bytes * math.prod(self.shape[1:]))
        return Layout(row_bytes, len(self) // self.chunk_rows + 1, self.chunk_rows)

    def read(self, rows: Rows) -> Batch:
        if not is_increasing(rows):
            distinct, places = np.unique(rows, return_inverse=True)
            return self.read(distinct)[places]
        batch = np.empty((len(rows), *self.shape[1:]), self.dtype)
        if not batch.size:
            return batch
        with self.opened() as fill:
            for begin, end in self._spans(rows):
                first, last = int(rows[begin]), int(rows[end - 1])
                if last - first == end - begin - 1:
                    fill(first, batch[begin:end])
                else:
                    span = np.empty((last - first + 1, *self.shape[1:]), self.dtype)
                    fill(first, span)
                    batch[begin:end] = span[rows[begin:end] - first]
        return batch

    def _spans(self, rows: Rows) -> Iterator[tuple[int, int]]:
        """Group increasing rows into slices: never two in one chunk, none larger than the read."""
        row_bytes, chunk = self.layout.row_bytes, self.chunk_rows
        longest = max(1, min(len(rows), _SPAN_BYTES // row_bytes) // chunk) * chunk
        steps = np.diff(rows)
        gaps = np.flatnonzero(steps > 1)
        # Reading through gaps pays only where the rows lie in very many, very short runs.
        if len(gaps) > max(_FEW_CALLS, 8 * len(rows) * row_bytes // _SKIP_BYTES):
            gaps = gaps[steps[gaps] > _SKIP_BYTES // row_bytes]
        gaps = gaps[rows[gaps] // chunk != rows[gaps + 1] // chunk]
        edges = [0, *(gaps + 1).tolist(), len(rows)]
        for begin, end in pairwise(edges):
            while begin < end:
                limit = int(rows[begin]) // chunk * chunk + longest
                stop = end if rows[end - 1] < limit else int(np.searchsorted(rows, limit))
                yield begin, stop
                begin = stop


class ArrayLike(Sliced):
    """Anything with `shape`, `dtype` and slicing, such as a Zarr array."""

    def __init__(self, array: Any) -> None:
        chunks = getattr(array, "chunks", None) or (1,)
        # Dask lists the size of every chunk where others give one size.
        chunk_rows = max(chunks[0]) if isinstance(chunks[0], tuple) else chunks[0]
        super().__init__(tuple(map(int, array.shape)), np.dtype(array.dtype), int(chunk_rows))
        self.array = array

    @property
    def identity(self) -> Hashable:
        return id(self.array)

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        yield self._fill

    def _fill(self, start: int, out: NDArray[Any]) -> None:
        rows = np.asarray(self.array[start : start + len(out)])
        if rows.shape != out.shape or not np.can_cast(rows.dtype, out.dtype):
            raise ValueError(
                f"A slice must match the array's shape and dtype: expected {out.dtype} "
                f"{out.shape}, got {rows.dtype} {rows.shape}. Correct its `shape` and `dtype`."
            )
        out[...] = rows

    def __repr__(self) -> str:
        return f"{type(self.array).__name__}{self.shape}"
