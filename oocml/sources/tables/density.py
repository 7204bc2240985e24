"""The size of a column's rows where they are longest, as at one end of a file sorted by length."""

from __future__ import annotations

from typing import NamedTuple

import pyarrow as pa

# Rows are measured in stretches of at least this size, so that one long row does not dominate.
STRETCH_ROWS = 64
STRETCH_BYTES = 256 << 10
_SLICE_BYTES = 4 << 20


class Density(NamedTuple):
    closed: int = 0  # the most bytes per row in any finished stretch
    n_rows: int = 0  # the rows and bytes of the unfinished stretch
    nbytes: int = 0

    @classmethod
    def of(cls, array: pa.Array) -> Density:
        nbytes, half = array.nbytes, len(array) // 2
        if nbytes > _SLICE_BYTES and half >= STRETCH_ROWS:
            return cls.of(array[:half]).then(cls.of(array[half:]))
        return cls().then(cls(0, len(array), nbytes))

    def then(self, later: Density) -> Density:
        n_rows, nbytes = self.n_rows + later.n_rows, self.nbytes + later.nbytes
        both = Density(max(self.closed, later.closed), n_rows, nbytes)
        return Density(both.peak) if n_rows >= STRETCH_ROWS and nbytes >= STRETCH_BYTES else both

    @property
    def peak(self) -> int:
        """The bytes per row in the densest stretch, or 0 if the column is too small to have one."""
        last = self.nbytes // max(self.n_rows, STRETCH_ROWS) if self.nbytes >= STRETCH_BYTES else 0
        return max(self.closed, last)
