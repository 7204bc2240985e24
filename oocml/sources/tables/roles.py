"""Resolving the names that a user gives for X, y and the other roles to a table's columns."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any

from oocml.sources.spec import abridge


def find_name(name: Any, known: Sequence[str], role: str, what: object) -> str:
    """Find a column by name or number, or else the only one that differs in case or spaces."""
    if isinstance(name, Integral) and not isinstance(name, bool):
        if not -len(known) <= int(name) < len(known):
            raise KeyError(f"{what} has {len(known):,} columns, so {role} cannot be number {name}.")
        return known[int(name)]
    if not isinstance(name, str):
        raise TypeError(f"{role} is a column's name or number, or a list of those; got {name!r}.")
    if name in known:
        return name
    alike = [each for each in known if each.strip().casefold() == name.strip().casefold()]
    if len(alike) != 1:
        raise KeyError(
            f"{what} has no column {name!r} for {role}. Choose from: "
            f"{abridge([repr(each) for each in alike or known])}."
        )
    return alike[0]


def assign(
    roles: Mapping[str, Any], known: Sequence[str], hidden: Collection[str], what: object
) -> dict[str, str | list[str]]:
    """Find the columns of each role. By default, X gets every column that has no other role."""
    exact = set(known)
    found: dict[str, str | list[str]] = {}
    for role, given in roles.items():
        if isinstance(given, str) or not isinstance(given, Collection):
            found[role] = find_name(given, known, role, what)
            continue
        found[role] = [
            str(name)
            if isinstance(name, str) and name in exact
            else find_name(name, known, role, what)
            for name in given
        ]
        if not len(given) or len(set(found[role])) < len(given):
            raise ValueError(f"{role} must name one or more columns, each once; got {given!r}.")
    if "X" not in found:
        taken = {name for each in found.values() for name in as_list(each)}.union(hidden)
        found = {"X": [name for name in known if name not in taken], **found}
        if not found["X"]:
            raise ValueError(
                f"No column of {what} is left for X: it has only {abridge(list(map(repr, known)))}"
                ". Name one with X=; or, if a text file was split wrongly, pass sep=."
            )
    return found


def as_list(columns: str | list[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else columns
