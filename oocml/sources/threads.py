"""Decoding on every core. No thread outlives the call that started it."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8  # each holds a few megabytes


def n_threads() -> int:
    """The usable cores, or what a parent process that shares them out has left to this one."""
    import joblib  # slow to import, and most reads need no threads

    allowed = os.environ.get("OMP_NUM_THREADS", "")
    most = min(int(allowed), _MOST_THREADS) if allowed.isdigit() else _MOST_THREADS
    return max(1, min(int(joblib.cpu_count()), most))


def in_threads(
    fn: Callable[[T], R], items: Iterable[T], stop: threading.Event | None = None
) -> Generator[R, None, None]:
    """Like `map`, a few items ahead. `stop` is set at the end, for calls that are under way."""
    items = iter(items)
    first = deque(islice(items, 2))
    count = n_threads() if len(first) == 2 else 1
    # Popping frees each item once it is used.
    items = chain((first.popleft() for _ in range(len(first))), items)
    if count == 1:
        yield from map(fn, items)
        return
    pool = ThreadPoolExecutor(count, "oocml-decode")
    ahead: deque[Future[R]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(fn, item))
            if len(ahead) > count:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        if stop is not None:
            stop.set()
        pool.shutdown(cancel_futures=True)
