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

    The scan makes a new one for each shard of a pass, fills them on any threads, and merges them
    in the order of the read plan.
    """

    uses_scratch = False  # which does not outlast the process, so an interrupted pass starts again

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
    """Gathers the statistic that `make` gives an empty one of."""

    is_thread_safe = True  # several of its statistics can be filled at once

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

    def end_pass(self) -> None:
        self.statistic.compact()
        self.ask(None)

    def __getstate__(self) -> dict[str, Any]:
        if self.statistic.uses_scratch:
            return {**vars(self), "statistic": self.make(), "seen": 0}
        return vars(self)


def without_repeats(readers: Iterable[Reader]) -> dict[Reader, list[Reader]]:
    """The readers that a pass must serve, each with those that ask for the same statistic."""
    alike: dict[Hashable, list[Reader]] = {}
    for reader in readers:
        alike.setdefault(reader.key if isinstance(reader, Accumulator) else reader, []).append(
            reader
        )
    return {max(group, key=lambda reader: reader.seen): group for group in alike.values()}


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
