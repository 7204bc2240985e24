"""Decoding on every core. No thread outlives the call that started it."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8  # each holds a few megabytes


def usable_cores() -> int:
    """The number of cores that this process may use, limited by OMP_NUM_THREADS."""
    import joblib  # slow to import, and most reads need no threads

    cores, allowed = int(joblib.cpu_count()), os.environ.get("OMP_NUM_THREADS", "").split(",")[0]
    return max(1, min(int(allowed), cores)) if allowed.isdigit() else cores


def n_threads() -> int:
    return min(usable_cores(), _MOST_THREADS)


def in_threads(
    fn: Callable[[T], R], items: Iterable[T], stop: threading.Event | None = None, count: int = 0
) -> Generator[R, None, None]:
    """Map `fn` over the items in order, on `count` threads or as many as suit decoding.

    `stop` is set at the end, for running calls.
    """
    items = iter(items)
    first = deque(islice(items, 2))
    count = (count or n_threads()) if len(first) == 2 else 1
    # Popping frees each item once it is used.
    items = chain((first.popleft() for _ in range(len(first))), items)
    if count == 1:
        yield from map(fn, items)
        return
    pool = ThreadPoolExecutor(count, "oocml-decode")
    ahead: deque[Future[R]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(copy_context().run, fn, item))
            if len(ahead) > count:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        if stop is not None:
            stop.set()
        pool.shutdown(cancel_futures=True)
