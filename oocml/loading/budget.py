"""How `memory` is shared between buffers and batches."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from numbers import Real

from oocml.sizes import format_bytes
from oocml.sources.base import Layout

_UNITS = {"": 0, "K": 1, "M": 2, "G": 3, "T": 4}
_BUFFERS = 3  # the one in use, the one being read, and the working copy of a read
_WORKING_BATCHES = 2  # a batch and its transformed output, beside the part-filled ones
_INDEX_BYTES = 32  # for each row of a buffer: its number and its place in the shuffle


def parse_bytes(memory: int | str) -> int:
    """Bytes from a number, or from text such as '512MB' (10⁶ each) or '2GiB' (2³⁰ each)."""
    size = 0
    if isinstance(memory, str):
        if match := re.fullmatch(r"\s*(\d*\.?\d+)\s*([KMGT]?)(I?)B?\s*", memory.upper()):
            size = int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]])
    elif isinstance(memory, Real) and 1 <= memory < float("inf"):
        size = int(memory)
    if size < 1:
        raise ValueError(f"memory is a number of bytes or a size such as '512MB'; got {memory!r}.")
    return size


def auto_batch_size(memory: int, layout: Layout) -> int:
    """A batch size that hides the cost of a call, yet lets dozens of folds each hold a batch."""
    return max(1, min(8192, memory // 64 // layout.batch_bytes))


@dataclass(frozen=True)
class Budget:
    """The shares of `memory`. They never depend on workers or threads, so neither do batches."""

    memory: int
    layout: Layout
    n_rows: int
    batch_size: int
    n_streams: int = 1  # part-filled batches held at once: one for each fold

    @property
    def batch_rows(self) -> int:
        return max(1, min(self.batch_size, self.n_rows))

    @property
    def batch_bytes(self) -> int:
        return self.batch_rows * self.layout.batch_bytes

    @property
    def _row_bytes(self) -> int:
        return self.layout.row_bytes + _INDEX_BYTES

    @property
    def buffer_bytes(self) -> int:
        """A buffer gets a fifth of the memory, or less if batches need over two fifths."""
        batches = (self.n_streams + _WORKING_BATCHES) * self.batch_bytes
        return min(self.memory // 5, (self.memory - batches) // _BUFFERS)

    def buffer_rows(self, n_runs: int) -> int:
        """The rows that a buffer holds if they lie in `n_runs` runs of neighbours."""
        run_bytes = self.layout.run_bytes
        apart = self.buffer_bytes // (self._row_bytes + run_bytes)
        return max(1, apart, (self.buffer_bytes - n_runs * run_bytes) // self._row_bytes)

    @property
    def working_bytes(self) -> int:
        """The memory that is left for the batches that are being transformed and trained on."""
        all_rows = self.n_rows * (self._row_bytes + self.layout.run_bytes)
        buffers = _BUFFERS * min(self.buffer_bytes, all_rows)
        return self.memory - buffers - self.n_streams * self.batch_bytes

    def with_room_for_streams(self) -> Budget:
        """If the streams' batches would crowd out the buffers, lower them to a fifth of memory."""
        if self.buffer_bytes == self.memory // 5:
            return self
        fitting = self.memory // 5 // (self.n_streams * self.layout.batch_bytes)
        return replace(self, batch_size=max(1, min(self.batch_size, fitting)))

    def check(self) -> None:
        least_buffer = max(self._row_bytes + self.layout.run_bytes, self.memory // 30)
        if self.buffer_bytes < least_buffer:
            folds = f" for each of {self.n_streams:,} folds" if self.n_streams > 1 else ""
            raise self.refusal(
                f"a batch of {self.batch_rows:,} rows ({format_bytes(self.batch_bytes)}){folds}, "
                "beside the read buffers",
                _WORKING_BATCHES * self.layout.batch_bytes,
            )

    def refusal(self, what: str, working_row_bytes: float) -> ValueError:
        """The error for batches that do not fit, with a batch size that does."""
        row_bytes = self.n_streams * self.layout.batch_bytes + working_row_bytes
        fits = int(0.4 * self.memory / row_bytes)
        stored = self._row_bytes + self.layout.run_bytes
        if fits >= 1 and self.memory // 5 >= stored:
            remedy = f"Use batch_size={fits} or less, or raise memory."
        else:
            needed = 1.01 * max(2.5 * row_bytes, 5 * stored)
            remedy = f"Even batch_size=1 needs more: raise memory to {format_bytes(needed)}."
        return ValueError(f"memory={format_bytes(self.memory)!r} cannot hold {what}. {remedy}")
