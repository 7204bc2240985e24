"""Rows in scratch, and the parts of them that belong to the nodes of a tree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from oocml.engine.storage.row_store import RowStore
from oocml.engine.storage.scratch_arrays import empty_columns
from oocml.learners.sizes import Size
from oocml.sources.base import expand
from oocml.sources.batches import Batch, Rows, concat, is_sparse
from oocml.sources.staging.scratch import ScratchFile

_LEAST_SHARE_BYTES = 16 << 20  # larger parts leave the processor's cache, and grow more slowly
_MOST_THREADS = 64
# Weak effects, as of interactions, show only in many rows. Samples of 4,000 out of 63,000
# cost 0.03 of accuracy on such data, so a tiny budget does not make it smaller than this allows.
_LEAST_SAMPLE_BYTES = _LEAST_SHARE_BYTES
_LOADED_SHARE = 0.6  # the rest of a thread's memory holds the piece that is being read
_STATE_BYTES = 100  # for each row that scikit-learn fits: its y, its weight and their copies
_LEAST_ROWS = 16


def thread_share(memory: int) -> int:
    """The memory for growing one tree. The trees depend on it, so the threads play no part."""
    return min(memory // 2, max(_LEAST_SHARE_BYTES, memory // _MOST_THREADS))


def stored_bytes(size: Size, n_outputs: int) -> float:
    """The scratch that a row takes in a `RowTable`."""
    return (8 if size.is_sparse else 4) * size.n_values + 8 * (n_outputs + 4)


class Selection(NamedTuple):
    """Some rows of a table, without their X."""

    places: Rows
    y: NDArray[Any]
    weights: NDArray[Any]

    def take(self, chosen: NDArray[Any]) -> Selection:
        return Selection(*(each[chosen] for each in self))


class RowTable:
    """`n` converted rows in scratch, numbered by the order in which they were added."""

    def __init__(self, n: int, n_features: int, is_sparse: bool, folder: Path) -> None:
        self.n_features, self.is_sparse, self.folder = n_features, is_sparse, folder
        kind, layout = (sparse.csr_array, np.int32) if is_sparse else (np.ndarray, True)
        self.X = RowStore(n, (kind, (n_features,), np.float32, layout), folder)
        self._numbers, self._sizes = ScratchFile(folder), ScratchFile(folder)

    def __len__(self) -> int:
        return self.X.n_rows

    def add(self, X: Batch, y: NDArray[Any], weights: NDArray[Any]) -> None:
        self.X.add(np.arange(len(self), len(self) + len(y)), X)
        self._numbers.append_array(np.column_stack([weights, y]), np.float64)
        if self.is_sparse:
            self._sizes.append_array(np.diff(X.indptr), np.int32)

    @property
    def weights_and_y(self) -> NDArray[np.float64]:
        return self._numbers.as_array(np.float64).reshape(len(self), -1)

    @property
    def y(self) -> NDArray[np.float64]:
        return self.weights_and_y[:, 1:]

    def loaded_bytes(self, places: Rows) -> int:
        """The memory that fitting a tree takes for these rows. Sparse ones are held twice."""
        if self.is_sparse:
            return _STATE_BYTES * len(places) + 16 * int(self._sizes.as_array("i4")[places].sum())
        return (_STATE_BYTES + 4 * self.n_features) * len(places)


@dataclass(frozen=True)
class Part:
    """The rows of a node, as ranges of a table. They are read a piece at a time."""

    table: RowTable
    starts: Rows
    stops: Rows
    memory: int
    weights: NDArray[Any] | None = None  # if given, these replace the table's, and 0 omits a row

    @classmethod
    def whole(cls, table: RowTable, memory: int, weights: NDArray[Any] | None = None) -> Part:
        edges = np.r_[0 : len(table) : _LEAST_ROWS, len(table)]
        return cls(table, edges[:-1], edges[1:], memory, weights)

    @cached_property
    def _row_bytes(self) -> float:
        loaded = sum(map(self.table.loaded_bytes, self._places(self.memory // _STATE_BYTES)))
        return loaded / int((self.stops - self.starts).sum())

    def _rows_within(self, memory: int) -> int:
        return max(_LEAST_ROWS, int(_LOADED_SHARE * memory / self._row_bytes))

    @property
    def capacity(self) -> int:
        """How many of its rows may be loaded at once."""
        return self._rows_within(self.memory)

    @property
    def sample_size(self) -> int:
        """The rows for a top tree. A dense sample lies in scratch, so it can be larger."""
        memory = max(self.memory, _LEAST_SAMPLE_BYTES)
        held = self._rows_within(memory)
        return held if self.table.is_sparse else min(4 * held, max(held, memory // _STATE_BYTES))

    def _places(self, n_rows: int) -> Iterator[Rows]:
        pieces = (np.cumsum(self.stops - self.starts) - 1) // n_rows
        cuts = np.flatnonzero(np.diff(pieces)) + 1
        return map(expand, np.split(self.starts, cuts), np.split(self.stops, cuts))

    def pieces(self) -> Iterator[Selection]:
        for places in self._places(self.capacity // 4):
            if self.weights is not None:
                places = places[self.weights[places] > 0]
            if len(places):
                numbers = self.table.weights_and_y[places]
                weights = numbers[:, 0] if self.weights is None else self.weights[places]
                yield Selection(places, numbers[:, 1:], weights.astype(np.float64))

    def load(self, places: Rows) -> Batch:
        """The X of these rows, stored by columns, as trees read it."""
        table, step = self.table, self.capacity // 4
        starts = range(0, len(places), step)
        if table.is_sparse:
            return concat([table.X.find(places[at : at + step]) for at in starts]).tocsc()
        shape = len(places), table.n_features
        if len(places) > 1.25 * self.capacity:
            X = empty_columns(shape, np.float32, table.folder)
        else:
            X = np.empty(shape, np.float32, order="F")
        for at in starts:
            X[at : at + step] = table.X.find(places[at : at + step])
        return X


def differs_from(row: Batch, X: Batch) -> NDArray[np.bool_]:
    """Whether each row of X has other values than a matrix of one row."""
    if is_sparse(X):
        unequal = row[np.zeros(X.shape[0], int)] != X
    else:
        unequal = (row != X) & ~(np.isnan(X) & np.isnan(row))
    return np.ravel(unequal.sum(axis=1)) > 0
