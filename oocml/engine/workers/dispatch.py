"""Serving passes on the workers of a joblib back end, such as Dask's or loky's.

Statistics are dealt out by shards of rows, and merged here in the order of a local run. Readers
that take their batches one after another are dealt out in groups, each with a pass of its own.
"""

from __future__ import annotations

import io
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import numpy as np
import sklearn

from oocml.engine.dataset import Dataset
from oocml.engine.learner import Learner, Reader, Shared, Stage, Step
from oocml.engine.progress import Progress
from oocml.engine.resuming import checkpoints, snapshots
from oocml.engine.resuming.checkpoints import Checkpoint
from oocml.engine.scanning.errors import attempt, record_failure
from oocml.engine.scanning.scan import Scan, end_pass
from oocml.engine.statistic import Accumulator
from oocml.engine.workers.backends import Workers
from oocml.engine.workers.worker import (
    Assignment,
    Reply,
    Setting,
    WorkerFailure,
    serve_task,
    steps_in,
)
from oocml.loading.plan import Plan
from oocml.pickling import WorkerTraceback
from oocml.splitting.rowsets import RowSet

_Reader = TypeVar("_Reader", bound=Reader)


@dataclass(frozen=True)
class _Sent:
    """Objects that a worker fetches once, however many of its tasks use them."""

    objects: list[Any]
    name: str
    argument: Any

    def has(self, objects: Iterable[Any]) -> bool:
        return set(map(id, objects)) <= set(map(id, self.objects))


