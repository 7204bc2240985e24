"""Reading chosen rows from storage where a slice is cheap and a scattered row is not."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oocml.sources.batches import Rows

# `fill(start, out)` fills `out` with the consecutive rows from `start` on.
Fill: TypeAlias = Callable[[int, NDArray[Any]], None]

_SKIP_BYTES = 16 << 10  # reading through a gap this small is cheaper than a second call
_FEW_CALLS = 1024
_SPAN_BYTES = 4 << 20
MOST_READ_BYTES = 1 << 30  # macOS refuses a read of 2 GiB


def fill_rows(fill: Fill, rows: Rows, out: NDArray[Any], row_bytes: int, chunk: int = 1) -> None:
    """Fill `out` with these increasing rows."""
    for begin, end in _spans(rows, row_bytes, chunk):
        first, last = int(rows[begin]), int(rows[end - 1])
        if last - first == end - begin - 1:
            fill(first, out[begin:end])
        else:
            span = np.empty((last - first + 1, *out.shape[1:]), out.dtype)
            fill(first, span)
            out[begin:end] = span[rows[begin:end] - first]


def _spans(rows: Rows, row_bytes: int, chunk: int) -> Iterator[tuple[int, int]]:
    """Group increasing rows into slices of bounded size, so that no chunk is read twice."""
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


def as_bytes(array: NDArray[Any]) -> memoryview:
    """The memory of a C-ordered array."""
    return array.reshape(-1).view(np.uint8).data


def read_into(stream: BinaryIO, offset: int, out: NDArray[Any], what: object) -> None:
    stream.seek(offset)
    missing = as_bytes(out)
    while missing:
        count = stream.readinto(missing[:MOST_READ_BYTES])  # type: ignore[attr-defined]
        if not count:
            raise OSError(f"{what} is truncated: it ends before byte {offset + out.nbytes:,}.")
        missing = missing[count:]
