"""The shared scan: each pass reads a block once, for every reader that needs its rows."""

from __future__ import annotations

import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from joblib import parallel_config
from threadpoolctl import ThreadpoolController

from oocml.engine.checkpoints import Checkpoint
from oocml.engine.dataset import Dataset
from oocml.engine.learner import FoldBatch, Learner, Reader, Request, Stage
from oocml.engine.memory import WorkingMemory
from oocml.engine.progress import Progress
from oocml.engine.stream import Stream
from oocml.engine.threads import Crew, Job, single_threaded_libraries
from oocml.loading.plan import AIM_BLOCKS, LEAST_BLOCKS, Load, Plan
from oocml.loading.prefetch import prefetch
from oocml.sources.base import is_read_error
from oocml.sources.batches import Batch
from oocml.sources.staging.copies import Copy
from oocml.splitting.rowsets import RowSet

_MOST_BLOCKS = 4096


def plan_for(data: Dataset, training: Sequence[RowSet]) -> Plan:
    """The read plan for models that train on these sets of rows at once."""
    budget = replace(data.loader._budget(data.whole), n_streams=len(training))
    budget.check()
    # A fold that trains on a small part of the data still needs enough blocks of its own.
    smallest = min(rows.size for rows in training) / data.n
    n_blocks = min(max(AIM_BLOCKS, int(1.25 * LEAST_BLOCKS / smallest)), _MOST_BLOCKS)
    return Plan(data.whole, budget, n_blocks, int(1.1 * LEAST_BLOCKS / smallest))


def warn_of_poor_mixing(plan: Plan, training: Sequence[RowSet]) -> None:
    rows, block_of = plan.sample_buffer()
    if plan.poor_mixing(0):
        counts = [len(np.unique(block_of[each.has(rows)])) for each in training]
        whose = f" of fold {np.argmin(counts)}" if len(training) > 1 else ""
        if problem := plan.poor_mixing(min(counts), whose):
            warnings.warn(problem, stacklevel=2)


