"""The protocol for summaries of rows that can be gathered apart and merged."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any, Generic, Self, TypeVar

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Consumer, Learner, Reader, Request


class Statistic(Consumer, ABC):
    """A summary in which the order of the rows plays no part, other than in rounding.

    The scan makes a new one for each batch and fills them on any threads. It merges them in order
    into one for each shard of the read plan, here or on a worker, and those in order into one.
    """

    uses_scratch = False  # if so, an interrupted pass starts again, since scratch is not saved

    @abstractmethod
    def add(self, batch: FoldBatch) -> None: ...

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Take in the summary of other rows, which stays as it is and may be merged again."""

    def compact(self) -> None:
        """Called after the last merge: drop what only further rows would need."""

    def consume(self, batch: FoldBatch) -> None:
        self.add(batch)


S = TypeVar("S", bound=Statistic)


class Accumulator(Reader, Generic[S]):
    """The reader that gathers one statistic. `make` creates an empty statistic."""

    is_thread_safe = True  # several of its statistics can be filled at once
    next_shard = 0  # `statistic` and `seen` cover the earlier shards, so a pass can resume here
    _open: tuple[int, S, int] | None = None  # a shard's number, and its statistic and rows so far

    def __init__(self, make: partial[S], request: Request | None) -> None:
        self.make, self.statistic = make, make()
        self.ask(request)

    @property
    def key(self) -> Hashable:
        """Its kind, arguments, rows and steps. Accumulators with equal keys share one statistic."""
        key = self.make.func, self.make.args, tuple(self.make.keywords.items()), self.request
        try:
            hash(key)
        except TypeError:  # such as an array among the arguments
            return self
        return key

    def blank(self) -> Accumulator[S]:
        """An empty accumulator with the same request, which a worker fills from one shard."""
        blank = Accumulator(self.make, self.request)
        blank.tolerated = self.tolerated
        return blank

    def ask(self, request: Request | None) -> None:
        super().ask(request)
        self.next_shard, self._open = 0, None

    def merge_batch(self, shard: int, statistic: S, n_rows: int) -> None:
        if self._open and self._open[0] != shard:
            self.end_shard()
        _, merged, before = self._open or (shard, self.make(), 0)
        merged.merge(statistic)
        self._open = shard, merged, before + n_rows
        if self.seen + before + n_rows == self.asked.rows.size:
            self.end_shard()

    def end_shard(self) -> None:
        if opened := self._open:
            self._open = None
            self.merge_shard(*opened)

    def merge_shard(self, shard: int, statistic: S, n_rows: int) -> None:
        """Take in a shard's statistic. The caller must not use that object again."""
        if self.seen:
            self.statistic.merge(statistic)
        else:
            self.statistic = statistic
        self.seen, self.next_shard = self.seen + n_rows, shard + 1

    def end_pass(self) -> None:
        self.statistic.compact()
        self.ask(None)

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_open": None}
        if self.statistic.uses_scratch:
            state.update(statistic=self.make(), seen=0, next_shard=0)
        return state


class Summary(Learner, Generic[S]):
    """A statistic of some rows, merged from those of disjoint parts. Its `result` is read-only."""

    result: S

    def __init__(self, make: partial[S], parts: Iterable[Request]) -> None:
        self.make, self.seconds = make, 0.0
        self.waiting = self.parts = [Accumulator(make, request) for request in parts]

    def proceed(self) -> Sequence[Learner]:
        parts, self.parts = self.parts, []
        self.seconds = sum(part.seconds for part in parts)
        self.result = parts[0].statistic
        if len(parts) > 1:
            self.result = self.make()
            for part in parts:
                self.result.merge(part.statistic)
            self.result.compact()
        return ()
