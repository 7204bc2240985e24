"""One set of rows in one pass: cut into batches and sent through shared steps to its readers."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, count
from typing import Any, TypeAlias

import numpy as np

from oocml.engine.batch import FoldBatch, LazyRows
from oocml.engine.dataset import Dataset
from oocml.engine.learner import Consumer, Reader, RowSize, Step, Threads, grouped
from oocml.engine.scanning.errors import attempt, record_failure, with_rows
from oocml.engine.scanning.memory import RUN, WorkingMemory
from oocml.engine.scanning.outputs import OutputCache
from oocml.engine.scanning.sharing import SharedOutput
from oocml.engine.scanning.threads import Job
from oocml.engine.scanning.tree import Node
from oocml.engine.statistic import Accumulator
from oocml.loading.batcher import Batcher, as_slice
from oocml.loading.plan import Load
from oocml.sources.base import Mask
from oocml.sources.batches import Batch, Deferred, Rows, leaves, take
from oocml.splitting.locating import Locator

Consumers: TypeAlias = Mapping[Reader, Consumer]  # what takes a batch for each reader


@dataclass(frozen=True)
class Buffer:
    load: Load
    locator: Locator  # of the load's rows
    values: Batch
    lazy: Batch  # the same values, with an X whose rows are not copied when they are taken

    @cached_property
    def is_array(self) -> bool:
        lazy = (
            leaf.build(np.arange(0)) for leaf in leaves(self.lazy) if isinstance(leaf, Deferred)
        )
        return self.lazy is not self.values and isinstance(next(lazy), LazyRows)


class Stream:
    """Serves, one batch after another, the readers that ask for the same rows in a pass."""

    def __init__(
        self, readers: Sequence[Reader], data: Dataset, memory: WorkingMemory, cache: OutputCache
    ) -> None:
        self.readers, self.data, self.memory = readers, data, memory
        self.root = Node.of(readers)
        self.root.use_cache(cache, memory, is_merged=isinstance(self, MergingStream))
        requests = [reader.asked for reader in readers]
        self.rows, self.start = requests[0].rows, readers[0].seen
        self.steps = {step for request in requests for step in request.steps}
        self.fields = frozenset().union(*(request.fields_to_read for request in requests))
        self.fields -= {"X"} if self.root.is_skipped else set()
        self.stop = min(self.rows.size, max(request.stop or self.rows.size for request in requests))
        self.batcher = Batcher(memory.budget.batch_size, lends=True)
        self.planned = 0  # rows in the loads that were claimed so far

    @property
    def is_open(self) -> bool:
        """Whether later loads may hold rows that some reader needs."""
        return self.planned < self.stop and any(reader.needs_rows for reader in self.readers)

    def claim(self, load: Load, locator: Locator, wanted: Mask) -> range:
        """Mark the rows of a load that this stream needs; return their numbers among its own."""
        if not self.is_open:
            return range(0)
        places = locator.look_up(self.rows)
        times = self.rows.count(load.rows) if places is None else np.ones(len(places), bool)
        before = self.planned
        total = int(np.count_nonzero(times) if times.dtype == bool else times.sum())
        self.planned += total
        share = range(max(0, self.start - before), min(total, self.stop - before))
        if share and share.stop == total:
            wanted[slice(None) if places is None else places] |= times.astype(bool, copy=False)
        elif share:
            for positions in self._positions(load, locator, range(share.stop)):
                wanted[positions] = True
        return share

    def jobs(self, buffer: Buffer, share: range) -> list[Job]:
        return [self._serve(self._batches(buffer, share))]

    def fill(self, output: SharedOutput, buffer: Buffer, max_bytes: float) -> Job:
        batch_at = partial(self._take, buffer)
        return output.fill(buffer.load, batch_at, self.batcher.batch_size, max_bytes)

    def last_job(self) -> Job:
        return self._serve(map(self._joined, self.batcher.flush()))

    def _positions(self, load: Load, locator: Locator, share: range) -> Iterator[Rows]:
        """Where in the buffer the share lies, in order of use and a few batches at a time."""
        if load.order is None and (places := locator.look_up(self.rows)) is not None:
            yield places[share.start : share.stop]
            return
        size, passed = max(1024, RUN * self.batcher.batch_size), 0
        for start in range(0, len(load.rows), size):
            if load.order is None:
                positions = start + self.rows.places(load.rows[start : start + size])
            else:
                order = load.order[start : start + size]
                positions = order.take(self.rows.places(load.rows.take(order)))
            yield positions[max(0, share.start - passed) : share.stop - passed]
            passed += len(positions)
            if passed >= share.stop:
                return

    def _cuts(self, buffer: Buffer, share: range, n_batches: int) -> Iterator[Rows]:
        """Cut the share's positions where batches end, into at most `n_batches` at a time."""
        size, batcher = self.batcher.batch_size, self.batcher
        waiting = np.arange(0)
        for positions in self._positions(buffer.load, buffer.locator, share):
            waiting = np.concatenate([waiting, positions])
            while len(waiting) >= (n := size - batcher.held if batcher.held else size * n_batches):
                yield waiting[:n]
                waiting = waiting[n:]
        yield from filter(len, np.split(waiting, [len(waiting) // size * size]))

    def _batches(self, buffer: Buffer, share: range) -> Iterator[FoldBatch]:
        are_lazy = buffer.is_array and all(step.row_size is RowSize.LAZY for step in self.steps)
        in_runs = (
            are_lazy or (self.steps and all(map(self.memory.holds_run, self.steps)))
        ) and all(
            reader.takes_runs() and (are_lazy or reader.asked.steps)
            for reader in self.readers
            if reader.needs_rows
        )
        for positions in self._cuts(buffer, share, RUN if in_runs else 1):
            if len(positions) < self.batcher.batch_size:
                numbered = buffer.values, buffer.load.rows
                yield from map(self._joined, self.batcher.feed(numbered, positions))
            else:
                yield self._take(buffer, positions)

    def _take(self, buffer: Buffer, positions: Rows) -> FoldBatch:
        rows = as_slice(positions)
        values = buffer.values if isinstance(rows, slice) and buffer.is_array else buffer.lazy
        return self._unpack(take((values, buffer.load.rows), rows))

    def _joined(self, numbered: tuple[Batch, Rows]) -> FoldBatch:
        """A batch of rows from several buffers. Its text stays in codes, as in the buffers."""
        values, rows = numbered
        if "X" in self.fields and self.data.text_types:
            values = take(self.data.with_lazy_rows(values), np.arange(len(rows)))
        return self._unpack((values, rows))

    def _unpack(self, numbered: tuple[Batch, Rows]) -> FoldBatch:
        return self.data.unpack(*numbered, self.fields)

    def _serve(self, batches: Iterator[FoldBatch]) -> Job:
        for batch in batches:
            consumers = {reader: reader for reader in self.readers if reader.needs_rows}
            yield from self._visit(self.root, batch, consumers)
            for reader in consumers:
                reader.seen += len(batch.rows)
            del batch
            yield ()

    def _visit(self, node: Node, batch: FoldBatch, consumers: Consumers, spent: float = 0) -> Job:
        if groups := _groups(node.readers, consumers):
            yield [partial(self._deliver, group, batch) for group in groups]
        for step, branch in node.branches.items():
            readers = [reader for reader in branch.all_readers() if reader.needs_rows]
            for piece in batch.split_evenly(self.memory.rows_for(step, batch)) if readers else ():
                try:
                    output, seconds = branch.output(piece, spent)
                except Exception as error:
                    record_failure(readers, with_rows(error, piece))
                    break
                if not (branch.is_measured or branch.is_skipped):
                    branch.is_measured = True
                    self.memory.note_output(step, output)
                if len(output.rows):
                    yield from self._visit(branch, output, consumers, seconds)
                del output

    def _deliver(self, group: Consumers, batch: FoldBatch) -> None:
        readers, members = list(group), list(group.values())
        for piece in batch.split_evenly(self.memory.rows_for_group(group, batch)):
            if any(reader.needs_rows for reader in readers):
                rests = attempt(readers, partial(members[0].consume_group, members, piece), piece)
                for reader, rest in zip(readers, rests or (), strict=False):
                    attempt([reader], rest, piece)


class MergingStream(Stream):
    """Serves accumulators. Batches are summarised side by side, and none spans two buffers."""

    readers: Sequence[Accumulator[Any]]

    def __init__(
        self, readers: Sequence[Reader], data: Dataset, memory: WorkingMemory, cache: OutputCache
    ) -> None:
        super().__init__(readers, data, memory, cache)
        steps_are_safe = all(step.threads is Threads.ANY for step in self.steps)
        self.is_thread_safe = steps_are_safe and all(each.is_thread_safe for each in self.readers)
        self.numbers, self.n_merged, self.merging = count(), 0, threading.Lock()
        self.unmerged: dict[int, tuple[int, FoldBatch, Consumers]] = {}

    def jobs(self, buffer: Buffer, share: range) -> list[Job]:
        places = np.concatenate([*self._positions(buffer.load, buffer.locator, share)])
        size = self.memory.summarized_rows(len(places))
        cuts = np.split(places, range(size, len(places), size))
        jobs = [self._summarize(next(self.numbers), buffer, positions) for positions in cuts]
        return jobs if self.is_thread_safe else [chain.from_iterable(chain(j, [()]) for j in jobs)]

    def last_job(self) -> Job:
        yield [partial(attempt, [each], each.end_shard) for each in self.readers if each.needs_rows]

    def _summarize(self, number: int, buffer: Buffer, positions: Rows) -> Job:
        batch = self._take(buffer, positions)
        statistics: Consumers = {each: each.make() for each in self.readers if each.needs_rows}
        yield from self._visit(self.root, batch, statistics)
        with self.merging:
            self.unmerged[number] = (
                buffer.load.shard,
                FoldBatch(batch.rows, None, None, {}),
                statistics,
            )
            while self.n_merged in self.unmerged:
                self._merge(*self.unmerged.pop(self.n_merged))
                self.n_merged += 1

    def _merge(self, shard: int, batch: FoldBatch, statistics: Consumers) -> None:
        for reader in self.readers:
            if reader.needs_rows:
                merge = partial(reader.merge_batch, shard, statistics[reader], len(batch.rows))
                attempt([reader], merge, batch)


def shared_outputs(streams: Sequence[Stream]) -> dict[SharedOutput, Stream]:
    """The outputs that several folds would make of the same rows, each with a stream to fill it."""
    users: dict[tuple[Step, ...], list[tuple[Stream, Node]]] = {}
    for stream in streams:
        for node in stream.root.sharable_nodes():
            users.setdefault(node.path, []).append((stream, node))
    outputs: dict[tuple[Step, ...], SharedOutput] = {}
    for path, pairs in users.items():
        repeats = sum(stream.rows.size for stream, _ in pairs) > streams[0].rows.n
        if repeats and (len(path) == 1 or path[:-1] in outputs):
            outputs[path] = SharedOutput(path[-1], outputs.get(path[:-1]))
            for _, node in pairs:
                node.shared = outputs[path]
    return {output: users[path][0][0] for path, output in outputs.items()}


def _groups(readers: Sequence[Reader], consumers: Consumers) -> list[Consumers]:
    """The groups that take the next batch. A reader that fits no group is a group of one."""
    active = (reader for reader in readers if reader.needs_rows)
    alike = grouped(active, lambda reader: reader.group_key(consumers[reader]))
    groups: list[Consumers] = []
    for members in alike.values():
        n_groups = -(-len(members) // consumers[members[0]].largest_group)
        groups += [{r: consumers[r] for r in members[n::n_groups]} for n in range(n_groups)]
    return groups
