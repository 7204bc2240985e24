"""The protocol between the scan and whatever learns from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self

from oocml.engine.batch import FoldBatch
from oocml.sources.batches import Batch
from oocml.splitting.rowsets import RowSet


class Shared:
    """What a reader refers to but does not own. A worker gets a copy, which never comes back."""


class Step(Shared):
    """A fitted map from a batch to a batch. Readers that name the same steps share their work.

    Most steps change X alone, and need only be callable on it.
    """

    name: str
    in_all_folds = False  # it is not fitted, and equal to the same step of another fold
    is_thread_safe = False
    needs_one_thread = False  # for the whole of any pass that it is in
    is_lazy = False  # it gives `LazyRows`, which take no memory
    is_repeatable = False  # a row's output is the same in any batch, to the last bit
    is_deterministic = False  # the same batch always gives the same output
    is_stateless = False  # so it may be applied once to a buffer, for all folds
    changes_y = False  # and leaves X as it is
    reads_X = True  # if not, it goes by y or by the rows' numbers
    has_even_rows = False  # its output's rows are all of much the same size
    seconds: float = 0.0
    row_bytes: float | None = None  # of its output, once that was measured

    def __call__(self, X: Batch) -> Batch:
        raise NotImplementedError

    def convert_y(self, y: Batch) -> Batch:
        return y

    def apply(self, batch: FoldBatch) -> FoldBatch:
        return batch.with_features(self(batch.X))


class Stage(IntEnum):
    """What a pass is for. The earliest stage goes first, so that later ones can be shared."""

    PEEK = 0
    STATISTICS = 1
    TRAINING = 2
    SCORING = 3
    PULL = 4  # the reader drives its own passes


@dataclass(frozen=True)
class Request:
    stage: Stage
    rows: RowSet
    steps: tuple[Step, ...] = ()
    fields: frozenset[str] = frozenset({"X"})
    epoch: int = 0  # which shuffle, in training
    stop: int | None = None  # end the pass after this many rows
    comes_again: bool = field(default=False, compare=False)  # so its steps' output is worth keeping

    @property
    def fields_to_read(self) -> frozenset[str]:
        first = next((step for step in self.steps if not step.changes_y), None)
        return self.fields if first is None or first.reads_X else self.fields - {"X"} | {"y"}


class Consumer:
    """Takes batches: alone, or in a group for which one call is cheaper than a call for each."""

    largest_group = 1

    def consume(self, batch: FoldBatch) -> None:
        """Take the next batch. Runs on any thread."""
        raise NotImplementedError

    def group(self) -> Hashable:
        """Equal for consumers of one class that can take the next batch together."""
        return None

    @classmethod
    def consume_group(
        cls, members: Sequence[Self], batch: FoldBatch
    ) -> Sequence[Callable[[], None]]:
        """Do the common work. Return what is left for each member, which may fail on its own."""
        for member in members:
            member.consume(batch)
        return ()

    def takes_runs(self) -> bool:
        """Whether it may get several whole batches as one, for it to `split`."""
        return False

    def working_bytes(self, few_rows: FoldBatch) -> float:
        """The memory that it needs for each row of a batch, if a batch may be cut to save it."""
        return 0


class Learner:
    """A picklable state machine, which waits for other learners and then proceeds."""

    waiting: Sequence[Learner] = ()
    is_done = False
    error: Exception | None = None

    def proceed(self) -> Sequence[Learner]:
        """Called when all that it waited for are done. Returns those to wait for next, if any."""
        return ()

    def advance(self) -> None:
        """Do all the work that needs no data. Raises if it has failed, now or before."""
        if self.error is not None:
            raise self.error
        while not self.is_done:
            for learner in self.waiting:
                learner.advance()
            if self.wants():
                return
            try:
                self.waiting = self.proceed()
            except Exception as error:
                self.error = error
                raise
            self.is_done = not self.waiting

    def wants(self) -> list[Reader]:
        """The readers that wait for a pass, as of the last `advance`. It does no work."""
        return [reader for learner in self.waiting for reader in learner.wants()]


class Reader(Learner, Consumer):
    """A learner that takes batches itself. It refers to no other learner, so it can travel."""

    request: Request | None = None
    seen = 0  # rows of the request so far; a pass starts from here
    seconds = 0.0
    tolerated = False  # its error is left for its owner, and the pass goes on

    def advance(self) -> None:
        if self.error is not None:
            raise self.error

    def wants(self) -> list[Reader]:
        return [] if self.request is None else [self]

    @property
    def asked(self) -> Request:
        assert self.request is not None
        return self.request

    @property
    def needs_rows(self) -> bool:
        request = self.request
        return request is not None and (request.stop is None or self.seen < request.stop)

    def ask(self, request: Request | None) -> None:
        """Ask for a pass from its start. Within a pass, `ask(None)` leaves it."""
        self.request, self.seen = request, 0

    def follow(self, served: Self) -> None:
        """Take the state of a reader that was served in its place, here or on a worker."""
        vars(self).update({**vars(served), "tolerated": self.tolerated})

    def end_pass(self) -> None:
        """Ask for another pass, or for none. Runs on the caller's thread, one at a time."""
        self.ask(None)


class Together(Learner):
    def __init__(self, learners: Iterable[Learner]) -> None:
        self.waiting = list(learners)
