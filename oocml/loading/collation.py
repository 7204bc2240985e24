"""Batches made by a function of their observations."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from oocml.sources.base import Derived
from oocml.sources.batches import Batch, Rows, is_record, is_tensor, keys, rebuild
from oocml.stored import stored_function


class Uncollated(Derived):
    """A source whose batches are plain lists of another's observations."""

    def read(self, rows: Rows) -> Batch:
        return self.base.items(rows)


@stored_function
def pad_collate(observations: Sequence[Any], *, value: float = 0) -> Batch:
    """A `collate_fn` that pads ragged sequences at their ends, to the longest in the batch.

    Each field of a tuple or dict is padded separately, tensors stay tensors, and text stays a
    list. For another `value`, use `functools.partial`.

    >>> pad_collate([([1, 2, 3], "a"), ([4], "b")])
    (array([[1, 2, 3],
           [4, 0, 0]]), ['a', 'b'])
    """
    first = observations[0]
    if is_record(first):
        columns = [[observation[key] for observation in observations] for key in keys(first)]
        return rebuild(first, [pad_collate(column, value=value) for column in columns])
    if isinstance(first, str | bytes):
        return list(observations)
    arrays: list[Any] = [each if is_tensor(each) else np.asarray(each) for each in observations]
    axes = sorted({array.ndim for array in arrays})
    if len(axes) > 1:
        raise ValueError(f"Sequences to pad must have the same number of axes; got {axes}.")
    shape = (len(arrays), *map(max, zip(*(array.shape for array in arrays), strict=True)))
    if is_tensor(first):
        torch = sys.modules["torch"]
        dtype = first.dtype if float(value).is_integer() else torch.result_type(first, value)
        padded = torch.full(shape, value, dtype=dtype, device=first.device)
    else:
        # An empty list has no dtype of its own, and must not turn integers into floats.
        dtype = np.result_type(
            *({array.dtype for array in arrays if array.size} or {arrays[0].dtype})
        )
        if dtype.kind in "biu" and not float(value).is_integer():
            dtype = np.dtype(float)
        elif dtype.kind in "biu" and np.array(int(value)).astype(dtype) != value:
            dtype = np.result_type(dtype, np.min_scalar_type(int(value)))
        padded = np.full(shape, value, dtype)
    for row, array in enumerate(arrays):
        padded[(row, *map(slice, array.shape))] = array
    return padded


__test__ = {"pad_collate": pad_collate}  # doctest would take it for another module's function
