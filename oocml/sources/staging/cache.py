"""What `cache=` keeps from one run for the next."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oocml.sources.filesystem.files import DataFile, digest
from oocml.sources.staging.copies import VERSION
from oocml.sources.staging.scratch import flush_to_disk


def key_of(files: Sequence[DataFile], reading: Any) -> str:
    """The cache key: digests of the files' paths, of their versions, and of what is read."""
    versions = [VERSION, [(file.origin, file.stamp) for file in files]]
    return "-".join(map(digest, [list(map(str, files)), versions, reading]))


@dataclass(frozen=True)
class CacheEntry:
    """A folder in the cache. It appears whole or not at all, and never changes."""

    cache: Path
    key: str

    @property
    def path(self) -> Path:
        return self.cache / f"oocml-cache-{self.key}"

    def is_whole(self) -> bool:
        try:
            sizes = json.loads((self.path / "sizes.json").read_text())
            return all((self.path / name).stat().st_size == size for name, size in sizes.items())
        except (OSError, ValueError):
            return False

    def adopt(self, folder: Path) -> None:
        """Move a finished folder here, in place of the entries for other versions of the files."""
        sizes = {file.name: file.stat().st_size for file in folder.iterdir()}
        (folder / "sizes.json").write_text(json.dumps(sizes))
        for file in folder.iterdir():
            flush_to_disk(file)
        files, version, _ = self.key.split("-")
        for other in self.cache.glob(f"oocml-cache-{files}-*"):
            if version not in other.name or (other == self.path and not self.is_whole()):
                shutil.rmtree(other, ignore_errors=True)
        with suppress(OSError):  # another process was first
            folder.rename(self.path)
