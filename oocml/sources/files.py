"""A data file, and the guard that it stays as it was when opened."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class DataFile:
    path: Path  # absolute, so that it means the same in any process
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> DataFile:
        absolute = Path(path).expanduser().absolute()
        try:
            status = absolute.stat()
        except FileNotFoundError:
            raise FileNotFoundError(
                f"There is no file {os.fspath(path)!r} (looked for {absolute}). "
                "Check the path and the working directory."
            ) from None
        return cls(absolute, status.st_size, status.st_mtime_ns)

    @property
    def origin(self) -> dict[str, Any]:
        return {"path": str(self.path), "size": self.size, "modified_ns": self.modified_ns}

    def check_unchanged(self) -> None:
        if DataFile.at(self.path) != self:
            raise OSError(
                f"A file must not change while it is in use, but {self.path} was changed or "
                "truncated after it was opened. Let its writer finish, then open it again."
            )

    def check_holds(self, needed: int) -> None:
        if self.size < needed:
            raise OSError(
                f"{self.path} is truncated: its header describes {needed:,} bytes but it has "
                f"{self.size:,}. Copy or write the file again."
            )
