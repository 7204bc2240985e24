"""Random permutations that are computed from a key, so that none has to be stored."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from oocml.sources.batches import Rows

Words: TypeAlias = NDArray[np.uint64]


def scramble(words: Words) -> Words:
    """A hash in which each input bit affects every output bit (SplitMix64's constants)."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def permute(place: int, n: int, keys: Words) -> Rows:
    """For each key, the number at `place` in that key's permutation of `range(n)`.

    A Feistel network permutes the next power of four; results past `n` go through it again.
    """
    half = np.uint64(max(2, ((n - 1).bit_length() + 1) // 2))
    low_bits = (np.uint64(1) << half) - np.uint64(1)
    values = np.full(len(keys), place, np.uint64)
    pending = np.arange(len(keys))
    while len(pending):
        left, right, key = values[pending] >> half, values[pending] & low_bits, keys[pending]
        for turn in range(4):
            mixed = scramble(key ^ (right * np.uint64(4) + np.uint64(turn))) & low_bits
            left, right = right, left ^ mixed
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= n]
    return values.astype(np.int64)
