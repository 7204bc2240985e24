"""Rows of a dense or sparse matrix that are written in one pass and looked up in later ones."""

from __future__ import annotations

import math
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from oocml.loading.batcher import as_slice
from oocml.sources.base import blocks, expand
from oocml.sources.batches import Batch, Rows, is_sparse, nbytes
from oocml.sources.staging.scratch import ScratchFile


def form_of(X: Batch) -> tuple[Any, ...] | None:
    """The properties that all batches of one store must share, or None if X cannot be stored."""
    if is_sparse(X) and X.format == "csr":
        return type(X), X.shape[1:], X.dtype, X.indices.dtype
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return (np.ndarray, X.shape[1:], X.dtype, X.flags.c_contiguous) if X.flags.forc else None
    return None


class RowStore:
    """Holds some of `n` rows, which come back in the container, type and layout that they had."""

    def __init__(self, n: int, form: tuple[Any, ...], folder: Path | None) -> None:
        self.form, self.folder = form, folder
        self.n_rows = self.nbytes = self._n_entries = 0
        self._places, self._starts, self._columns, self._values = (
            ScratchFile(folder, 0 if folder else math.inf) for _ in range(4)
        )
        self._lock = threading.Lock()
        for rows in blocks(n):  # write it all now, since a map would crash on a full disk
            self._places.append_array(rows)
        self._starts.append_array(np.zeros(1, np.int64))

    @property
    def _column_type(self) -> Any:
        """Scratch gets the smallest type, since writing there costs more than converting."""
        return self.form[3] if self.folder is None else np.min_scalar_type(self.form[1][0])

    def add(self, rows: Rows, X: Batch) -> None:
        with self._lock:
            self._places.as_array(np.int64)[rows] = self.n_rows + np.arange(len(rows))
            self.n_rows, self.nbytes = self.n_rows + len(rows), self.nbytes + nbytes(X)
            if is_sparse(X):
                self._starts.append_array(X.indptr[1:].astype(np.int64) + self._n_entries)
                self._columns.append_array(X.indices[: X.nnz], self._column_type)
                self._n_entries += X.nnz
            self._values.append_array(X.data[: X.nnz] if is_sparse(X) else X)

    def find(self, rows: Rows) -> Batch:
        container, shape, dtype, layout = self.form
        places = self._places.as_array(np.int64).take(rows)
        values, run = self._values.as_array(dtype), as_slice(places)
        if container is np.ndarray:
            return np.array(values.reshape(-1, *shape)[run], order="C" if layout else "F")
        if self.folder is None:
            return self._matrix[places]
        edges = self._starts.as_array(np.int64)
        starts, stops = edges[:-1][run], edges[1:][run]
        columns = self._columns.as_array(self._column_type)
        pointers = np.zeros(len(rows) + 1, layout)
        np.cumsum(stops - starts, out=pointers[1:])
        at = slice(starts[0], stops[-1]) if isinstance(run, slice) else expand(starts, stops)
        entries = np.array(values[at]), np.array(columns[at], layout), pointers
        return container(entries, shape=(len(rows), *shape))

    @cached_property
    def _matrix(self) -> Batch:
        """All of the sparse rows, if they are in memory."""
        container, shape, dtype, layout = self.form
        values, columns = self._values.as_array(dtype), self._columns.as_array(layout)
        starts = self._starts.as_array(np.int64).astype(layout)
        return container((values, columns, starts), shape=(self.n_rows, *shape))
