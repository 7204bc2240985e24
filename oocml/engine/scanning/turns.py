"""A pass in which the threads take turns at reading, and each summarises the buffer that it read.

The rows then stay in one core's cache, and no thread waits for another at the end of a buffer.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from itertools import chain

from oocml.engine.scanning.stream import Buffer, Stream
from oocml.engine.scanning.threads import Job

_ROUND_SECONDS = 0.5  # a checkpoint can be saved only between rounds
_MOST_LEAD = 2  # buffers for each thread; later statistics are held until the earlier are merged


class Turns:
    """Hands out buffers to threads. Their streams must be merging and safe on threads."""

    def __init__(self, buffers: Iterator[tuple[Buffer, list[tuple[Stream, range]]]]) -> None:
        self._buffers, self._reading = buffers, threading.Lock()
        self._n_read, self._is_over, self._due = 0, False, 0.0
        self._unfinished: set[int] = set()

    def rounds(self, n_threads: int) -> Iterator[list[Job]]:
        """A job for each thread, until all buffers are read."""
        first = self._read()  # this may stage the data, which an interrupt must be able to stop
        while not self._is_over:
            self._due = time.monotonic() + _ROUND_SECONDS
            jobs = [self._job(_MOST_LEAD * n_threads) for _ in range(n_threads)]
            jobs[0], first = chain(first, jobs[0]), iter(())
            yield jobs

    def _job(self, most_lead: int) -> Job:
        while not self._is_over:
            yield from self._read()
            yield ()
            lead = self._n_read - min(self._unfinished.copy(), default=self._n_read)
            if lead > most_lead or time.monotonic() > self._due:
                self._due = -math.inf  # the round ends for all threads
                return

    def _read(self) -> Job:
        """Read the next buffer, and return the job that summarises it."""
        with self._reading:
            if (found := next(self._buffers, None)) is None:
                self._is_over = True
                return iter(())
            buffer, shares = found
            jobs = [job for stream, share in shares for job in stream.jobs(buffer, share)]
            self._n_read += 1
            self._unfinished.add(self._n_read)
            return self._summarize(self._n_read, jobs)

    def _summarize(self, number: int, jobs: list[Job]) -> Job:
        for job in jobs:
            yield from job
        self._unfinished.remove(number)
