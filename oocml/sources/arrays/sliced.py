"""Arrays that are read by slices: the shared logic, and any array-like as a source."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sizes import format_bytes
from oocml.sources.base import Layout, Source
from oocml.sources.batches import Batch, Rows, is_increasing
from oocml.sources.filesystem.spans import Fill, as_bytes, fill_rows, read_into
from oocml.sources.spec import Field
from oocml.sources.staging.copies import Copy, OwnCopy
from oocml.sources.staging.scratch import unnamed_file
from oocml.sources.staging.store import Store
from oocml.sources.threads import in_threads

UNIT_BYTES = 2 << 20
_HELD_BYTES = 16 << 20  # a row of chunks that is larger is not decoded in one piece
_OBJECT_BYTES = 200  # a guess at a string or other object, which no header describes


class Sliced(Source, Store):
    """An array in storage where a slice is cheap and a scattered row is not.

    `chunks` is the shape of what is decoded together; axes that it leaves out are whole.
    """

    is_text = False
    is_parallel = False  # threads can decode side by side

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], chunks: Sequence[int] = (1,)
    ) -> None:
        self.shape = shape
        self.dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
        self.chunks = (
            *(max(1, min(*pair)) for pair in zip(chunks, shape, strict=False)),
            *shape[len(chunks) :],
        )

    @abstractmethod
    def opened(self) -> AbstractContextManager[Fill]:
        """Open the storage for one `read`, so that no handle can leak or go stale."""

    def opened_by_chunk(self) -> AbstractContextManager[Callable[[Any], Any]]:
        """Open the storage and give a function that reads a tuple of slices, such as a chunk."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def spec(self) -> Field:
        return Field(np.ndarray, self.dtype, self.shape[1:])

    @cached_property
    def layout(self) -> Layout:
        item_bytes = _OBJECT_BYTES if self.dtype.hasobject else self.dtype.itemsize
        row_bytes = max(1, item_bytes * math.prod(self.shape[1:]))
        return Layout(row_bytes, len(self) // self.chunks[0] + 1, self.chunks[0])

    @property
    def reading(self) -> dict[str, Any]:
        return {}

    @property
    def identity(self) -> Hashable:
        return (self.files[0].identity, *self.reading.values()) if self.files else id(self)

    @property
    def origin(self) -> dict[str, Any] | None:
        if not self.files:
            return None
        return {"files": [file.origin for file in self.files], **self.reading}

    @property
    def store(self) -> Store | None:
        can_copy = not self.dtype.hasobject or (self.is_text and len(self.shape) == 1)
        is_costly = self.chunks[0] > 1 or self.prefers_copy  # a copy would be quicker to read
        return self if is_costly and can_copy and 0 not in self.shape else None

    def read(self, rows: Rows) -> Batch:
        if not is_increasing(rows):
            distinct, places = np.unique(rows, return_inverse=True)
            return self.read(distinct)[places]
        if self.store is None or not len(rows):
            return self._read_stored(rows)
        return self.fetch(rows, partial(self._read_copied, rows), partial(self._read_stored, rows))

    def _read_stored(self, rows: Rows) -> NDArray[Any]:
        batch = np.empty((len(rows), *self.shape[1:]), self.dtype)
        if not batch.size:
            return batch
        chunk, row_bytes, edges = self.chunks[0], self.layout.row_bytes, [0, len(rows)]
        span = max(1, min(chunk, _HELD_BYTES // row_bytes))

        def read(piece: tuple[int, int]) -> None:
            with self._room_for_chunk(), self.opened() as fill:
                some = slice(*piece)
                fill_rows(fill, rows[some], batch[some], row_bytes, span)

        if chunk > 1:
            firsts = np.flatnonzero(np.diff(rows // chunk, prepend=-1))
            self.note_waste(min(len(firsts) * chunk, len(self)) - len(rows))
            if self.is_parallel:
                edges = [*firsts[:: self._unit_rows // chunk].tolist(), len(rows)]
        list(in_threads(read, itertools.pairwise(edges)))
        return batch

    @contextmanager
    def _room_for_chunk(self) -> Iterator[None]:
        """Report a chunk that does not fit in memory. HDF5 itself would call the file corrupt."""
        size = math.prod(self.chunks) * self.dtype.itemsize
        if size <= _HELD_BYTES:
            yield
            return
        try:
            np.empty(size, np.uint8)  # this test is free, as the pages are never touched
            yield
        except MemoryError as error:
            raise MemoryError(
                f"A chunk is decoded whole, but those of {self!r} have the shape {self.chunks} and "
                f"take {format_bytes(size)}, which does not fit in memory. Write it again with "
                "chunks of a few megabytes, as with h5repack -l CHUNK= on a larger machine."
            ) from error

    def _read_copied(self, rows: Rows, copy: Copy) -> Any:
        if not self.is_text:
            return copy.read("rows", rows, self.dtype, self.shape[1:])
        import pyarrow as pa

        text = copy.read_arrow("rows", rows, pa.schema({"": pa.large_string()}))
        return text[0].to_numpy().astype(self.dtype, copy=False)

    @property
    def _unit_rows(self) -> int:
        return max(1, UNIT_BYTES // self.layout.row_bytes // self.chunks[0]) * self.chunks[0]

    @cached_property
    def units(self) -> Rows:
        return np.append(np.arange(0, len(self), self._unit_rows), len(self))

    @property
    def copy_bytes(self) -> int:
        return len(self) * self.layout.row_bytes

    def decode(self, unit: int, copy: OwnCopy) -> Iterator[None]:
        with self._room_for_chunk():
            yield from self._decode(*self.units[unit : unit + 2].tolist(), copy=copy)

    def _decode(self, start: int, stop: int, *, copy: OwnCopy) -> Iterator[None]:
        is_split = self.chunks[1:] != self.shape[1:]
        if is_split and (stop - start) * self.layout.row_bytes > _HELD_BYTES:
            yield from self._decode_by_chunk(start, stop, copy)
            return
        values = np.empty((stop - start, *self.shape[1:]), self.dtype)
        with self.opened() as fill:
            fill(start, values)
        if self.is_text:
            import pyarrow as pa

            text = pa.array(values.astype(object), pa.large_string())
            copy.write_arrow("rows", start, pa.record_batch({"": text}))
        else:
            copy.write("rows", start, values)

    def _decode_by_chunk(self, start: int, stop: int, copy: OwnCopy) -> Iterator[None]:
        """Decode the chunks one by one to a file, then assemble a few rows at a time from it."""
        sides = zip(self.shape[1:], self.chunks[1:], strict=True)
        cuts = [[slice(at, at + step) for at in range(0, size, step)] for size, step in sides]
        placed = []
        with unnamed_file(copy.path) as spool:
            with self.opened_by_chunk() as read:
                for columns in itertools.product(*cuts):
                    chunk = np.ascontiguousarray(read((slice(start, stop), *columns)), self.dtype)
                    placed.append((columns, spool.tell(), chunk[0].shape, chunk[0].nbytes))
                    spool.write(as_bytes(chunk))
                    yield
            step = max(1, _HELD_BYTES // 4 // self.layout.row_bytes)
            for first in range(0, stop - start, step):
                values = np.empty((min(step, stop - start - first), *self.shape[1:]), self.dtype)
                for columns, offset, shape, row_bytes in placed:
                    piece = np.empty((len(values), *shape), self.dtype)
                    read_into(spool, offset + first * row_bytes, piece, copy.path)
                    values[:, *columns] = piece
                copy.write("rows", start + first, values)
                yield


class Indexed(Sliced):
    """An array that a library reads by index, through `opened_by_chunk`."""

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        with self.opened_by_chunk() as read:

            def fill(start: int, out: NDArray[Any]) -> None:
                rows = np.asarray(read(slice(start, start + len(out))))
                if rows.shape != out.shape or not np.can_cast(rows.dtype, out.dtype):
                    raise ValueError(
                        f"A slice must match the array's shape and dtype: expected {out.dtype} "
                        f"{out.shape}, got {rows.dtype} {rows.shape}. Correct its `shape` and "
                        "`dtype`."
                    )
                out[...] = rows

            yield fill


class ArrayLike(Indexed):
    """Anything with `shape`, `dtype` and slicing, such as a Zarr array."""

    def __init__(self, array: Any) -> None:
        chunks = getattr(array, "chunks", None) or (1,)
        # Dask lists the size of every chunk where others give one size.
        sizes = [int(max(size) if isinstance(size, tuple) else size) for size in chunks]
        super().__init__(tuple(map(int, array.shape)), np.dtype(array.dtype), sizes)
        self.array, self.is_text = array, self.dtype.kind == "T"

    @property
    def identity(self) -> Hashable:
        return id(self.array)

    @contextmanager
    def opened_by_chunk(self) -> Iterator[Callable[[Any], Any]]:
        yield self.array.__getitem__

    def __repr__(self) -> str:
        return f"{type(self.array).__name__}{self.shape}"
