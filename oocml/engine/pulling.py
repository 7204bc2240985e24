"""The adapter for code that pulls its data, such as XGBoost or a user's own scorer."""

from __future__ import annotations

from collections.abc import Generator
from typing import Protocol

from oocml.engine.batch import FoldBatch
from oocml.engine.dataset import Dataset
from oocml.engine.learner import Learner, Reader, Request
from oocml.loading.plan import Plan


class Passes(Protocol):
    """What a scan offers to a reader that pulls. Each pass is counted as one of the scan's own."""

    data: Dataset
    plan: Plan

    def batches(self, request: Request) -> Generator[FoldBatch, None, None]:
        """One pass, on this thread. Every such pass gives the same batches."""

    def run_within(self, learner: Learner, data: Dataset | None = None) -> None:
        """Run a learner to its end, on this data or on another view."""


class Puller(Reader):
    """Asks for `Stage.PULL`, and then has the scan to itself."""

    def pull(self, passes: Passes) -> None:
        raise NotImplementedError
