"""Deciding, before a pass, which sources to decode once and keep."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

import numpy as np

from oocml.sources.base import Mask, Source, blocks
from oocml.sources.batches import Rows
from oocml.sources.staging.copies import Copy
from oocml.sources.staging.scratch import check_folder
from oocml.sources.staging.store import Store

_BRIEF_BYTES = 64 << 20  # a reader thread cannot be interrupted, so it decodes no more at once


def use_scratch(source: Source, scratch: str | os.PathLike[str] | None) -> None:
    if scratch is not None:
        folder = check_folder("scratch", scratch)
        for node in source.walk():
            if node.store is not None:
                node.store.scratch = folder


def stage(
    source: Source,
    held: set[Copy],
    *,
    block_rows: int | None,
    again: bool,
    in_processes: bool,
    only: Iterable[Rows] | None = None,
) -> None:
    """Begin the copies that a pass needs, or that will repay their cost.

    A store whose chunks are larger than `block_rows` must have one. If the rows will be read
    `again`, any store of files gets one as long as there is room. The copy of a user's own array,
    which they may change, serves only the run that has it in `held`. A worker stages `only` the
    rows of its shard.
    """
    chosen: dict[Store, bool] = {}
    for leaf in source.walk():
        if (store := leaf.store) is not None:
            store.check_unchanged()
            store.forget_unless(held)
            required = block_rows is not None and leaf.layout.chunk_rows > block_rows
            if required or store.cache or (store.files and (again or store.prefers_copy)):
                chosen[store] = required or bool(store.cache)
    lacking = [store for store in chosen if store.copy_with(store.all_units) is None]
    needed = blocks(len(source)) if only is None else only
    for store, units in _units_behind(source, needed, lacking).items():
        units = store.all_units if store.cache and only is None else units
        if store.copy_with(units) is None and (copy := store.begin(units, required=chosen[store])):
            held.add(copy)
            is_brief = store.copy_bytes <= _BRIEF_BYTES * len(store.all_units)
            if chosen[store] or in_processes or not is_brief:
                store.fill(units, required=chosen[store])


def _units_behind(source: Source, needed: Iterable[Rows], stores: list[Store]) -> dict[Store, Rows]:
    """The units that hold these rows: a slice of a large file needs few of them."""
    used: dict[Store, Mask] = {store: np.zeros(len(store.all_units), bool) for store in stores}
    for rows in needed if stores else ():
        for store, stored in _stored_rows(source, rows):
            if store in used:
                used[store][store.units_of(np.sort(stored, kind="stable"))] = True
    return {store: np.flatnonzero(flags) for store, flags in used.items()}


def _stored_rows(source: Source, rows: Rows) -> Iterator[tuple[Store, Rows]]:
    if source.store is not None:
        yield source.store, rows
    for link in source.behind(rows):
        yield from _stored_rows(link.source, link.rows)
