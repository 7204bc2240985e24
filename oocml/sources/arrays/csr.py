"""Sparse matrices in storage, as compressed rows: `data`, `indices` and `indptr`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from oocml.sources.arrays.sliced import Sliced
from oocml.sources.base import Layout, Link, Source, expand, runs, spread
from oocml.sources.batches import Batch, Rows, is_increasing
from oocml.sources.buffers import empty_buffer
from oocml.sources.spec import Field

_ENTRIES_A_READ = 1 << 18  # limits a read from a copy, which needs an index for each entry
_ENTRY_FIELDS = ("data", "indices")


def refuse_format(what: object, found: str, remedy: str) -> ValueError:
    return ValueError(
        f"A sparse matrix is read by rows, so it must be stored as CSR; {what} is {found.upper()}. "
        f"{remedy}"
    )


class Csr(Source):
    """A stored CSR matrix. `entries` holds `data` and `indices`, as two arrays or as records."""

    def __init__(
        self,
        entries: tuple[Sliced, ...],
        indptr: Source,
        width: int,
        label: str,
        kind: type = sparse.csr_matrix,
    ) -> None:
        self.entries, self.indptr, self.label, self.kind = entries, indptr, label, kind
        self.shape, dtype = (len(indptr) - 1, width), entries[0].dtype
        self.dtype = dtype["data"] if dtype.names else dtype

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def children(self) -> tuple[Source, ...]:
        return (*self.entries, self.indptr)

    @property
    def spec(self) -> Field:
        return Field(self.kind, self.dtype, self.shape[1:])

    @cached_property
    def layout(self) -> Layout:
        """Rows are sized by the densest hundredth, since a file may be sorted by row length."""
        edges = spread(len(self) + 1, 101)
        lengths = np.diff(self.indptr.read(edges)) / np.diff(edges)
        return Layout(int(lengths.max(initial=0) * (self.dtype.itemsize + 4)) + 8, len(self))

    def _bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        is_run = len(rows) and (np.diff(rows) == 1).all()  # its edges then need no sorting
        edges = self.indptr.read(np.r_[rows, rows[-1:] + 1 if is_run else rows + 1]).astype(
            np.int64
        )
        return edges[: len(rows)], edges[len(edges) - len(rows) :]

    def read(self, rows: Rows) -> Batch:
        if not is_increasing(rows):
            distinct, places = np.unique(rows, return_inverse=True)
            return self.read(distinct)[places]
        starts, stops = self._bounds(rows)
        if (stops < starts).any() or stops.max(initial=0) > len(self.entries[0]):
            raise self._corrupt("indptr")
        firsts, lasts = (np.searchsorted(rows, each) for each in runs(rows))
        found = [_read_ranges(each, starts[firsts], stops[lasts - 1]) for each in self.entries]
        data, indices = (
            found if len(found) == 2 else (found[0][name].copy() for name in _ENTRY_FIELDS)
        )
        if len(indices) and indices.view(f"u{indices.itemsize}").max() >= self.shape[1]:
            raise self._corrupt("indices")  # SciPy would read beyond its arrays
        index = np.int32 if max(len(data), self.shape[1]) < 2**31 else np.int64
        indptr = np.r_[0, np.cumsum(stops - starts)].astype(index)
        return self.kind(
            (data, indices.astype(index, copy=False), indptr), (len(rows), self.shape[1])
        )

    def _corrupt(self, array: str) -> OSError:
        return OSError(
            f"{self.label} is corrupt: its {array} point outside the matrix. Write it again."
        )

    def behind(self, rows: Rows) -> Iterator[Link]:
        """Link each row to its first and last entry, which locate it in the arrays."""
        starts, stops = self._bounds(rows)
        ends = np.r_[starts, stops - 1].clip(0, max(0, len(self.entries[0]) - 1))
        for array in self.entries:
            yield Link(array, ends, lambda flags: flags[: len(rows)])
        yield Link(self.indptr, rows, lambda flags: flags)

    def __repr__(self) -> str:
        return f"{self.label}{self.shape}"


def _read_ranges(array: Sliced, starts: Rows, stops: Rows) -> NDArray[Any]:
    values, filled = empty_buffer((int((stops - starts).sum()),), array.dtype), 0
    if array.store is None:
        with array.opened() as fill:
            for start, stop in zip(
                starts[stops > starts].tolist(), stops[stops > starts].tolist(), strict=True
            ):
                fill(start, values[filled : (filled := filled + stop - start)])
        return values
    ends = np.cumsum(stops - starts)
    for first in range(0, len(values), _ENTRIES_A_READ):
        last = min(first + _ENTRIES_A_READ, len(values))
        some = slice(np.searchsorted(ends, first, "right"), np.searchsorted(ends, last) + 1)
        lows = np.maximum(starts[some], stops[some] - (ends[some] - first))
        highs = np.minimum(stops[some], stops[some] - (ends[some] - last))
        values[first:last] = array.read(expand(lows, highs))
    return values
