"""Finding a column by name, in X or in the stored table behind it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from oocml.sources.base import Source, load, scan
from oocml.sources.batches import is_pandas
from oocml.sources.record import ROLES, Record
from oocml.sources.tables.roles import find_name
from oocml.sources.tables.table import Table, TableColumns
from oocml.views.categories import Categorized
from oocml.views.columns import WithoutRoles, columns_of, features, without
from oocml.views.mapped import Mapped, SelectedField, pick


def split_named(source: Source, given: Mapping[str, Any]) -> tuple[Source, dict[str, Any]]:
    """Return the source without the columns that roles name, and the roles with their sources."""
    named, fields = {}, {}
    for role, name in given.items():
        if role in ROLES and isinstance(name, str):
            proper, fields[role] = named_column(source, name, role)
            named[role] = str(proper)
            if proper not in columns_of(source) and _enters_X(proper, source):
                raise ValueError(
                    f"A column with a role must leave X, but {proper!r} goes into a map of X. "
                    f"Open the data with {role}={proper!r}."
                )
    return without(source, named), {**given, **fields}


def _enters_X(name: Hashable, source: Source) -> bool:
    leaves = features(source)[0].leaves()
    stored = (leaf for leaf in leaves if isinstance(leaf, TableColumns) and leaf.role == "X")
    return any(name in leaf.form.columns for leaf in stored)


def named_column(source: Source, name: Hashable, purpose: str) -> tuple[Hashable, Source]:
    """A column's name as the data spells it, and its values: from X, or the table behind X."""
    X = features(source)[0]
    if (name := proper_name(source, name, purpose)) in columns_of(X):
        column = pick(X.with_columns([name]), name)
    else:
        column = stored_column(X, str(name))
    return name, Mapped(column, _stacked) if purpose == "y" and _is_matrix(column) else column


def _is_matrix(column: Source) -> bool:
    """Whether the column holds lists of one length, which `open` reads as a matrix too."""
    first = load(column, np.arange(min(1, len(column))))
    if not (is_pandas(first) and len(first) and isinstance(first.iloc[0], list | np.ndarray)):
        return False
    shape = np.shape(first.iloc[0])
    return all(np.shape(each) == shape for _, batch in scan(column) for each in batch)


def _stacked(lists: Any) -> Any:
    return np.stack(lists.tolist())


def proper_name(source: Source, name: Hashable, purpose: str) -> Hashable:
    if name in columns_of(source):
        return name
    if not (known := column_names(source)):
        raise TypeError(
            f"{purpose}={name!r} names a column, so X must be a table; got "
            f"{features(source)[0].spec!r}. Open a table, or pass a DataFrame."
        )
    return find_name(name, known, purpose, "The data")


def column_names(source: Source) -> list[str]:
    """The columns that can be asked for by name: those of X, then the others of its tables."""
    X = features(source)[0]
    tables = (leaf.table for leaf in X.walk() if isinstance(leaf, TableColumns))
    stored = (name for table in tables for name in (*table.parser.names, *table.partitions))
    return [name for name in dict.fromkeys([*columns_of(X), *stored]) if isinstance(name, str)]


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
    if (column := source.rearranging(lambda each: stored_column(each, name, tables))) is not None:
        return column
    if isinstance(source, SelectedField):
        return stored_column(source.whole, name, tables)
    if isinstance(source, Categorized | Mapped | WithoutRoles):
        return stored_column(source.base, name, tables)
    if isinstance(source, Record) and (X := features(source)[0]) is not source:
        return stored_column(X, name, tables)
    raise ValueError(
        f"The column {name!r} is not in X, and cannot be followed through {source!r}. Keep it in "
        "X, where a ColumnTransformer can drop it."
    )
