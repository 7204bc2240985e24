"""Choosing rows of a source, by NumPy's rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from oocml.sources.base import Derived, Layout, Link, Places, Source
from oocml.sources.batches import Batch, Rows
from oocml.sources.spec import Spec

Index: TypeAlias = range | Rows


def lookup(index: Index, places: Rows) -> Rows:
    """Compute `index[places]` without turning a range into an array."""
    if isinstance(index, range):
        return places if (index.start, index.step) == (0, 1) else index.start + index.step * places
    return index[places]


def parse_index(key: Any, n: int) -> Index:
    """Turn a slice, an integer, indices or a mask into rows in `range(n)`."""
    if isinstance(key, tuple):  # scikit-learn asks for [indices, ...]
        if not key or not all(_is_everything(axis) for axis in key[1:]):
            raise IndexError(
                f"Views and loaders are indexed by row alone; got {len(key)} indices. "
                "Choose columns with view.map. To inspect a model, use "
                "oocml.partial_dependence_ooc."
            )
        key = key[0]
    if key is Ellipsis:
        return range(n)
    if isinstance(key, slice):
        return range(n)[key]
    if isinstance(key, range) and key and min(key[0], key[-1]) >= 0 and max(key[0], key[-1]) < n:
        return key
    index = np.asarray(key)
    if index.dtype == bool:
        if index.shape != (n,):
            raise IndexError(f"A mask needs one entry for each of {n:,} rows; got {index.shape}.")
        return np.flatnonzero(index)
    if index.ndim > 1 or (index.size and index.dtype.kind not in "iu"):
        raise IndexError(
            "Rows are chosen by a slice, a mask or integers along one axis; got "
            f"{index.dtype} of shape {index.shape}."
        )
    if index.size and (index.min() < -n or index.max() >= n):
        wrong = index.max() if index.max() >= n else index.min()
        remedy = f"Use indices from {-n} to {n - 1}." if n else "The data is empty."
        raise IndexError(f"Index {wrong} is out of range for {n:,} rows. {remedy}")
    rows = index.astype(np.int64).reshape(-1)  # a copy: the caller may change their array
    rows[rows < 0] += n
    return rows


def _is_everything(axis: Any) -> bool:
    return axis is Ellipsis or (isinstance(axis, slice) and axis == slice(None))


def select(source: Source, index: Index) -> Source:
    """Select rows of a source. A selection of a selection is merged into one."""
    if type(source) is Selected:
        outer = source.index
        if not isinstance(index, range):
            index = lookup(outer, index)
        elif index:
            index = outer[index.start : index.stop if index.stop >= 0 else None : index.step]
        source = source.base
    if isinstance(index, range) and index == range(len(source)):
        return source
    return Selected(source, index)


class Selected(Derived):
    def __init__(self, base: Source, index: Index) -> None:
        self.base, self.index = base, index

    def __len__(self) -> int:
        return len(self.index)

    def read(self, rows: Rows) -> Batch:
        return self.base.read(lookup(self.index, rows))

    def items(self, rows: Rows) -> list[Batch]:
        return self.base.items(lookup(self.index, rows))

    @property
    def structure(self) -> Spec:
        return self.base.structure

    @cached_property
    def layout(self) -> Layout:
        layout, index = self.base.layout, self.index
        if len(index) < 2:
            return layout
        if isinstance(index, range):
            direction, density = int(np.sign(index.step)), 1 / abs(index.step)
        else:
            direction = int((index[1:] >= index[:-1]).all())
            density = min(1.0, len(index) / int(np.ptp(index) + 1))
        # Scattered rows each pay the overhead of a run.
        apart = 0 if isinstance(index, range) and density == 1 else layout.run_bytes
        return replace(
            layout,
            row_bytes=layout.row_bytes + apart,
            run_bytes=layout.run_bytes - apart,
            chunk_rows=math.ceil(layout.chunk_rows * density),
            direction=layout.direction * direction,
        )

    def place_of(self, rows: Rows) -> Places:
        return self.base.place_of(lookup(self.index, rows))

    def only(self, wanted: Collection[Hashable]) -> Source:
        return type(self)(self.base.only(wanted), self.index)

    def with_codes(self) -> Source:
        return type(self)(self.base.with_codes(), self.index)

    def with_columns(self, names: Sequence[Hashable]) -> Source:
        return type(self)(self.base.with_columns(names), self.index)

    def rearranging(self, replace: Callable[[Source], Source]) -> Source:
        return select(replace(self.base), self.index)

    def behind(self, rows: Rows) -> Iterator[Link]:
        yield Link(self.base, lookup(self.index, rows), lambda flags: flags)

    def __repr__(self) -> str:
        index = self.index
        if not isinstance(index, range):
            return f"{self.base!r}[{len(index):,} rows]"
        stop = index.stop if index.stop >= 0 else ""
        return f"{self.base!r}[{index.start}:{stop}{f':{index.step}' if index.step != 1 else ''}]"
