"""Containers that are read one item at a time, and the collation of their items."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from oocml.sources.base import Layout, Source, spread
from oocml.sources.batches import (
    Batch,
    Rows,
    is_record,
    is_sparse,
    is_tensor,
    keys,
    nbytes,
    rebuild,
    take,
)
from oocml.sources.spec import Field, Spec, check_batch, list_field, spec_of

_SAMPLE = 16
_NUMBER = bool | int | float | complex | np.number | np.bool_ | np.datetime64
_REMEDY = (
    f"The spec comes from {_SAMPLE} evenly spaced items. Make the items alike, or give the "
    "loader a collate_fn."
)


class Items(Source):
    """Anything with `__len__` and `__getitem__`, such as a list or a torch Dataset."""

    has_header = False

    def __init__(self, container: Any) -> None:
        self.container = container
        self.length = len(container)

    def __len__(self) -> int:
        return self.length

    def items(self, rows: Rows) -> list[Batch]:
        if getattr(self.container, "__getitems__", None) and len(rows):
            items = list(self.container.__getitems__(rows.tolist()))
            if len(items) != len(rows):
                raise ValueError(
                    f"__getitems__ must return a list with one item for each index; it returned "
                    f"{len(items)} for {len(rows)}."
                )
            return items
        return [self._item(row) for row in rows.tolist()]

    def _item(self, row: int) -> Any:
        try:
            return self.container[row]
        except Exception as error:
            error.add_note(f"Raised by item {row} of {self!r}.")
            raise

    def read(self, rows: Rows) -> Batch:
        spec, _, empty = self._survey
        if not len(rows):
            return empty
        batch = _collate(self.items(rows), spec)
        check_batch(spec, batch, _REMEDY)
        return batch

    @cached_property
    def _survey(self) -> tuple[Spec, int, Batch]:
        """The spec, the mean size of an item in bytes, and an empty batch."""
        count = 1000 if isinstance(self.container, list) else _SAMPLE
        sample = self.items(spread(len(self), count))
        # All of a list is at hand, so its spec need not rest on a sample.
        spec = _infer(self.container if isinstance(self.container, list) else sample)
        item_bytes = -(-sum(map(nbytes, sample)) // max(1, len(sample)))
        return spec, item_bytes, take(_collate(sample[:1], spec), np.arange(0))

    @property
    def spec(self) -> Spec:
        return self._survey[0]

    @property
    def layout(self) -> Layout:
        in_memory = isinstance(self.container, list | range)
        return Layout(self._survey[1], len(self), by_item=not in_memory)

    @property
    def identity(self) -> Hashable:
        return id(self.container)

    def __repr__(self) -> str:
        return f"{type(self.container).__name__}({len(self)})"


def _are_like(record: Batch, items: Sequence[Any]) -> bool:
    if isinstance(record, dict):
        return all(isinstance(item, dict) and item.keys() == record.keys() for item in items)
    return all(isinstance(item, tuple | list) and len(item) == len(record) for item in items)


def _infer(items: Sequence[Any]) -> Spec:
    """The spec of batches of these items: stacked where they can be, and a list otherwise."""
    if not items:
        return list_field(items)
    first = items[0]
    if is_record(first) and first and _are_like(first, items):
        return rebuild(first, [_infer([item[key] for item in items]) for key in keys(first)])
    found: list[Field] = []
    for start in range(0, len(items), 256):  # in pieces, so that a long list is never copied whole
        stacked = _stack(items[start : start + 256])
        if isinstance(stacked, list):
            return list_field(items)
        found.append(spec_of(stacked))
    if len({(field.container, field.shape) for field in found}) > 1:
        return list_field(items)
    if found[0].container is np.ndarray:
        return Field(np.ndarray, np.result_type(*{field.dtype for field in found}), found[0].shape)
    return found[0]


def _stack(items: Sequence[Any]) -> Any:
    """Stack the items into one array if they have one shape, or else return them as a list."""
    first = items[0]
    if isinstance(first, _NUMBER | list | np.ndarray):
        try:
            stacked = np.array(items)
        except ValueError:  # ragged
            return list(items)
        plain = stacked.dtype.kind in "biufcMm" or isinstance(first, np.ndarray)
        return stacked if plain else list(items)
    if all(map(is_tensor, items)) and all(item.shape == first.shape for item in items):
        return sys.modules["torch"].stack(list(items))
    if all(map(is_sparse, items)):
        rows = [item.reshape(1, -1) if item.ndim == 1 else item for item in items]
        if all(row.shape == (1, first.shape[-1]) for row in rows):
            return sys.modules["scipy.sparse"].vstack(rows, format="csr")
    return list(items)


def _collate(items: Sequence[Any], spec: Spec) -> Batch:
    """Collate items into a batch. A mismatch with `spec` is left for `check_batch` to report."""
    if is_record(spec):
        if not _are_like(spec, items):
            return list(items)
        fields = [_collate([item[key] for item in items], spec[key]) for key in keys(spec)]
        return rebuild(spec, fields)
    if spec.container is list:
        return list(items)
    batch = _stack(items)
    widens = isinstance(batch, np.ndarray) and spec.container is np.ndarray
    if widens and np.can_cast(batch.dtype, spec.dtype):  # ints in a list with floats
        return batch.astype(spec.dtype, copy=False)
    return batch
