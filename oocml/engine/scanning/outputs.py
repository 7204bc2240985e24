"""Keeping the output of steps for later passes over the same rows: in memory, or in scratch.

Only output that would be the same to the last bit is kept, so the choice may depend on timing.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from oocml.engine.batch import FoldBatch
from oocml.engine.dataset import Dataset
from oocml.engine.learner import Sharing, Step
from oocml.engine.storage.row_store import RowStore, form_of
from oocml.sources.items import Items
from oocml.sources.row_size import bytes_per_row
from oocml.sources.staging import scratch
from oocml.splitting.rowsets import RowSet
from oocml.views.mapped import Mapped

Key: TypeAlias = tuple[RowSet, tuple[Step, ...]]

_SECONDS_A_BYTE = 5e-10  # the cost of reading output back from scratch
_SECONDS_A_SHUFFLED_ROW = 1e-6
_MOST_HELD_BYTES = 8 << 30  # so that 32 bits number the entries of sparse rows
_MOST_SHUFFLED_BYTES = 2 << 30  # rows in random order must stay in the system's page cache


class Recording:
    """Takes one pass's output of some steps. It gives up on whatever it cannot keep."""

    def __init__(self, cache: OutputCache, rows: RowSet, *, is_shuffled: bool) -> None:
        self.cache, self.rows, self.is_shuffled = cache, rows, is_shuffled
        self.store: RowStore | None = None
        self.size, self.has_begun = 0.0, False

    def add(self, output: FoldBatch, seconds: float) -> None:
        form = form_of(output.features)
        try:
            with self.cache.lock:
                if not self.has_begun and form:
                    self._begin(form, output, seconds)
                self.has_begun = True
            if (store := self.store) is not None and form == store.form:
                store.add(output.rows, output.X)
                self.size = max(self.size, store.nbytes)  # the first rows may be short ones
                if not store.folder and self.cache.used(in_scratch=False) > self.cache.max_bytes:
                    self.store = None
        except OSError:
            self.store = None

    def _begin(self, form: tuple[object, ...], output: FoldBatch, seconds: float) -> None:
        row_bytes, cache = bytes_per_row(output.X), self.cache
        self.size = 8 * self.rows.n + (row_bytes + 4) * self.rows.size
        cost = _SECONDS_A_BYTE * row_bytes + _SECONDS_A_SHUFFLED_ROW * self.is_shuffled
        if cache.used(in_scratch=False) + self.size <= cache.max_bytes:
            self.store = RowStore(self.rows.n, form, None)
        elif seconds / len(output.rows) > cost and (folder := self._folder_with_room()):
            self.store = RowStore(self.rows.n, form, folder)

    def _folder_with_room(self) -> Path | None:
        folder = scratch.scratch_folder(self.cache.scratch)
        room = scratch.free_bytes(folder) / 2
        room = min(room, _MOST_SHUFFLED_BYTES) if self.is_shuffled else room
        return folder if self.cache.used(in_scratch=True) + self.size <= room else None


class OutputCache:
    def __init__(self, data: Dataset, max_bytes: int) -> None:
        # The user's code may give other values in each pass, as an augmentation does.
        runs_code = any(isinstance(node, Mapped | Items) for node in data.field("X").walk())
        self.is_on = not (runs_code or data.loader.collate_fn)
        self.max_bytes = min(max_bytes, _MOST_HELD_BYTES)
        self.scratch = data.loader.scratch
        self.lock = threading.Lock()
        self._recordings: dict[Key, Recording] = {}

    def used(self, *, in_scratch: bool) -> float:
        held = ((each.size, each.store) for each in self._recordings.values())
        return sum(size for size, store in held if store and bool(store.folder) == in_scratch)

    def keep_for(self, wanted: Iterable[Key]) -> None:
        """Between passes, free incomplete recordings and those that no waiting reader needs."""
        needed, chosen_from = set[Key | None](), set[tuple[Step, ...]]()
        for rows, steps in wanted:
            keys = [(rows, steps[:length]) for length in range(len(steps), 0, -1)]
            needed.add(next((key for key in keys if self.find(key)), None))
            choices = (n for n, step in enumerate(steps) if step.sharing is Sharing.STATISTICS)
            chosen_from.update(steps[:n] for n in choices)
        # While one choice of columns is scored on other rows, the next has yet to ask for its own.
        needed |= {key for key in self._recordings if key[1] in chosen_from and self.find(key)}
        self._recordings = {key: each for key, each in self._recordings.items() if key in needed}

    def find(self, key: Key) -> RowStore | None:
        store = self._recordings[key].store if key in self._recordings else None
        return store if store and store.n_rows == key[0].size else None

    def record(self, key: Key, *, is_shuffled: bool) -> Recording | None:
        if not self.is_on or key in self._recordings:
            return None
        self._recordings[key] = Recording(self, key[0], is_shuffled=is_shuffled)
        return self._recordings[key]
