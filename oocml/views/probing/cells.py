"""Converting rows of any batch to numbers, so that two outputs can be compared."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sources.batches import Batch, is_pandas, is_polars, is_sparse, leaves, to_numpy

# A difference counts if it is more than this share of how much its column varies. That lets an
# iterative solver pass, or a network in half precision.
_SHARE_OF_DEVIATION = 0.02
_SHARE_OF_MAGNITUDE = 1e-6
_LEAST_TERM = 1e-4  # less than this may be the rounding of a column that is 0
_SPARSE_BUCKETS = 61
_HASHES = 1 << 20


class Cells:
    def __init__(self, batch: Batch) -> None:
        self.leaves = [_Leaf(leaf) for leaf in leaves(batch)]

    def equals(self, other: Cells) -> bool:
        pairs = zip(self.leaves, other.leaves, strict=True)
        return all(np.array_equal(a.values, b.values, equal_nan=True) for a, b in pairs)

    def differs(self, other: Cells, like: Cells) -> bool:
        """Whether two outputs differ by more than noise, judged by how much `like` varies."""
        for ours, theirs, sample in zip(self.leaves, other.leaves, like.leaves, strict=True):
            if ours.columns != theirs.columns:
                return True
            if ours.shape != theirs.shape:  # sequences may be padded to their batch
                if sample.is_one_hot():
                    return True
            elif ours.differing(theirs, sample if sample.shape == ours.shape else ours).any():
                return True
        return False

    def differs_evenly(self, other: Cells) -> bool:
        """Whether a column differs by a term or a factor that is linear in the row's number."""
        for ours, theirs in zip(self.leaves, other.leaves, strict=True):
            if ours.values.shape == theirs.values.shape:
                terms = ours.values - theirs.values
                is_far = ours.differing(theirs, ours) & (np.abs(terms) > _LEAST_TERM)
                is_even = _is_linear(terms) | _is_linear(terms / theirs.values)
                if (is_even & (is_far.mean(axis=0) > 0.5)).any():
                    return True
        return False

    def most_unusual_row(self) -> int:
        """The row with the rarest category or the most extreme value. The last one wins a tie."""
        deviations = np.hstack([leaf.deviations() for leaf in self.leaves])
        scores = np.nan_to_num(deviations / deviations.mean(axis=0))
        return int(scores.max(axis=1, initial=0).argsort(kind="stable")[-1])


class _Leaf:
    """A leaf as a table of floats, `values`, in which text is replaced by its hash."""

    def __init__(self, leaf: Any) -> None:
        self.columns = list(getattr(leaf, "columns", ()))
        if is_sparse(leaf):
            entries, self.columns = leaf.tocoo(), [leaf.shape[1]]
            array = np.zeros((leaf.shape[0], _SPARSE_BUCKETS))
            np.add.at(array, (entries.row, entries.col % _SPARSE_BUCKETS), entries.data)
        else:
            array = np.fromiter(leaf, object) if isinstance(leaf, list) else to_numpy(leaf)
        if array.dtype.kind not in "biuf":
            cells = leaf.to_numpy(object) if is_pandas(leaf) else array
            array = np.reshape([*map(_as_number, cells.flat)], cells.shape)
        self.shape, self.values = array.shape[1:], array.reshape(len(array), -1).astype(float)

    def deviations(self) -> NDArray[np.float64]:
        is_finite = np.isfinite(self.values)
        mean = self.values.sum(axis=0, where=is_finite) / is_finite.sum(axis=0).clip(1)
        return np.where(is_finite, np.abs(self.values - mean), 0)

    def differing(self, other: _Leaf, sample: _Leaf) -> NDArray[np.bool_]:
        noise = _SHARE_OF_DEVIATION * sample.deviations().mean(axis=0)
        return ~np.isclose(self.values, other.values, _SHARE_OF_MAGNITUDE, noise, equal_nan=True)

    def is_one_hot(self) -> bool:
        is_binary = len(self.shape) == 1 and np.isin(self.values, (0, 1)).all()
        return bool(is_binary and not self.values.all() and np.ptp(self.values.sum(axis=1)) == 0)


def _is_linear(columns: NDArray[np.float64]) -> Any:
    return np.abs(np.diff(columns, 2, axis=0)).max(axis=0) <= 1e-4 * np.abs(columns).max(axis=0)


def _as_number(cell: Any) -> float:
    if type(cell) in (float, int):  # a quick test for the commonest types
        return float(cell)
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return np.nan
    if isinstance(cell, numbers.Real | np.bool_):
        return float(cell)
    # Sequences may be padded, and other objects may equal only themselves.
    kind: Any = type(cell)
    if getattr(cell, "ndim", 0) or kind.__hash__ in (None, object.__hash__):
        return 0.0
    return np.nan if cell != cell else hash(cell) % _HASHES


def missing_cells(batch: Batch) -> Iterator[tuple[Hashable, int]]:
    """Each column that has a missing value, with the first row that does."""
    for number, leaf in enumerate(leaves(batch)):
        if is_pandas(leaf):
            is_missing = leaf.isna().to_numpy()
        elif is_polars(leaf):
            is_missing = np.column_stack([column.is_null() for column in leaf])
        elif isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f":
            is_missing = np.isnan(leaf)
        else:
            continue
        if is_missing.any():
            width = leaf.shape[-1] if len(leaf.shape) > 1 else 1
            found = is_missing.reshape(len(leaf), -1, width).any(axis=1)
            for column in np.flatnonzero(found.any(axis=0)).tolist():
                yield (number, column), int(found[:, column].argmax())
