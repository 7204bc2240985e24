"""Containers that are already in memory."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

from oocml.sources.base import Layout, Source, spread
from oocml.sources.batches import Batch, Rows, is_frame, is_sparse, nbytes, take
from oocml.sources.row_size import bytes_per_row
from oocml.sources.spec import Spec, spec_of


class InMemory(Source):
    """A NumPy array, a DataFrame, a Series, a sparse matrix or a tensor."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def __len__(self) -> int:
        return int(self.data.shape[0])

    @cached_property
    def _by_row(self) -> Any:
        return self.data.tocsr() if is_sparse(self.data) else self.data

    def read(self, rows: Rows) -> Batch:
        return take(self._by_row, rows)

    @cached_property
    def spec(self) -> Spec:
        return spec_of(self._by_row)

    @cached_property
    def layout(self) -> Layout:
        if is_sparse(self.data):
            return Layout(math.ceil(bytes_per_row(self._by_row)), len(self))
        # Measure four rows first, to learn how many rows a sample of 256 KB can hold.
        few = spread(len(self), 4)
        rows = spread(len(self), max(4, min(1000, (1 << 18) // max(1, nbytes(self.read(few))))))
        return Layout(math.ceil(bytes_per_row(self.read(rows))), len(self))

    @property
    def identity(self) -> Hashable:
        return id(self.data)

    def with_columns(self, names: Sequence[Hashable]) -> Source:
        frame, wanted = self.data, set(names)
        if not is_frame(frame) or not frame.columns.is_unique or frame.columns.nlevels > 1:
            return self
        kept = {name: frame[name] for name in frame.columns if name in wanted}
        if len(kept) in (0, frame.shape[1]):
            return self
        return InMemory(type(frame)(kept, copy=False))  # frame[names] would copy them

    def __repr__(self) -> str:
        return f"{type(self.data).__name__}{tuple(self.data.shape)}"
