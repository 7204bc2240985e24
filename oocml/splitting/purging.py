"""Keeping overlapping windows from leaking test rows into training."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from oocml.sources.base import Mask, Source, blocks
from oocml.sources.batches import Rows
from oocml.splitting.rowsets import Bits, Fold, Others, RowSet, Span, from_indices
from oocml.splitting.series import are_stacked, windows_in

_LEAST_KEPT = 0.1


def purge(fold: Fold, source: Source) -> Fold:
    """The fold without the training observations that share a stored row with a test one."""
    train, test = fold
    # Work in small blocks, since scattered windows each cover many rows.
    size = max(1, (1 << 20) // max(windows.span for windows in windows_in(source)))
    tested: dict[Hashable, Mask] = {}
    for rows in blocks(test.n, size):
        for leaf, stored in source.stored_rows(rows[test.has(rows)]):
            if leaf.identity not in tested:
                tested[leaf.identity] = np.zeros(len(leaf), bool)
            tested[leaf.identity][stored] = True
    clean = np.zeros(train.n, bool)
    for rows in blocks(train.n, size):
        members = rows[train.has(rows)]
        clean[members] = ~_touches(source, members, tested)
    kept: RowSet = Bits(clean)
    if train.count(np.arange(0)).dtype != bool:  # its repeats must be kept
        indices = train.indices()
        kept = from_indices(train.n, indices[clean[indices]])
    if kept.size <= _LEAST_KEPT * train.size:
        raise ValueError(
            f"Training windows that share a row with a test window are dropped, which leaves "
            f"{kept.size:,} of {train.size:,}. Test on one stretch of time, as with "
            "cv=oocml.TimeSeriesSplit(). (purge=False keeps them, and inflates the score.)"
        )
    return Fold(kept, test)


def _touches(source: Source, rows: Rows, marks: dict[Hashable, Mask]) -> Mask:
    if not source.children and source.identity in marks:
        return marks[source.identity][rows]
    found = np.zeros(len(rows), bool)
    for link in source.behind(rows):
        found |= link.lift(_touches(link.source, link.rows, marks))
    return found


def bounds(rows: RowSet) -> tuple[int, int]:
    """The first and the last row of a set that is not empty."""
    if isinstance(rows, Span):
        return rows.start, rows.stop - 1
    if isinstance(rows, Others) and isinstance(gap := rows.excluded, Span):
        return 0 if gap.start else gap.stop, (rows.n if gap.stop < rows.n else gap.start) - 1
    first = next(found[0] for block in blocks(rows.n) if len(found := block[rows.has(block)]))
    backwards = (rows.n - 1 - block for block in blocks(rows.n))
    last = next(found[0] for block in backwards if len(found := block[rows.has(block)]))
    return int(first), int(last)


def runs_forward(folds: list[Fold]) -> bool:
    """Whether every fold tests on rows after all that it trains on."""
    return all(bounds(fold.train)[1] < bounds(fold.test)[0] for fold in folds)


def check_time_order(folds: list[Fold], source: Source) -> None:
    if runs_forward(folds) and are_stacked(source):
        raise ValueError(
            "A forward split needs rows in time order, but these series lie one after another, so "
            "it would train on the future of one series and test on the past of the next. Sort "
            "the rows or the windows by time, or hold whole series out with groups. If they are "
            "parts of one series, concat the rows first and make the windows from that."
        )
