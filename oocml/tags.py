"""Names for oocml's own classes and functions that outlast a move to another module.

A tag is the class's own name, which no other class in the package has. A class that is renamed
keeps its old one in an attribute `tag`.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from functools import lru_cache
from types import FunctionType
from typing import Any

_TAGGED = (
    "sklearn_private",
    "splitting",
    "engine",
    "statistics",
    "scoring",
    "learners",
    "evaluation",
)


def tag_of(value: type | FunctionType) -> str:
    is_ours = str(value.__module__).startswith("oocml.")
    return str(vars(value).get("tag", value.__qualname__) if is_ours else value.__qualname__)


def by_tag() -> dict[str, Any]:
    """The classes and functions of the loaded modules, by tag. A tag that two share is left out."""
    return _by_tag(len(sys.modules))


@lru_cache(maxsize=1)
def _by_tag(n_modules: int) -> dict[str, Any]:
    """The search is repeated only after an import, since every save of a checkpoint needs it."""
    found = defaultdict(set)
    for name, module in list(sys.modules.items()):
        if name.startswith(tuple(f"oocml.{package}" for package in _TAGGED)):
            for value in vars(module).values():
                if isinstance(value, type | FunctionType) and value.__module__ == name:
                    found[tag_of(value)].add(value)
    return {tag: values.pop() for tag, values in found.items() if len(values) == 1}
