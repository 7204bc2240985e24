"""The protocol between the scan and whatever learns from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from typing import Self, TypeVar

from oocml.engine.batch import FoldBatch
from oocml.sources.batches import Batch
from oocml.splitting.rowsets import RowSet

_T = TypeVar("_T")
_Key = TypeVar("_Key")


class Shared:
    """What a reader refers to but does not own. A worker gets a copy, which never comes back."""


class Sharing(Enum):
    """What the folds of a run can share when they have this step."""

    NOTHING = auto()  # each fold has fitted its own
    STATISTICS = auto()  # it is equal in all folds, and so are the statistics of its output
    OUTPUT = auto()  # it is also worth applying once to each buffer, for all folds


class Threads(Enum):
    """How many threads may work while a step is in use."""

    ANY = auto()
    ONE_AT_A_TIME = auto()  # only one thread is in this step, but other work goes on
    ONE_FOR_THE_PASS = auto()


class Determinism(Enum):
    """When a step gives the same output again, to the last bit, so that it may be cached."""

    NONE = auto()
    PER_BATCH = auto()  # for the same batch
    PER_ROW = auto()  # for the same row, in any batch


class RowSize(Enum):
    """What is known of the memory that the rows of a step's output take."""

    VARYING = auto()
    EVEN = auto()
    PREDICTED = auto()  # even, and a part of predicting, so a stated batch size does not bind it
    LAZY = auto()  # they take none, since they still point into the buffer


class Step(Shared):
    """A fitted map from a batch to a batch. Readers that name the same steps share their work.

    Most steps change X alone, and need only be callable on it.
    """

    name: str
    sharing = Sharing.NOTHING
    threads = Threads.ANY
    determinism = Determinism.NONE
    row_size = RowSize.VARYING
    reads_X = True  # otherwise it makes a new X from y or from the rows' numbers
    # The scan measures these two.
    seconds: float = 0.0
    row_bytes: float | None = None  # the size of a row of its output

    def __call__(self, X: Batch) -> Batch:
        raise NotImplementedError

    def apply(self, batch: FoldBatch) -> FoldBatch:
        return batch.with_features(self(batch.X))


class TargetStep(Step):
    """A step that changes y and leaves X as it is."""

    name = "a change of y"
    sharing, row_size = Sharing.STATISTICS, RowSize.LAZY

    def __call__(self, X: Batch) -> Batch:
        return X

    def convert_y(self, y: Batch) -> Batch:
        raise NotImplementedError

    def apply(self, batch: FoldBatch) -> FoldBatch:
        if batch.y is None:
            return batch
        y = self.convert_y(batch.y)
        return replace(batch, y=y, fields={**batch.fields, "y": y})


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
    epoch: int = 0  # chooses the shuffle, in training
    stop: int | None = None  # end the pass after this many rows
    comes_again: bool = field(default=False, compare=False)  # if true, its steps' output is cached

    @property
    def fields_to_read(self) -> frozenset[str]:
        first = next((step for step in self.steps if not isinstance(step, TargetStep)), None)
        return self.fields if first is None or first.reads_X else self.fields - {"X"} | {"y"}


class Consumer:
    """Takes batches: alone, or in a group for which one call is cheaper than a call for each."""

    largest_group = 1

    def consume(self, batch: FoldBatch) -> None:
        """Take the next batch. Runs on any thread."""
        raise NotImplementedError

    def group(self) -> Hashable:
        """A key that is equal for consumers that can take the next batch together, or None."""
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
        """Whether it accepts a run: several batches joined into one, which it splits itself."""
        return False

    def working_bytes(self, few_rows: FoldBatch) -> float:
        """The memory that it needs for each row. Batches are cut to fit, unless this is 0."""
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
    """A learner that takes batches itself. It holds no other learner, so a worker can run it."""

    request: Request | None = None
    seen = 0  # rows of the request so far; a pass starts from here
    seconds = 0.0
    tolerated = False  # if it fails, the pass goes on and its owner handles the error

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

    def group_key(self, consumer: Consumer) -> object:
        """A key that is equal for readers whose consumers can take a batch in one call."""
        key = consumer.group()
        return self if key is None else (type(consumer), key)

    def follow(self, served: Self) -> None:
        """Take the state of a reader that was served in its place, here or on a worker."""
        vars(self).update({**vars(served), "tolerated": self.tolerated})

    def end_pass(self) -> None:
        """Ask for another pass, or for none. Runs on the caller's thread, one at a time."""
        self.ask(None)


class Together(Learner):
    """Waits for several learners, which therefore share their passes."""

    def __init__(self, learners: Iterable[Learner]) -> None:
        self.waiting = list(learners)


def grouped(items: Iterable[_T], key: Callable[[_T], _Key]) -> dict[_Key, list[_T]]:
    groups: dict[_Key, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
