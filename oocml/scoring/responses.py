"""A model's responses on some rows, kept in scratch for whatever needs them all."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Reader, Request, Stage
from oocml.engine.scratch_arrays import Scratch
from oocml.engine.spill import Spill
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import concat
from oocml.splitting.rowsets import RowSet


class KeptResponses(Reader):
    """`kept` has a dict for each batch, with "rows", "y", any "weights", and each method."""

    def __init__(
        self,
        fitted: Fitted,
        methods: Collection[str],
        rows: RowSet,
        weights: str | None,
        scratch: Scratch,
    ) -> None:
        self.fitted, self.methods, self.weights, self.kept = (
            fitted,
            methods,
            weights,
            Spill(scratch),
        )
        fields = frozenset({"X", "y", *([weights] if weights else [])})
        self.ask(Request(Stage.SCORING, rows, fitted.steps, fields))

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return self.fitted.working_bytes(self.methods, few_rows.X)

    def consume(self, batch: FoldBatch) -> None:
        part = {"rows": batch.rows, "y": batch.y, **self.fitted.responses(self.methods, batch.X)}
        self.kept.append(part | ({"weights": batch.floats(self.weights)} if self.weights else {}))

    def gather(self) -> dict[str, Any]:
        return dict(concat(list(self.kept)))
