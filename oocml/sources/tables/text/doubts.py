"""Columns that can only be read as text, but that were probably not meant as text."""

from __future__ import annotations

from collections.abc import Collection

from oocml.sources.tables.text.cells import FEW_WORDS, Evidence

_MOST = 0.75  # if this share of the cells are numbers or dates, the rest look like mistakes


def doubt(name: str, seen: Evidence, markers_in_use: Collection[str]) -> str | None:
    """The message that refuses a text column if it looks like a mistake, or else None.

    `markers_in_use` are the words for a missing value among the table's numbers and dates.
    """
    keep = f"If the column is text, pass dtype={{{name!r}: str}}."
    if kind := _mostly(seen):
        if seen.word:
            return (
                f"A column has one type, but {name!r} holds {kind} and also {seen.word}. If that "
                f"marks a missing value, pass na_values=[{seen.word.text[:40]!r}]. {keep} If the "
                "row holds no data, as with units, a repeated header or a total, delete it."
            )
        # Digits with a leading zero, and integers beyond 64 bits, are codes.
        is_code = seen.facts & {"real.", "real,"} and not seen.facts >= {"unpadded", "int64"}
        if not is_code:
            cells = " and ".join(map(str, dict.fromkeys(seen.against.values())))
            return (
                f"The {kind} of a file must be valid and written in one way, but those in the "
                f"column {name!r} are not{f': see {cells}' if cells else ''}. Correct them. {keep}"
            )
    if markers := sorted(seen.markers.intersection(markers_in_use)):
        return (
            f"{markers[0]!r} marks a missing value among this table's numbers or dates, but may be "
            f"a word in the column {name!r}. If it is missing there too, pass "
            f"na_values={markers}. If it is a word, pass dtype={{{name!r}: str}}."
        )
    return None


def _mostly(seen: Evidence) -> str | None:
    """The kind, numbers or dates, that most cells have or that all but a few words have."""
    has_few_words = seen.is_varied and 0 < len(seen.words) <= FEW_WORDS
    kind, count = max(("numbers", seen.n_numbers), ("dates", seen.n_dates), key=lambda k: k[1])
    return kind if count and (count >= _MOST * seen.n_present or has_few_words) else None
