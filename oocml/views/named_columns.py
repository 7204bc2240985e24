"""Columns that are asked for by name, although no model may use them and X may lack them."""

from __future__ import annotations

from collections.abc import Hashable

from oocml.sources.base import Source
from oocml.sources.record import Record
from oocml.sources.tables.roles import find_name
from oocml.sources.tables.table import TableColumns
from oocml.views.columns import WithoutRoles, columns_of, features
from oocml.views.concatenation import Concatenated
from oocml.views.mapped import Mapped, SelectedField, pick
from oocml.views.selection import Selected, select


def named_column(source: Source, name: Hashable, purpose: str) -> tuple[Hashable, Source]:
    """Its proper name and its values: from X, or else from the table behind X."""
    X = features(source)[0]
    in_X = columns_of(X)
    if name not in in_X:
        known = [*(each for each in in_X if isinstance(each, str)), *_stored_names(X)]
        if not known:
            raise TypeError(
                f"{purpose}={name!r} names a column, so the data must be a table; got {X.spec!r}. "
                "Open a table, or pass a DataFrame."
            )
        name = find_name(name, list(dict.fromkeys(known)), purpose, "The data")
    if name in in_X:
        return name, pick(X.with_columns([name]), name)
    return name, _stored_column(X, str(name))


def _stored_names(X: Source) -> list[str]:
    tables = (leaf.table for leaf in X.walk() if isinstance(leaf, TableColumns))
    return [name for table in tables for name in (*table.reader.names, *table.partitions)]


def _stored_column(source: Source, name: str) -> Source:
    """The same rows as the source has, of one column of its files."""
    if isinstance(source, TableColumns):
        return pick(TableColumns(source.table.of_column(name), "X"), name)
    if isinstance(source, Selected):
        return select(_stored_column(source.base, name), source.index)
    if isinstance(source, Concatenated):
        return Concatenated([_stored_column(part, name) for part in source.children])
    if isinstance(source, Mapped | SelectedField | WithoutRoles):
        return _stored_column(source.base, name)
    if isinstance(source, Record):
        return _stored_column(features(source)[0], name)
    raise ValueError(
        f"The column {name!r} is not in X, and cannot be followed through {source!r}. Keep it in "
        "X, where a ColumnTransformer can drop it."
    )
