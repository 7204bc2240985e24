"""A folder that holds a run's latest state.

It has one file, `state`, which is replaced whole at each save:

1. a line of JSON with the format's version, the learners' layout and a fingerprint of the run;
2. a line of JSON with the scores that are finished;
3. a pickle of the user's own objects that are finished, such as a refitted model;
4. a pickle of the learners, in which oocml's classes are named by tags.

If the last cannot be used, the run goes on from what is finished.
"""

from __future__ import annotations

import json
import os
import pickle
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol, Self

from filelock import FileLock, Timeout

from oocml.atomic import written_atomically
from oocml.engine.resuming import snapshots
from oocml.sources.staging.scratch import sweep

VERSION = 3
LAYOUT = 5  # raise it when a learner's attributes change, so that unfinished fits start again
INTERVAL_SECONDS = 60.0
_MODE = 0o600  # learners hold rows, such as samples, which others may have no right to read
_MOST_SAVING = 0.1  # the largest share of a pass's time that saving may take


class Resumable(Protocol):
    def results(self) -> tuple[Any, Any]:
        """The finished results, as a pair of plain values and objects."""

    def restore(self, scores: Any, objects: Any) -> None: ...


class Checkpoint:
    version = VERSION  # the version of the saved file

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.path = self.folder / "state"
        self.saved: dict[str, Any] | None = None  # the fingerprint of the saved run
        self._due = 0.0

    def __enter__(self) -> Self:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self._lock = FileLock(self.folder / "lock", timeout=0)
        try:
            self._lock.acquire()
        except Timeout:
            raise RuntimeError(
                f"Two runs cannot share a checkpoint, and {self.folder} is in use. Wait for the "
                "other run, or name another folder."
            ) from None
        try:
            sweep(self.folder, versions_of=self.path.name)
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
        if version not in range(1, VERSION + 1):
            raise ValueError(
                f"This release reads checkpoints up to version {VERSION}; {self.path} has "
                f"version {version!r}. Upgrade oocml, or name another folder."
            )
        self.version, self.layout = version, header.get("layout")
        return fingerprint

    def resume(
        self,
        learner: Resumable,
        fingerprint_of: Callable[[int], Mapping[str, Any]],
        known: list[Any],
        read_version_1: Callable[[IO[bytes]], tuple[Any, Any]] | None = None,
    ) -> Any:
        """The saved learner, or else this one with what was finished. `known` is never saved."""
        by_version = {n: json.loads(json.dumps(fingerprint_of(n))) for n in {self.version, VERSION}}
        self.fingerprint, self.known = by_version[VERSION], known
        self._due = time.monotonic() + INTERVAL_SECONDS
        if self.saved is None:
            return learner
        changed = [
            _describe(name, self.saved.get(name), value)
            for name, value in by_version[self.version].items()
            if self.saved.get(name) != value
        ]
        changed += sorted(self.saved.keys() - by_version[self.version].keys())
        if changed:
            raise ValueError(
                f"A checkpoint resumes only the run that wrote it, but these differ from the one "
                f"in {self.folder}: {'; '.join(changed)}. Nothing was overwritten. Change them "
                "back, or name another folder."
            )
        with self.path.open("rb") as file:
            file.readline()
            try:
                if read_version_1 and self.version == 1:
                    finished = read_version_1(file)
                else:
                    finished = json.loads(file.readline()), snapshots.load(file, [])
                    with suppress(KeyError):  # a saved class no longer exists
                        if self.layout == LAYOUT:
                            return snapshots.load(file, known)
            except (EOFError, json.JSONDecodeError, pickle.UnpicklingError) as error:
                raise OSError(
                    f"{self.path} is truncated or corrupt. Remove it to start again."
                ) from error
        learner.restore(*finished)
        return learner

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, learner: Any) -> None:
        began, (scores, objects) = time.monotonic(), learner.results()
        header = {"oocml checkpoint": VERSION, "layout": LAYOUT, "fingerprint": self.fingerprint}
        try:
            with written_atomically(self.path, _MODE) as partial, partial.open("wb") as file:
                file.write(f"{json.dumps(header)}\n{json.dumps(scores)}\n".encode())
                snapshots.dump(objects, file, [], by_name=True)
                snapshots.dump(learner, file, self.known, by_name=True, tagged=True)
        except OSError as error:
            raise OSError(
                error.errno,
                f"The checkpoint in {self.folder} could not be saved: {error.strerror}. The one "
                "before it is intact. Free some space, and run the same call again",
            ) from error
        now = time.monotonic()
        self._due = now + (INTERVAL_SECONDS and max(INTERVAL_SECONDS, (now - began) / _MOST_SAVING))


def _describe(name: str, before: Any, now: Any) -> str:
    is_digest = isinstance(now, str) and now.startswith("sha256:")
    return name if is_digest else f"{name} (was {before!r:.200}, is now {now!r:.200})"