class Scan:
    """Runs learners to their end."""

    def __init__(self, data: Dataset, plan: Plan, *, n_threads: int, progress: Progress) -> None:
        self.data, self.plan = data, plan
        self.n_threads, self.progress = n_threads, progress
        self.passes = 0
        self.copies: set[Copy] = set()
        self._libraries = ThreadpoolController()

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        """Folds are the parallelism. BLAS's threads could change rounding, and a configured joblib
        back end would be sent every batch of a `ColumnTransformer`.
        """
        with single_threaded_libraries(self._libraries), parallel_config(backend="sequential"):
            yield

    def begin_pass(self, request: Request, where: str = "") -> None:
        self.passes += 1
        epoch = f", epoch {request.epoch + 1}" * (request.stage is Stage.TRAINING)
        label = f"pass {self.passes}: {request.stage.name.lower()}{epoch}{where}"
        self.progress.begin(label, self.data.n)

    def run(self, learner: Learner, checkpoint: Checkpoint | None = None) -> None:
        def save(*, when_due: bool = True) -> None:
            if checkpoint and (checkpoint.is_due or not when_due):
                checkpoint.save(learner)

        with closing(self.progress), self.single_threaded():
            while readers := learner.wants():
                first = min(map(_turn, readers))
                self.serve(
                    [reader for reader in dict.fromkeys(readers) if _turn(reader) == first], save
                )
                save(when_due=first[0] is Stage.PEEK)

    def serve(self, readers: Sequence[Reader], at_rest: Callable[[], None] = lambda: None) -> None:
        """One pass, for readers of one stage and epoch. `at_rest` is called between buffers."""
        request = _request(readers[0])
        if request.stage is Stage.PULL:
            for reader in readers:
                self._call(reader, partial(reader.pull, self))
                at_rest()
            return
        budget = self.plan.budget
        room = max(1, budget.working_bytes // (3 * budget.batch_bytes))
        # Libraries change the warning filters in ways that are not safe on threads.
        with warnings.catch_warnings(), Crew(min(self.n_threads, room), self._libraries) as crew:
            streams = self._streams(readers, crew.limit)
            with closing(self._buffers(request, streams)) as buffers:
                for load, buffer, shares in buffers:
                    crew.run([s.serve(s.batches(load, buffer, share)) for s, share in shares])
                    del buffer
                    at_rest()
            crew.run([stream.serve(stream.last_batch()) for stream in streams])
        for reader in readers:
            if reader.request is not None:
                self._call(reader, reader.end_pass)

    def batches(self, request: Request) -> Generator[FoldBatch, None, None]:
        """A pass of its own, for a reader that pulls. Every such pass gives the same batches."""
        tap = _Tap()
        tap.ask(replace(request, stage=Stage.STATISTICS))
        (stream,) = self._streams([tap], lambda _: None)
        with closing(self._buffers(_request(tap), [stream])) as buffers:
            for load, buffer, ((_, share),) in buffers:
                yield from tap.drain(stream.serve(stream.batches(load, buffer, share)))
                del buffer
        yield from tap.drain(stream.serve(stream.last_batch()))

    def _streams(
        self, readers: Sequence[Reader], limit_threads: Callable[[int], None]
    ) -> list[Stream]:
        alike: dict[tuple[RowSet, int], list[Reader]] = {}
        for reader in readers:
            alike.setdefault((_request(reader).rows, reader.seen), []).append(reader)
        size, may_cut = self.plan.budget.batch_size, self.data.loader._batch_size == "auto"
        memory = WorkingMemory(self.plan.budget, may_cut=may_cut, limit_threads=limit_threads)
        return [Stream(group, self.data, size, self._fail, memory) for group in alike.values()]

    def _loads(self, request: Request) -> Iterator[Load]:
        loader = self.data.loader
        if loader.shuffle is False and request.stage is not Stage.SCORING:
            return self.plan.in_view_order()
        if request.stage is Stage.TRAINING:
            return self.plan.shuffled(loader.random_state, request.epoch)
        if request.stage is Stage.SCORING:  # so that a buffer has work for every fold's thread
            return self.plan.in_storage_order(self.plan.budget.n_streams)
        return self.plan.in_storage_order()

    def _buffers(
        self, request: Request, streams: Sequence[Stream]
    ) -> Generator[tuple[Load, Batch, list[tuple[Stream, range]]], None, None]:
        """The buffers of a pass, with each stream's share. Rows that none needs are not read."""
        claims: deque[tuple[int, list[tuple[Stream, range]]]] = deque()

        def needed(loads: Iterable[Load]) -> Iterator[Load]:
            passed = 0
            for load in loads:
                wanted = np.zeros(len(load.rows), bool)
                shares = [(s, share) for s in streams if (share := s.claim(load, wanted))]
                passed += len(load.rows)
                if shares:
                    claims.append((passed, shares))
                    yield load.keep(wanted)
                if not any(stream.is_open for stream in streams):
                    return

        counts = request.stage is not Stage.PEEK
        if counts:
            self.begin_pass(request)
        loader = self.data.loader
        source = self.data.source(sorted({name for stream in streams for name in stream.fields}))
        if request.stage in (Stage.STATISTICS, Stage.TRAINING):
            again = request.stage is Stage.STATISTICS or request.epoch > 0 or len(streams) > 1
            shuffled = loader.shuffle is not False
            loader._stage(source, self.plan, self.copies, shuffled=shuffled, again=again)
        loads = needed(self._loads(request))
        with closing(
            prefetch(source, loads, self.plan, loader.num_workers, loader.worker_kind)
        ) as read:
            for load, buffer in read:
                passed, shares = claims.popleft()
                yield load, buffer, shares
                del buffer
                if counts:
                    self.progress.reach(passed)
        if counts:
            self.progress.reach(self.data.n)

    def _call(self, reader: Reader, method: Callable[[], None]) -> None:
        began = time.perf_counter()
        try:
            method()
        except Exception as error:
            self._fail(reader, error)
        reader.seconds += time.perf_counter() - began

    def _fail(self, reader: Reader, error: Exception) -> None:
        if not reader.tolerated or is_fatal(error):
            raise error
        reader.request, reader.error = None, error


class _Tap(Reader):
    def __init__(self) -> None:
        self.delivered: deque[FoldBatch] = deque()

    def consume(self, batch: FoldBatch) -> None:
        self.delivered.append(batch)

    def drain(self, job: Job) -> Iterator[FoldBatch]:
        for tasks in job:
            for task in tasks:
                task()
            while self.delivered:
                yield self.delivered.popleft()


def is_fatal(error: Exception) -> bool:
    """Whether the data or the machine failed rather than one model, so that no run may go on."""
    return isinstance(error, OSError) or is_read_error(error)


def _request(reader: Reader) -> Request:
    assert reader.request is not None
    return reader.request


def _turn(reader: Reader) -> tuple[Stage, int]:
    request = _request(reader)
    return request.stage, request.epoch
