"""Running tasks on the workers of the joblib back end that the caller has configured.

The back end does the scheduling, and repeats the task of a worker that dies if it can.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from oocml.sources.staging.scratch import Scratch, guarded, scratch_folder, temporary_folder

_INLINE_BYTES = 32 << 10  # a smaller argument is not worth a file


class Workers:
    """The workers of any back end. Tasks wait until a result is needed, and then run together."""

    tasks_ahead = 4  # for each worker

    def __init__(self, backend: Any, count: int, scratch: Scratch) -> None:
        self.backend, self.count, self.scratch = backend, count, scratch
        self._waiting: list[tuple[Any, list[bytes]]] = []

    def refresh(self) -> None:
        """Notice workers that have come or gone."""

    def waiting(self) -> AbstractContextManager[None]:
        """If the caller is itself a worker's task, it must give up its place while it waits."""
        context: AbstractContextManager[None] = self.backend.retrieval_context()
        return context

    def send(self, data: bytes) -> Any:
        """Make an argument for many tasks. joblib passes a mapped file to local workers by name."""
        if len(data) <= _INLINE_BYTES:
            return data
        with guarded(folder := scratch_folder(self.scratch)), ExitStack() as stack:
            (path := stack.enter_context(temporary_folder(folder)) / "data").write_bytes(data)
            weakref.finalize(mapped := np.memmap(path, np.uint8, "r"), stack.pop_all().close)
        return mapped

    def submit(
        self, place: int, function: Callable[..., bytes], arguments: Sequence[Any]
    ) -> Callable[[], bytes]:
        """Return a function that waits for the task. Tasks of one `place` prefer one worker."""
        result: list[bytes] = []
        self._waiting.append((delayed(function)(*arguments), result))
        return partial(self._result, result)

    def _result(self, result: list[bytes]) -> bytes:
        if not result:
            waiting, self._waiting = self._waiting, []
            run = Parallel(max(2, self.count), self.backend, batch_size=1, pre_dispatch="all")
            for (_, each), value in zip(waiting, run(task for task, _ in waiting), strict=True):
                each.append(value)
        return result.pop()

    def cancel(self) -> None:
        self._waiting = []


class DaskWorkers(Workers):
    """Dask's workers. A task can prefer a worker, which keeps the result until it is needed."""

    tasks_ahead = 2

    def __init__(self, backend: Any, count: int, scratch: Scratch) -> None:
        super().__init__(backend, count, scratch)
        self.client, self.addresses = backend.client, list[str]()
        self._futures: set[Any] = set()

    def refresh(self) -> None:
        threads = self.client.nthreads()
        turns = sorted((turn, address) for address, n in threads.items() for turn in range(n))
        self.addresses = [address for _, address in turns]
        self.count = len(self.addresses) or self.count

    def send(self, data: bytes) -> Any:
        """Send the data as a task, since scattered data is lost if its worker dies."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(bytes, data, pure=False, **self.backend.submit_kwargs)

    def submit(
        self, place: int, function: Callable[..., bytes], arguments: Sequence[Any]
    ) -> Callable[[], bytes]:
        options = dict(self.backend.submit_kwargs)
        if self.addresses and not options.keys() & {"workers", "resources"}:
            preferred = self.addresses[place % len(self.addresses)]
            options.update(workers=[preferred], allow_other_workers=True)
        self._futures.add(future := self.client.submit(function, *arguments, pure=False, **options))
        return partial(self._fetch, future)

    def _fetch(self, future: Any) -> bytes:
        result: bytes = future.result()
        self._futures.remove(future)
        return result

    def cancel(self) -> None:
        while self._futures:
            self._futures.pop().release()


def configured_workers(n_jobs: int | None, scratch: Scratch) -> Workers | None:
    """The workers of the caller's configured back end, or None if it has no processes."""
    backend, configured = get_active_backend(prefer="threads")
    if getattr(backend, "uses_threads", False):
        return None
    count = backend.effective_n_jobs(n_jobs if n_jobs not in (None, -1) else configured or -1)
    kind = DaskWorkers if type(backend).__name__ == "DaskDistributedBackend" else Workers
    return kind(backend, int(count), scratch)
