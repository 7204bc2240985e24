"""A folder that holds a run's latest state.

It has one file, `state`: a line of JSON with the format's version and a fingerprint of the run,
then a pickle of the learner. A new one is written beside it and renamed over it.
"""

from __future__ import annotations

import json
import os
import pickle
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, Self

from filelock import FileLock, Timeout

from oocml.engine import snapshots

VERSION = 1
INTERVAL_SECONDS = 60.0
_MOST_SAVING = 0.1  # of the time within a pass


class Checkpoint:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.path = self.folder / "state"
        self.saved: dict[str, Any] | None = None  # the fingerprint of what is there
        self._due = 0.0

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.folder / "lock", timeout=0)
        try:
            self._lock.acquire()
        except Timeout:
            raise RuntimeError(
                f"Two runs cannot share a checkpoint, and {self.folder} is in use. Wait for the "
                "other run, or name another folder."
            ) from None
        try:
            if self.path.exists():
                with self.path.open("rb") as file:
                    self.saved = self._read_header(file)
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _read_header(self, file: IO[bytes]) -> dict[str, Any]:
        try:
            header = json.loads(file.readline(1 << 24))
            version, fingerprint = header["oocml checkpoint"], dict(header["fingerprint"])
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"{self.path} is not an oocml checkpoint. Name another folder, or remove that file."
            ) from None
        if version != VERSION:
            raise ValueError(
                f"This release reads checkpoints of version {VERSION}; {self.path} has version "
                f"{version!r}. Upgrade oocml, or name another folder."
            )
        return fingerprint

    def resume(self, learner: Any, fingerprint: Mapping[str, Any], known: list[Any]) -> Any:
        """The saved learner, or this one if there is none. `known` is never saved."""
        self.fingerprint, self.known = json.loads(json.dumps(fingerprint)), known
        self._due = time.monotonic() + INTERVAL_SECONDS
        if self.saved is None:
            return learner
        changed = [
            _describe(name, self.saved.get(name), value)
            for name, value in self.fingerprint.items()
            if self.saved.get(name) != value
        ]
        if changed:
            raise ValueError(
                f"A checkpoint resumes only the run that wrote it, but these differ from the one "
                f"in {self.folder}: {'; '.join(changed)}. Nothing was overwritten. Change them "
                "back, or name another folder."
            )
        with self.path.open("rb") as file:
            file.readline()
            try:
                return snapshots.load(file, known)
            except (EOFError, pickle.UnpicklingError) as error:
                raise OSError(
                    f"{self.path} is truncated or corrupt. Remove it to start again."
                ) from error

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, learner: Any) -> None:
        began, partial = time.monotonic(), self.path.with_suffix(".partial")
        header = {"oocml checkpoint": VERSION, "fingerprint": self.fingerprint}
        try:
            with partial.open("wb") as file:
                file.write(json.dumps(header).encode() + b"\n")
                snapshots.dump(learner, file, self.known, by_name=True)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        except OSError as error:
            raise OSError(
                error.errno,
                f"The checkpoint in {self.folder} could not be saved: {error.strerror}. The one "
                "before it is intact. Free some space, and run the same call again",
            ) from error
        finally:
            partial.unlink(missing_ok=True)
        now = time.monotonic()
        self._due = now + (INTERVAL_SECONDS and max(INTERVAL_SECONDS, (now - began) / _MOST_SAVING))


def _describe(name: str, before: Any, now: Any) -> str:
    is_digest = isinstance(now, str) and now.startswith("sha256:")
    return name if is_digest else f"{name} (was {before!r:.200}, is now {now!r:.200})"
