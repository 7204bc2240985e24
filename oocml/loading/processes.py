"""Readers in processes of their own.

They are fresh interpreters, not forks, which can deadlock on a lock that another thread held.
They get their source by cloudpickle, so lambdas and classes from a notebook work, and the main
script is not run again. Each exits as soon as its input closes, so none outlives a killed parent.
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
from typing import IO, Self

import cloudpickle

from oocml.pickling import WorkerTraceback, pickled_error
from oocml.sources.base import Source, describe_rows, read_noting_rows
from oocml.sources.batches import Batch, Rows
from oocml.sources.staging.scratch import sweep

_START = (
    "import sys; sys.path[:] = sys.argv[1:]; from oocml.loading.processes import serve; serve()"
)


class ReaderProcesses:
    def __init__(self, source: Source, count: int) -> None:
        self.source, self.count = source, count
        self.workers: list[subprocess.Popen[bytes]] = []
        self.idle: queue.SimpleQueue[tuple[subprocess.Popen[bytes], bool]] = queue.SimpleQueue()
        try:
            self.pickled_source = cloudpickle.dumps(source)
        except Exception as error:
            error.add_note("Process workers need data that pickles. Use worker_kind='thread'.")
            raise

    def __enter__(self) -> Self:
        # Workers are the parallelism; thread pools inside them would only compete.
        environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ}
        try:
            for _ in range(self.count):
                self.workers.append(
                    subprocess.Popen(
                        [sys.executable, "-c", _START, *map(str, sys.path)],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        env=environment,
                        start_new_session=True,  # Ctrl-C is for the parent to handle
                    )
                )
                self.idle.put((self.workers[-1], False))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.kill()
        for worker in self.workers:
            worker.wait()
            for pipe in _pipes(worker):
                with contextlib.suppress(OSError):
                    pipe.close()
        for folder in {node.store.folder for node in self.source.walk() if node.store}:
            sweep(folder)  # any copy that a worker made

    def read(self, rows: Rows) -> Batch:
        worker, has_source = self.idle.get()
        requests, replies = _pipes(worker)
        try:
            if not has_source:
                _send(requests, self.pickled_source)
            _send(requests, pickle.dumps(rows))
            reply = _receive(replies)
        except (EOFError, OSError, ValueError):
            worker.kill()
            raise RuntimeError(
                f"A worker process died ({_cause_of_death(worker.wait())}) while reading "
                f"{describe_rows(rows)} of {self.source!r}. It may have crashed or run out of "
                "memory; num_workers=0 runs the reader in this process."
            ) from None
        finally:
            self.idle.put((worker, True))
        result, frames = pickle.loads(reply)
        if frames is not None:
            raise pickle.loads(result) from WorkerTraceback(f"\n{frames}")
        return result


def _pipes(worker: subprocess.Popen[bytes]) -> tuple[IO[bytes], IO[bytes]]:
    assert worker.stdin
    assert worker.stdout
    return worker.stdin, worker.stdout


def _cause_of_death(code: int) -> str:
    return f"{signal.strsignal(-code)}" if code < 0 else f"exit code {code}"


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    header = pipe.read(8)
    size = int.from_bytes(header)
    message = pipe.read(size)
    if len(header) < 8 or len(message) < size:
        raise EOFError
    return message


def serve() -> None:
    """A worker's main loop."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the reader prints must not mix with the replies
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:  # on a thread, to notice the parent's end even in the middle of a read
        try:
            while True:
                inbox.put(_receive(requests))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    pickled_source, source = inbox.get(), None
    while True:
        rows = pickle.loads(inbox.get())
        try:
            if source is None:
                source, pickled_source = pickle.loads(pickled_source), b""
            reply = cloudpickle.dumps((read_noting_rows(source, rows), None))
        except Exception as error:
            reply = pickle.dumps((pickled_error(error), traceback.format_exc()))
        sys.stdout.flush()
        _send(replies, reply)
