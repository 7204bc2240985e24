"""The shared scan: each pass reads a block once, for every reader that needs its rows."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from joblib import parallel_config
from threadpoolctl import ThreadpoolController

from oocml.engine.batch import FoldBatch
from oocml.engine.dataset import Dataset
from oocml.engine.learner import Learner, Reader, Request, Stage, Threads, grouped
from oocml.engine.progress import Progress
from oocml.engine.pulling import GroupResources, Puller
from oocml.engine.resuming.checkpoints import Checkpoint
from oocml.engine.scanning.errors import attempt
from oocml.engine.scanning.memory import WorkingMemory
from oocml.engine.scanning.outputs import OutputCache
from oocml.engine.scanning.serving import Served
from oocml.engine.scanning.stream import Buffer, MergingStream, Stream, shared_outputs
from oocml.engine.scanning.threads import Job, ThreadPool, openmp_threads, single_threaded_libraries
from oocml.engine.scanning.turns import Turns
from oocml.engine.statistic import Accumulator
from oocml.loading.budget import Budget
from oocml.loading.loader import budget_of, given_batch_size
from oocml.loading.plan import AIM_BLOCKS, LEAST_BLOCKS, Load, Plan
from oocml.loading.prefetch import prefetch
from oocml.loading.staging import stage
from oocml.sources.base import Source
from oocml.sources.staging.copies import Copy
from oocml.sources.staging.scratch import scratch_folder, sweep
from oocml.splitting.locating import Locator
from oocml.splitting.rowsets import RowSet, Span, lie_together
from oocml.warning_filters import restored_filters

_MOST_BLOCKS = 4096
_HEAD_ROWS = 256
_LEAST_TURNS = 4


def plan_for(data: Dataset, training: Sequence[RowSet]) -> Plan:
    """The read plan for models that train on these sets of rows at once."""
    budget = replace(budget_of(data.loader, data.whole), n_streams=len(training))
    if given_batch_size(data.loader) == "auto":
        budget = budget.with_room_for_streams()
    budget.check()
    # A fold that trains on a small part of the data still needs enough blocks of its own.
    smallest = min(rows.size for rows in training) / data.n
    n_blocks = min(max(AIM_BLOCKS, int(1.25 * LEAST_BLOCKS / smallest)), _MOST_BLOCKS)
    if 1.25 * LEAST_BLOCKS / smallest > n_blocks:  # scattered rows are mixed by any blocks
        stretches = [rows.size / data.n for rows in training if lie_together(rows)]
        n_blocks = max(n_blocks, int(1.25 * LEAST_BLOCKS / min(stretches, default=1)))
    return Plan(data.whole, budget, n_blocks, int(1.1 * LEAST_BLOCKS / smallest))


class Scan:
    """Runs learners to their end."""

    shard: int | None = None  # on a worker, the only shard that a pass reads

    def __init__(self, data: Dataset, plan: Plan, *, n_threads: int, progress: Progress) -> None:
        self.data, self.plan = data, plan
        self.n_threads, self.progress = n_threads, progress
        self.passes = 0
        self.copies: set[Copy] = set()
        self.outputs = OutputCache(data, plan.budget.working_bytes // 2)
        self.resources = GroupResources()
        self._libraries = ThreadpoolController()

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        """Keep libraries to one thread, since the scan runs folds and shards in parallel itself.

        BLAS's threads could change rounding, and a configured joblib back end would be sent every
        batch of a `ColumnTransformer`.
        """
        with single_threaded_libraries(self._libraries), parallel_config(backend="sequential"):
            yield

    def all_threads(self) -> AbstractContextManager[None]:
        return openmp_threads(self._libraries, self.n_threads)

    def begin_pass(self, request: Request, where: str = "") -> None:
        self.passes += 1
        epoch = f", epoch {request.epoch + 1}" if request.stage is Stage.TRAINING else ""
        label = f"pass {self.passes}: {request.stage.name.lower()}{epoch}{where}"
        self.progress.begin(label, self.data.n)

    def run(self, learner: Learner, checkpoint: Checkpoint | None = None) -> None:
        sweep(scratch_folder(self.data.loader.scratch))  # even if this run needs no scratch
        with closing(self.progress), self.single_threaded():
            self._run(learner, checkpoint)

    def _run(self, learner: Learner, checkpoint: Checkpoint | None = None) -> None:
        def save(*, when_due: bool = True) -> None:
            if checkpoint and (checkpoint.is_due or not when_due):
                checkpoint.save(learner)

        learner.advance()
        while readers := dict.fromkeys(learner.wants()):
            self.outputs.keep_for((r.asked.rows, r.asked.steps) for r in readers)
            first = min(map(_turn, readers))
            served = Served(reader for reader in readers if _turn(reader) == first)
            self.serve(served.readers, save)
            served.hand_on()
            del served
            learner.advance()
            save(when_due=first[0] is Stage.PEEK)

    def serve(
        self, readers: Sequence[Reader], between_buffers: Callable[[], None] = lambda: None
    ) -> None:
        """Run one pass for readers of one stage and epoch."""
        if readers[0].asked.stage is Stage.PULL:
            self._serve_pullers(readers, between_buffers)
            return
        self.feed(readers, between_buffers)
        end_pass(readers)

    def feed(
        self, readers: Sequence[Reader], between_buffers: Callable[[], None] = lambda: None
    ) -> None:
        """Give the readers their batches, without ending their pass."""
        budget = self._budget(merges=any(isinstance(each, Accumulator) for each in readers))
        size = min(self.n_threads, max(1, budget.working_bytes // (3 * budget.batch_bytes)))
        if any(s.threads is Threads.ONE_FOR_THE_PASS for r in readers for s in r.asked.steps):
            size = 1
        pool = ThreadPool(size, self._libraries)
        # Libraries change the warning filters in ways that are not safe on threads.
        # The pool ends first, since one of its threads may be reading.
        with restored_filters(), closing(self._jobs(readers, pool.limit, size)) as by_buffer, pool:
            for jobs in by_buffer:
                pool.run(jobs)
                jobs.clear()
                between_buffers()

    def _budget(self, *, merges: bool) -> Budget:
        """Accumulators hold no part-filled batches, so many folds do not lower their batch size."""
        budget, size = self.plan.budget, self.data.loader.batch_size
        if not (merges and size):
            return budget
        n_streams = budget.n_streams * budget.batch_rows // min(size, budget.n_rows)
        return replace(budget, batch_size=size, n_streams=n_streams)

    def _serve_pullers(
        self, readers: Sequence[Reader], between_buffers: Callable[[], None]
    ) -> None:
        for group in grouped(readers, lambda reader: reader.group_key(reader)).values():
            with closing(self.resources):
                for reader in group:
                    assert isinstance(reader, Puller)
                    while reader.request is not None:
                        attempt([reader], partial(reader.pull, self))
                        self.show_count(readers)
                        between_buffers()

    def show_count(self, readers: Sequence[Reader]) -> None:
        pullers = (each for each in readers if isinstance(each, Puller))
        if self.progress.enabled and (counts := [*filter(None, (p.work_done() for p in pullers))]):
            done, total, units = zip(*counts, strict=True)
            self.progress.count(sum(done), sum(total), units[0])

    def head(self, request: Request) -> FoldBatch:
        with closing(self._pull(replace(request, stage=Stage.PEEK, stop=_HEAD_ROWS))) as batches:
            first = next(batches)
            return first.take(np.arange(len(first.rows)))

    def batches(self, request: Request) -> Generator[FoldBatch, None, None]:
        return self._pull(replace(request, stage=Stage.STATISTICS))

    def _pull(self, request: Request) -> Generator[FoldBatch, None, None]:
        queue = _Queue()
        queue.ask(request)
        with closing(self._jobs([queue], lambda _: None)) as by_buffer:
            for jobs in by_buffer:
                for work in chain.from_iterable(chain.from_iterable(jobs)):
                    work()
                    while queue.batches:
                        yield queue.batches.popleft()

    def run_within(self, learner: Learner, data: Dataset | None = None) -> None:
        plan = self.plan if data is None else plan_for(data, [Span(data.n)])
        inner = Scan(data or self.data, plan, n_threads=self.n_threads, progress=self.progress)
        inner.passes, inner.copies = self.passes, self.copies
        inner._run(learner)
        self.passes = inner.passes

    def _jobs(
        self, readers: Sequence[Reader], limit_threads: Callable[[int], None], n_threads: int = 1
    ) -> Generator[list[Job], None, None]:
        """The work of a pass, a buffer at a time."""
        alike = grouped(readers, lambda r: (isinstance(r, Accumulator), r.asked.rows, r.seen))
        may_cut = given_batch_size(self.data.loader) == "auto"
        memory = {
            merges: WorkingMemory(self._budget(merges=merges), may_cut, limit_threads)
            for merges in (False, True)
        }
        streams = [
            (MergingStream if merges else Stream)(group, self.data, memory[merges], self.outputs)
            for (merges, _, _), group in alike.items()
        ]
        shared = shared_outputs(streams)
        # Buffers of few rows, as of a holdout's test rows, go together so that all threads work.
        may_join = not shared and all(
            isinstance(each, MergingStream) and each.is_thread_safe for each in streams
        )
        jobs, n_rows = list[Job](), 0
        request = readers[0].asked
        in_turns = may_join and may_cut and self._suits_turns(request, streams, n_threads)
        with closing(self._buffers(request, streams, reads_ahead=not in_turns)) as buffers:
            if in_turns:
                yield from Turns(buffers).rounds(n_threads)
            for buffer, shares in buffers:
                room = 0.6 * self.plan.budget.working_bytes / max(1, len(shared))
                yield from (
                    [stream.fill(output, buffer, room)]
                    for output, stream in shared.items()
                    if not output.is_refused
                )
                jobs += [job for stream, share in shares for job in stream.jobs(buffer, share)]
                n_rows += len(buffer.load.rows)
                del buffer
                if not may_join or 2 * n_rows > self.plan.capacity:
                    yield jobs
                    jobs, n_rows = [], 0
        if jobs:
            yield jobs
        yield [stream.last_job() for stream in streams]

    def _suits_turns(self, request: Request, streams: Sequence[Stream], n_threads: int) -> bool:
        """Whether each thread has room for a buffer, gets many, and need not wait for a network."""
        loader, reads_X = self.data.loader, any("X" in stream.fields for stream in streams)
        if (
            n_threads == 1
            or not reads_X
            or (loader.num_workers, loader.worker_kind) != (1, "thread")
        ):
            return False
        by_leaf = [getattr(leaf, "files", ()) for leaf in self.data.field("X").leaves()]
        n_rows = n_threads * len(next(self._loads(request)).rows)
        is_local = all(files and all(file.is_local for file in files) for files in by_leaf)
        return is_local and n_rows <= min(2 * self.plan.capacity, self.data.n // _LEAST_TURNS)

    def keeps_view_order(self, request: Request) -> bool:
        return self.data.loader.shuffle is False and request.stage is not Stage.SCORING

    def _loads(self, request: Request) -> Iterator[Load]:
        if self.keeps_view_order(request):
            return self.plan.in_view_order(self.shard)
        if request.stage is Stage.TRAINING:
            return self.plan.shuffled(self.data.loader.random_state, request.epoch)
        return self.plan.in_storage_order(self.shard)

    def _stage(self, request: Request, source: Source, n_streams: int) -> None:
        loader = self.data.loader
        again = request.stage is Stage.STATISTICS or request.epoch > 0 or n_streams > 1
        only = None if self.shard is None else (load.rows for load in self._loads(request))
        shuffled = loader.shuffle is not False and only is None
        stage(loader, source, self.plan, self.copies, shuffled=shuffled, again=again, only=only)

    def _buffers(
        self, request: Request, streams: Sequence[Stream], *, reads_ahead: bool
    ) -> Generator[tuple[Buffer, list[tuple[Stream, range]]], None, None]:
        """The buffers of a pass, with each stream's share. Rows that none needs are not read."""
        claims: deque[tuple[int, list[tuple[Stream, range]], Locator]] = deque()

        def needed(loads: Iterable[Load]) -> Iterator[Load]:
            passed = 0
            for load in loads:
                wanted, locator = np.zeros(len(load.rows), bool), Locator(load.rows)
                shares = [(s, share) for s in streams if (share := s.claim(load, locator, wanted))]
                passed += len(load.rows)
                if shares:
                    kept = load.keep(wanted)
                    claims.append((passed, shares, locator if kept is load else Locator(kept.rows)))
                    yield kept
                if not any(stream.is_open for stream in streams):
                    return

        is_counted = request.stage is not Stage.PEEK and any(
            "X" in r.asked.fields_to_read for s in streams for r in s.readers
        )
        if is_counted:
            self.begin_pass(request)
        loader = self.data.loader
        fields = sorted({name for stream in streams for name in stream.fields})
        source = self.data.source(fields)
        if request.stage in (Stage.STATISTICS, Stage.TRAINING):
            self._stage(request, source, len(streams))
        loads = needed(self._loads(request))
        n_workers = loader.num_workers if reads_ahead else 0
        with closing(
            prefetch(source, loads, self.plan, n_workers, loader.worker_kind, request.epoch)
        ) as read:
            for load, values in read:
                passed, shares, locator = claims.popleft()
                lazy = self.data.with_lazy_rows(values) if "X" in fields else values
                yield Buffer(load, locator, values, lazy), shares
                del values, lazy
                if is_counted:
                    self.progress.reach(passed)
        if is_counted:
            self.progress.reach(self.data.n)


class _Queue(Reader):
    """Holds batches until the code that pulls them takes them."""

    def __init__(self) -> None:
        self.batches: deque[FoldBatch] = deque()

    def consume(self, batch: FoldBatch) -> None:
        self.batches.append(batch)


def end_pass(readers: Iterable[Reader]) -> None:
    for reader in readers:
        if reader.request is not None:
            attempt([reader], reader.end_pass)


def _turn(reader: Reader) -> tuple[Stage, int]:
    return reader.asked.stage, reader.asked.epoch
