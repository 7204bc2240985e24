"""A data file, and the guard that it stays as it was when opened."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO


class DataFile(ABC):
    """One version of a file. Its `str` says where it is, and holds no credential."""

    size: int

    @abstractmethod
    def open(self) -> BinaryIO:
        """Open the file as an unbuffered, seekable stream."""

    @abstractmethod
    def now(self) -> DataFile:
        """The current version of the file at this path."""

    @property
    @abstractmethod
    def origin(self) -> dict[str, Any]: ...

    @property
    def is_local(self) -> bool:
        return False

    @property
    def stamp(self) -> Hashable:
        """A finer mark of the version than `origin`, which also changes with a move or a chmod."""
        return None

    @property
    def identity(self) -> Hashable:
        """A value that is equal for all versions of one file, and differs between files."""
        return str(self)

    @property
    def name(self) -> str:
        return Path(str(self)).name

    def start(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    @contextmanager
    def guarded(self, *corruption: type[Exception], place: str = "") -> Iterator[None]:
        """Guard a read: if the file has changed, report that in place of any other error.

        `corruption` lists the errors that a library raises for a damaged file.
        """
        try:
            yield
        except Exception as error:
            if not isinstance(error, ConnectionError):
                self.check_unchanged()
            if isinstance(error, corruption) and is_fault_of_file(error):
                raise self.corrupt(error, place) from error
            raise
        self.check_unchanged()

    def check_unchanged(self) -> None:
        if self.now().origin != self.origin:
            raise changed(self)

    def check_holds(self, needed: int) -> None:
        if self.size < needed:
            raise OSError(
                f"{self} is truncated: its header describes {needed:,} bytes but it has "
                f"{self.size:,}. Copy or write the file again."
            )

    def corrupt(self, cause: object, place: str = "") -> OSError:
        return OSError(
            f"{self} is truncated or corrupt{place and ' '}{place} ({str(cause).strip()}). Copy or "
            "write the file again."
        )


def is_fault_of_file(error: Exception) -> bool:
    """Whether a library's error may mean corruption, rather than trouble with the system."""
    if re.search(r"alloc of size \d{14}", str(error)):  # Arrow has trusted a damaged length
        return True
    of_system = ConnectionError | FileNotFoundError | PermissionError | MemoryError
    is_explained = any(words in str(error) for words in ("write the file again", "was changed"))
    has_code = getattr(error, "errno", None) not in (
        None,
        errno.EINVAL,
    )  # a seek out of range gives EINVAL
    return not (has_code or isinstance(error, of_system) or is_explained)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:20]


def changed(what: object) -> OSError:
    return OSError(
        f"A file must not change while it is in use, but {what} was changed or truncated after it "
        "was opened. Let its writer finish, then open it again."
    )


@dataclass(frozen=True)
class LocalFile(DataFile):
    path: Path  # absolute, so that it means the same in any process
    size: int
    modified_ns: int
    created_ns: int = field(compare=False)
    is_local = True

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> LocalFile:
        absolute = Path(path).expanduser().absolute()
        try:
            status = absolute.stat()
        except FileNotFoundError:
            raise FileNotFoundError(
                f"There is no file {os.fspath(path)!r} (looked for {absolute}). "
                "Check the path and the working directory."
            ) from None
        return cls(absolute, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def open(self) -> BinaryIO:
        return self.path.open("rb", buffering=0)

    def now(self) -> LocalFile:
        return LocalFile.at(self.path)

    @property
    def origin(self) -> dict[str, Any]:
        return {"path": str(self.path), "size": self.size, "modified_ns": self.modified_ns}

    @property
    def stamp(self) -> Hashable:
        return self.created_ns

    def __str__(self) -> str:
        return str(self.path)
