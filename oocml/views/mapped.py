"""Sources that change each row of another: maps, and single fields."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import numpy as np

from oocml.sources.base import EPOCH, Derived, Layout, Source, load, spread
from oocml.sources.batches import (
    Batch,
    Deferred,
    Rows,
    concat,
    cut,
    is_deferred,
    is_pandas,
    is_record,
    is_sparse,
    leaves,
    map_leaves,
    n_rows,
    take,
    with_field,
)
from oocml.sources.record import Record
from oocml.sources.row_size import bytes_per_row
from oocml.sources.spec import Spec, check_batch, find_key, spec_of
from oocml.views.probing.probe import RowProbe
from oocml.views.selection import Selected, select


def _apply(fn: Callable[[Batch], Batch], batch: Batch) -> Batch:
    """Apply `fn` to a batch. For a deferred batch, this waits until its rows are taken."""
    if is_deferred(batch):
        return Deferred(n_rows(batch), lambda rows: fn(take(batch, rows)))
    return fn(batch)


class Mapped(Derived):
    """A function applied to each batch, or to the field with the key `on`."""

    has_header = False

    def __init__(self, base: Source, fn: Callable[..., Batch], on: Hashable = None) -> None:
        super().__init__(base)
        self.fn, self.on = fn, on
        self.name = getattr(fn, "__name__", type(fn).__name__)

    def read(self, rows: Rows) -> Batch:
        if not len(rows):  # many functions reject an empty batch
            return self._survey[2]
        return _apply(self._checked, self.base.read(rows))

    def _call(self, batch: Batch, *arguments: Any) -> Batch:
        given = n_rows(batch)
        X = batch if self.on is None else batch[self.on]
        result = self._probe.call(self.fn, X) if self._probe else self.fn(X, *arguments)
        result = map_leaves(lambda leaf: leaf.tocsr() if is_sparse(leaf) else leaf, result)
        spec_of(result)  # raises if the result is not a batch
        for returned in map(n_rows, leaves(result)):
            if returned != given:
                raise ValueError(
                    f"A mapped function must keep the number of rows, but {self.name} returned "
                    f"{returned:,} for {given:,}. To drop rows, use view.filter."
                )
        if self.on is None:
            return result
        if is_record(batch):
            return with_field(batch, self.on, result)
        batch = batch.copy(deep=False)
        batch[self.on] = result.array if is_pandas(result) else result  # by position
        return batch

    @cached_property
    def _probe(self) -> RowProbe | None:
        """The probe for `fn`. oocml's own functions get none, and a fitted step brings its own."""
        fn = self.fn.func if isinstance(self.fn, partial) else self.fn
        is_ours = str(getattr(fn, "__module__", "")).startswith("oocml.")
        return None if is_ours else RowProbe(self.name)

    def _checked(self, batch: Batch, *arguments: Any) -> Batch:
        result = self._call(batch, *arguments)
        check_batch(self.spec, result, f"Make {self.name} return one type for all rows.")
        return result

    @cached_property
    def _survey(self) -> tuple[Spec, int, Batch]:
        """The spec, the mean size of a row in bytes, and an empty batch."""
        rows = spread(len(self), 8)
        sample = self._call(load(self.base, rows))
        return spec_of(sample), math.ceil(bytes_per_row(sample)), take(sample, np.arange(0))

    @property
    def spec(self) -> Spec:
        return self._survey[0]

    @property
    def structure(self) -> Spec:
        return self.spec if self.on is None else self.base.structure

    @property
    def layout(self) -> Layout:
        layout, row_bytes = self.base.layout, self._survey[1]
        if layout.built_bytes > layout.row_bytes:  # deferred, so buffers hold the input
            return replace(layout, built_bytes=max(layout.built_bytes, row_bytes))
        return replace(layout, row_bytes=max(layout.row_bytes, row_bytes))

    def only(self, wanted: Collection[Hashable]) -> Source:
        if self.on is None:
            return self
        base = self.base.only(wanted)
        if self.on not in wanted:
            return base
        return self if base is self.base else self._over(base)

    def with_columns(self, names: Sequence[Hashable]) -> Source:
        if self.on is None:  # the function may use any column
            return self
        if not is_record(self.structure):
            names = [*names, self.on]
        elif self.on == find_key(self.structure, "X"):
            return self
        return self._over(self.base.with_columns(names))

    def _over(self, base: Source) -> Source:
        return Mapped(base, self.fn, self.on)

    def __repr__(self) -> str:
        return f"{self.base!r}.map({self.name}{'' if self.on is None else f', on={self.on!r}'})"


class MappedWithRows(Mapped):
    """A map whose function also gets the numbers of the batch's rows."""

    _probe = None  # a probe's batches have no such numbers

    def read(self, rows: Rows) -> Batch:
        if not len(rows):
            return self._survey[2]
        batch, epoch = self.base.read(rows), EPOCH.get()

        def build(places: Rows) -> Batch:
            return self._checked(take(batch, places), rows[places], epoch)

        return Deferred(len(rows), build) if is_deferred(batch) else build(np.arange(len(rows)))

    def _call(self, batch: Batch, *arguments: Any) -> Batch:
        return self._call_for(batch, *(arguments or (np.arange(n_rows(batch)), 0)))

    def _call_for(self, batch: Batch, rows: Rows, epoch: int) -> Batch:
        return Mapped._call(self, batch, rows)

    def _over(self, base: Source) -> Source:
        return MappedWithRows(base, self.fn, self.on)


class RandomlyMapped(MappedWithRows):
    """A random map. Each row has its own generator, so draws do not depend on how rows are read."""

    def __init__(self, base: Source, fn: Any, on: Hashable, seed: int) -> None:
        super().__init__(base, fn, on)
        self.seed = seed

    def _call_for(self, batch: Batch, rows: Rows, epoch: int) -> Batch:
        generators = (np.random.default_rng([self.seed, epoch, row]) for row in rows)
        return concat(list(map(partial(Mapped._call, self), cut(batch, 1), generators)))

    def _over(self, base: Source) -> Source:
        return RandomlyMapped(base, self.fn, self.on, self.seed)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, random_state={self.seed})"


def role_key(source: Source, role: str) -> Hashable | None:
    """The key of the field that plays a role; None if there is none, or if batches are X alone."""
    return find_key(structure, role) if is_record(structure := source.structure) else None


def pick(source: Source, key: Hashable) -> Source:
    """One field of a source, read without the others where storage allows."""
    if isinstance(source, Record):
        field: Source = source.fields[key]
        return field
    if type(source) is Selected:
        return select(pick(source.base, key), source.index)
    return SelectedField(source, key)


class SelectedField(Derived):
    def __init__(self, whole: Source, key: Hashable) -> None:
        super().__init__(whole.only([key]))
        self.whole, self.key = whole, key

    def read(self, rows: Rows) -> Batch:
        return _apply(itemgetter(self.key), self.base.read(rows))

    @cached_property
    def spec(self) -> Spec:
        spec = self.base.spec
        return spec[self.key] if is_record(spec) else spec_of(load(self, np.arange(0)))

    def with_columns(self, names: Sequence[Hashable]) -> Source:
        if self.key == role_key(self.whole, "X"):
            return SelectedField(self.whole.with_columns(names), self.key)
        return self

    def __repr__(self) -> str:
        return f"{self.whole!r}[{self.key!r}]"
