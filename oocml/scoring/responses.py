"""A model's responses on some rows, kept in scratch for whatever needs them all."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from functools import partial
from itertools import chain
from typing import Any, Self

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Request, Stage
from oocml.engine.statistic import Accumulator, Statistic
from oocml.engine.storage.spill import Spill
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import concat
from oocml.sources.staging.scratch import Scratch
from oocml.splitting.rowsets import RowSet


class Responses(Statistic):
    """A dict for each batch, with "rows", each method, and any "y" and "weights" that were read.

    Under "fields", it has a dict of the further fields that were asked for, if any.
    """

    uses_scratch = True

    def __init__(
        self,
        fitted: Fitted,
        methods: Collection[str],
        weights: str | None,
        scratch: Scratch,
        fields: Collection[str] = (),
    ) -> None:
        self.fitted, self.methods, self.weights, self.fields = fitted, methods, weights, fields
        self.added: list[dict[str, Any]] = []
        self.merged = Spill(scratch)

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return self.fitted.working_bytes(self.methods, few_rows.X)

    def add(self, batch: FoldBatch) -> None:
        found = {"rows": batch.rows, "y": batch.y, **self.fitted.responses(self.methods, batch.X)}
        if self.fields:
            found["fields"] = {name: batch.fields[name] for name in self.fields}
        self.added.append(found | ({"weights": batch.floats(self.weights)} if self.weights else {}))

    def merge(self, other: Self) -> None:
        self.merged.join(other.merged)
        self.merged.extend(other.added)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return chain(self.merged, self.added)


class ResponseReader(Accumulator[Responses]):
    def __init__(self, make: partial[Responses], rows: RowSet, fields: Collection[str]) -> None:
        fitted: Fitted = make.args[0]
        super().__init__(make, Request(Stage.SCORING, rows, fitted.steps, frozenset(fields)))
        self.is_thread_safe = not fitted.writes_to_input

    @property
    def key(self) -> Hashable:
        return self


class KeptResponses(ResponseReader):
    """After its pass, `kept` holds a dict of responses for each batch."""

    kept: Spill

    def __init__(
        self,
        fitted: Fitted,
        methods: Collection[str],
        rows: RowSet,
        weights: str | None,
        scratch: Scratch,
        fields: Collection[str] = (),
    ) -> None:
        self.methods = methods
        make = partial(Responses, fitted, methods, weights, scratch, sorted(fields))
        super().__init__(make, rows, ["X", "y", *([weights] if weights else []), *fields])

    def end_pass(self) -> None:
        self.kept, self.statistic = self.statistic.merged, self.make()
        self.ask(None)

    def gather(self) -> dict[str, Any]:
        return dict(concat(list(self.kept)))
