"""All temporary files and folders. None outlasts its process for long, even if that is killed.

A file has no name, so the system removes it. A folder holds a lock, and `sweep` removes those
whose lock is free.
"""

from __future__ import annotations

import atexit
import errno
import hashlib
import mmap
import os
import platform
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from filelock import BaseFileLock, FileLock
from numpy.typing import DTypeLike, NDArray

from oocml.sizes import format_bytes
from oocml.sources.filesystem.spans import as_bytes

Scratch: TypeAlias = str | os.PathLike[str] | None  # as the user gave it

# Names include the host, since a lock says nothing of a process on another host.
_PREFIX = f"oocml-{hashlib.sha256(platform.node().encode()).hexdigest()[:8]}-"
_NAME = re.compile(rf"{_PREFIX}\w+|\..*\.{_PREFIX}\w+\.part")
_locks: dict[Path, BaseFileLock] = {}  # the locks of the folders that this process uses
_lasting: dict[tuple[int, Path], Path] = {}  # each process's folder, by process id and scratch


def check_scratch(asked: Scratch) -> Path | None:
    """The absolute path of the folder that the user has named, if any."""
    if asked is None:
        return None
    if not Path(asked).expanduser().is_dir():
        raise NotADirectoryError(f"scratch must be a folder; create {os.fspath(asked)!r}.")
    return Path(asked).expanduser().absolute()


def scratch_folder(asked: Scratch) -> Path:
    """The folder that was asked for, if this machine has it; otherwise the system's."""
    if asked is not None and (folder := Path(asked).expanduser()).is_dir():
        return folder
    default, on_disk = Path(tempfile.gettempdir()), Path("/var/tmp")
    if "TMPDIR" not in os.environ and _is_memory(default) and os.access(on_disk, os.W_OK):
        return on_disk
    return default


def _is_memory(folder: Path) -> bool:
    mounts = Path("/proc/mounts")
    return mounts.exists() and f" {folder} tmpfs " in mounts.read_text(errors="replace")


def free_bytes(scratch: Path) -> int:
    sweep(scratch)
    return shutil.disk_usage(scratch).free


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def guarded(folder: Path, option: str = "scratch") -> Iterator[None]:
    """Reword errors from writing, to name the folder and the option that chooses another."""
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Temporary files cannot be written to {folder}: {error.strerror or error}. Make room "
            f"there, or name another folder with {option}=.",
        ) from error


def check_room(folder: Path, needed: int, contents: str, option: str = "scratch") -> None:
    """Raise now if `needed` bytes could not be written to the folder later."""
    with guarded(folder, option), unnamed_file(folder):
        if needed > (free := free_bytes(folder)):
            sizes = f"about {format_bytes(needed)}, but it has {format_bytes(free)} free"
            raise OSError(errno.ENOSPC, f"{contents} take {sizes}")


def check_file(folder: Path, size: int, contents: str) -> None:
    """Raise now if one file of this size could not be written, as under a quota or a limit."""
    with guarded(folder), unnamed_file(folder) as file:
        try:
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            needs = f"{contents} needs a file of up to {format_bytes(size)} ({error.strerror})"
            raise OSError(error.errno, needs) from error


def unnamed_file(folder: Path) -> BinaryIO:
    return tempfile.TemporaryFile(dir=folder)


