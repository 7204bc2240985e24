"""Decoded rows on disk, in a form where any small block is one cheap read.

A copy is a folder. Most of its files hold a fixed-size record for each row, at the row's place.
Values without a fixed size lie in small Arrow blocks in `heap`, and their records point to them.
Text also has a file of integer codes into `levels`, for as long as its values repeat.
`done` has a byte for each unit of rows, which is set once that unit is whole.
"""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from oocml.sources.batches import Rows
from oocml.sources.buffers import empty_buffer
from oocml.sources.filesystem.spans import as_bytes, fill_rows, read_into
from oocml.sources.staging import scratch

if TYPE_CHECKING:
    import pyarrow as pa

    from oocml.sources.staging.levels import Levels

VERSION = 3
_POINTER = np.dtype([("offset", "i8"), ("size", "i4"), ("place", "i4")])
_BLOCK_BYTES = 32 << 10
_BLOCKS_AT_ONCE = 128


class Copy:
    """A folder of decoded rows. Any process may read it; only its creator writes or removes it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def levels(self) -> Levels:
        from oocml.sources.staging.levels import Levels

        return Levels(self.path / "levels")

    def lacks(self, units: Rows) -> Rows:
        try:
            done = np.frombuffer((self.path / "done").read_bytes(), bool)
        except OSError:  # its owner has gone, or is on another machine
            return units
        return units.compress(~done[units])

    def _open(self, name: str, mode: str = "rb") -> BinaryIO:
        return (self.path / name).open(mode, buffering=-1 if "+" in mode else 0)  # type: ignore[return-value]

    def read(self, name: str, rows: Rows, dtype: np.dtype[Any], shape: tuple[int, ...] = ()) -> Any:
        """Read the records of these increasing rows from the file `name`."""
        out = empty_buffer((len(rows), *shape), dtype)
        size = dtype.itemsize * math.prod(shape)
        with self._open(name) as stream:
            fill_rows(lambda row, to: read_into(stream, row * size, to, self.path), rows, out, size)
        return out

    def read_arrow(self, name: str, rows: Rows, schema: pa.Schema) -> pa.Table:
        import pyarrow as pa

        pointers = self.read(name, rows, _POINTER)
        firsts = np.flatnonzero(np.diff(pointers["offset"], prepend=-1))
        edges = np.r_[firsts, len(rows)]
        places = pointers["place"]
        lengths = np.diff(edges)
        are_runs = (places[edges[1:] - 1] - places[firsts] == lengths - 1).all()
        pieces = []
        with self._open("heap") as heap:
            for begin in range(0, len(firsts), _BLOCKS_AT_ONCE):
                some = edges[begin : begin + _BLOCKS_AT_ONCE + 1]
                blocks = []
                for offset, size, _ in pointers[some[:-1]].tolist():
                    data = np.empty(size, np.uint8)
                    read_into(heap, offset, data, self.path)
                    blocks.append(pa.ipc.read_record_batch(pa.py_buffer(data), schema))
                if are_runs:  # slicing a run is much faster than taking its rows one by one
                    cuts = zip(
                        blocks, places[some[:-1]].tolist(), np.diff(some).tolist(), strict=True
                    )
                    runs = [block.slice(first, length) for block, first, length in cuts]
                    pieces.append(pa.Table.from_batches(runs).combine_chunks())
                    continue
                before = np.repeat(np.cumsum([0, *map(len, blocks[:-1])]), np.diff(some))
                pieces.append(
                    pa.Table.from_batches(blocks).take(before + places[some[0] : some[-1]])
                )
        return pa.concat_tables(pieces)


class OwnCopy(Copy):
    def __init__(self, folder: Path, names: Iterable[str], n_units: int) -> None:
        super().__init__(scratch.new_folder(folder))
        self.owner = os.getpid()
        self.filling, self._appending = threading.Lock(), threading.Lock()
        weakref.finalize(self, scratch.remove, self.path, self.owner)
        # Create every file now. One that was deleted and created again would have holes.
        for name in (*names, "heap", "levels"):
            (self.path / name).touch()
        (self.path / "done").write_bytes(bytes(n_units))

    def write(self, name: str, start: int, records: NDArray[Any]) -> None:
        with self._open(name, "r+b") as stream:
            stream.seek(start * records[:1].nbytes)
            stream.write(as_bytes(np.ascontiguousarray(records)))

    def write_arrow(self, name: str, start: int, batch: pa.RecordBatch) -> None:
        target = _BLOCK_BYTES + 1024 * batch.num_columns  # each column has a header in each block
        step = max(1, target * len(batch) // max(1, batch.nbytes))
        blocks = [batch.slice(first, step).serialize() for first in range(0, len(batch), step)]
        with self._appending, self._open("heap", "r+b") as heap:
            end = heap.seek(0, os.SEEK_END)
            heap.writelines(blocks)
        sizes = np.array([block.size for block in blocks], np.int64)
        pointers = np.empty(len(batch), _POINTER)
        block_of, pointers["place"] = np.divmod(np.arange(len(batch)), step)
        pointers["offset"] = (end + np.cumsum(sizes) - sizes)[block_of]
        pointers["size"] = sizes[block_of]
        self.write(name, start, pointers)

    def mark(self, unit: int) -> None:
        self.write("done", unit, np.ones(1, bool))
