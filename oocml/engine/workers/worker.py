"""What a worker does: one shard of a pass for accumulators, or a pass for a group of readers.

A task's arguments hold all that it needs, so a back end can repeat it anywhere. They are three
lists of objects, each of which may refer to those before it: the run's data and folds, the fitted
steps, and the readers of the pass. A worker unpickles each only if it differs from its last task's.
"""

from __future__ import annotations

import io
import os
import platform
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sklearn

from oocml.engine.dataset import Dataset
from oocml.engine.learner import Reader, Step
from oocml.engine.progress import Progress
from oocml.engine.resuming import snapshots
from oocml.engine.scanning.scan import Scan
from oocml.engine.statistic import Accumulator
from oocml.loading.plan import Plan
from oocml.pickling import pickled_error
from oocml.warning_filters import caught_warnings

_IDLE_SECONDS = 120
_MOST_STARTING = 0.1  # the largest share of a pass's time that restarting after pauses may take


class Setting(NamedTuple):
    data: Dataset
    plan: Plan
    config: dict[str, Any]  # scikit-learn's configuration
    filters: Sequence[Any]  # the caller's warning filters, if any of them raises


class Assignment(NamedTuple):
    names: Sequence[str]  # identify the three lists of objects
    shard: int | None = None
    pause_after: float | None = None  # seconds


class Reply(NamedTuple):
    results: list[Any]  # for each reader: its `ShardResult`, or itself as it now is
    step_seconds: list[float]
    warnings: list[Warning]
    passes: int
    is_paused: bool


class ShardResult(NamedTuple):
    statistic: Any
    n_rows: int
    seconds: float
    error: Exception | None


class WorkerFailure(Exception):
    """Carries any error back as bytes, since back ends lose errors that do not unpickle."""


def steps_in(shared: Sequence[Any]) -> list[Step]:
    return [each for each in shared if isinstance(each, Step)]


@dataclass
class _Kept:
    """What one thread of a worker keeps between tasks, until it has been idle for a while."""

    names: list[str] = field(default_factory=list)
    lists: list[list[Any]] = field(default_factory=list)
    scan: Scan | None = None
    timer: threading.Timer | None = None

    def load(self, names: Sequence[str], pickles: Sequence[Any]) -> Scan:
        if self.scan is not None and self.names == list(names):
            return self.scan
        lists: list[list[Any]] = []
        for number, pickled in enumerate(pickles):
            if self.names[: number + 1] == list(names[: number + 1]):
                lists.append(self.lists[number])
            else:
                known = [each for earlier in lists for each in earlier]
                lists.append(snapshots.load(io.BytesIO(pickled), known))
        setting: Setting = lists[0][0]
        scan = Scan(setting.data, setting.plan, n_threads=1, progress=Progress(False))
        scan.outputs.is_on = False  # it keeps whole sets of rows, of which a worker sees a part
        if self.scan is not None and self.scan.data is scan.data:
            scan.copies = self.scan.copies
        self.names, self.lists, self.scan = list(names), lists, scan
        return scan


_kept: dict[int, _Kept] = {}


@contextmanager
def _keeping() -> Iterator[_Kept]:
    thread = threading.get_ident()
    kept = _kept.pop(thread, None) or _Kept()
    if kept.timer:
        kept.timer.cancel()
    yield kept  # after an error nothing is kept
    kept.timer, _kept[thread] = threading.Timer(_IDLE_SECONDS, _kept.pop, (thread, None)), kept
    kept.timer.daemon = True
    kept.timer.start()


def serve_task(assignment: Assignment, *pickles: Any) -> bytes:
    try:
        with _keeping() as kept, caught_warnings() as caught:
            return _serve(assignment, kept.load(assignment.names, pickles), kept.lists, caught)
    except Exception as error:
        failure = WorkerFailure(pickled_error(_naming_worker(error)), traceback.format_exc())
    raise failure  # outside the handler, so that the error is not sent along as its context


def _serve(
    assignment: Assignment, scan: Scan, lists: list[list[Any]], caught: list[Warning]
) -> bytes:
    setting, (shared, pickled) = lists[0][0], lists[-1]
    warnings.filters[:0] = setting.filters  # type: ignore[index]
    readers = snapshots.load(io.BytesIO(pickled), shared)
    for step in steps_in(shared):
        step.seconds = 0.0
    scan.shard, scan.passes, is_paused = assignment.shard, 0, False
    with sklearn.config_context(**setting.config), scan.single_threaded():
        if assignment.shard is None:
            is_paused = not _serve_group(scan, readers, assignment.pause_after)
        else:
            readers = _summarize_shard(scan, readers)
    distinct = {(type(each), str(each)): each for each in caught}
    seconds = [step.seconds for step in steps_in(shared)]
    reply = Reply(readers, seconds, list(distinct.values()), scan.passes, is_paused)
    snapshots.dump(reply, file := io.BytesIO(), shared)
    return file.getvalue()


def _summarize_shard(scan: Scan, accumulators: Sequence[Accumulator[Any]]) -> list[ShardResult]:
    scan.feed(accumulators)
    return [
        ShardResult(each.statistic if each.seen else None, each.seen, each.seconds, each.error)
        for each in accumulators
    ]


class _Pause(Exception):
    pass


def _serve_group(scan: Scan, readers: Sequence[Reader], pause_after: float | None) -> bool:
    """Serve a pass and return whether it ended. If not, a later task resumes the readers."""
    with suppress(_Pause):
        if pause_after is None:
            scan.serve(readers)
        else:
            scan.serve(readers, _pausing(pause_after))
        return True
    return False


def _pausing(seconds: float) -> Callable[[], None]:
    began, due = time.monotonic(), None

    def between_buffers() -> None:
        nonlocal due
        now = time.monotonic()
        if due is None:  # finding its place in the pass again may have taken long
            due = began + (seconds and max(seconds, (now - began) / _MOST_STARTING))
        elif now >= due:
            raise _Pause

    return between_buffers


def _naming_worker(error: Exception) -> Exception:
    worker = f"process {os.getpid()} on {platform.node()}"
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(
            f"Every worker must see the data at the same path, but the worker {worker} does not: "
            f"{error} Put the data on a shared disk, or open it by URL."
        )
    error.add_note(f"Raised in the worker {worker}.")
    return error
