"""Values that are needed later, kept on disk instead of in memory."""

from __future__ import annotations

import errno
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oocml.sizes import format_bytes
from oocml.sources.staging import scratch

_KEPT_BYTES = 64 << 10


def scratch_folder(asked: str | os.PathLike[str] | None) -> Path:
    return scratch.choose(None if asked is None else Path(asked).expanduser())


def check_scratch(asked: str | os.PathLike[str] | None, needed: int, purpose: str) -> None:
    """Raise now if so many bytes could not be written later."""
    folder = scratch_folder(asked)
    with naming_scratch(folder), tempfile.TemporaryFile(dir=folder):
        if needed > (free := scratch.free_bytes(folder)):
            reason = f"{purpose} take {format_bytes(needed)}, and {format_bytes(free)} are free"
            raise OSError(errno.ENOSPC, reason)


def check_spill(asked: str | os.PathLike[str] | None, sizes: Sequence[int], purpose: str) -> None:
    """The same, for spills of these sizes that live at once."""
    if needed := sum(size for size in sizes if size > _KEPT_BYTES):
        check_scratch(asked, needed, purpose)


@contextmanager
def naming_scratch(folder: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Temporary files cannot be written to {folder}: {error.strerror}. Make room there, or "
            "give the loader another folder with scratch=.",
        ) from error


class _ScratchFile:
    """A file without a name, which the system removes however the process ends."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        with naming_scratch(folder):
            self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.lock = threading.Lock()
        weakref.finalize(self, self.file.close)

    def write(self, data: bytes) -> slice:
        with self.lock, naming_scratch(self.folder):
            start = self.file.seek(0, os.SEEK_END)
            self.file.write(data)
            self.file.flush()
        return slice(start, start + len(data))

    def read(self, place: slice) -> bytes:
        with self.lock:
            self.file.seek(place.start)
            return self.file.read(place.stop - place.start)


# One file for all spills that live at once: a search has more of them than it may open files.
_shared: weakref.WeakValueDictionary[str, _ScratchFile] = weakref.WeakValueDictionary()


class Spill:
    """A list to append to, of which only the first few kilobytes stay in memory."""

    def __init__(
        self, folder: str | os.PathLike[str] | None, kept_bytes: int = _KEPT_BYTES
    ) -> None:
        self.folder, self.kept_bytes = folder, kept_bytes
        self.entries: list[bytes | slice] = []
        self.size = 0
        self.file: _ScratchFile | None = None

    def append(self, value: Any) -> None:
        self._append_pickled(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def _append_pickled(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > self.kept_bytes and self.file is None:
            folder = os.fspath(scratch_folder(self.folder))
            self.file = _shared[folder] = _shared.get(folder) or _ScratchFile(folder)
        self.entries.append(data if self.file is None else self.file.write(data))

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
