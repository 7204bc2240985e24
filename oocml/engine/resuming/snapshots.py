"""Pickling learners without the objects that a worker or a resumed run already has."""

from __future__ import annotations

import contextlib
import pickle
import sys
from collections.abc import Sequence
from functools import cached_property
from types import FunctionType
from typing import IO, Any

import cloudpickle

from oocml.pickling import pickled_error
from oocml.tags import by_tag


class _Writer(cloudpickle.Pickler):
    def __init__(
        self,
        file: IO[bytes],
        known: list[Any],
        by_name: bool,
        tagged: bool,
        adding: tuple[type, ...],
    ) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.known, self.adding = known, adding
        self.places = {id(each): place for place, each in enumerate(known)}
        self.main = vars(sys.modules["__main__"]) if by_name else {}
        self.tags = {id(value): tag for tag, value in by_tag().items()} if tagged else {}

    def persistent_id(self, value: Any) -> int | str | tuple[str] | None:
        if id(value) in self.tags:
            return (self.tags[id(value)],)
        name = value.__qualname__ if isinstance(value, type | FunctionType) else None
        if name is not None and self.main.get(name) is value and value.__module__ == "__main__":
            return name
        if isinstance(value, self.adding) and id(value) not in self.places:
            self.places[id(value)] = len(self.known)
            self.known.append(value)
        return self.places.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return pickle.loads, (pickled_error(value),)
        if id(type(value)) in self.tags and not isinstance(value, type):
            # Its class is written as a tag here, so it needs none from `oocml.stored`.
            return value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return super().reducer_override(value)


class Loader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], known: Sequence[Any]) -> None:
        super().__init__(file)
        self.known = known

    @cached_property
    def tagged(self) -> dict[str, Any]:
        return by_tag()

    def persistent_load(self, key: int | str | tuple[str]) -> Any:
        if isinstance(key, tuple):
            return self.tagged[key[0]]
        return getattr(sys.modules["__main__"], key) if isinstance(key, str) else self.known[key]


def dump(
    value: Any,
    file: IO[bytes],
    known: list[Any],
    *,
    adding: tuple[type, ...] = (),
    by_name: bool = False,
    tagged: bool = False,
) -> None:
    """`known` objects are written as their places in that list, which those of the types in
    `adding` join. With `by_name`, the classes and functions of the user's script are written as
    names, for a later run of the same script. With `tagged`, oocml's own are written as tags.
    """
    _Writer(file, known, by_name, tagged, adding).dump(value)


def load(file: IO[bytes], known: Sequence[Any]) -> Any:
    return Loader(file, known).load()


class _ByteCounter:
    length = 0

    def write(self, data: Any) -> None:
        self.length += memoryview(data).nbytes


def size_of(value: Any) -> int:
    """Estimate a model's memory from the length of its pickle, without copying its arrays."""
    counter = _ByteCounter()
    with contextlib.suppress(Exception):  # what cannot be pickled counts as far as it got
        cloudpickle.dump(value, counter, pickle.HIGHEST_PROTOCOL)
    return counter.length
