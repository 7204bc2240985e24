"""The size of rows, from which every memory estimate starts."""

from __future__ import annotations

from oocml.sources.batches import Batch, n_rows, nbytes


def bytes_per_row(batch: Batch) -> float:
    """The mean memory that a row of this batch takes, Python objects included."""
    return nbytes(batch) / max(1, n_rows(batch))
