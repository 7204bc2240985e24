"""Where files are looked for: this machine's disk, unless a URL names another."""

from __future__ import annotations

import glob
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from oocml.sources.filesystem.files import DataFile, LocalFile, digest

T = TypeVar("T")

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


class Disk(ABC):
    """A file system. Its paths are absolute, and have forward slashes."""

    is_local = False

    @abstractmethod
    def file(self, path: str) -> DataFile: ...

    @abstractmethod
    def kind(self, path: str) -> str | None:
        """Return "file" or "directory", or None if nothing is at the path."""

    @abstractmethod
    def walk(self, path: str, enters: Callable[[str], bool] = bool) -> dict[str, DataFile]:
        """List the files under a folder by relative path, skipping names that `enters` rejects."""

    @abstractmethod
    def glob(self, pattern: str) -> dict[str, DataFile | None]:
        """The paths that match, each with its file unless it is a folder."""

    @abstractmethod
    def zarr_arguments(self, path: str) -> dict[str, Any]: ...

    def is_zarr(self, path: str) -> bool:
        return any(self.kind(f"{path}/{marker}") for marker in ZARR_MARKERS)

    def show(self, path: str) -> str:
        return path

    def with_retries(self, call: Callable[[], T], path: str) -> T:
        """Return the result of `call`, and retry it after a transient error."""
        return call()


class LocalDisk(Disk):
    is_local = True

    def file(self, path: str) -> DataFile:
        return LocalFile.at(path)

    def kind(self, path: str) -> str | None:
        return "directory" if Path(path).is_dir() else "file" if Path(path).exists() else None

    def walk(self, path: str, enters: Callable[[str], bool] = bool) -> dict[str, DataFile]:
        def fail(error: OSError) -> None:  # otherwise an unreadable folder would seem empty
            raise error

        found: dict[str, DataFile] = {}
        for folder, inner, names in os.walk(path, onerror=fail, followlinks=True):
            inner[:] = filter(enters, inner)
            for name in filter(enters, names):
                file = Path(folder, name)
                found[file.relative_to(path).as_posix()] = LocalFile.at(file)
        return found

    def glob(self, pattern: str) -> dict[str, DataFile | None]:
        paths = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207
        return {path.as_posix(): None if path.is_dir() else LocalFile.at(path) for path in paths}

    def zarr_arguments(self, path: str) -> dict[str, Any]:
        return {"store": Path(path)}


@dataclass(frozen=True)
class Folder(DataFile):
    """One version of all the files in a folder."""

    disk: Disk = field(compare=False)
    path: str = field(repr=False)
    size: int
    version: str
    finer_version: str = field(compare=False)

    @classmethod
    def at(cls, disk: Disk, path: str) -> Folder:
        files = [file for _, file in sorted(disk.walk(path).items())]
        versions = digest([file.origin for file in files]), digest([file.stamp for file in files])
        return cls(disk, path, sum(file.size for file in files), *versions)

    def open(self) -> BinaryIO:
        raise IsADirectoryError(f"{self} is a folder.")

    def now(self) -> Folder:
        return Folder.at(self.disk, self.path)

    @property
    def is_local(self) -> bool:
        return self.disk.is_local

    @property
    def origin(self) -> dict[str, Any]:
        return {"path": str(self), "size": self.size, "version": self.version}

    @property
    def stamp(self) -> Hashable:
        return self.finer_version

    def __str__(self) -> str:
        return self.disk.show(self.path)
