"""Fingerprints of the user's functions that a run reaches, and of the globals that they read."""

from __future__ import annotations

import copyreg
import dis
import hashlib
import importlib
import random
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from oocml.evaluation.checkpoints.fingerprints import DEEPEST, digest, is_plain, parts_of
from oocml.loading.loader import DataLoader
from oocml.sources.batches import is_pandas
from oocml.sources.containers import as_source
from oocml.stored import reduce_by_tag
from oocml.views.view import ObsView

FIRST_VERSION = 3  # the first checkpoint version that has these fingerprints
_ADDING = ("add", "append", "extend", "setdefault")
_LOADS_A_NAME = ("LOAD_GLOBAL", "LOAD_DEREF")
_STATEFUL = (np.random.Generator, np.random.RandomState, random.Random, Iterator)


def of_user_code(roots: Any, callbacks: Any) -> dict[str, str]:
    """The fingerprints, under names such as "the function clean" and "the variable SCALE".

    Of callbacks only the code counts, since a variable is how a user tells one to stop a run.
    """
    walk = _Walk()
    walk.visit(roots)
    variables = set(walk.found)
    walk.visit(callbacks)
    return {
        f"the {kind} {name}": digest(hashes, FIRST_VERSION)
        for (kind, name), hashes in sorted(walk.found.items())
        if kind == "function" or ((kind, name) in variables and name not in walk.written)
    }


class _Walk:
    def __init__(self) -> None:
        self.found: dict[tuple[str, str], set[bytes]] = defaultdict(set)
        self.unread: list[FunctionType | type] = []
        self.written: set[str] = set()  # variables that the run itself changes, such as a log
        self.seen: dict[int, tuple[Any, bytes]] = {}  # keeps values alive, so no id is reused

    def visit(self, roots: Any) -> None:
        self.hash(roots)
        while self.unread:
            self.read(self.unread.pop())

    def hash(self, value: Any, depth: int = 0) -> bytes:
        if is_plain(value):
            return repr(value).encode()
        if id(value) not in self.seen and depth < DEEPEST:
            self.seen[id(value)] = value, b""  # ends the recursion if a value holds itself
            found = hashlib.sha256(type(value).__name__.encode())
            with suppress(Exception):  # for a closed file, say, only the type is hashed
                for part in self._parts(value):
                    found.update(self.hash(part, depth + 1) + b",")
            self.seen[id(value)] = value, found.digest()
        return self.seen.get(id(value), (None, b""))[1]

    def _parts(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type):
            if _is_users(value):
                self.unread.append(value)
            return [value.__qualname__, getattr(value, "__wrapped__", None)]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            pieces = (value.flat[at : at + 2**20].tobytes() for at in range(0, value.size, 2**20))
            return [str(value.dtype), value.shape, *(hashlib.sha256(p).digest() for p in pieces)]
        if isinstance(value, ObsView | DataLoader):
            return [repr(as_source(value)), [node.origin for node in as_source(value).walk()]]
        if isinstance(value, _STATEFUL):
            return []  # its state changes during the run, and iterating would use it up
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, staticmethod | classmethod) or "__wrapped__" in getattr(
            value, "__dict__", ()
        ):
            return [value.__wrapped__]  # a cache or a compiler around a function
        if (reduce := copyreg.dispatch_table.get(type(value))) and reduce is not reduce_by_tag:
            return reduce(value)
        index = value.index.to_numpy() if is_pandas(value) else None
        return [type(value), index, *parts_of(value, FIRST_VERSION)]

    def read(self, code: FunctionType | type) -> None:
        if isinstance(code, type):
            self.hash(code.__bases__)
            for name, value in list(vars(code).items()):
                if isinstance(value, FunctionType) or not name.startswith("__"):
                    self._note("attribute", f"{code.__qualname__}.{name}", value)
            return
        own = [code.__code__, code.__defaults__, code.__kwdefaults__]
        self._note("function", code.__qualname__, own)
        steps = list(_instructions(code.__code__))
        values = list(_named_values(code, steps))
        self.written |= _written_names(steps, values, code)
        names = {step.argval for step in steps if isinstance(step.argval, str)}
        for name, value in values:
            self._note_global(name, value, names)

    def _note_global(self, name: str, value: Any, attributes: set[str]) -> None:
        if not isinstance(value, ModuleType):
            self._note("variable", name, value)
        elif not _is_installed(value.__name__, getattr(value, "__file__", None)):
            for each in sorted(attributes & vars(value).keys()):
                self._note_global(
                    f"{value.__name__}.{each}", vars(value)[each], attributes - {each}
                )

    def _note(self, kind: str, name: str, value: Any) -> None:
        self.found[kind, name].add(self.hash(value))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the code's instructions, and those of the lambdas and functions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _named_values(fn: FunctionType, steps: list[dis.Instruction]) -> Iterator[tuple[str, Any]]:
    """What a function closes over, the globals that it loads and the modules that it imports."""
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            yield name, cell.cell_contents
    for step in steps:
        if step.opname == "LOAD_GLOBAL" and step.argval in fn.__globals__:
            yield step.argval, fn.__globals__[step.argval]
        elif step.opname == "IMPORT_NAME":
            with suppress(ImportError, ValueError):
                spec = find_spec(package := step.argval.partition(".")[0])
                if spec and not _is_installed(package, spec.origin):
                    yield step.argval, importlib.import_module(step.argval)


def _written_names(
    steps: list[dis.Instruction], values: list[tuple[str, Any]], fn: FunctionType
) -> set[str]:
    """The names that a function changes, as in `x += 1`, `x.append(...)` or `x[key] = ...`."""
    written = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
    written |= {s.argval for s in steps if s.opname == "STORE_DEREF"} & {*fn.__code__.co_freevars}
    containers = {name for name, value in values if isinstance(value, list | dict | set | deque)}
    for first, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        if first.opname in _LOADS_A_NAME and first.argval in containers:
            adds = second.opname in ("LOAD_METHOD", "LOAD_ATTR") and second.argval in _ADDING
            is_key = second.opname in (*_LOADS_A_NAME, "LOAD_CONST", "LOAD_FAST")
            if adds or (is_key and third.opname == "STORE_SUBSCR"):
                written.add(first.argval)
    return written


def _is_users(code: FunctionType | type) -> bool:
    if isinstance(code, FunctionType):  # a wrapper takes the `__module__` of what it wraps
        return not _is_installed(code.__globals__.get("__name__", ""), code.__code__.co_filename)
    file = getattr(sys.modules.get(code.__module__), "__file__", None)
    return not _is_installed(code.__module__, file)


def _is_installed(module: str, file: str | None) -> bool:
    return module.partition(".")[0] in {*sys.stdlib_module_names, "oocml"} or any(
        folder in (file or "") for folder in ("site-packages", "dist-packages")
    )