class ScratchFile:
    """Bytes that threads may append to. They stay in memory until they exceed `held_bytes`."""

    def __init__(self, scratch: Scratch, held_bytes: float = 0) -> None:
        self.scratch, self.held_bytes, self.nbytes = scratch, held_bytes, 0
        self._held = bytearray()
        self._file: BinaryIO | None = None
        self._lock = threading.Lock()

    def append(self, data: bytes | memoryview) -> slice:
        """Append the data, and return the slice with which `read` gives it back."""
        with self._lock:
            place = slice(self.nbytes, self.nbytes + len(data))
            if place.stop <= self.held_bytes:
                self._held += data
            else:
                self._write(data)
            self.nbytes = place.stop
        return place

    def _write(self, data: bytes | memoryview) -> None:
        if self._file is None:
            self._folder = scratch_folder(self.scratch)
        with guarded(self._folder):
            if self._file is None:
                self._file = unnamed_file(self._folder)
                weakref.finalize(self, self._file.close)
                self._file.write(self._held)
                self._held = bytearray()
            self._file.seek(self.nbytes)
            self._file.write(data)
            self._file.flush()

    def append_array(self, array: NDArray[Any], dtype: DTypeLike | None = None) -> None:
        self.append(as_bytes(np.ascontiguousarray(array, dtype)))

    def read(self, place: slice) -> bytes:
        with self._lock:
            if self._file is None:
                return bytes(self._held[place])
            self._file.seek(place.start)
            return self._file.read(place.stop - place.start)

    def as_array(self, dtype: DTypeLike) -> NDArray[Any]:
        """View the contents as an array. Each call maps the file anew, so no page stays loaded."""
        data = self._held if self._file is None else mmap.mmap(self._file.fileno(), 0)
        return np.frombuffer(data, dtype)


def flush_to_disk(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def temporary_folder(parent: Path, *, version_of: str | None = None) -> Iterator[Path]:
    """Make a private folder that is removed at the end of the `with` block.

    With `version_of`, it is a hidden folder for an unfinished version of the file of that name.
    """
    prefix, suffix = (
        (_PREFIX, "") if version_of is None else (f".{version_of[:50]}.{_PREFIX}", ".part")
    )
    folder, owner = _locked_folder(parent, prefix, suffix), os.getpid()
    try:
        yield folder
    finally:
        remove(folder, owner)


def new_folder(scratch: Path) -> Path:
    """An empty folder that lasts no longer than this process. All of these share one lock."""
    key = os.getpid(), scratch
    if key not in _lasting or not _lasting[key].is_dir():
        _lasting[key] = _locked_folder(scratch, _PREFIX)
        atexit.register(remove, _lasting[key], os.getpid())
    return Path(tempfile.mkdtemp(dir=_lasting[key]))


def _locked_folder(parent: Path, prefix: str, suffix: str = "") -> Path:
    sweep(parent)
    folder = Path(tempfile.mkdtemp(suffix, prefix, parent.absolute()))
    _locks[folder] = lock = FileLock(folder / "new", timeout=0, thread_local=False)
    with suppress(OSError, NotImplementedError):  # without locks, nothing is swept
        lock.acquire()
        (folder / "new").rename(folder / "lock")  # only now can a sweep find it
    return folder


def remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a fork inherits its parent's finalizers
        if lock := _locks.pop(folder, None):
            lock.release()
        _delete(folder)


def _delete(folder: Path) -> None:
    """Delete a folder, its lock last, so that a sweep finds the rest if this process is killed."""
    with suppress(OSError):
        for entry in set(folder.iterdir()) - {folder / "lock"}:
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()
    shutil.rmtree(folder, ignore_errors=True)


def sweep(scratch: Path, *, versions_of: str | None = None) -> None:
    """Remove the folders whose process is gone: the system has freed their locks.

    The only writer of a file may name it in `versions_of`. Its unfinished versions are then removed
    whichever host left them.
    """
    for unfinished in scratch.glob(f".{versions_of}.*.part") if versions_of else ():
        (shutil.rmtree if unfinished.is_dir() else os.remove)(unfinished)
    for folder in scratch.absolute().glob(f"*{_PREFIX}*"):
        if _NAME.fullmatch(folder.name) and folder not in _locks:
            with suppress(OSError, NotImplementedError):
                # FileLock would create a lock that is not there.
                if not folder.is_symlink() and (folder / "lock").exists():
                    with FileLock(folder / "lock", timeout=0):
                        _delete(folder)
