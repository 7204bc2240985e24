"""What happens when a model fails, and telling the user on which rows it did."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd

from oocml.engine.batch import FoldBatch, LazyRows
from oocml.engine.learner import Reader
from oocml.sources.base import Mask, describe_rows, is_read_error
from oocml.sources.batches import Batch, is_pandas, is_sparse, is_sparse_tensor, leaves, to_numpy

_T = TypeVar("_T")


def is_fatal(error: Exception) -> bool:
    """Whether the data or the machine failed rather than one model, so that no run may go on."""
    return isinstance(error, OSError) or is_read_error(error)


def record_failure(readers: Iterable[Reader], error: Exception) -> None:
    """Take these readers out of their pass; or raise, if the run cannot go on without one."""
    for reader in readers:
        if not reader.tolerated or is_fatal(error):
            raise error
        reader.request, reader.error = None, error


def attempt(
    readers: Sequence[Reader], work: Callable[[], _T], batch: FoldBatch | None = None
) -> _T | None:
    """Do work for these readers, who share its time. If it fails they all do, and it gives None."""
    began = time.perf_counter()
    try:
        return work()
    except Exception as error:
        record_failure(readers, error if batch is None else with_rows(error, batch))
        return None
    finally:
        seconds = (time.perf_counter() - began) / len(readers)
        for reader in readers:
            reader.seconds += seconds


def with_rows(error: Exception, batch: FoldBatch) -> Exception:
    """The error to raise for a model that failed on this batch."""
    if type(error) is ValueError and any(word in str(error) for word in ("NaN", "infinity")):
        lazy = batch.features  # the unscaled rows are used, since scaling may fail again
        X = lazy.array[lazy.positions] if isinstance(lazy, LazyRows) else batch.X
        for name, values in {"X": X, **batch.fields}.items():
            rows = batch.rows[_not_finite(values, len(batch.rows))]
            if len(rows) and (name == "X") != ("Input y" in str(error)):
                remedy = "Put a SimpleImputer before it, or drop" if name == "X" else "Drop"
                found = ValueError(
                    f"The model rejects NaN and infinity, which {name} has in "
                    f"{describe_rows(rows)} (and perhaps in rows not yet read). {remedy} such "
                    "rows with view.filter."
                )
                found.__cause__ = error
                return found
    if str(error).startswith("Found array with dim"):
        error.add_note("Use view.flatten(); or, to scale each channel, oocml.ChannelScaler.")
    error.add_note(f"Raised on a batch of {describe_rows(batch.rows)}.")
    return error


def _not_finite(values: Batch, n: int) -> Mask:
    found = np.zeros(n, bool)
    for leaf in leaves(values):
        if is_sparse(leaf):
            entries = leaf.tocoo()
            found[entries.row[~np.isfinite(entries.data)]] = True
        elif is_pandas(leaf) or (hasattr(leaf, "shape") and not is_sparse_tensor(leaf)):
            table = pd.DataFrame(leaf if is_pandas(leaf) else to_numpy(leaf).reshape(n, -1))
            found |= (table.isna() | table.isin([np.inf, -np.inf])).any(axis=1).to_numpy()
    return found
