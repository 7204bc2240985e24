"""A batch as steps and readers get it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sources.batches import (
    Batch,
    Deferred,
    Rows,
    is_frame,
    leaves,
    map_leaves,
    take,
    to_numpy,
)


@dataclass(frozen=True)
class LazyRows:
    """Some rows of an array, not yet copied. Compiled code can read them where they are."""

    array: NDArray[Any]
    positions: Rows
    frame: Batch = None  # of which `array` holds the values

    def make(self) -> Batch:
        return take(self.array if self.frame is None else self.frame, self.positions)


@dataclass
class FoldBatch:
    """Other readers may get the same batch, so none may change it."""

    rows: Rows  # positions in the view
    features: Batch | LazyRows
    y: NDArray[Any] | None
    fields: Mapping[str, Batch]  # every field beside X that was read, in its own container
    cut_from: int = 0  # the rows of the batch that this is a piece of
    _made: Batch = field(default=None, init=False, repr=False)

    @property
    def X(self) -> Batch:
        if self._made is None:
            features = self.features
            self._made = features.make() if isinstance(features, LazyRows) else features
        return self._made

    @property
    def weights(self) -> NDArray[np.float64] | None:
        return self.floats("sample_weight")

    def floats(self, name: str | None) -> NDArray[np.float64] | None:
        """A field that has a number for each row; None if it was not read."""
        values = None if name is None else self.fields.get(name)
        return None if values is None else to_numpy(values).astype(np.float64).reshape(-1)

    def with_features(self, X: Batch | LazyRows) -> FoldBatch:
        return FoldBatch(self.rows, X, self.y, self.fields, self.cut_from)

    def take(self, rows: Rows | slice) -> FoldBatch:
        X = self.features
        return FoldBatch(
            self.rows[rows],
            replace(X, positions=X.positions[rows]) if isinstance(X, LazyRows) else take(X, rows),
            None if self.y is None else self.y[rows],
            {name: take(values, rows) for name, values in self.fields.items()},
            self.cut_from or len(self.rows),
        )

    def split(self, size: int) -> Iterator[FoldBatch]:
        """Pieces of so many rows, and then the rest."""
        n = len(self.rows)
        return (self if n <= size else self.take(slice(at, at + size)) for at in range(0, n, size))

    def split_evenly(self, most_rows: int) -> Iterator[FoldBatch]:
        n = len(self.rows)
        count = -(-n // most_rows)
        for number in range(count):
            yield (
                self.take(slice(number * n // count, (number + 1) * n // count))
                if count > 1
                else self
            )


def float_values(X: Batch) -> NDArray[Any] | None:
    """The values of a DataFrame whose columns have one float dtype, as tables often do."""
    dtypes = set(X.dtypes.tolist()) if is_frame(X) else None  # a Series is slow to iterate
    if dtypes in ({np.dtype(np.float32)}, {np.dtype(np.float64)}):
        values: NDArray[Any] = X.to_numpy().view()
        with suppress(ValueError):  # nothing writes to it, but compiled code is typed by this flag
            values.flags.writeable = True
        return values
    return None


def with_lazy_rows(buffer: Batch, X: Batch) -> Batch:
    """The buffer, such that `take` gives its X as `LazyRows` if that is one array."""
    array: Any = X if type(X) is np.ndarray else float_values(X)
    is_plain = array is X or (array is not None and array.flags.carray)
    if not is_plain or sum(leaf is X for leaf in leaves(buffer)) != 1:
        return buffer
    lazy = Deferred(len(X), partial(LazyRows, array, frame=None if array is X else X))
    return map_leaves(lambda leaf: lazy if leaf is X else leaf, buffer)
