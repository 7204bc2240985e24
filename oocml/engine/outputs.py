"""Keeping a costly step's output in memory, for the later passes over the same rows."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from oocml.engine.batch import FoldBatch
from oocml.engine.dataset import Dataset
from oocml.engine.learner import Step
from oocml.sources.batches import Batch, Rows, concat, is_sparse, nbytes, take
from oocml.sources.items import Items
from oocml.splitting.rowsets import RowSet
from oocml.views.mapped import Mapped


@dataclass
class _Kept:
    table: tuple[Rows, Batch] | None = None  # increasing rows, and the output for each
    pieces: list[tuple[Rows, Batch]] = field(default_factory=list)  # of the pass under way
    expected: dict[RowSet, float] = field(default_factory=dict)  # bytes
    nbytes: int = 0
    is_too_large: bool = False

    def find(self, rows: Rows) -> Batch | None:
        if self.table is None:
            return None
        known, X = self.table
        places = known.searchsorted(rows).clip(max=len(known) - 1)
        return take(X, places) if np.array_equal(known[places], rows) else None

    def join(self) -> None:
        if self.pieces:
            rows, X = concat([*filter(None, [self.table]), *self.pieces])
            self.table, self.pieces = None, []
            rows, places = np.unique(rows, return_index=True)
            self.table = rows, take(X, places)
            self.nbytes = nbytes(self.table)


class OutputCache:
    """It holds sparse rows only: dense ones could come back in another layout, and so round
    otherwise in a product. A step's rows are freed with the step.
    """

    def __init__(self, data: Dataset, max_bytes: int) -> None:
        # The user's code may give other values in each pass, as an augmentation does.
        runs_code = any(isinstance(node, Mapped | Items) for node in data.field("X").walk())
        self.max_bytes = 0 if runs_code or data.loader.collate_fn else max_bytes
        self._kept: WeakKeyDictionary[Step, _Kept] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def begin_pass(self) -> None:
        with self._lock:
            for kept in self._kept.values():
                kept.join()

    def apply(self, step: Step, batch: FoldBatch, rows: RowSet | None) -> FoldBatch:
        """As `step.apply`. If the batch is of `rows` that may come again, its output is kept."""
        kept = self._kept.get(step)
        if kept is not None and (found := kept.find(batch.rows)) is not None:
            return batch.with_features(found)
        output = step.apply(batch)
        if rows is not None and self.max_bytes and is_sparse(output.features):
            with self._lock:
                self._keep(step, output, rows)
        return output

    def _keep(self, step: Step, output: FoldBatch, rows: RowSet) -> None:
        kept = self._kept.setdefault(step, _Kept())
        if kept.is_too_large:
            return
        kept.pieces.append(piece := (output.rows.copy(), output.X))
        kept.nbytes += nbytes(piece)
        kept.expected.setdefault(rows, nbytes(piece) / len(output.rows) * rows.size)
        needed = sum(max(each.nbytes, sum(each.expected.values())) for each in self._kept.values())
        if needed + 2 * kept.nbytes > self.max_bytes:  # joining the pieces takes two copies
            self._kept[step] = _Kept(is_too_large=True)
