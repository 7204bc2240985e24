"""Disjoint parts of the rows, of which each fold's training rows are a union.

A statistic is gathered once for each part, and merged for each fold. Many parts are joined into a
binary tree whose nodes the folds share, so that a fold merges a few nodes and not all other parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from oocml.sources.base import blocks
from oocml.splitting.rowsets import Joined, Numbered, Others, RowSet, Span

_MOST_IN_A_NODE = 10


def cut_into_parts(training: Sequence[RowSet]) -> dict[RowSet, list[RowSet]]:
    """Map each training set to the disjoint parts that form it, or return {} if there are none.

    This finds them for the folds of any partition, and for spans that grow from one start.
    """
    if len(training) < 3:
        return {}
    spans = [rows for rows in training if isinstance(rows, Span)]
    edges = sorted({edge for span in spans for edge in (span.start, span.stop)})
    if len(edges) - 1 <= len(spans) == len(training):
        tree = _tree([Span(spans[0].n, *pair) for pair in pairwise(edges)])
        return {s: _covering(tree, s.start - edges[0], s.stop - edges[0]) for s in spans}
    parts = {rows: rows.excluded if isinstance(rows, Others) else Others(rows) for rows in training}
    if not (len(parts) == len(training) and _is_partition(list(parts.values()))):
        return {}
    tree, n = _tree(list(parts.values())), training[0].n
    gaps = pairwise(accumulate((part.size for part in parts.values()), initial=0))
    return {
        rows: _covering(tree, 0, start) + _covering(tree, stop, n)
        for rows, (start, stop) in zip(training, gaps, strict=True)
    }


def smallest_parts(parts: Sequence[RowSet]) -> list[RowSet]:
    """The parts, with each joined one taken apart."""
    nested = (smallest_parts(part.parts) if isinstance(part, Joined) else [part] for part in parts)
    return [part for each in nested for part in each]


def _tree(parts: Sequence[RowSet]) -> Sequence[RowSet]:
    if len(parts) <= _MOST_IN_A_NODE:
        return parts
    half = len(parts) // 2
    return [Joined(_tree(parts[:half])), Joined(_tree(parts[half:]))]


def _covering(nodes: Sequence[RowSet], start: int, stop: int) -> list[RowSet]:
    """The fewest nodes that hold the rows from `start` to `stop`, counted through the nodes."""
    found = []
    for node in nodes:
        if start <= 0 and node.size <= stop:
            found.append(node)
        elif start < node.size and stop > 0 and isinstance(node, Joined):
            found += _covering(node.parts, start, stop)
        start, stop = start - node.size, stop - node.size
    return found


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
