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
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(allowed) if allowed.isdigit() else 1 << 10, _MOST_THREADS))


def in_threads(
    fn: Callable[[T], R], items: Iterable[T], stop: threading.Event | None = None
) -> Generator[R, None, None]:
    """Like `map`, a few items ahead. `stop` is set at the end, for calls that are under way."""
    items, count = iter(items), n_threads()
    first = list(islice(items, 2))
    if count == 1 or len(first) < 2:
        yield from map(fn, chain(first, items))
        return
    pool = ThreadPoolExecutor(count, "oocml-decode")
    ahead: deque[Future[R]] = deque()
    try:
        while first:
            ahead.append(pool.submit(fn, first.pop(0)))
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
