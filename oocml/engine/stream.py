"""One set of rows in one pass: cut into batches and sent through shared steps to its readers."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from oocml.engine.dataset import Dataset
from oocml.engine.errors import with_rows
from oocml.engine.learner import FoldBatch, Reader, Request, Stage, Step
from oocml.engine.threads import Job
from oocml.loading.batcher import Batcher
from oocml.loading.plan import Load
from oocml.sources.base import Mask
from oocml.sources.batches import Batch, Rows


@dataclass
class _Node:
    """A point in the tree of steps, with the readers that take X as it is there."""

    readers: list[Reader] = field(default_factory=list)
    branches: dict[Step, _Node] = field(default_factory=dict)
    measured: bool = False

    def all_readers(self) -> Iterator[Reader]:
        yield from self.readers
        for branch in self.branches.values():
            yield from branch.all_readers()


def _is_hungry(reader: Reader) -> bool:
    request = reader.request
    return request is not None and (request.stop is None or reader.seen < request.stop)


class Stream:
    """Serves readers that ask for the same rows from the same place on."""

    def __init__(
        self,
        readers: Sequence[Reader],
        data: Dataset,
        batch_size: int,
        fail: Callable[[Reader, Exception], None],
        measure: Callable[[Step, FoldBatch], None],
    ) -> None:
        self.data, self.fail, self.measure = data, fail, measure
        self.root = _Node()
        requests: list[Request] = []
        for reader in readers:
            assert reader.request is not None
            requests.append(reader.request)
            node = self.root
            for step in reader.request.steps:
                node = node.branches.setdefault(step, _Node())
            node.readers.append(reader)
        self.rows = requests[0].rows
        self.fields = frozenset().union(*(request.fields for request in requests))
        self.start = readers[0].seen
        self.stop = min(self.rows.size, max(request.stop or self.rows.size for request in requests))
        # Scores do not depend on where batches end, so scoring holds no part-filled one.
        self.carries = requests[0].stage is not Stage.SCORING
        self.batcher = Batcher(batch_size, lends=True)
        self.planned = 0  # rows in the loads that were claimed so far

    @property
    def is_open(self) -> bool:
        """Whether later loads may hold rows that some reader needs."""
        return self.planned < self.stop and any(map(_is_hungry, self.root.all_readers()))

    def claim(self, load: Load, wanted: Mask) -> range:
        """Mark the rows of a load that this stream needs; return their numbers among its own."""
        if not self.is_open:
            return range(0)
        count = self.rows.count(load.rows)
        before, total = self.planned, int(count.sum())
        self.planned += total
        share = range(max(0, self.start - before), min(total, self.stop - before))
        if share and share.stop == total:
            wanted |= count.astype(bool, copy=False)
        elif share:
            for places in self._places(load, range(share.stop)):
                wanted[places] = True
        return share

    def _places(self, load: Load, share: range) -> Iterator[Rows]:
        """Where in the buffer the share lies, in order of use and a few batches at a time."""
        size, passed = max(1024, 4 * self.batcher.batch_size), 0
        for start in range(0, len(load.rows), size):
            if load.order is None:
                places = start + self.rows.places(load.rows[start : start + size])
            else:
                order = load.order[start : start + size]
                places = order[self.rows.places(load.rows[order])]
            yield places[max(0, share.start - passed) : share.stop - passed]
            passed += len(places)
            if passed >= share.stop:
                return

    def batches(self, load: Load, buffer: Batch, share: range) -> Iterator[FoldBatch]:
        numbered, batcher = (buffer, load.rows), self.batcher
        waiting = np.arange(0)
        for places in self._places(load, share):
            # Whole batches only, so that a row is copied once unless it waits for the next buffer.
            waiting = np.concatenate([waiting, places])
            ready = max(0, len(waiting) - (batcher.held + len(waiting)) % batcher.batch_size)
            yield from map(self._unpack, batcher.feed(numbered, waiting[:ready]))
            waiting = waiting[ready:]
        yield from map(self._unpack, batcher.feed(numbered, waiting))
        if not self.carries:
            yield from self.last_batch()

    def last_batch(self) -> Iterator[FoldBatch]:
        return map(self._unpack, self.batcher.flush())

    def _unpack(self, numbered: tuple[Batch, Rows]) -> FoldBatch:
        return self.data.unpack(*numbered, self.fields)

    def serve(self, batches: Iterator[FoldBatch]) -> Job:
        for batch in batches:
            yield from self._visit(self.root, batch)
            del batch
            yield ()

    def _visit(self, node: _Node, batch: FoldBatch) -> Job:
        if hungry := [reader for reader in node.readers if _is_hungry(reader)]:
            yield [partial(self._deliver, reader, batch) for reader in hungry]
        for step, branch in node.branches.items():
            if any(map(_is_hungry, branch.all_readers())):
                transformed = self._transform(step, branch, batch)
                if transformed is not None:
                    yield from self._visit(branch, transformed)
                    del transformed

    def _transform(self, step: Step, branch: _Node, batch: FoldBatch) -> FoldBatch | None:
        began = time.perf_counter()
        try:
            transformed = replace(batch, X=step(batch.X))
        except Exception as error:
            failure = with_rows(error, batch)
            for reader in branch.all_readers():
                self.fail(reader, failure)
            return None
        step.seconds += time.perf_counter() - began
        if not branch.measured:
            branch.measured = True
            self.measure(step, transformed)
        return transformed

    def _deliver(self, reader: Reader, batch: FoldBatch) -> None:
        began = time.perf_counter()
        reader.seen += len(batch.rows)
        try:
            reader.consume(batch)
        except Exception as error:
            self.fail(reader, with_rows(error, batch))
        reader.seconds += time.perf_counter() - began
