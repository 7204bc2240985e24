"""Restoring a function's random generators, so that extra calls change no seeded result."""

from __future__ import annotations

import gc
import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

_MOST_OBJECTS = 1000  # so that a large model or table is not searched to its end


class GeneratorStates:
    """The states of the generators that a function holds or names, and of the global ones."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.own = [partial(each.__setstate__, each.__getstate__()) for each in _generators(fn)]
        self.shared: list[Callable[[], object]] = [
            partial(np.random.set_state, np.random.get_state(legacy=False)),
            partial(random.setstate, random.getstate()),
        ]
        if torch := sys.modules.get("torch"):
            self.shared.append(partial(torch.set_rng_state, torch.get_rng_state()))

    def restore(self, *, was_random: bool) -> None:
        # Off the main thread, restoring the global ones might undo the user's own draws.
        is_main = threading.current_thread() is threading.main_thread()
        for restore in self.own + (self.shared if was_random and is_main else []):
            restore()


def _generators(fn: Callable[..., Any]) -> Iterator[Any]:
    kinds: tuple[type, ...] = (np.random.BitGenerator, np.random.RandomState, random.Random)
    kinds += (torch.Generator,) if (torch := sys.modules.get("torch")) else ()
    seen: dict[int, Any] = {}
    waiting: deque[Any] = deque([fn])
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(value := waiting.popleft()) in seen or isinstance(value, ModuleType | type | str):
            continue
        seen[id(value)] = value
        if isinstance(value, np.random.Generator):
            waiting.append(value.bit_generator)
        elif isinstance(value, kinds):
            yield from () if isinstance(value, random.SystemRandom) else [value]
        elif isinstance(value, FunctionType):
            waiting += [value.__closure__, value.__defaults__, value.__kwdefaults__]
            waiting += map(value.__globals__.get, value.__code__.co_names)
        elif not isinstance(value, dict | list | set | tuple) or len(value) < _MOST_OBJECTS:
            waiting += gc.get_referents(value)
