"""The columns that `keep` puts beside predictions."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import pandas as pd

from oocml.scoring.predictions import NAME
from oocml.sources.base import Source, load, scan
from oocml.sources.tables.roles import as_list
from oocml.sources.tables.table import Table, TableColumns
from oocml.sources.tables.text.csv import Csv
from oocml.sources.tables.text.training_types import TEXT, family
from oocml.splitting.clock import Clock, has_clock
from oocml.views.columns import columns_of, features
from oocml.views.mapped import Mapped
from oocml.views.named_columns import named_column, proper_name, stored_column

Keep: TypeAlias = Hashable | Sequence[Hashable] | None


def as_names(keep: Any) -> list[Any]:
    return [] if keep is None else list(keep) if pd.api.types.is_list_like(keep) else [keep]


def kept_columns(
    source: Source, keep: Keep, time: Source | None, label: str | None
) -> dict[str, Source]:
    """A source for each kept column. `label` names y, which stays typed like the predictions."""
    asked = as_names(keep)
    is_timed = "time" in asked and has_clock(source, time)
    names = [n if n == "time" and is_timed else proper_name(source, n, "keep") for n in asked]
    texts = _as_text(
        features(source)[0], [n for n in names if not (n == "time" and is_timed)], label
    )
    kept: dict[str, Source] = {}
    for name in names:
        if name == "time" and is_timed:
            kept |= Clock(source, time).columns()
        elif name in texts:
            kept[str(name)] = _typed_unless_changed(source, name, texts[name])
        else:
            kept[str(name)] = named_column(source, name, "keep")[1]
    for name in kept:
        if name == "fold" or name.startswith(NAME):
            raise ValueError(
                f"The predictions have columns named fold and {NAME}, so {name!r} cannot be kept "
                "beside them. Rename it with view.map."
            )
    return kept


def _as_text(X: Source, names: Sequence[Any], label: str | None) -> dict[Any, Source]:
    """The original text of those named columns that come from CSV files and have guessed types."""
    tables = [leaf.table for leaf in X.leaves() if isinstance(leaf, TableColumns)]
    parsers = {table: table.parser for table in tables if isinstance(table.parser, Csv)}
    guessed = [
        name
        for name in names
        if str(name).casefold() != (label or "").casefold()
        and all(name in parser.names for parser in parsers.values())
        and any(_is_guessed(name, table, parser) for table, parser in parsers.items())
    ]
    if not guessed or len(parsers) < len(set(tables)):
        return {}
    as_text = {}
    for table, parser in parsers.items():
        options = {**parser.options, "dtype": dict.fromkeys(guessed, str)}
        as_text[table] = table.beside(
            {"X": guessed}, ["X"], Csv(parser.files, options, parser.expected)
        )
        as_text[table].parser.cache = parser.cache
    try:
        return {name: stored_column(X, name, as_text) for name in guessed}
    except ValueError:  # X's rows are not the files' rows, as with windows
        return {}


def _is_guessed(name: str, table: Table, parser: Csv) -> bool:
    """Whether a column's text is converted to a guessed type, and the column is not y."""
    dtype = parser.options.get("dtype", {})
    if isinstance(dtype, str) or name.casefold() in map(str.casefold, dtype):
        return False
    is_text = family(parser.as_read().types.get(name)) == TEXT
    is_as_written = is_text and name not in {*parser.survey.problems, *parser.trained.digits}
    return not is_as_written and name not in as_list(table.assigned.get("y", []))


def _typed_unless_changed(source: Source, name: Any, text: Source) -> Source:
    """The typed column if all its values print as they were written, and otherwise its text."""
    X = features(source)[0]
    if name in columns_of(X) and any(isinstance(node, Mapped) for node in X.walk()):
        mapped, stored = named_column(source, name, "keep")[1], stored_column(X, name)
        if not _print_alike(mapped, stored):  # a map has changed the values
            return mapped
    with suppress(ValueError):  # its cells may have no type in common
        if _print_alike(typed := named_column(source, name, "keep")[1], text):
            return typed
    return text


def _print_alike(first: Source, second: Source) -> bool:
    def printed(values: pd.Series) -> list[str]:
        return list(values.astype(str).where(values.notna(), ""))

    return all(printed(batch) == printed(load(second, rows)) for rows, batch in scan(first))
