"""Products of a CSR matrix with two vectors in one sweep, which takes as long as with one.

The rows of `pairs` hold the two vectors' entries side by side. Each vector is summed in the order
of the matrix's entries, as SciPy does, so its result does not depend on the other.
"""

from __future__ import annotations

from typing import Any

from numba import uint64

from oocml.learners.compiled.compiler import kernel


@kernel
def times_pair(data: Any, indices: Any, indptr: Any, pairs: Any, out: Any) -> None:
    """Add X @ pairs to `out`. Both are flat."""
    for row in range(len(indptr) - 1):
        first, second = out[2 * row], out[2 * row + 1]
        for entry in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            at, value = uint64(2) * uint64(indices[entry]), data[entry]
            first += value * pairs[at]
            second += value * pairs[at + uint64(1)]
        out[2 * row], out[2 * row + 1] = first, second


@kernel
def transposed_times_pair(data: Any, indices: Any, indptr: Any, pairs: Any, out: Any) -> None:
    """Add Xᵀ @ pairs to `out`. Both are flat."""
    for row in range(len(indptr) - 1):
        first, second = pairs[2 * row], pairs[2 * row + 1]
        for entry in range(uint64(indptr[row]), uint64(indptr[row + 1])):
            at, value = uint64(2) * uint64(indices[entry]), data[entry]
            out[at] += value * first
            out[at + uint64(1)] += value * second
