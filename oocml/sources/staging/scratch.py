"""Folders for temporary files, which are cleared even after their process was killed."""

from __future__ import annotations

import atexit
import errno
import hashlib
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

# A lock tells nothing of a process on another host that shares the disk.
_PREFIX = f"oocml-{hashlib.sha256(platform.node().encode()).hexdigest()[:8]}-"
_NAME = re.compile(rf"{_PREFIX}\w+|\..*\.{_PREFIX}\w+\.part")
_locks: dict[Path, BaseFileLock] = {}  # of the folders that this process uses
_lasting: dict[tuple[int, Path], Path] = {}  # the folder of a process in each scratch


def check_folder(name: str, folder: str | os.PathLike[str]) -> Path:
    if not Path(folder).expanduser().is_dir():
        raise NotADirectoryError(f"{name} must be a folder; create {os.fspath(folder)!r}.")
    return Path(folder).expanduser().absolute()


def choose(scratch: Path | None) -> Path:
    """The folder that was asked for, if this machine has it; otherwise the system's."""
    if scratch is not None and scratch.is_dir():
        return scratch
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


def flush_to_disk(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def temporary_folder(parent: Path, *, part_of: str | None = None) -> Iterator[Path]:
    """A folder for the length of a block, which only its owner can enter.

    One for an unfinished file is hidden, and is named after the file that it is `part_of`.
    """
    prefix, suffix = (_PREFIX, "") if part_of is None else (f".{part_of[:50]}.{_PREFIX}", ".part")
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
    """The lock goes last, so that a sweep still finds the rest if this is killed."""
    with suppress(OSError):
        for entry in set(folder.iterdir()) - {folder / "lock"}:
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()
    shutil.rmtree(folder, ignore_errors=True)


def sweep(scratch: Path) -> None:
    """Remove the folders whose process is gone: the system has freed their locks."""
    for folder in scratch.absolute().glob(f"*{_PREFIX}*"):
        if _NAME.fullmatch(folder.name) and folder not in _locks:
            with suppress(OSError, NotImplementedError):
                # FileLock would create a lock that is not there.
                if not folder.is_symlink() and (folder / "lock").exists():
                    with FileLock(folder / "lock", timeout=0):
                        _delete(folder)
