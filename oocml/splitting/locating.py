"""Finding the members of many sets among the same rows, without a sweep over them for each set."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from oocml.sources.batches import Rows, is_increasing
from oocml.splitting.rowsets import Joined, Numbered, RowSet, Span


class Locator:
    """Sorts some rows by their folds once. Each fold's test rows are then a slice."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._by_number: dict[int, tuple[Rows, list[int]]] = {}

    def places(self, members: RowSet) -> Rows:
        """The same as `members.places(rows)`."""
        found = self.look_up(members)
        return members.places(self.rows) if found is None else found

    def look_up(self, members: RowSet) -> Rows | None:
        """The members' places, or None if finding them takes a sweep over all the rows."""
        if isinstance(members, Numbered):
            order, edges = self._sorted(members)
            last = len(edges) - 1  # the rows may lack the highest numbers
            return order[edges[min(members.number, last)] : edges[min(members.number + 1, last)]]
        if isinstance(members, Span) and self._are_increasing:
            return np.arange(*self.rows.searchsorted([members.start, members.stop]))
        if isinstance(members, Joined):
            return np.sort(np.concatenate([self.places(part) for part in members.parts]))
        return None

    @cached_property
    def _are_increasing(self) -> bool:
        return is_increasing(self.rows)

    def _sorted(self, members: Numbered) -> tuple[Rows, list[int]]:
        """The places in order of their numbers, and where each number starts among them."""
        if (key := id(members.number_of)) not in self._by_number:
            numbers = members.number_of(self.rows)
            edges = [0, *np.bincount(numbers).cumsum().tolist()]
            self._by_number[key] = np.argsort(numbers, kind="stable"), edges
        return self._by_number[key]
