"""Reusing the memory of a freed buffer for the next read.

The system must clear fresh memory first, which adds half to the time of a read.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sources.batches import Batch, Rows

_LEAST_BYTES = 4 << 20  # the allocator reuses smaller pieces by itself
_current = threading.local()


def reusing_buffers(read: Callable[[Rows], Batch]) -> Callable[[Rows], Batch]:
    """Wrap a read function, so that `empty_buffer` reuses freed buffers within its calls."""
    spare: deque[NDArray[np.uint8]] = deque(maxlen=2)

    def reusing(rows: Rows) -> Batch:
        _current.spare = spare
        try:
            return read(rows)
        finally:
            _current.spare = None

    return reusing


def empty_buffer(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    size, spare = math.prod(shape) * dtype.itemsize, getattr(_current, "spare", None)
    if spare is None or size < _LEAST_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    memory = None
    with suppress(IndexError):
        memory = spare.pop()
    if memory is None or not size <= len(memory) <= 1.25 * size:
        memory = np.empty(size + size // 32, np.uint8)
    # All views refer to this array and not to `memory`, since a memoryview lies between the two.
    owner = np.frombuffer(memory.data, dtype, math.prod(shape))
    weakref.finalize(owner, spare.append, memory)
    return owner.reshape(shape)
