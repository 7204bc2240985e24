"""Reading a source in worker processes.

They are fresh interpreters, not forks, which can deadlock on a lock that another thread held.
They get their source by cloudpickle, so lambdas and classes from a notebook work, and the main
script is not run again. Each exits as soon as its input closes, so none outlives a killed parent.

Each also has a pipe of its own for replies. loky's workers share one, so its pool hangs for good
if a worker is killed while it sends a buffer.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import IO, Any

import cloudpickle

from oocml.pickling import WorkerTraceback, pickled_error
from oocml.sources.base import Source, describe_rows, read_noting_rows
from oocml.sources.batches import Batch, Rows
from oocml.sources.staging.scratch import sweep

_START = (
    "import sys; sys.path[:] = sys.argv[1:]; from oocml.loading.processes import serve; serve()"
)


@contextlib.contextmanager
def reading_in_processes(
    source: Source, count: int, epoch: int
) -> Iterator[Callable[[Rows], Batch]]:
    """A function for `count` threads, each of which reads rows in a process of its own.

    Threads never swap processes. If they did, one that lags could be handed a process that died
    on later rows, and its own rows would be lost and blamed.
    """
    try:
        pickled_source = cloudpickle.dumps(source)
    except Exception as error:
        error.add_note("Process workers need data that pickles. Use worker_kind='thread'.")
        raise
    workers: list[Any] = []
    unclaimed: list[Any] = []
    thread = threading.local()

    def read(rows: Rows) -> Batch:
        if is_first_read := not hasattr(thread, "worker"):
            thread.worker = unclaimed.pop()
        worker = thread.worker
        try:
            if is_first_read:
                _send(worker.stdin, pickled_source)
            _send(worker.stdin, (rows, epoch))
            reply, frames = pickle.load(worker.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            worker.kill()
            raise RuntimeError(
                f"A worker process died ({_cause_of_death(worker.wait())}) while reading "
                f"{describe_rows(rows)} of {source!r}. It may have crashed or run out of "
                "memory; num_workers=0 reads in this process."
            ) from None
        if frames is not None:
            raise pickle.loads(reply) from WorkerTraceback(f"\n{frames}")
        return pickle.loads(reply)

    try:
        for _ in range(count):
            workers.append(_start())
        unclaimed.extend(workers)
        yield read
    finally:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.wait()
            for pipe in (worker.stdin, worker.stdout):
                with contextlib.suppress(OSError):
                    pipe.close()
        for folder in {store.folder for store in source.stores()}:
            sweep(folder)  # remove any copy that a worker made


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-c", _START, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # Workers are the parallelism; thread pools inside them would only compete.
        env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ},
        start_new_session=True,  # Ctrl-C is for the parent to handle
    )


def _cause_of_death(code: int) -> str:
    return f"{signal.strsignal(-code)}" if code < 0 else f"exit code {code}"


def _send(pipe: IO[bytes], message: Any) -> None:
    """Send a message. What may fail to unpickle must come as bytes, to keep the pipe usable."""
    pickle.dump(message, pipe)
    pipe.flush()


def serve() -> None:
    """A worker's main loop."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the source prints must not mix with the replies
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:  # on a thread, to notice the parent's end even in the middle of a read
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    pickled_source, source = inbox.get(), None
    while True:
        rows, epoch = inbox.get()
        try:
            if source is None:
                source, pickled_source = pickle.loads(pickled_source), b""
            reply, frames = cloudpickle.dumps(read_noting_rows(source, rows, epoch)), None
        except Exception as error:
            reply, frames = pickled_error(error), traceback.format_exc()
        sys.stdout.flush()
        _send(replies, (reply, frames))
