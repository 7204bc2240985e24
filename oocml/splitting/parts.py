"""Disjoint parts of the rows, of which each fold's training rows are a union.

A statistic is gathered once for each part, and merged for each fold.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from oocml.sources.base import blocks
from oocml.splitting.rowsets import Numbered, Others, RowSet, Span

_MOST_PARTS = 100  # merging grows with the square of their number


def cut_into_parts(training: Sequence[RowSet]) -> dict[RowSet, list[RowSet]]:
    """Map each training set to the disjoint parts that form it, or return {} if there are none.

    This finds them for the folds of any partition, and for spans that grow from one start.
    """
    if not 3 <= len(training) <= _MOST_PARTS:
        return {}
    spans = [rows for rows in training if isinstance(rows, Span)]
    edges = sorted({edge for span in spans for edge in (span.start, span.stop)})
    if len(edges) - 1 <= len(spans) == len(training):
        cuts = [Span(spans[0].n, *pair) for pair in pairwise(edges)]
        return {s: [cut for cut in cuts if s.start <= cut.start < s.stop] for s in spans}
    parts = {rows: rows.excluded if isinstance(rows, Others) else Others(rows) for rows in training}
    if not (len(parts) == len(training) and _is_partition(list(parts.values()))):
        return {}
    return {rows: [parts[other] for other in training if other is not rows] for rows in training}


def _is_partition(parts: Sequence[RowSet]) -> bool:
    """Whether the parts cover every row once. A repeated row in a fold makes a size wrong."""
    n = parts[0].n
    if sum(part.size for part in parts) != n or any(part.size <= 0 for part in parts):
        return False
    spans = sorted((part.start, part.stop) for part in parts if isinstance(part, Span))
    if len(spans) == len(parts):
        return all(first[1] == second[0] for first, second in pairwise(spans))
    numbered = [part for part in parts if isinstance(part, Numbered)]
    numbers = {part.number for part in numbered if part.number_of is numbered[0].number_of}
    if len(numbers) == len(parts):
        return True
    for rows in blocks(n):
        counts = np.zeros(len(rows), np.int64)
        for part in parts:
            counts += part.count(rows)
        if (counts != 1).any():
            return False
    return True
