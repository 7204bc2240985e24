"""Finding a column by name, in X or in the stored table behind it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from oocml.sources.base import Source
from oocml.sources.record import Record
from oocml.sources.tables.roles import find_name
from oocml.sources.tables.table import Table, TableColumns
from oocml.views.categories import Categorized
from oocml.views.columns import WithoutRoles, columns_of, features
from oocml.views.concatenation import Concatenated
from oocml.views.mapped import Mapped, SelectedField, pick
from oocml.views.selection import Selected, select


def named_column(source: Source, name: Hashable, purpose: str) -> tuple[Hashable, Source]:
    """A column's name as the data spells it, and its values: from X, or the table behind X."""
    X = features(source)[0]
    if (name := proper_name(source, name, purpose)) in columns_of(X):
        return name, pick(X.with_columns([name]), name)
    return name, stored_column(X, str(name))


def proper_name(source: Source, name: Hashable, purpose: str) -> Hashable:
    X = features(source)[0]
    if name in (in_X := columns_of(X)):
        return name
    known = [*(each for each in in_X if isinstance(each, str)), *_stored_names(X)]
    if not known:
        raise TypeError(
            f"{purpose}={name!r} names a column, so the data must be a table; got {X.spec!r}. "
            "Open a table, or pass a DataFrame."
        )
    return find_name(name, list(dict.fromkeys(known)), purpose, "The data")


def _stored_names(X: Source) -> list[str]:
    tables = (leaf.table for leaf in X.walk() if isinstance(leaf, TableColumns))
    return [name for table in tables for name in (*table.parser.names, *table.partitions)]


def stored_column(source: Source, name: str, tables: Mapping[Table, Table] | None = None) -> Source:
    """A source of one stored column, over the same rows as `source`.

    `tables`, if given, maps each of the source's tables to the one to read the column from.
    """
    if isinstance(source, TableColumns) and not source.table.files:  # only its roles were staged
        for role, form in source.table.forms.items():
            if name in form.columns:
                columns = type(source)(source.table, role)
                return columns if form.is_single else pick(columns, name)
    elif isinstance(source, TableColumns):
        table = tables[source.table] if tables else source.table.beside({"X": [name]}, ["X"])
        return pick(TableColumns(table, "X"), name)
    if isinstance(source, Selected):
        return select(stored_column(source.base, name, tables), source.index)
    if isinstance(source, Concatenated):
        return Concatenated([stored_column(child, name, tables) for child in source.children])
    if isinstance(source, Categorized | Mapped | SelectedField | WithoutRoles):
        return stored_column(source.base, name, tables)
    if isinstance(source, Record):
        return stored_column(features(source)[0], name, tables)
    raise ValueError(
        f"The column {name!r} is not in X, and cannot be followed through {source!r}. Keep it in "
        "X, where a ColumnTransformer can drop it."
    )
