"""A batch as steps and readers get it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.engine.frames import Coded, FrameColumns, with_text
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


class Lazy:
    """Some rows of a buffer, from which X is built only when it is needed."""

    positions: Rows

    def make(self) -> Batch:
        raise NotImplementedError

    def take(self: Any, rows: Rows | slice) -> Any:
        return replace(self, positions=self.positions[rows])


@dataclass(frozen=True)
class LazyRows(Lazy):
    """Rows of an array. Compiled code can read them where they are."""

    array: NDArray[Any]
    positions: Rows
    frame: Batch = None  # the DataFrame whose values `array` holds, if X is one

    def make(self) -> Batch:
        return take(self.array if self.frame is None else self.frame, self.positions)


@dataclass(frozen=True)
class LazyFrame(Lazy):
    """Rows of a DataFrame, and perhaps only some of its columns."""

    columns: FrameColumns
    positions: Rows
    chosen: tuple[int, ...] | None = None

    @classmethod
    def of(cls, X: Batch | Lazy) -> LazyFrame | None:
        if isinstance(X, LazyRows) and X.frame is not None:
            return cls(FrameColumns(X.make()), np.arange(len(X.positions)))
        if isinstance(X, Lazy):
            return X if isinstance(X, LazyFrame) else None
        return cls(FrameColumns(X), np.arange(len(X))) if is_frame(X) else None

    @property
    def _frame(self) -> Batch:
        frame, chosen = self.columns.frame, self.chosen
        return (
            frame
            if chosen is None
            else self.columns.once((None, chosen), lambda: frame.iloc[:, list(chosen)])
        )

    @property
    def names(self) -> Any:
        return self._frame.columns

    def make(self) -> Batch:
        return with_text(take(self._frame, self.positions), self.columns.text_types)

    def numbers(self, names: Sequence[Hashable]) -> NDArray[Any] | None:
        """A new array of these columns, as scikit-learn would convert them; None unless numeric."""
        columns = self.columns.numbers(list(names))
        if columns is not None and columns.flags.f_contiguous:
            return columns.T.take(self.positions, axis=1).T
        return None if columns is None else np.asfortranarray(take(columns, self.positions))

    def coded(self, name: Hashable) -> Coded | None:
        """These rows of a column as codes; None unless they are text or signed integers.

        The buffer's other rows must not decide, since they depend on which other folds are at work,
        and a solver rounds differently with codes than without.
        """
        if (whole := self.columns.coded(name)) is not None:
            return Coded(whole.values, whole.codes.take(self.positions))
        return FrameColumns(take(self.columns.frame[name], self.positions).to_frame()).coded(name)


@dataclass
class FoldBatch:
    """Some of a fold's rows. Several readers may get the same batch, so none may change it."""

    rows: Rows  # positions in the view
    features: Batch | Lazy
    y: NDArray[Any] | None
    fields: Mapping[str, Batch]  # every field beside X that was read, in its own container
    cut_from: int = 0  # if this is a piece of a batch, the number of rows in that batch
    _made: Batch = field(default=None, init=False, repr=False)

    @property
    def X(self) -> Batch:
        if self._made is None:
            features = self.features
            self._made = features.make() if isinstance(features, Lazy) else features
        return self._made

    @cached_property
    def tails(self) -> dict[int, FoldBatch]:
        """Copies of the rows from some position on, shared by all the readers that keep them."""
        return {}

    @property
    def plain_X(self) -> Batch:
        """X, with a numeric DataFrame turned into an array, which is far quicker to check."""
        X = self.features
        values = X.numbers(X.names) if isinstance(X, LazyFrame) else float_values(self.X)
        return self.X if values is None else values

    @property
    def names(self) -> Any:
        """The columns of X, if it is a DataFrame."""
        if isinstance(self.features, LazyFrame):
            return self.features.names
        return self.X.columns if is_frame(self.X) else None

    @property
    def weights(self) -> NDArray[np.float64] | None:
        return self.floats("sample_weight")

    def floats(self, name: str | None) -> NDArray[np.float64] | None:
        """A field that has a number for each row; None if it was not read."""
        values = None if name is None else self.fields.get(name)
        return None if values is None else to_numpy(values).astype(np.float64).reshape(-1)

    def with_features(self, X: Batch | Lazy) -> FoldBatch:
        return FoldBatch(self.rows, X, self.y, self.fields, self.cut_from)

    def take(self, rows: Rows | slice) -> FoldBatch:
        X = self.features
        return FoldBatch(
            self.rows[rows],
            X.take(rows) if isinstance(X, Lazy) else None if X is None else take(X, rows),
            None if self.y is None else self.y[rows],
            {name: take(values, rows) for name, values in self.fields.items()},
            self.cut_from or len(self.rows),
        )

    def split(self, size: int) -> Iterator[FoldBatch]:
        """Yield pieces of at most `size` rows."""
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
    """The values of a DataFrame whose columns have one float dtype; None for any other X."""
    dtypes = X.dtypes.tolist() if is_frame(X) else ()  # a Series is slow to iterate
    if dtypes and dtypes[0] in (np.float32, np.float64) and dtypes.count(dtypes[0]) == len(dtypes):
        values: NDArray[Any] = X.to_numpy().view()
        with suppress(ValueError):  # nothing writes to it, but compiled code is typed by this flag
            values.flags.writeable = True
        return values
    return None


def with_lazy_rows(buffer: Batch, X: Batch, text_types: Mapping[Hashable, Any]) -> Batch:
    """Wrap an X that is one array or DataFrame, so that taking rows of the buffer copies none."""
    array: Any = X if type(X) is np.ndarray else float_values(X)
    if not (array is X or is_frame(X)) or sum(leaf is X for leaf in leaves(buffer)) != 1:
        return buffer
    if array is X or (array is not None and array.flags.carray):
        lazy = Deferred(len(X), partial(LazyRows, array, frame=None if array is X else X))
    else:
        lazy = Deferred(len(X), partial(LazyFrame, FrameColumns(X, text_types)))
    return map_leaves(lambda leaf: lazy if leaf is X else leaf, buffer)
