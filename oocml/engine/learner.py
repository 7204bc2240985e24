"""The protocol between the scan and whatever learns from it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from oocml.sources.batches import Batch, Rows
from oocml.splitting.rowsets import RowSet

if TYPE_CHECKING:
    from oocml.engine.scan import Scan


@dataclass(frozen=True)
class FoldBatch:
    """A batch as a reader gets it. Other readers may get the same one, so it must not change."""

    rows: Rows  # positions in the view
    X: Batch
    y: NDArray[Any] | None
    fields: Mapping[str, Batch]  # every field that was read, in its own container
    cut_from: int = 0  # the rows of the batch that this is a piece of


class Shared:
    """What a reader refers to but does not own. A worker gets a copy, which never comes back."""


class Step(Shared, ABC):
    """A fitted transformation of X. Readers that name the same steps share their work."""

    name: str
    in_all_folds = False  # it is not fitted, and equal to the same step of another fold
    seconds: float = 0.0
    row_bytes: float | None = None  # of its output, once that was measured

    @abstractmethod
    def __call__(self, X: Batch) -> Batch: ...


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
    fields: frozenset[str] = field(default=frozenset({"X"}))
    epoch: int = 0  # which shuffle, in training
    stop: int | None = None  # end the pass after this many rows
    whole_batches: bool = True  # if not, a batch ends where a buffer does


class Learner(ABC):
    """A picklable state machine, advanced by asking it what it wants."""

    @abstractmethod
    def wants(self) -> list[Reader]:
        """The readers that wait for a pass; none once it is done. Raises if it has failed."""


class Reader(Learner):
    """A learner that takes batches itself. It refers to no other learner."""

    request: Request | None = None
    seen = 0  # rows of the request so far; a pass starts from here
    seconds = 0.0
    error: Exception | None = None
    tolerated = False  # its error is left for its owner, and the pass goes on
    stays_here = False  # it writes to something of this process, so no worker can serve it

    def wants(self) -> list[Reader]:
        if self.error is not None:
            raise self.error
        return [] if self.request is None else [self]

    def ask(self, request: Request | None) -> None:
        self.request, self.seen = request, 0

    def consume(self, batch: FoldBatch) -> None:
        """Take the next batch. Runs on any thread; `ask(None)` here leaves the pass."""
        raise NotImplementedError

    def working_bytes(self, few_rows: FoldBatch) -> float:
        """The memory that it needs for each row of a batch, if a batch may be cut to save it."""
        return 0

    def end_pass(self) -> None:
        """Ask for another pass, or for none. Runs on the caller's thread, one at a time."""
        self.ask(None)

    def pull(self, scan: Scan) -> None:
        """For `Stage.PULL`: read through `scan` at will."""
        raise NotImplementedError


class Together(Learner):
    def __init__(self, learners: Iterable[Learner]) -> None:
        self.learners = list(learners)

    def wants(self) -> list[Reader]:
        return wanted_by(self.learners)


def wanted_by(learners: Iterable[Learner]) -> list[Reader]:
    return [reader for learner in learners for reader in learner.wants()]
