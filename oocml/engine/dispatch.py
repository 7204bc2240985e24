"""Serving a pass on the workers of a joblib back end, such as Dask's or loky's.

The readers of a pass are dealt out in groups. Each group shares one scan on its worker and comes
back changed. A task holds all that it needs, so a back end can repeat it if its worker dies.
"""

from __future__ import annotations

import io
import os
import platform
import threading
import traceback
import uuid
import warnings
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from oocml.engine import snapshots
from oocml.engine.dataset import Dataset
from oocml.engine.learner import Reader, Shared, Stage, Step
from oocml.engine.progress import Progress
from oocml.engine.scan import Scan
from oocml.loading.plan import Plan
from oocml.pickling import WorkerTraceback, pickled_error
from oocml.splitting.rowsets import RowSet

_IDLE_SECONDS = 120


def workers_asked_for(n_jobs: int | None) -> int:
    """The workers of the back end that the caller has configured; 0 if there is none."""
    backend, configured = get_active_backend(prefer="threads")
    if getattr(backend, "uses_threads", False):
        return 0
    return int(backend.effective_n_jobs(n_jobs if n_jobs not in (None, -1) else configured or -1))


class DispatchedScan(Scan):
    def __init__(
        self, data: Dataset, plan: Plan, *, n_workers: int, n_threads: int, progress: Progress
    ) -> None:
        super().__init__(data, plan, n_threads=n_threads, progress=progress)
        self.n_workers, self.name = n_workers, uuid.uuid4().hex
        self.backend = get_active_backend()[0]

    def serve(self, readers: Sequence[Reader], at_rest: Any = lambda: None) -> None:
        request = readers[0].asked
        if request.stage is Stage.PEEK or any(reader.stays_here for reader in readers):
            super().serve(readers, at_rest)
            return
        groups = _deal(readers, self.n_workers)
        self.begin_pass(request, f" on {len(groups)} workers")
        shared: list[list[Any]] = [[] for _ in groups]
        tasks = [
            delayed(_serve)(self.name, *self._pack(*each))
            for each in zip(groups, shared, strict=True)
        ]
        try:
            replies = Parallel(
                max(2, self.n_workers), self.backend, batch_size=1, pre_dispatch="all"
            )(tasks)
        except _Failure as failure:
            raise cloudpickle.loads(failure.args[0]) from WorkerTraceback(failure.args[1])
        own_passes = 0
        for group, known, reply in zip(groups, shared, replies, strict=True):
            own_passes += _take_back(group, known, reply)
        if request.stage is Stage.PULL:
            self.passes += own_passes - 1
        self.progress.reach(self.data.n)

    def _pack(self, group: Sequence[Reader], shared: list[Any]) -> tuple[bytes, bytes]:
        snapshots.dump(group, packed := io.BytesIO(), shared, adding=(RowSet, Shared))
        return cloudpickle.dumps((self.data, self.plan, shared)), packed.getvalue()


def _deal(readers: Sequence[Reader], n_workers: int) -> list[list[Reader]]:
    """Equal groups, in which readers of the same rows and steps stay together where they can."""
    alike: dict[Any, dict[Any, list[Reader]]] = {}
    for reader in readers:
        alike.setdefault(reader.asked.rows, {}).setdefault(reader.asked.steps, []).append(reader)
    ordered = [reader for fold in alike.values() for each in fold.values() for reader in each]
    places = np.array_split(np.arange(len(ordered)), min(n_workers, len(ordered)))
    return [[ordered[place] for place in group] for group in places]


def _take_back(group: Sequence[Reader], shared: list[Any], reply: bytes) -> int:
    """Give the readers their new state; return the passes that they took."""
    served, seconds, caught, passes = snapshots.load(io.BytesIO(reply), shared)
    for reader, changed in zip(group, served, strict=True):
        reader.follow(changed)
    for step, spent in zip(_steps(shared), seconds, strict=True):
        step.seconds += spent
    for warning in caught:
        warnings.warn(warning, stacklevel=2)
    return int(passes)


def _steps(shared: Sequence[Any]) -> list[Step]:
    return [each for each in shared if isinstance(each, Step)]


class _Failure(Exception):
    """Carries an error home, whatever its class: joblib loses those that do not unpickle."""


# On a worker: each run's staged copies, kept from one pass to the next until it seems over.
_copies: dict[str, tuple[set[Any], threading.Timer]] = {}


def _keep(run: str, copies: set[Any]) -> None:
    if run in _copies:
        _copies[run][1].cancel()
    if copies:
        timer = threading.Timer(_IDLE_SECONDS, _copies.pop, (run, None))
        timer.daemon, _copies[run] = True, (copies, timer)
        timer.start()


def _serve(run: str, setting: bytes, packed: bytes) -> bytes:
    try:
        return _serve_group(run, setting, packed)
    except Exception as error:
        failure = _Failure(pickled_error(_naming_worker(error)), traceback.format_exc())
    raise failure  # outside the handler, so that the error is not sent along as its context


def _naming_worker(error: Exception) -> Exception:
    worker = f"process {os.getpid()} on {platform.node()}"
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(
            f"Every worker must see the data at the same path, but the worker {worker} does not: "
            f"{error} Put the data on a shared disk, or open it by URL."
        )
    error.add_note(f"Raised in the worker {worker}.")
    return error


def _serve_group(run: str, setting: bytes, packed: bytes) -> bytes:
    with warnings.catch_warnings(record=True) as caught:
        data, plan, shared = cloudpickle.loads(setting)
        readers = snapshots.load(io.BytesIO(packed), shared)
        for step in _steps(shared):
            step.seconds = 0.0
        scan = Scan(data, plan, n_threads=1, progress=Progress(False))
        scan.outputs.is_on = False  # it would not outlast this pass
        scan.copies |= _copies.get(run, (set(),))[0]
        with scan.single_threaded():
            scan.serve(readers)
        _keep(run, scan.copies)
    seconds = [step.seconds for step in _steps(shared)]
    snapshots.dump(
        (readers, seconds, [w.message for w in caught], scan.passes), reply := io.BytesIO(), shared
    )
    return reply.getvalue()
