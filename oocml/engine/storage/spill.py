"""Values that are needed later, kept on disk instead of in memory."""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from oocml.sources.staging.scratch import Scratch, ScratchFile, check_room, scratch_folder

_KEPT_BYTES = 64 << 10


# One file for all spills that live at once: a search has more of them than it may open files.
_shared: weakref.WeakValueDictionary[Path, ScratchFile] = weakref.WeakValueDictionary()


def check_spill(scratch: Scratch, sizes: Sequence[int], contents: str) -> None:
    """Raise now if spills of these sizes, which live at once, could not be written later."""
    if needed := sum(size for size in sizes if size > _KEPT_BYTES):
        check_room(scratch_folder(scratch), needed, contents)


class Spill:
    """A list to append to, of which only the first few kilobytes stay in memory."""

    def __init__(self, folder: Scratch, kept_bytes: int = _KEPT_BYTES) -> None:
        self.folder, self.kept_bytes = folder, kept_bytes
        self.entries: list[bytes | slice] = []
        self.size = 0
        self.file: ScratchFile | None = None

    def append(self, value: Any) -> None:
        self._append_pickled(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def _append_pickled(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > self.kept_bytes and self.file is None:
            folder = scratch_folder(self.folder)
            self.file = _shared[folder] = _shared.get(folder) or ScratchFile(folder)
        self.entries.append(data if self.file is None else self.file.append(data))

    def extend(self, values: Iterable[Any]) -> None:
        for value in values:
            self.append(value)

    def join(self, other: Spill) -> None:
        """Append another's values. Those that lie in the same file are not copied."""
        self.file = self.file or other.file
        for entry in other.entries:
            if isinstance(entry, slice) and other.file is self.file:
                self.entries.append(entry)
            else:
                self._append_pickled(other._pickled(entry))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spill, (self.folder, self.kept_bytes), None, iter(self)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, number: int) -> Any:
        return pickle.loads(self._pickled(self.entries[number]))

    def _pickled(self, entry: bytes | slice) -> bytes:
        if isinstance(entry, bytes):
            return entry
        assert self.file is not None
        return self.file.read(entry)

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))
