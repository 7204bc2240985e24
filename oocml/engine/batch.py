"""Batches whose X stays in its buffer, so that steps and readers need not copy it in turn."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Step
from oocml.sources.batches import Batch, Deferred, Rows, is_frame, leaves, map_leaves, take


@dataclass(frozen=True)
class Promised(ABC):
    """The X of a batch, not yet made. Only a `PickingStep` or a `Teammate` ever gets one."""

    array: NDArray[Any]
    places: Rows

    @abstractmethod
    def make(self) -> Batch: ...

    def part(self, rows: slice) -> Self:
        return replace(self, places=self.places[rows])


@dataclass(frozen=True)
class Picked(Promised):
    frame: Batch = None  # of which `array` holds the values

    def make(self) -> Batch:
        return take(self.array if self.frame is None else self.frame, self.places)


def float_values(X: Batch) -> NDArray[Any] | None:
    """The values of a DataFrame whose columns have one float dtype, as tables often do."""
    if is_frame(X) and set(X.dtypes) in ({np.dtype(np.float32)}, {np.dtype(np.float64)}):
        values: NDArray[Any] = X.to_numpy().view()
        with suppress(ValueError):  # nothing writes to it, but compiled code is typed by this flag
            values.flags.writeable = True
        return values
    return None


class PickingStep(Step):
    promises = False  # whether `pick` is known to give a `Promised`, which takes no memory

    @abstractmethod
    def pick(self, X: Batch | Picked) -> Batch | Promised:
        """As calling it, but X may be not yet made, and so may the result."""


def for_picking(buffer: Batch, X: Batch) -> Batch | None:
    """The buffer, such that `take` gives its X as `Picked`; None unless X is plain numbers."""
    array = X if type(X) is ndarray else float_values(X)
    if array is None or not (array is X or array.flags.carray):
        return None
    if sum(leaf is X for leaf in leaves(buffer)) != 1:
        return None
    lazy = Deferred(len(X), partial(Picked, array, frame=None if array is X else X))
    return map_leaves(lambda leaf: lazy if leaf is X else leaf, buffer)


class MadeOnUse(Mapping[str, Batch]):
    """The fields of a batch, which never show a `Promised`."""

    def __init__(self, fields: Mapping[str, Batch]) -> None:
        self._fields = fields

    def __getitem__(self, name: str) -> Batch:
        value = self._fields[name]
        return value.make() if isinstance(value, Promised) else value

    def part(self, rows: slice) -> MadeOnUse:
        return MadeOnUse({name: _part(value, rows) for name, value in self._fields.items()})

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)


def _part(value: Batch, rows: slice) -> Batch:
    return value.part(rows) if isinstance(value, Promised) else take(value, rows)


def part(batch: FoldBatch, rows: slice) -> FoldBatch:
    fields = batch.fields if isinstance(batch.fields, MadeOnUse) else MadeOnUse(batch.fields)
    y = None if batch.y is None else batch.y[rows]
    return FoldBatch(batch.rows[rows], _part(batch.X, rows), y, fields.part(rows))


def split(run: FoldBatch, batch_size: int) -> list[FoldBatch]:
    """The batches of a run."""
    if len(run.rows) <= batch_size:
        return [run]
    starts = range(0, len(run.rows), batch_size)
    return [part(run, slice(start, start + batch_size)) for start in starts]


def pieces(batch: FoldBatch, most_rows: int) -> Iterator[FoldBatch]:
    """The batch in pieces of equal size."""
    n = len(batch.rows)
    if n <= most_rows:
        yield batch
        return
    count = -(-n // most_rows)
    for number in range(count):
        piece = part(batch, slice(number * n // count, (number + 1) * n // count))
        yield replace(piece, cut_from=batch.cut_from or n)


def with_features(batch: FoldBatch, X: Batch) -> FoldBatch:
    return FoldBatch(batch.rows, X, batch.y, batch.fields, batch.cut_from)


def made(batch: FoldBatch) -> FoldBatch:
    return with_features(batch, batch.X.make()) if isinstance(batch.X, Promised) else batch


def as_stored(batch: FoldBatch) -> FoldBatch:
    """For an error message: unlike `made`, it cannot fail."""
    return with_features(batch, batch.fields["X"]) if isinstance(batch.X, Promised) else batch
