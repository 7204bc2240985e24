"""Decoding HDF5's usual filters without h5py, whose global lock would block other threads."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any, BinaryIO

import deflate
import h5py
import numpy as np
from numpy.typing import NDArray

from oocml.sources.filesystem.files import DataFile
from oocml.sources.filesystem.spans import read_into

_GZIP, _SHUFFLE, _CHECKSUM = 1, 2, 3
# In the order of writing. netCDF puts the checksum first, and h5py last.
_PIPELINES = {
    kept
    for order in ((_SHUFFLE, _GZIP, _CHECKSUM), (_CHECKSUM, _SHUFFLE, _GZIP))
    for size in range(4)
    for kept in itertools.combinations(order, size)
}
_ENTRY = np.dtype([("offset", "i8"), ("size", "i8"), ("skipped", "u4")])


def filters_of(dataset: h5py.Dataset) -> tuple[int, ...]:
    properties = dataset.id.get_create_plist()
    return tuple(properties.get_filter(n)[0] for n in range(properties.get_nfilters()))


def is_plain(dataset: h5py.Dataset) -> bool:
    """Whether HDF5 stores the values in the same binary form as NumPy."""
    dtype = dataset.dtype
    return bool(dtype.kind in "iufb" and dataset.id.get_type() == h5py.h5t.py_create(dtype, True))


def can_decode(dataset: h5py.Dataset) -> bool:
    return (
        dataset.chunks is not None
        and is_plain(dataset)
        and filters_of(dataset) in _PIPELINES
        and hasattr(dataset.id, "chunk_iter")
        # Before 1.14.3, HDF5 left the user block out of a chunk's address.
        and (h5py.version.hdf5_version_tuple >= (1, 14, 3) or not dataset.file.userblock_size)
    )


@dataclass(frozen=True)
class Chunks:
    """Where a dataset's chunks lie, and how to decode them."""

    file: DataFile
    name: str
    shape: tuple[int, ...]  # the shape of one chunk
    dtype: np.dtype[Any]
    filters: tuple[int, ...]
    fill_value: Any
    entries: NDArray[Any]  # each chunk's offset, size and skipped filters; size 0 if unwritten

    @classmethod
    def of(cls, dataset: h5py.Dataset, file: DataFile) -> Chunks | None:
        """Index the dataset's chunks, or return None if only HDF5 can read them reliably."""
        # With libver="latest", HDF5 lists wrong places if one axis can grow and is not the first.
        if dataset.maxshape.count(None) == 1 and dataset.maxshape[0] is not None:
            return None
        shape = dataset.chunks
        grid = [-(-size // step) for size, step in zip(dataset.shape, shape, strict=True)]
        entries = np.zeros(grid, _ENTRY)

        def note(chunk: Any) -> None:
            place = tuple(at // step for at, step in zip(chunk.chunk_offset, shape, strict=True))
            if any(at >= count for at, count in zip(place, grid, strict=True)):
                raise file.corrupt("a chunk lies outside it", f"in the index of {dataset.name!r}")
            file.check_holds(chunk.byte_offset + chunk.size)
            entries[place] = chunk.byte_offset, chunk.size, chunk.filter_mask

        dataset.id.chunk_iter(note)
        filters = filters_of(dataset)
        # A writer may leave partial chunks unfiltered. h5py does not tell, but their size does.
        full = math.prod(shape) * dataset.dtype.itemsize
        for axis in np.flatnonzero(np.remainder(dataset.shape, shape)):
            if filters and full in entries["size"].take(-1, axis):
                return None
        return cls(file, dataset.name, shape, dataset.dtype, filters, dataset.fillvalue, entries)

    def fill(self, stream: BinaryIO, start: int, out: NDArray[Any]) -> None:
        height, stop = self.shape[0], start + len(out)
        for place in itertools.product(
            range(start // height, -(-stop // height)), *map(range, self.entries.shape[1:])
        ):
            top = place[0] * height
            first, last = max(start, top), min(stop, top + height)
            sides = zip(place[1:], self.shape[1:], strict=True)
            target = out[first - start : last - start, *(slice(n * s, n * s + s) for n, s in sides)]
            chunk = self._decode(stream, place)
            target[...] = chunk[first - top : last - top, *map(slice, target.shape[1:])]

    def _decode(self, stream: BinaryIO, place: tuple[int, ...]) -> NDArray[Any]:
        offset, size, skipped = self.entries[place].item()
        if not size:
            return np.broadcast_to(self.fill_value, self.shape)
        data = np.empty(size, np.uint8)
        read_into(stream, offset, data, self.file)
        full = math.prod(self.shape) * self.dtype.itemsize
        try:
            for number, kind in reversed(list(enumerate(self.filters))):
                if skipped >> number & 1:
                    continue
                if kind == _GZIP:
                    data = np.frombuffer(deflate.zlib_decompress(data, full + 4), np.uint8)
                elif kind == _SHUFFLE:
                    data = _unshuffle(data, self.dtype.itemsize)
                else:
                    data = _without_checksum(data)
            return data.view(self.dtype).reshape(self.shape)
        except (deflate.DeflateError, ValueError) as error:
            where = f"in the chunk of {self.name!r} at row {place[0] * self.shape[0]:,}"
            raise self.file.corrupt(error, where) from error


def _unshuffle(data: NDArray[np.uint8], width: int) -> NDArray[np.uint8]:
    whole = len(data) // width * width
    out = np.empty_like(data)
    for byte, plane in enumerate(data[:whole].reshape(width, -1)):
        out[byte:whole:width] = plane
    out[whole:] = data[whole:]
    return out


def _without_checksum(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Check Fletcher-32: the sum of the 16-bit words and of those sums, modulo 65,535."""
    body, (low, high) = data[:-4], data[-4:].view("<u2").tolist()
    words = np.append(body, np.zeros(len(body) % 2, np.uint8)).view(">u2")
    first = second = 0
    for start in range(0, len(words), 1 << 16):
        sums = np.cumsum(words[start : start + (1 << 16)], dtype=np.int64)
        first, second = first + int(sums[-1]), second + first * len(sums) + int(sums.sum())
    if (first - low) % 65535 or (second - high) % 65535:
        raise ValueError("its checksum is wrong")
    return body
