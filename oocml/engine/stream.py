"""One set of rows in one pass: cut into batches and sent through shared steps to its readers."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np

from oocml.engine.dataset import Dataset
from oocml.engine.errors import with_rows
from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Reader, Request, Stage, Step
from oocml.engine.memory import WorkingMemory
from oocml.engine.batch import (
    MadeOnUse,
    PickingStep,
    as_stored,
    for_picking,
    made,
    pieces,
    with_features,
)
from oocml.engine.teams import Teammate, form_teams
from oocml.engine.threads import Job
from oocml.loading.batcher import Batcher, as_slice
from oocml.loading.plan import Load
from oocml.sources.base import Mask
from oocml.sources.batches import Batch, Rows, take

_RUN = 4  # batches; longer runs would save little more, and leave threads waiting for the last
_T = TypeVar("_T")


@dataclass
class _Node:
    """A point in the tree of steps, with the readers that take X as it is there."""

    readers: list[Reader] = field(default_factory=list)
    branches: dict[Step, _Node] = field(default_factory=dict)
    measured: bool = False

    @property
    def takes_promises(self) -> bool:
        return (
            self.measured
            and not self.branches
            and all(isinstance(r, Teammate) for r in self.readers)
        )

    def takes_runs(self) -> bool:
        return all(
            isinstance(reader, Teammate) and reader.takes_runs()
            for reader in filter(_is_hungry, self.readers)
        ) and all(
            isinstance(step, PickingStep)
            and step.promises
            and node.takes_promises
            and node.takes_runs()
            for step, node in self.branches.items()
        )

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
        memory: WorkingMemory,
    ) -> None:
        self.data, self.fail, self.memory = data, fail, memory
        self.most_rows: dict[Reader, int] = {}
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
        self.carries = any(r.whole_batches and r.stage is not Stage.SCORING for r in requests)
        self.batcher = Batcher(batch_size, lends=True)
        self.picks = data.loader.collate_fn is None and (
            all(isinstance(reader, Teammate) for reader in self.root.readers)
            and all(isinstance(step, PickingStep) for step in self.root.branches)
        )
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
        size, passed = max(1024, _RUN * self.batcher.batch_size), 0
        for start in range(0, len(load.rows), size):
            if load.order is None:
                places = start + self.rows.places(load.rows[start : start + size])
            else:
                order = load.order[start : start + size]
                places = order.take(self.rows.places(load.rows.take(order)))
            yield places[max(0, share.start - passed) : share.stop - passed]
            passed += len(places)
            if passed >= share.stop:
                return

    def _cuts(self, load: Load, share: range, in_runs: bool) -> Iterator[Rows]:
        """The places of the share, cut where batches end."""
        size, batcher = self.batcher.batch_size, self.batcher
        longest = size * _RUN if in_runs else size
        waiting = np.arange(0)
        for places in self._places(load, share):
            waiting = np.concatenate([waiting, places])
            while len(waiting) >= (count := size - batcher.held if batcher.held else longest):
                yield waiting[:count]
                waiting = waiting[count:]
        yield from filter(len, np.split(waiting, [len(waiting) // size * size]))

    def batches(self, load: Load, buffer: Batch, share: range) -> Iterator[FoldBatch]:
        numbered, batcher = (buffer, load.rows), self.batcher
        lazy = None
        if self.picks:
            lazy = for_picking(buffer, self.data.unpack(buffer, load.rows, ["X"]).X)
        for places in self._cuts(load, share, lazy is not None and self.root.takes_runs()):
            if self.carries and len(places) < batcher.batch_size:
                yield from map(self._unpack, batcher.feed(numbered, places))
            elif lazy is None:
                yield self._unpack(take(numbered, as_slice(places)))
            else:
                yield self._unpack(take((lazy, load.rows), places))

    def last_batch(self) -> Iterator[FoldBatch]:
        return map(self._unpack, self.batcher.flush())

    def _unpack(self, numbered: tuple[Batch, Rows]) -> FoldBatch:
        batch = self.data.unpack(*numbered, self.fields)
        return (
            FoldBatch(batch.rows, batch.X, batch.y, MadeOnUse(batch.fields))
            if self.picks
            else batch
        )

    def serve(self, batches: Iterator[FoldBatch]) -> Job:
        for batch in batches:
            yield from self._visit(self.root, batch)
            del batch
            yield ()

    def _visit(self, node: _Node, batch: FoldBatch) -> Job:
        if hungry := [reader for reader in node.readers if _is_hungry(reader)]:
            yield [partial(self._deliver, each, batch) for each in form_teams(hungry)]
        for step, branch in node.branches.items():
            if any(map(_is_hungry, branch.all_readers())):
                is_made = not (branch.takes_promises and getattr(step, "promises", False))
                most = self.memory.rows_for_step(step, batch) if is_made else len(batch.rows)
                for piece in pieces(batch, most):
                    transformed = self._transform(step, branch, piece)
                    if transformed is None:
                        break
                    yield from self._visit(branch, transformed)
                    del transformed

    def _transform(self, step: Step, branch: _Node, batch: FoldBatch) -> FoldBatch | None:
        began = time.perf_counter()
        try:
            apply = step.pick if isinstance(step, PickingStep) else step
            transformed = with_features(batch, apply(batch.X))
            if not branch.takes_promises:
                transformed = made(transformed)
        except Exception as error:
            failure = with_rows(error, as_stored(batch))
            for reader in branch.all_readers():
                self.fail(reader, failure)
            return None
        step.seconds += time.perf_counter() - began
        if not branch.measured:
            branch.measured = True
            self.memory.note_output(step, transformed.X)
        return transformed

    def _deliver(self, to: Reader | list[Teammate], batch: FoldBatch) -> None:
        if not isinstance(to, list):
            if to not in self.most_rows:
                self.most_rows[to] = self.memory.rows_for_reader(to, batch)
            for piece in pieces(batch, self.most_rows[to]):
                if to.request is not None:
                    to.seen += len(piece.rows)
                    self._attempt([to], partial(to.consume, piece), piece)
            return
        for reader in to:
            reader.seen += len(batch.rows)
        rests = self._attempt(to, partial(to[0].consume_together, to, batch), batch)
        for reader, rest in zip(to, rests or (), strict=False):
            self._attempt([reader], rest, batch)

    def _attempt(
        self, readers: Sequence[Reader], work: Callable[[], _T], batch: FoldBatch
    ) -> _T | None:
        """Do work for these readers, who share its time and its failure."""
        began = time.perf_counter()
        try:
            return work()
        except Exception as error:
            failure = with_rows(error, as_stored(batch))
            for reader in readers:
                self.fail(reader, failure)
            return None
        finally:
            for reader in readers:
                reader.seconds += (time.perf_counter() - began) / len(readers)
