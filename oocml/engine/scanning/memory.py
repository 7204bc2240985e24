"""Keeping what steps and models make of a batch within the budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from oocml.engine.batch import FoldBatch, Lazy
from oocml.engine.learner import Consumer, Determinism, Reader, RowSize, Step
from oocml.loading.budget import Budget
from oocml.sizes import format_bytes
from oocml.sources.batches import Batch
from oocml.sources.row_size import bytes_per_row

_FIRST_ROWS = 2  # a row may grow to megabytes
_MEASURED_ROWS = 64
_LEAST_PIECE_BYTES = 1 << 20
RUN = 4  # batches in a run; more would save little, and leave threads waiting for the last run
_SUMMARIZED_BYTES = 8 << 20
_ROUND_ROWS = 16  # NumPy is quicker on rows that can be laid end to end in equal runs


class WorkingMemory:
    """Measures a few rows before a whole batch, and says how many rows may go on at once.

    A batch is cut for the one branch that needs it, so no candidate changes another's batches.
    """

    def __init__(self, budget: Budget, may_cut: bool, limit_threads: Callable[[int], None]) -> None:
        self.budget, self.may_cut, self.limit_threads = budget, may_cut, limit_threads
        self.piece_bytes = max(_LEAST_PIECE_BYTES, budget.working_bytes // 4)
        self.needs: dict[Reader, float] = {}  # bytes for each row

    def rows_for(self, step: Step, batch: FoldBatch) -> int:
        """How many rows of the batch the step may get at once. Raises if the budget is too low."""
        budget = self.budget
        if step.row_size is RowSize.LAZY:
            return len(batch.rows)
        if step.row_bytes is None:
            step.row_bytes = _measure(step, batch, _FIRST_ROWS) or 0.0
        row_bytes = step.row_bytes
        if not (is_small := self.is_small(step)):
            # Rows may vary. Each batch decides for itself, so a resumed run cuts alike.
            count = min(_MEASURED_ROWS, max(1, int(self.piece_bytes / 4 / row_bytes)))
            row_bytes = _measure(step, batch, count) or row_bytes
        size = row_bytes * budget.batch_rows
        may_cut = self.may_cut or step.row_size is RowSize.PREDICTED
        if row_bytes > budget.working_bytes or (size > budget.working_bytes and not may_cut):
            raise budget.refusal(
                f"a batch of {budget.batch_rows:,} rows after {step.name} ({format_bytes(size)})",
                budget.layout.batch_bytes + 1.1 * row_bytes,
            )
        size = row_bytes * max(budget.batch_rows, len(batch.rows))
        must_cut = may_cut and not is_small and size > self.piece_bytes
        self._make_room(2 * (self.piece_bytes if must_cut else size))
        return max(1, int(self.piece_bytes / row_bytes)) if must_cut else len(batch.rows)

    def summarized_rows(self, n_rows: int) -> int:
        """How many of these rows a statistic takes together.

        Small NumPy calls contend for the GIL, so the pieces are large, and none is left small.
        """
        budget = self.budget
        if not self.may_cut:
            return budget.batch_size
        count = min(_SUMMARIZED_BYTES, budget.working_bytes // 5) // budget.batch_bytes
        most = budget.batch_size * max(1, min(RUN, count))
        even = math.ceil(n_rows / math.ceil(n_rows / most))
        return min(most, math.ceil(even / _ROUND_ROWS) * _ROUND_ROWS)

    def holds_run(self, step: Step) -> bool:
        """Whether the step may get several batches at once, with the same result."""
        size = (step.row_bytes or np.inf) * RUN * self.budget.batch_rows
        is_exact = step.determinism is Determinism.PER_ROW
        return is_exact and self.is_small(step) and size <= self.piece_bytes

    def is_small(self, step: Step) -> bool:
        """Whether a batch of its output is known to need no measuring and no cutting."""
        margin, budget = 8 if step.row_size is RowSize.VARYING else 2, self.budget
        room = min(self.piece_bytes, budget.working_bytes)
        return step.row_bytes is not None and margin * step.row_bytes * budget.batch_rows <= room

    def note_output(self, step: Step, output: FoldBatch) -> None:
        """Correct the estimate by a whole batch, since the first rows may have been small ones."""
        if not (step.row_size is RowSize.LAZY or isinstance(output.features, Lazy)):
            step.row_bytes = max(step.row_bytes or 0.0, _row_bytes(output.X))

    def rows_for_group(self, group: Mapping[Reader, Consumer], batch: FoldBatch) -> int:
        for reader in [reader for reader in group if reader not in self.needs]:
            needed = 0.0
            with suppress(Exception):  # the whole batch will raise it again
                needed = group[reader].working_bytes(batch.take(slice(_FIRST_ROWS)))
            self.needs[reader] = needed
        if not (row_bytes := sum(self.needs[reader] for reader in group)):
            return len(batch.rows)
        self._make_room(min(self.piece_bytes, row_bytes * self.budget.batch_rows))
        return max(1, int(self.piece_bytes / row_bytes))

    def _make_room(self, size: float) -> None:
        self.limit_threads(
            max(1, int(self.budget.working_bytes / (self.budget.batch_bytes + size)))
        )


def _measure(step: Step, batch: FoldBatch, count: int) -> float | None:
    try:
        return _row_bytes(step.apply(batch.take(slice(count))).X)
    except Exception:  # some steps refuse so few rows
        return None


def _row_bytes(X: Batch) -> float:
    if isinstance(X, np.ndarray):  # objects are slow to measure
        X = X[: 4 * _MEASURED_ROWS]
    return bytes_per_row(X)
