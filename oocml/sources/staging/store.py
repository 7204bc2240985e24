"""Decoding stored rows once, into a copy in scratch.

A copy changes how fast rows arrive, never which: sources, plans and batches do not depend on it.
"""

from __future__ import annotations

import os
import threading
import time
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from oocml.sources.batches import Rows
from oocml.sources.filesystem.files import DataFile
from oocml.sources.staging import scratch
from oocml.sources.staging.cache import CacheEntry, key_of
from oocml.sources.staging.copies import Copy, OwnCopy
from oocml.sources.threads import in_threads

T = TypeVar("T")

_SLIGHT_BYTES = 16 << 20  # decoding this much needlessly is not worth a copy
_SLOW_CHECK_SECONDS = 0.05


class _Process:
    """The copies that this process owns, so that equal sources share one."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        self.lock = threading.Lock()
        self.copies: weakref.WeakValueDictionary[str, OwnCopy] = weakref.WeakValueDictionary()
        # A worker unpickles a source for each task, so its copy must outlast the source.
        self.for_later_tasks: list[OwnCopy] = []


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Process.__init__(_process))


class Store(ABC):
    """Rows that are decoded in *units*, each of which can be kept in a copy."""

    files: Sequence[DataFile] = ()  # empty for a user's own array, which may change between runs
    scratch: Path | None = None
    cache: Path | None = None

    _wanted = False  # whether a copy was asked for, here or in the process that pickled this
    _held: OwnCopy | None = None
    _lent: Copy | None = None
    _home: str | None = None  # the process that opened the files
    _wasted_rows = 0
    _next_check = 0.0

    @property
    @abstractmethod
    def units(self) -> Rows:
        """The first row of each unit, followed by the total number of rows."""

    @property
    @abstractmethod
    def copy_bytes(self) -> int:
        """The approximate size of a whole copy."""

    @property
    @abstractmethod
    def reading(self) -> Any:
        """What is read from the files and how, as plain values."""

    @property
    def copy_files(self) -> Sequence[str]:
        return ("rows",)

    @property
    def prefers_copy(self) -> bool:
        """Whether even one pass is quicker through a copy."""
        return not all(file.is_local for file in self.files)

    @abstractmethod
    def decode(self, unit: int, copy: OwnCopy) -> Iterator[None]:
        """Write a unit to the copy. Yield every few megabytes, so that the caller can stop it."""

    def check_unchanged(self) -> None:
        for file in self.files:
            file.check_unchanged()

    def check_now_and_then(self) -> None:
        """Check that the files are unchanged, but less often if they are many or far away."""
        began = time.monotonic()
        if began >= self._next_check:
            self.check_unchanged()
            took = time.monotonic() - began
            self._next_check = began + 20 * took if took > _SLOW_CHECK_SECONDS else 0

    @cached_property
    def _key(self) -> str:
        return key_of(self.files, self.reading) if self.files else uuid.uuid4().hex

    @property
    def all_units(self) -> Rows:
        return np.arange(len(self.units) - 1)

    def units_of(self, rows: Rows) -> Rows:
        """The units that hold some of these increasing rows."""
        return np.flatnonzero(np.diff(np.searchsorted(rows, self.units)))

    def _own(self) -> OwnCopy | None:
        copy = _process.copies.get(self._key)
        if copy is not None and self.files:
            self._held = copy
        return copy

    def copy_with(self, units: Rows) -> Copy | None:
        """A copy that already holds these units."""
        if self._lent is None and self.cache and CacheEntry(self.cache, self._key).is_whole():
            self._lent = Copy(CacheEntry(self.cache, self._key).path)
        copies = (self._own(), self._lent)
        return next((copy for copy in copies if copy and not len(copy.lacks(units))), None)

    def fetch(self, rows: Rows, copied: Callable[[Copy], T], direct: Callable[[], T]) -> T:
        """Read increasing rows from a copy if one exists or is wanted, or else from the files."""
        units = self.units_of(rows)
        copy = self.copy_with(units)
        if copy is None and (self._own() or (self._wanted and self.begin(self.all_units))):
            copy = self.fill(units)
        if copy is None:
            return direct()
        try:
            batch = copied(copy)
        except FileNotFoundError:  # removed by its owner, or by whatever cleans the disk
            self._drop(copy)
            return direct()
        self.check_now_and_then()
        return batch

    def note_waste(self, n_rows: int) -> None:
        """Count rows decoded only to reach others. Once they add up to a pass, ask for a copy."""
        self._wasted_rows += n_rows
        share = self._wasted_rows / max(1, self.units[-1])
        if self.files and share > 1 and share * self.copy_bytes > _SLIGHT_BYTES:
            self._wanted, self._wasted_rows = True, 0

    def _bytes_of(self, units: Rows) -> int:
        return int(self.copy_bytes * (np.diff(self.units)[units].sum() / max(1, self.units[-1])))

    @property
    def folder(self) -> Path:
        return scratch.scratch_folder(self.cache or self.scratch)

    def begin(self, units: Rows, *, required: bool = False) -> OwnCopy | None:
        """Start a copy for these units. Unless required, it may take only half the free disk."""
        folder = self.folder
        with _process.lock:
            copy = self._own()
            needed = self._bytes_of(copy.lacks(units) if copy else units)
            if needed > scratch.free_bytes(folder) // 2:
                _process.for_later_tasks.clear()
                self._wanted = False
                if required:
                    scratch.check_room(folder, needed, f"the rows of {self!r}", self._option)
                elif needed > scratch.free_bytes(folder) // 2:
                    return copy
            if copy is None:
                copy = _process.copies[self._key] = OwnCopy(
                    folder, self.copy_files, len(self.units) - 1
                )
                if self.files and self._home not in (None, _process.name):
                    _process.for_later_tasks.append(copy)
        self._wanted = bool(self.files)
        return self._own()

    @property
    def _option(self) -> str:
        return "cache" if self.cache else "scratch"

    def fill(self, units: Rows, *, required: bool = False) -> Copy | None:
        """Decode what the copy lacks of these units, on every core."""
        copy = self._own()
        if copy is None:
            return None
        stop = threading.Event()

        def decode(unit: int) -> None:
            if not any(stop.is_set() for _ in self.decode(unit, copy)):
                copy.mark(unit)

        with copy.filling:
            try:
                list(in_threads(decode, copy.lacks(units).tolist(), stop))
            except OSError as error:
                is_full = scratch.is_full(error)
                if not is_full and not str(error.filename).startswith(str(copy.path)):
                    raise
                self._drop(copy)
                self._wanted = self._wanted and not is_full
                if required and is_full:
                    with scratch.guarded(self.folder, self._option):
                        raise
                return None
        if self.cache and self.cache.is_dir() and not len(copy.lacks(self.all_units)):
            return self._move_to_cache(copy, CacheEntry(self.cache, self._key))
        return copy

    def _move_to_cache(self, copy: OwnCopy, entry: CacheEntry) -> Copy:
        with copy.filling:
            if copy.path.is_relative_to(entry.cache) and copy.path.exists():
                entry.adopt(copy.path)
        if not entry.is_whole():
            return copy
        self._drop(copy)
        self._lent = Copy(entry.path)
        return self._lent

    def forget_unless(self, held: Container[Copy]) -> None:
        if not self.files and (copy := self._own()) and copy not in held:
            self._drop(copy)

    def _drop(self, copy: Copy) -> None:
        if copy is self._lent:
            self._lent = None
        else:
            self._held = None
            _process.copies.pop(self._key, None)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the path of the copy. A process that cannot see it makes its own."""
        own = self._own()
        transient = ("_held", "_wasted_rows", "_next_check", "units")
        state = {name: value for name, value in vars(self).items() if name not in transient}
        state["_home"] = self._home or _process.name
        if own is not None:
            state["_lent"] = Copy(own.path)
        return state
