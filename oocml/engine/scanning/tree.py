"""The steps of a pass as a tree, so that those which readers have in common are applied once."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Determinism, Reader, Sharing, Stage, Step
from oocml.engine.scanning.memory import WorkingMemory
from oocml.engine.scanning.outputs import OutputCache, Recording
from oocml.engine.scanning.sharing import SharedOutput
from oocml.engine.storage.row_store import RowStore


@dataclass
class Node:
    """A point in the tree, with the readers that take the batch as it is there."""

    path: tuple[Step, ...] = ()
    readers: list[Reader] = field(default_factory=list)
    branches: dict[Step, Node] = field(default_factory=dict)
    store: RowStore | None = None  # its output, from an earlier pass
    recording: Recording | None = None
    shared: SharedOutput | None = None  # its output for the buffer at hand
    is_skipped: bool = False  # its step need not run, since all later output is in the cache
    is_measured: bool = False

    @classmethod
    def of(cls, readers: Sequence[Reader]) -> Node:
        root = cls()
        for reader in readers:
            node = root
            for step in reader.asked.steps:
                node = node.branches.setdefault(step, cls((*node.path, step)))
            node.readers.append(reader)
        return root

    def all_readers(self) -> Iterator[Reader]:
        yield from self.readers
        for branch in self.branches.values():
            yield from branch.all_readers()

    def sharable_nodes(self) -> Iterator[Node]:
        """The nodes whose output is the same in all folds, and is not in the cache."""
        for step, branch in self.branches.items():
            if step.sharing is Sharing.OUTPUT and not (branch.store or branch.is_skipped):
                yield branch
                yield from branch.sharable_nodes()

    def use_cache(self, cache: OutputCache, memory: WorkingMemory, *, is_merged: bool) -> None:
        for branch in self.branches.values():
            branch.use_cache(cache, memory, is_merged=is_merged)
        request = next(self.all_readers()).asked
        cacheable = {Determinism.PER_ROW}
        if is_merged and request.stage is Stage.STATISTICS:  # such passes all cut the same batches
            cacheable.add(Determinism.PER_BATCH)
        key = request.rows, self.path
        if self.path and all(step.determinism in cacheable for step in self.path):
            self.store = cache.find(key)
            # A later pass may choose other columns of this output, as an elimination does.
            choices = (b for s, b in self.branches.items() if s.sharing is Sharing.STATISTICS)
            if any(r.asked.comes_again for node in (self, *choices) for r in node.readers):
                self.recording = cache.record(key, is_shuffled=request.stage is Stage.TRAINING)
        self.is_skipped = not self.readers and all(
            (branch.store or branch.is_skipped) and memory.is_small(step)
            for step, branch in self.branches.items()
        )

    def output(self, batch: FoldBatch, spent: float) -> tuple[FoldBatch, float]:
        """The batch after the last step, and the seconds that all steps have then taken."""
        if self.is_skipped:
            return batch, spent
        began, step = time.perf_counter(), self.path[-1]
        if self.store:
            output = batch.with_features(self.store.find(batch.rows))
        else:
            output = (self.shared and self.shared.find(batch)) or step.apply(batch)
        seconds = time.perf_counter() - began
        step.seconds += seconds
        if self.recording:
            self.recording.add(output, spent + seconds)
        return output, spent + seconds
