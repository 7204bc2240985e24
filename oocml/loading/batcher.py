"""Cutting buffers into batches that run across their edges."""

from __future__ import annotations

from collections.abc import Iterator

from oocml.sources.batches import Batch, Rows, concat, take


class Batcher:
    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.parts: list[Batch] = []
        self.held = 0

    def feed(self, buffer: Batch, order: Rows) -> Iterator[Batch]:
        """The batches that these rows of a buffer complete. Each is a copy, free of the buffer."""
        start = 0
        while start < len(order):
            rows = order[start : start + self.batch_size - self.held]
            start += len(rows)
            self.parts.append(take(buffer, rows))
            self.held += len(rows)
            if self.held == self.batch_size:
                yield self._release()

    def flush(self) -> Iterator[Batch]:
        """The last, short batch, if there is one."""
        if self.held:
            yield self._release()

    def _release(self) -> Batch:
        parts, self.parts, self.held = self.parts, [], 0
        return concat(parts)
