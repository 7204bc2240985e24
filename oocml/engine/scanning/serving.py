"""Which readers a pass must serve, so that no statistic is gathered twice."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from oocml.engine.learner import Reader, grouped
from oocml.engine.scanning.errors import attempt
from oocml.engine.statistic import Accumulator
from oocml.splitting.rowsets import Joined


class Served:
    """The `readers` that take the batches of a pass on behalf of all that wait for it.

    One accumulator stands for all that ask for the same statistic. That of `Joined` rows takes no
    batches, but is merged from those of its parts.
    """

    def __init__(self, waiting: Iterable[Reader]) -> None:
        self._alike = grouped(waiting, lambda r: r.key if isinstance(r, Accumulator) else r)
        self._by_key: dict[Hashable, Any] = {
            key: max(group, key=lambda reader: reader.seen) for key, group in self._alike.items()
        }
        self._parts: dict[Accumulator[Any], list[Accumulator[Any]]] = {}
        self.readers: list[Reader] = []
        for reader in list(self._by_key.values()):
            self._add(reader)

    def _add(self, reader: Reader) -> None:
        rows = reader.asked.rows
        if not (isinstance(rows, Joined) and isinstance(reader, Accumulator) and _shares(reader)):
            self.readers.append(reader)
            return
        parts = [Accumulator(reader.make, replace(reader.asked, rows=each)) for each in rows.parts]
        for part in parts:
            part.tolerated = reader.tolerated
            if self._by_key.setdefault(part.key, part) is part:
                self._add(part)
        self._parts[reader] = [self._by_key[part.key] for part in parts]

    def hand_on(self) -> None:
        """After the pass, give every reader that waited for it its result."""
        for reader in sorted(self._parts, key=lambda each: each.asked.rows.size):
            attempt([reader], partial(_merge, reader, self._parts[reader]))
        for key, group in self._alike.items():
            for waiting in group:
                waiting.follow(self._by_key[key])


def _shares(reader: Accumulator[Any]) -> bool:
    """Whether other folds may ask for its statistic. In a group, each has its own arguments."""
    return reader.key is not reader and reader.statistic.group() is None


def _merge(whole: Accumulator[Any], parts: Sequence[Accumulator[Any]]) -> None:
    for part in parts:
        part.advance()  # raises if it has failed
        whole.statistic.merge(part.statistic)
        whole.seconds += part.seconds
    whole.end_pass()
