"""The encoding of a text file, as charset-normalizer tells it."""

from __future__ import annotations

import math
from dataclasses import dataclass

SAMPLE_BYTES = 64 << 10
_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


@dataclass
class Encoding:
    """Unless it is given, it has no name until a reader meets bytes that are not ASCII."""

    name: str | None = None


def detect(data: bytes) -> str:
    """The encoding of text that starts with a whole character. UTF-8 if none fits."""
    from charset_normalizer import from_bytes

    sample = _whole_characters(data)
    # Tables are full of signs, so no text is too untidy, and a cell declares no encoding.
    matches = from_bytes(
        sample, cp_isolation=_NARROW + _WIDE, threshold=math.inf, preemptive_behaviour=False
    )
    names = [name for match in matches for name in match.could_be_from_charset]
    if 0 not in sample:  # its ranking, made for prose, puts Windows-1252 first for "€5" in UTF-8
        names = [name for name in _NARROW if name in names]
    return [*names, "utf_8"][0].replace("_", "-")


def _whole_characters(data: bytes) -> bytes:
    """A sample that is not cut inside a character of UTF-8 or a surrogate pair of UTF-16."""
    for end in range(SAMPLE_BYTES, 0, -4) if len(data) > SAMPLE_BYTES else ():
        if data[end] >> 6 != 0b10 and all(byte >> 2 != 0b110111 for byte in data[end : end + 2]):
            return data[:end]
    return data
