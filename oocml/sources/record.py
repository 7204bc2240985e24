"""Several sources of one length, side by side."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from oocml.sources.base import Layout, Places, Source
from oocml.sources.batches import Batch, Rows, keys, map_leaves, names, rebuild, with_field
from oocml.sources.spec import Spec, abridge, find_key
from oocml.stored import stored_function

ROLES = ("X", "y", "sample_weight", "groups", "time")


@stored_function
def named(values: Mapping[str, Any]) -> Batch:
    """A named tuple of these roles, which pickles although its class is made on demand."""
    return _named_class(tuple(values))(*values.values())


@cache
def _named_class(fields: tuple[str, ...]) -> Any:
    def reduce(batch: Any) -> tuple[Any, ...]:
        return named, (batch._asdict(),)

    plain = namedtuple("plain", fields)  # type: ignore[misc]
    return type("Batch", (plain,), {"__slots__": (), "__reduce__": reduce})


class Record(Source):
    """A tuple, named tuple or dict of sources."""

    def __init__(self, fields: Any, *, is_aligned: bool = False) -> None:
        self.fields = fields
        if is_aligned:  # skip the check, since the length of a text file takes a scan
            return
        lengths = [len(child) for child in self.children]
        if not lengths:
            raise ValueError("Data needs at least one field; got an empty tuple or dict.")
        if len(set(lengths)) > 1:
            each = [f"{name!r} has {n:,}" for name, n in zip(names(fields), lengths, strict=True)]
            raise ValueError(
                f"All fields must have the same length, but {abridge(each)} rows. Give each "
                "field one row for each observation, along its first axis."
            )

    def __len__(self) -> int:
        return len(self.children[0])

    @property
    def children(self) -> tuple[Source, ...]:
        return tuple(self.fields[key] for key in keys(self.fields))

    def read(self, rows: Rows) -> Batch:
        return map_leaves(lambda child: child.read(rows), self.fields)

    def items(self, rows: Rows) -> list[Batch]:
        columns = [child.items(rows) for child in self.children]
        return [rebuild(self.fields, values) for values in zip(*columns, strict=True)]

    @property
    def spec(self) -> Spec:
        return map_leaves(lambda child: child.spec, self.fields)

    @property
    def structure(self) -> Spec:
        return self.fields

    @cached_property
    def _leader(self) -> Source:
        """The field that costs most to read, whose storage the read plan follows."""
        return max(self.children, key=lambda child: child.layout.row_bytes)

    @cached_property
    def layout(self) -> Layout:
        layouts = [child.layout for child in self.children]
        return replace(
            self._leader.layout,
            row_bytes=sum(layout.row_bytes for layout in layouts),
            run_bytes=sum(layout.run_bytes for layout in layouts),
            built_bytes=sum(layout.batch_bytes for layout in layouts),
        )

    def place_of(self, rows: Rows) -> Places:
        return self._leader.place_of(rows)

    def only(self, wanted: Collection[Hashable]) -> Source:
        if set(wanted) == set(keys(self.fields)):
            return self
        return Record({key: self.fields[key] for key in wanted})

    def with_columns(self, names: Sequence[Hashable]) -> Source:
        return self._changing_X(lambda X: X.with_columns(names))

    def with_codes(self) -> Source:
        return self._changing_X(lambda X: X.with_codes())

    def _changing_X(self, change: Callable[[Source], Source]) -> Source:
        if (key := find_key(self.fields, "X")) is None:
            return self
        return Record(with_field(self.fields, key, change(self.fields[key])), is_aligned=True)

    def __repr__(self) -> str:
        if "" in keys(self.fields):  # show only the main field, which has no name
            return repr(self.fields[""])
        if type(self.fields) is tuple:
            return f"({abridge(self.children, 6)})"
        pairs = zip(names(self.fields), self.children, strict=True)
        return f"({abridge([f'{name}={child!r}' for name, child in pairs], 6)})"


def with_roles(fields: Mapping[str, Source]) -> Source:
    """The source of X if it is alone, or else a record of the roles. Lengths are not checked."""
    if len(fields) == 1:
        return fields["X"]
    return Record(named({role: fields[role] for role in ROLES if role in fields}), is_aligned=True)
