"""Catching warnings on several threads at once.

`warnings.catch_warnings` saves the filters of the whole process and later puts them back. Where two
threads overlap, one saves what the other has changed, and that change then stays for good.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

_caught: ContextVar[list[Warning] | None] = ContextVar("caught", default=None)


class _RestoredFilters:
    """A `catch_warnings` for overlapping blocks: the last to end restores what the first found.

    That also undoes what a library's own `catch_warnings` has left behind on their threads.
    """

    def __init__(self) -> None:
        self._lock, self._n_blocks, self._restoring = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._n_blocks:
                self._restoring.enter_context(warnings.catch_warnings())
                warnings.showwarning = partial(_show_or_catch, warnings.showwarning)
                warnings.simplefilter("always", _Caught)
            self._n_blocks += 1
        try:
            with warnings.catch_warnings():
                yield
        finally:
            with self._lock:
                self._n_blocks -= 1
                if not self._n_blocks:
                    self._restoring.close()


restored_filters = _RestoredFilters()


class _WhileCatching(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return subclass is cls or _caught.get() is not None


class _Caught(Warning, metaclass=_WhileCatching):
    """As the category of a filter, it matches every warning of a thread that is catching them."""


@contextmanager
def caught_warnings() -> Iterator[list[Warning]]:
    """The warnings of this thread go to the list. Those of other threads are shown as usual."""
    caught: list[Warning] = []
    with restored_filters():
        warnings.simplefilter("always", _Caught)  # before any filter that was added since
        token = _caught.set(caught)
        try:
            yield caught
        finally:
            _caught.reset(token)


def _show_or_catch(show: Callable[..., None], message: Any, *where: Any, **more: Any) -> None:
    if (caught := _caught.get()) is None:
        show(message, *where, **more)
    else:
        caught.append(message)
