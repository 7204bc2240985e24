"""Applying the stateless steps that start a pipeline once to each buffer, for all folds."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Step, Threads
from oocml.engine.scanning.threads import Job
from oocml.loading.plan import Load
from oocml.sources.batches import Batch, Rows, gather, is_pandas, is_sparse, take
from oocml.sources.row_size import bytes_per_row


class SharedOutput:
    """A step's output for one buffer, shared by all folds. If it fails, each makes its own."""

    def __init__(self, step: Step, before: SharedOutput | None) -> None:
        self.step, self.before = step, before
        self.pieces: list[Batch] = []  # in the order of use, so that a batch needs few of them
        self.is_refused = False

    def fill(
        self, load: Load, batch_at: Callable[[Rows], FoldBatch], size: int, max_bytes: float
    ) -> Job:
        order = np.arange(len(load.rows)) if load.order is None else load.order
        cuts = np.split(order, range(size, len(order), size))
        self.pieces, pieces = [], [None] * len(cuts)

        def make(number: int) -> None:
            with suppress(Exception):  # the fold that has these rows will raise it again
                pieces[number] = self._made(batch_at(cuts[number])).X

        calls = [partial(make, number) for number in range(len(cuts))]
        yield calls[:1]
        first: Batch = pieces[0]
        can_gather = is_sparse(first) or is_pandas(first) or isinstance(first, np.ndarray)
        if not can_gather or bytes_per_row(first) * len(order) > max_bytes:
            self.is_refused = True
            return
        yield from (
            [calls[1:]] if self.step.threads is Threads.ANY else ([call] for call in calls[1:])
        )
        if all(type(each) is type(first) and _is_like(each, first) for each in pieces):
            self.places = np.argsort(load.rows[order])
            self.rows, self.edges = load.rows[order[self.places]], np.cumsum([0, *map(len, cuts)])
            self.pieces = pieces

    def _made(self, batch: FoldBatch) -> FoldBatch:
        if self.before is not None:
            batch = self.before.find(batch) or self.before._made(batch)
        return self.step.apply(batch)

    def find(self, batch: FoldBatch) -> FoldBatch | None:
        """The step's output for this batch, or None if some of its rows are of another buffer."""
        if not self.pieces:
            return None
        found = self.rows.searchsorted(batch.rows).clip(max=len(self.rows) - 1)
        if not np.array_equal(self.rows[found], batch.rows):
            return None
        getters = [partial(take, piece) for piece in self.pieces]
        return batch.with_features(gather(getters, self.edges, self.places[found]))


def _is_like(X: Batch, other: Batch) -> bool:
    if is_pandas(X) and X.ndim == 2:
        return bool(X.dtypes.equals(other.dtypes))
    return bool(X.shape[1:] == other.shape[1:] and X.dtype == other.dtype)
