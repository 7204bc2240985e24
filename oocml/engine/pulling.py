"""The adapter for code that pulls its data, such as a boosting library or a user's own scorer."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple, Protocol, TypeVar

from oocml.engine.batch import FoldBatch
from oocml.engine.dataset import Dataset
from oocml.engine.learner import Learner, Reader, Request
from oocml.loading.plan import Plan

_T = TypeVar("_T")


class GroupResources(ExitStack):
    """What the pullers of one group share, such as a matrix. It is freed when the last is done."""

    def __init__(self) -> None:
        super().__init__()
        self.made: dict[Hashable, Any] = {}

    def once(self, name: Hashable, make: Callable[[], _T]) -> _T:
        if name not in self.made:
            self.made[name] = make()
        found: _T = self.made[name]
        return found

    def close(self) -> None:
        self.made.clear()  # free these before the folders that they use
        super().close()


class Passes(Protocol):
    """What a scan offers to a reader that pulls. Each pass is counted as one of the scan's own."""

    data: Dataset
    plan: Plan
    n_threads: int
    resources: GroupResources

    def head(self, request: Request) -> FoldBatch:
        """The first rows of a pass."""

    def batches(self, request: Request) -> Generator[FoldBatch, None, None]:
        """One pass, on this thread. Every such pass gives the same batches."""

    def run_within(self, learner: Learner, data: Dataset | None = None) -> None:
        """Run a learner to its end, on this data or on another view."""

    def all_threads(self) -> AbstractContextManager[None]:
        """Let OpenMP use the run's threads, which are idle while a reader pulls."""


class Count(NamedTuple):
    done: int
    total: int
    unit: str


class Puller(Reader):
    """Asks for `Stage.PULL`, and then has the scan to itself."""

    def pull(self, passes: Passes) -> None:
        """Do the work, or some of it. While it still asks, the run is saved and it pulls again."""
        raise NotImplementedError

    def work_done(self) -> Count | None:
        """How far it has come, if the progress bar is to show something other than rows."""
        return None
