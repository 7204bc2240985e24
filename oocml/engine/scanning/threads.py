"""Running the folds' work on threads."""

from __future__ import annotations

import contextvars
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Self, TypeAlias

import sklearn
from threadpoolctl import ThreadpoolController

Call: TypeAlias = Callable[[], None]
# A job yields calls that may run at once, and resumes when all are done. By yielding no calls, it
# lets other jobs take a turn.
Job: TypeAlias = Iterator[Sequence[Call]]


def settle_torch() -> None:
    """Make torch set this thread's OpenMP limit now. On first use, it would overwrite ours."""
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()


class _LibraryLimit:
    """Limits BLAS and OpenMP to one thread. BLAS's limit is process-wide, so it lasts until
    the last of several overlapping runs ends.
    """

    def __init__(self) -> None:
        self._lock, self._n_runs, self._restoring = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self, libraries: ThreadpoolController) -> Iterator[None]:
        settle_torch()
        openmp = libraries.select(user_api="openmp").limit(limits=1)
        with self.changing(libraries):
            self._n_runs += 1
            blas = libraries.select(user_api="blas").limit(limits=1)
            self._restoring.callback(blas.restore_original_limits)
        try:
            yield
        finally:
            openmp.restore_original_limits()
            with self.changing(libraries):
                self._n_runs -= 1
                if not self._n_runs:
                    self._restoring.close()

    @contextmanager
    def changing(self, libraries: ThreadpoolController) -> Iterator[None]:
        # threadpoolctl ignores other threads until the one that set a limit has left a `with`.
        with self._lock, libraries.select(user_api=[]).limit():
            yield


single_threaded_libraries = _LibraryLimit()


@contextmanager
def openmp_threads(libraries: ThreadpoolController, count: int) -> Iterator[None]:
    """Let OpenMP use `count` threads, in calls from this thread alone."""
    with single_threaded_libraries.changing(libraries):
        limit = libraries.select(user_api="openmp").limit(limits=count)
    try:
        yield
    finally:
        limit.restore_original_limits()


class ThreadPool:
    """Threads that take turns at jobs, a batch at a time, so that all finish together."""

    def __init__(self, size: int, libraries: ThreadpoolController) -> None:
        self.size = size  # may be lowered while running
        self._libraries = libraries
        self._config = sklearn.get_config()
        self._pool = ThreadPoolExecutor(size, "oocml-fit", self._set_up_thread)
        self._changed = threading.Condition()
        self._ready: deque[Call] = deque()
        self._unfinished = 0
        self._stopped = False

    def _set_up_thread(self) -> None:
        sklearn.set_config(**self._config)
        settle_torch()
        # Each thread has an OpenMP limit of its own.
        self._libraries.select(user_api="openmp").limit(limits=1)

    def limit(self, size: int) -> None:
        self.size = min(self.size, size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._pool.shutdown()

    def _stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def run(self, jobs: Sequence[Job]) -> None:
        if self.size == 1:
            for job in jobs:
                for calls in job:
                    for call in calls:
                        call()
            return
        self._unfinished = len(jobs)
        self._ready.extend(partial(self._advance, job) for job in jobs)
        workers = [
            self._pool.submit(contextvars.copy_context().run, self._work, number)
            for number in range(self.size)
        ]
        for worker in workers:
            worker.result()

    def _work(self, number: int) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._ready or self._stopped or not self._unfinished)
                if self._stopped or not self._unfinished or number >= self.size:
                    return
                call = self._ready.popleft()
            try:
                call()
            except BaseException:
                self._stop()
                raise

    def _advance(self, job: Job) -> None:
        calls = next(job, None)
        # While there is a job for every thread, a batch stays in one core's cache.
        while calls and (len(calls) == 1 or self._unfinished >= self.size):
            if not self._stopped:
                calls[0]()
            calls = calls[1:] or next(job, None)
        with self._changed:
            if calls is None:
                self._unfinished -= 1
            elif not calls:
                self._ready.append(partial(self._advance, job))
            else:  # queue these first, so that few batches are held at once
                left = [len(calls)]
                self._ready.extendleft(partial(self._finish, call, left, job) for call in calls)
            self._changed.notify_all()

    def _finish(self, call: Call, left: list[int], job: Job) -> None:
        call()
        with self._changed:
            left[0] -= 1
            if not left[0]:
                self._ready.appendleft(partial(self._advance, job))
                self._changed.notify_all()
