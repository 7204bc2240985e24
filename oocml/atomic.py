"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oocml.sources.staging import scratch


@contextmanager
def written_atomically(path: Path, mode: int | None = None) -> Iterator[Path]:
    """A temporary path to write to, which replaces `path` if the block ends without an error.

    Unless it is given a `mode`, the file has the permissions of the one that it replaces.

    >>> with written_atomically(Path("a.txt")) as temporary:
    ...     _ = temporary.write_text("whole")
    >>> Path("a.txt").read_text()
    'whole'
    """
    path = path.resolve()  # replace the target of a link, not the link
    with scratch.temporary_folder(path.parent, version_of=path.name) as folder:
        yield (temporary := folder / "file")
        scratch.flush_to_disk(temporary)
        if mode is not None:
            temporary.chmod(mode)
        elif path.exists():
            if hasattr(os, "chown"):
                with suppress(OSError):  # only its members may give a file to a group
                    os.chown(temporary, -1, path.stat().st_gid)
            shutil.copymode(path, temporary)
        temporary.replace(path)


def check_writable(path: Path, purpose: str) -> None:
    """Raise now if the file cannot be written, or is read-only, which a rename would ignore."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{purpose} needs the folder {path.parent} to exist. Create it.")
    if path.is_dir():
        raise IsADirectoryError(
            f"{purpose} writes a file, but {path} is a folder. Name a new file."
        )
    for place in (path, path.resolve().parent):
        if place.exists() and not os.access(place, os.W_OK):
            raise PermissionError(
                f"{purpose} cannot write to {place}, which is read-only. Name another place, or "
                "change its permissions."
            )
