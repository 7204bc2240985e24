"""Finding out whether XGBoost's external-memory cache can be written, before it tries."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from oocml.sources.batches import Batch, cut, is_sparse
from oocml.sources.staging.scratch import Scratch, check_file, scratch_folder

_COUNTED_VALUES = 1 << 20

Pages = Callable[[], Generator[dict[str, Any], None, None]]


class CheckedPages:
    """Pages whose first pass ends by checking that XGBoost's cache of them can be written.

    XGBoost writes it in a later pass, and aborts the interpreter if that fails.
    """

    def __init__(self, read: Pages, model: Any, scratch: Scratch) -> None:
        self.read, self.scratch, self.is_checked = read, scratch, False
        self.missing, self.n_bins = model.missing, model.max_bin or 256

    def __call__(self) -> Generator[dict[str, Any], None, None]:
        counted = []
        with closing(self.read()) as read:
            for page in read:
                if not self.is_checked:
                    counted.append((len(page[""]), self._count_present(page["X"])))
                yield page
        if not self.is_checked:
            check_file(scratch_folder(self.scratch), self._cache_bytes(counted), "XGBoost's cache")
            self.is_checked = True

    def _count_present(self, X: Batch) -> Any:
        """The number of values in each column."""
        if is_sparse(X):
            return np.bincount(X.indices[X.data != self.missing], minlength=X.shape[1])
        pieces = cut(X, 1 + _COUNTED_VALUES // X.shape[1])
        return sum(np.asarray((pd.notna(p) & (p != self.missing)).sum(axis=0)) for p in pieces)

    def _cache_bytes(self, counted: Sequence[tuple[int, NDArray[Any]]]) -> int:
        """A page has where its rows start, a count for each bin, and its bins in two orders."""
        bin_bytes, size = np.min_scalar_type(self.n_bins - 1).itemsize, 0.0
        is_dense = all((present == n_rows).all() for n_rows, present in counted)
        distinct = np.minimum(self.n_bins, 1 + sum(present for _, present in counted)).sum()
        for n_rows, present in counted:
            is_thin = present <= 0.2 * n_rows  # one such column gives every entry a row number
            entries = np.where(is_thin, present, n_rows).sum()
            size += 8 * (n_rows + distinct + 4 * len(present) + 64)
            size += present.sum() * (bin_bytes if is_dense else 4)
            size += entries * (bin_bytes + 1 / 8 + 8 * is_thin.any())
        return math.ceil(1.05 * size)