class DispatchedScan(Scan):
    """A scan on workers. They get `row_sets` once, since most passes will ask for those."""

    def __init__(
        self,
        data: Dataset,
        plan: Plan,
        workers: Workers,
        row_sets: Sequence[RowSet],
        *,
        n_threads: int,
        progress: Progress,
    ) -> None:
        super().__init__(data, plan, n_threads=n_threads, progress=progress)
        self.workers, self.row_sets = workers, row_sets
        self.pause_after: float | None = None
        self._setting: _Sent | None = None
        self._steps: list[_Sent] = []  # the steps that were sent for this pass
        self._last_steps: list[_Sent] = []

    def run(self, learner: Learner, checkpoint: Checkpoint | None = None) -> None:
        self.pause_after = checkpoints.INTERVAL_SECONDS if checkpoint else None
        with ExitStack() as stack:
            stack.callback(self.workers.cancel)
            stack.enter_context(self.workers.waiting())
            super().run(learner, checkpoint)

    def serve(
        self, readers: Sequence[Reader], between_buffers: Callable[[], None] = lambda: None
    ) -> None:
        request = readers[0].asked
        if request.stage is Stage.PEEK:
            super().serve(readers, between_buffers)
            return
        self.workers.refresh()
        self._last_steps, self._steps = self._steps, []
        if request.stage is Stage.PULL or any("X" in r.asked.fields_to_read for r in readers):
            self.begin_pass(request, f" on {self.workers.count} workers")
        is_in_order = request.stage in (Stage.STATISTICS, Stage.SCORING)
        accumulators = [r for r in readers if isinstance(r, Accumulator) and is_in_order]
        others = [r for r in readers if not (isinstance(r, Accumulator) and is_in_order)]
        if accumulators:
            self._serve_shards(accumulators, between_buffers)
        own_passes = self._serve_groups(others, between_buffers) if others else 0
        end_pass(accumulators)
        if request.stage is Stage.PULL:
            self.passes += own_passes - 1
        self.progress.reach(self.progress.total)

    def _serve_shards(
        self, readers: Sequence[Accumulator[Any]], between_buffers: Callable[[], None]
    ) -> None:
        workers = self.workers
        n_shards = self.plan.n_shards(in_view_order=self.keeps_view_order(readers[0].asked))
        # Where the shards are fewer than the workers, the readers are divided as well.
        groups = _deal(readers, -(-workers.count // n_shards))
        submits = [self._prepare([each.blank() for each in group]) for group in groups]
        running: deque[tuple[int, list[Accumulator[Any]], Callable[[], Reply]]] = deque()

        def merge_next() -> None:
            shard, group, reply = running.popleft()
            for reader, result in zip(group, reply().results, strict=True):
                if reader.needs_rows and shard >= reader.next_shard:
                    reader.seconds += result.seconds
                    if result.error is not None:
                        record_failure([reader], result.error)
                    elif result.n_rows:
                        attempt([reader], partial(reader.merge_shard, shard, *result[:2]))
            self.progress.reach(self.data.n * (shard + 1) // n_shards)
            between_buffers()

        for shard in range(min(reader.next_shard for reader in readers), n_shards):
            for number, (group, submit) in enumerate(zip(groups, submits, strict=True)):
                if len(running) == workers.tasks_ahead * workers.count:
                    merge_next()
                if any(reader.needs_rows for reader in group):
                    running.append((shard, group, submit(shard + number * n_shards, shard=shard)))
        while running:
            merge_next()

    def _serve_groups(self, readers: Sequence[Reader], between_buffers: Callable[[], None]) -> int:
        """Give each worker a group of readers, and return how many passes the groups took."""
        groups, passes = _deal(readers, self.workers.count), 0
        running = deque(
            (place, group, self._prepare(group)(place, pause_after=self.pause_after))
            for place, group in enumerate(groups)
        )
        while running:
            place, group, result = running.popleft()
            reply, seen = result(), [reader.seen for reader in group]
            for reader, served in zip(group, reply.results, strict=True):
                reader.follow(served)
            passes += reply.passes
            self.show_count(readers)
            if reply.is_paused and (left := [r for r in group if r.request is not None]):
                has_pulled = left[0].asked.stage is Stage.PULL  # each pull finishes something
                has_moved = has_pulled or seen != [reader.seen for reader in group]
                pause = self.pause_after if has_moved else None
                running.append((place, left, self._prepare(left)(place, pause_after=pause)))
            between_buffers()
        return passes

    def _prepare(self, readers: Sequence[Reader]) -> Callable[..., Callable[[], Reply]]:
        """Send what these readers need. Returns a function that submits a task for them."""
        # A statistic's arguments are known here, so they need not come back with it.
        makers = [reader.make for reader in readers if isinstance(reader, Accumulator)]
        shared = [a for m in makers for a in m.args if hasattr(a, "__dict__") and not callable(a)]
        # Classes must not come back either, since cloudpickle would replace a script's methods.
        snapshots.dump(readers, file := io.BytesIO(), shared, adding=(RowSet, Shared, type))
        setting = self._setting = self._setting or self._send_setting()
        lasting = [o for o in shared if isinstance(o, RowSet | Step) and not setting.has([o])]
        steps = next((each for each in self._steps + self._last_steps if each.has(lasting)), None)
        steps = steps or self._send(lasting, setting.objects)
        self._steps += [] if any(each is steps for each in self._steps) else [steps]
        own = self._send([shared, file.getvalue()], setting.objects + steps.objects)
        names, arguments = zip(*((s.name, s.argument) for s in (setting, steps, own)), strict=True)

        def submit(place: int, **options: Any) -> Callable[[], Reply]:
            result = self.workers.submit(
                place, serve_task, [Assignment(names, **options), *arguments]
            )
            return partial(_receive, result, shared, arguments)

        return submit

    def _send_setting(self) -> _Sent:
        filters = warnings.filters if any(each[0] == "error" for each in warnings.filters) else ()
        setting = Setting(self.data, self.plan, sklearn.get_config(), list(filters))
        return self._send([setting, *self.row_sets], [])

    def _send(self, objects: list[Any], known: list[Any]) -> _Sent:
        snapshots.dump(objects, file := io.BytesIO(), known)
        return _Sent(objects, uuid.uuid4().hex, self.workers.send(file.getvalue()))


def _receive(result: Callable[[], bytes], shared: list[Any], _arguments: Any) -> Reply:
    """Load a task's reply. `_arguments` is passed only to keep it alive as long as the task."""
    try:
        reply: Reply = snapshots.load(io.BytesIO(result()), shared)
    except WorkerFailure as failure:
        raise cloudpickle.loads(failure.args[0]) from WorkerTraceback(failure.args[1])
    for step, spent in zip(steps_in(shared), reply.step_seconds, strict=True):
        step.seconds += spent
    for warning in reply.warnings:
        warnings.warn(warning, stacklevel=2)
    return reply


def _deal(readers: Sequence[_Reader], n_groups: int) -> list[list[_Reader]]:
    """Equal groups, in which readers of the same rows and steps stay together where they can.

    Statistics that take a batch in one call are never parted, since it decides their rounding.
    """
    alike: dict[Hashable, dict[Hashable, dict[Hashable, list[_Reader]]]] = {}
    for reader in readers:
        key = reader.statistic.group() if isinstance(reader, Accumulator) else None
        after_steps = alike.setdefault(reader.asked.rows, {}).setdefault(reader.asked.steps, {})
        after_steps.setdefault(reader if key is None else key, []).append(reader)
    units = [unit for fold in alike.values() for each in fold.values() for unit in each.values()]
    places = np.array_split(np.arange(len(units)), min(n_groups, len(units)))
    return [[reader for place in group for reader in units[place]] for group in places]
