"""Reading a view's text files in the way that a model's training data was read."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

from oocml.sources.arrays.svmlight import Numbering, Svmlight
from oocml.sources.base import Source
from oocml.sources.batches import map_leaves
from oocml.sources.tables.table import Table, TableColumns
from oocml.sources.tables.text.parser import TextParser
from oocml.sources.tables.text.training_types import TrainingTypes


def reread(source: Source, trained: TrainingTypes, numbering: Numbering | None = None) -> Source:
    """Read the source with a model's types. If nothing differs, it and its copy are reused."""
    tables: dict[Table, Table] = {}
    for leaf in source.walk():
        if isinstance(leaf, TableColumns) and isinstance(parser := leaf.table.parser, TextParser):
            old = leaf.table
            if old not in tables and (new := parser.like(trained)) is not parser:
                tables[old] = old.beside(old.roles, old.share, new)

    def swap(node: Source) -> Source:
        if isinstance(node, TableColumns) and node.table in tables:
            return TableColumns(tables[node.table], node.role, node.some)
        return node.like(numbering) if numbering and isinstance(node, Svmlight) else node

    is_changed = any(swap(node) is not node for node in source.walk())
    return _with_leaves(source, swap) if is_changed else source


def _with_leaves(source: Source, swap: Callable[[Source], Source]) -> Source:
    """Copy a tree of sources with its leaves swapped, and without its cached properties."""
    if not source.children or isinstance(source, Svmlight):
        return swap(source)

    def rebuilt(value: Any) -> Any:
        return _with_leaves(value, swap) if isinstance(value, Source) else value

    new = copy.copy(source)
    for name, value in vars(source).items():
        if isinstance(getattr(type(source), name, None), cached_property):
            delattr(new, name)
        else:
            setattr(new, name, map_leaves(rebuilt, value))
    return new
