"""Pickles that name oocml's classes by their tags, so that a class may move to any module.

Users' pickles refer to this module and to `rebuild`, so those two names never change. A pickle also
notes where its class was, but only as the first place to look.
"""

from __future__ import annotations

import copyreg
import operator
import pickle
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

from oocml.tags import tag_of

VERSION = 1

_Function = TypeVar("_Function", bound=Callable[..., Any])
_classes: dict[str, type] = {}


def register_classes(module: ModuleType) -> None:
    """Have the instances of this module's classes pickled by tag."""
    for value in vars(module).values():
        is_own = isinstance(value, type) and value.__module__ == module.__name__
        if is_own and not issubclass(value, type):  # the instances of a metaclass go by name
            _classes[tag_of(value)] = value
            copyreg.pickle(value, reduce_by_tag)


def stored_function(function: _Function) -> _Function:
    """Have a function pickled as a member of this module. `import oocml` must define it."""
    function.__module__ = __name__
    globals()[function.__name__] = function
    return function


def reduce_by_tag(value: Any) -> Any:
    """The value's own recipe for pickle, with a tag in place of its class."""
    kind, (make, arguments, *rest) = type(value), value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    if make is kind:
        make, arguments = operator.call, (kind, *arguments)
    if not (arguments and arguments[0] is kind):
        return make, arguments, *rest
    last_seen = kind.__module__.removeprefix("oocml.")
    return rebuild, (VERSION, tag_of(kind), last_seen, make, *arguments[1:]), *rest


def rebuild(version: int, tag: str, last_seen: str, make: Callable[..., Any], *rest: Any) -> Any:
    if version > VERSION:
        raise pickle.UnpicklingError(
            f"This oocml reads pickles up to version {VERSION}; got {version}. Upgrade oocml."
        )
    return make(_classes.get(tag) or _find(tag, f"oocml.{last_seen}"), *rest)


def _find(tag: str, last_seen: str) -> type:
    """Import modules until one defines the class."""
    every = (each.name for each in pkgutil.walk_packages(sys.modules["oocml"].__path__, "oocml."))
    with suppress(ModuleNotFoundError):  # the module is gone, or needs a library that is missing
        import_module(last_seen)
    while tag not in _classes and (name := next(every, None)):
        with suppress(ImportError):
            import_module(name)
    if tag not in _classes:
        raise pickle.UnpicklingError(
            f"The pickle holds a {tag} from {last_seen}, which this oocml cannot import. Install "
            "the libraries that it was made with, and the same or a newer oocml."
        )
    return _classes[tag]
