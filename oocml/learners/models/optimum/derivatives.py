"""The statistic of a solver's pass: the summed loss, its gradient and sometimes its Hessian."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Self

import numpy as np

from oocml.engine.batch import FoldBatch
from oocml.engine.statistic import Statistic
from oocml.learners.models.optimum.evaluation import Evaluator, Query
from oocml.learners.models.optimum.losses import Array

_BYTES_AT_ONCE = 1 << 20  # of the raw predictions of several models, or half a dense batch if more
_TEMPORARIES = 4
_MANY_OUTPUTS = 32


class Derivatives(Statistic):
    """Sums the loss and its derivatives. `sums` has the gradient, then any parts of the Hessian."""

    loss = 0.0
    sums: Sequence[Array] = ()
    places: Array | None = None  # for a wide batch, the columns that `sums` covers

    def __init__(self, query: Query) -> None:
        self.query, self.has_many_outputs = query, query.loss.n_outputs > _MANY_OUTPUTS
        # Such a model has a large product of its own, and can take a thread of its own.
        self.largest_group = 1 if self.has_many_outputs else 1024

    def group(self) -> Hashable:
        return self.query.group

    def working_bytes(self, few_rows: FoldBatch) -> float:
        """The temporary bytes for a row. Models with few outputs take turns, and count as none."""
        return _TEMPORARIES * 8 * self.query.loss.n_outputs if self.has_many_outputs else 0

    def add(self, batch: FoldBatch) -> None:
        self.consume_group([self], batch)

    @classmethod
    def consume_group(cls, members: Sequence[Self], batch: FoldBatch) -> list[Callable[[], None]]:
        first = members[0].query
        evaluator = Evaluator(batch, first)
        room = max(_BYTES_AT_ONCE, evaluator.X.dense_bytes // 2)
        count = max(1, room // (first.loss.n_outputs * evaluator.X.vector_bytes))
        for start in range(0, len(members), count):
            some = members[start : start + count]
            results = evaluator.evaluate([member.query for member in some])
            for member, (loss, sums, places) in zip(some, results, strict=True):
                member._include(loss, sums, places)
        return []

    def merge(self, other: Self) -> None:
        self._include(
            other.loss, other.sums if self.sums else [*map(np.copy, other.sums)], other.places
        )

    def result(self) -> tuple[float, Array, list[Array]]:
        self._widen()
        return self.loss, self.sums[0], list(self.sums[1:])

    def _include(self, loss: float, sums: Sequence[Array], places: Array | None) -> None:
        self.loss += loss
        if not self.sums:
            self.sums, self.places = sums, places
            return
        self._widen()
        for total, part in zip(self.sums, sums, strict=False):  # no rows give no sums
            if places is None:
                total += part
            else:
                total[:, places] += part

    def _widen(self) -> None:
        if self.places is not None:
            sums, places, self.places = self.sums, self.places, None
            self.sums = [np.zeros((len(each), len(self.query.centre) + 1)) for each in sums]
            self._include(0, sums, places)
