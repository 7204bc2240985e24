"""Folders for temporary files, which are cleared even after their process was killed."""

from __future__ import annotations

import atexit
import errno
import hashlib
import os
import platform
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

# A lock tells nothing of a process on another host that shares the disk.
_PREFIX = f"oocml-{hashlib.sha256(platform.node().encode()).hexdigest()[:8]}-"
_own: dict[tuple[int, Path], tuple[Path, BaseFileLock]] = {}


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


def new_folder(scratch: Path) -> Path:
    """An empty folder that lasts no longer than this process."""
    key = os.getpid(), scratch
    if key not in _own or not _own[key][0].is_dir():
        sweep(scratch)
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=scratch))
        lock = FileLock(folder / "new", timeout=0, thread_local=False)
        with suppress(OSError, NotImplementedError):  # without locks, nothing is swept
            lock.acquire()
            (folder / "new").rename(folder / "lock")  # only now can a sweep find it
        _own[key] = folder, lock
        atexit.register(remove, folder, os.getpid(), lock)
    return Path(tempfile.mkdtemp(dir=_own[key][0]))


def remove(folder: Path, owner: int, lock: BaseFileLock | None = None) -> None:
    if os.getpid() == owner:  # a fork inherits its parent's finalizers
        if lock is not None:
            lock.release()
        shutil.rmtree(folder, ignore_errors=True)


def sweep(scratch: Path) -> None:
    """Remove the folders whose process is gone: the system has freed their locks."""
    own = {folder for folder, _ in list(_own.values())}
    for folder in set(scratch.glob(f"{_PREFIX}*")) - own:
        with suppress(OSError, NotImplementedError):
            if (folder / "lock").exists():  # or FileLock would create it
                with FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder)
