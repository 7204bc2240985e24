"""Cutting buffers into batches, which may span two buffers."""

from __future__ import annotations

from collections.abc import Iterator

from oocml.sources.batches import Batch, Rows, concat, is_increasing, take


class Batcher:
    """Cuts buffers into batches. With `lends`, consecutive rows are sliced rather than copied."""

    def __init__(self, batch_size: int, *, lends: bool = False) -> None:
        self.batch_size, self.lends = batch_size, lends
        self.pieces: list[Batch] = []
        self.held = 0

    def feed(self, buffer: Batch, order: Rows) -> Iterator[Batch]:
        """Add these rows of a buffer, and yield the batches that they complete."""
        start = 0
        while start < len(order):
            rows = order[start : start + self.batch_size - self.held]
            start += len(rows)
            self.held += len(rows)
            # A slice that waited for the next buffer would keep all of this one in memory.
            lent = self.lends and self.held == self.batch_size
            self.pieces.append(take(buffer, as_slice(rows) if lent else rows))
            if self.held == self.batch_size:
                yield self._release()

    def flush(self) -> Iterator[Batch]:
        """The last, short batch, if there is one."""
        if self.held:
            yield self._release()

    def _release(self) -> Batch:
        pieces, self.pieces, self.held = self.pieces, [], 0
        return concat(pieces)


def as_slice(rows: Rows) -> Rows | slice:
    """The rows as a slice if they are neighbours, which `take` then need not copy."""
    is_run = rows[-1] - rows[0] + 1 == len(rows) and is_increasing(rows)
    return slice(rows[0], rows[-1] + 1) if is_run else rows
