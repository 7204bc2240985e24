"""Rows of a dense or sparse matrix that are written in one pass and looked up in later ones."""

from __future__ import annotations

import mmap
import tempfile
import threading
import weakref
from collections import defaultdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.loading.batcher import as_slice
from oocml.sources.base import blocks, expand
from oocml.sources.batches import Batch, Rows, is_sparse, nbytes
from oocml.sources.filesystem.spans import as_bytes


class _Bytes:
    """In memory, or in a file without a name, which the system removes however the process ends."""

    def __init__(self, folder: Path | None) -> None:
        self.held = bytearray()
        self.file = None if folder is None else tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        if self.file is not None:
            weakref.finalize(self, self.file.close)

    def append(self, array: NDArray[Any]) -> None:
        data = as_bytes(np.ascontiguousarray(array))
        if self.file is None:
            self.held += data
        else:
            self.file.write(data)
            self.file.flush()

    def view(self, dtype: Any) -> NDArray[Any]:
        """Mapped anew for each use, so that the pages do not stay resident."""
        is_mapped = self.file is not None and self.file.tell()
        return np.frombuffer(mmap.mmap(self.file.fileno(), 0) if is_mapped else self.held, dtype)  # type: ignore[union-attr]


def form_of(X: Batch) -> tuple[Any, ...] | None:
    """All that must be equal in the batches of one store; None if none can hold this one."""
    if is_sparse(X) and X.format == "csr":
        return type(X), X.shape[1:], X.dtype, X.indices.dtype
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return (np.ndarray, X.shape[1:], X.dtype, X.flags.c_contiguous) if X.flags.forc else None
    return None


class RowStore:
    """For some of `n` rows. They come back in the container, type and layout that they had."""

    def __init__(self, n: int, form: tuple[Any, ...], folder: Path | None) -> None:
        self.form, self.folder = form, folder
        self.n_rows = self.nbytes = self._n_entries = 0
        self._arrays: dict[str, _Bytes] = defaultdict(partial(_Bytes, folder))
        self._lock = threading.Lock()
        for rows in blocks(n):  # written out, since a map would crash on a full disk
            self._arrays["places"].append(rows)
        self._arrays["starts"].append(np.zeros(1, np.int64))

    @property
    def _column_type(self) -> Any:
        """In scratch the smallest, since writing there costs more than converting."""
        return self.form[3] if self.folder is None else np.min_scalar_type(self.form[1][0])

    def add(self, rows: Rows, X: Batch) -> None:
        with self._lock:
            self._arrays["places"].view(np.int64)[rows] = self.n_rows + np.arange(len(rows))
            self.n_rows, self.nbytes = self.n_rows + len(rows), self.nbytes + nbytes(X)
            if is_sparse(X):
                self._arrays["starts"].append(X.indptr[1:].astype(np.int64) + self._n_entries)
                self._arrays["columns"].append(
                    X.indices[: X.nnz].astype(self._column_type, copy=False)
                )
                self._n_entries += X.nnz
            self._arrays["values"].append(X.data[: X.nnz] if is_sparse(X) else X)

    def find(self, rows: Rows) -> Batch:
        container, shape, dtype, layout = self.form
        places = self._arrays["places"].view(np.int64).take(rows)
        values, run = self._arrays["values"].view(dtype), as_slice(places)
        if container is np.ndarray:
            return np.array(values.reshape(-1, *shape)[run], order="C" if layout else "F")
        if self.folder is None:
            return self._matrix[places]
        edges = self._arrays["starts"].view(np.int64)
        starts, stops = edges[:-1][run], edges[1:][run]
        columns, pointers = (
            self._arrays["columns"].view(self._column_type),
            np.zeros(len(rows) + 1, layout),
        )
        np.cumsum(stops - starts, out=pointers[1:])
        at = slice(starts[0], stops[-1]) if isinstance(run, slice) else expand(starts, stops)
        entries = np.array(values[at]), np.array(columns[at], layout), pointers
        return container(entries, shape=(len(rows), *shape))

    @cached_property
    def _matrix(self) -> Batch:
        """All of the sparse rows, if they are in memory."""
        container, shape, dtype, layout = self.form
        parts = {"values": dtype, "columns": layout, "starts": np.int64}
        values, columns, starts = (self._arrays[name].view(kind) for name, kind in parts.items())
        return container((values, columns, starts.astype(layout)), shape=(self.n_rows, *shape))
