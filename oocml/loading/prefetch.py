"""Reading the buffers of a plan ahead of their use, in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial

import numpy as np

from oocml.loading.plan import Load, Plan
from oocml.loading.processes import reading_in_processes
from oocml.sources.base import Source, read_noting_rows
from oocml.sources.batches import Batch, Rows, concat
from oocml.sources.buffers import reusing_buffers

_ITEMS_A_TASK = 64  # a thread cannot be interrupted, so a slow source gets little at a time


def prefetch(
    source: Source,
    loads: Iterable[Load],
    plan: Plan,
    num_workers: int,
    worker_kind: str,
    epoch: int = 0,
) -> Generator[tuple[Load, Batch], None, None]:
    """Yield each load with its buffer. No worker outlives this, however it ends."""
    read: Callable[[Rows], Batch] = reusing_buffers(partial(read_noting_rows, source, epoch=epoch))
    if not num_workers:
        for load in loads:
            yield load, read(load.rows)
        return
    with ExitStack() as stack:
        threads = ThreadPoolExecutor(num_workers, "oocml-read")
        stack.callback(threads.shutdown, cancel_futures=True)
        if worker_kind == "process":  # closed first, which frees the threads that wait on them
            read = stack.enter_context(reading_in_processes(source, num_workers, epoch))
        ahead: deque[tuple[Load, list[Future[Batch]]]] = deque()
        loads = iter(loads)
        upcoming = next(loads, None)

        def has_room(load: Load) -> bool:
            return not ahead or (
                sum(len(tasks) for _, tasks in ahead) < 2 * num_workers
                and sum(len(held.rows) for held, _ in ahead) + len(load.rows) <= plan.capacity
            )

        def top_up() -> None:
            nonlocal upcoming
            while upcoming is not None and has_room(upcoming):
                pieces = _pieces(upcoming.rows, plan, num_workers)
                tasks = [threads.submit(copy_context().run, read, rows) for rows in pieces]
                ahead.append((upcoming, tasks))
                upcoming = next(loads, None)

        def arrive() -> tuple[Load, Batch]:
            load, tasks = ahead.popleft()
            buffer = concat([task.result() for task in tasks])
            tasks.clear()
            top_up()
            return load, buffer

        top_up()
        while ahead:
            yield arrive()


def _pieces(rows: Rows, plan: Plan, num_workers: int) -> list[Rows]:
    """Split a buffer's rows among the workers."""
    size = -(-len(rows) // num_workers)
    if plan.layout.by_item:
        size = min(size, _ITEMS_A_TASK)
    chunk = plan.layout.chunk_rows
    size = -(-size // chunk) * chunk
    return np.split(rows, range(size, len(rows), size))
