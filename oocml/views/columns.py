"""Roles that are given as the name of a column of X. That column is then removed from X."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np

from oocml.sources.base import Derived, Source
from oocml.sources.batches import Batch, Rows, is_record, settle, with_field
from oocml.sources.spec import Spec, spec_of
from oocml.views.mapped import pick, role_key


def features(source: Source) -> tuple[Source, Hashable]:
    """The source of X, and its key in the record, which is None if X is alone."""
    key = role_key(source, "X")
    return (source if key is None else pick(source, key)), key


def columns_of(source: Source) -> tuple[Hashable, ...]:
    """The names of X's columns; none unless it is a DataFrame."""
    spec = features(source)[0].spec
    return () if is_record(spec) else spec.columns or ()


def without(source: Source, named: Mapping[str, str]) -> Source:
    """Drop from X the columns that the roles in `named` use, where X has them."""
    columns = columns_of(source) if named else ()
    kept = [name for name in columns if name not in named.values()]
    if len(kept) == len(columns):
        return source
    if not kept:
        raise ValueError(
            f"X needs a column beside those of {' and '.join(named)}, but it has only "
            f"{list(columns)}. Pass a table that holds the features too."
        )
    return WithoutRoles(source.with_columns(kept), features(source)[1], dict(named))


class WithoutRoles(Derived):
    """A source without the columns that `named` gives to roles. X is the field `key`, if any."""

    def __init__(self, base: Source, key: Hashable, named: dict[str, str]) -> None:
        super().__init__(base)
        self.key, self.named = key, named

    def read(self, rows: Rows) -> Batch:
        batch = settle(self.base.read(rows))
        X = batch if self.key is None else batch[self.key]
        # Many sources have left them out already.
        if present := [name for name in self.named.values() if name in X.columns]:
            X = X.drop(columns=present)
        return X if self.key is None else with_field(batch, self.key, X)

    @cached_property
    def spec(self) -> Spec:
        if self.key is None:
            return spec_of(self.read(np.arange(0)))
        X = WithoutRoles(pick(self.base, self.key), None, self.named).spec
        return with_field(self.base.spec, self.key, X)

    @property
    def structure(self) -> Spec:
        return self.spec if self.key is None else self.base.structure

    def only(self, wanted: Collection[Hashable]) -> Source:
        base = self.base.only(wanted)
        if self.key is not None and self.key not in wanted:
            return base
        return WithoutRoles(base, self.key, self.named)

    def with_columns(self, names: Sequence[Hashable]) -> Source:
        return WithoutRoles(self.base.with_columns(names), self.key, self.named)

    def __repr__(self) -> str:
        return f"{self.base!r}.drop({list(self.named.values())})"
