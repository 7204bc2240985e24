"""Deciding, before a pass, which sources to decode once and keep."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, Protocol

import numpy as np

from oocml.loading.plan import Plan
from oocml.sources.base import Mask, Source, blocks
from oocml.sources.batches import Rows
from oocml.sources.staging.copies import Copy
from oocml.sources.staging.scratch import Scratch, check_scratch
from oocml.sources.staging.store import Store

_BRIEF_BYTES = 64 << 20  # a worker thread cannot be interrupted, so it decodes no more at once


class ReadSettings(Protocol):
    """The options of a loader that staging follows."""

    scratch: Scratch
    num_workers: int
    worker_kind: Literal["thread", "process"]


def use_scratch(source: Source, scratch: Scratch) -> None:
    if folder := check_scratch(scratch):
        for store in source.stores():
            store.scratch = folder


def stage(
    loader: ReadSettings,
    source: Source,
    plan: Plan,
    held: set[Copy],
    *,
    shuffled: bool,
    again: bool,
    only: Iterable[Rows] | None = None,
) -> None:
    """Begin the copies that a pass needs, or that will repay their cost.

    A store whose chunks are too large for a `shuffled` pass must have one. If the rows will be read
    `again`, any store of files gets one as long as there is room. The copy of a user's own array,
    which they may change, serves only the run that has it in `held`. A worker stages `only` the
    rows of its shard.
    """
    use_scratch(source, loader.scratch)
    block_rows = plan.copied_block_rows if shuffled else None
    in_processes = loader.worker_kind == "process" and loader.num_workers > 0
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
    """The units of each store that hold the needed rows, so a slice stages little of a file."""
    used: dict[Store, Mask] = {store: np.zeros(len(store.all_units), bool) for store in stores}
    for rows in needed if stores else ():
        for leaf, stored in source.stored_rows(rows):
            if (store := leaf.store) is not None and store in used:
                used[store][store.units_of(np.sort(stored, kind="stable"))] = True
    return {store: np.flatnonzero(flags) for store, flags in used.items()}
