"""A model's own `fit`, on training rows that fit in memory. Folds take turns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from oocml.engine.learner import Request, Stage
from oocml.engine.pulling import Passes, Puller
from oocml.learners.base import Fit, FitContext, params_of
from oocml.scoring.scorers import takes
from oocml.sizes import format_bytes
from oocml.sources.batches import Batch, concat, duplicate, nbytes, take

_COPIES = 2  # the batches, and the table that they are joined into


class InMemory(Puller, Fit):
    method = "in memory"
    has_own_threads = True
    can_pause = False

    def __init__(self, estimator: Any, context: FitContext) -> None:
        Fit.__init__(self, estimator, context)
        self.params, self.memory = context.params, context.fold.run.budget.memory
        self.ask(Request(Stage.PULL, context.fold.rows, self.before.training, context.fields))

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        for name in params:
            if not takes(estimator.fit, name):
                raise ValueError(
                    f"{type(estimator).__name__}.fit does not take {name}. Leave it out."
                )
        yield from ()

    def pull(self, passes: Passes) -> None:
        table = self._load(passes)
        self.estimator.fit(table["X"], table.get("y"), **params_of(self.params, table))
        self.ask(None)

    def _load(self, passes: Passes) -> dict[str, Batch]:
        """The rows in the splitter's order, on which a model's own shuffle or split may depend."""
        parts: list[Batch] = []
        size = n_rows = 0
        with closing(passes.batches(self.asked)) as batches:
            for batch in batches:
                parts.append(duplicate({**batch.fields, "X": batch.X, "": batch.rows}))
                size, n_rows = size + nbytes(parts[-1]), n_rows + len(batch.rows)
                check_fits(self.estimator, size / n_rows, self.asked.rows.size, self.memory)
        table, parts = concat(parts), []
        by_row = np.argsort(table[""], kind="stable")
        order = by_row[np.searchsorted(table[""][by_row], self.asked.rows.indices())]
        ordered: dict[str, Batch] = take(table, order)
        return ordered

    def time_spent(self) -> float:
        return self.seconds


def check_fits(estimator: Any, row_bytes: float, n_rows: int, memory: int) -> None:
    if (needed := _COPIES * row_bytes * n_rows) > memory:
        raise ValueError(
            f"{' '.join(repr(estimator).split()):.200} has no streamed fit with these options, so "
            f"its {n_rows:,} training rows must fit in memory={format_bytes(memory)!r}. Raise "
            f"memory to {format_bytes(1.1 * needed)}, use the loader's first "
            f"{int(0.9 * n_rows * memory / needed):,} rows or a sample of that size, or choose "
            "options that the manual's page on models lists as covered."
        )
