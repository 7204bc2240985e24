"""Readers that can take a batch in one call, which is cheaper than a call for each."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Self

from oocml.engine.learner import FoldBatch, Reader

_LARGEST = 8  # more would gain little, and leave threads idle


class Teammate(Reader):
    """Teams are formed afresh for each batch. What a member learns never depends on the others.

    The X of its batches may be `Promised`.
    """

    @abstractmethod
    def team(self) -> Hashable:
        """Equal for readers that can take the next batch together; None to `consume` it alone."""

    def takes_runs(self) -> bool:
        """Whether it may get several whole batches as one, for it to `split`."""
        return False

    @classmethod
    @abstractmethod
    def consume_together(
        cls, team: Sequence[Self], batch: FoldBatch
    ) -> Sequence[Callable[[], None]]:
        """Do the common work. Return what is left for each member, which may fail on its own."""


def form_teams(readers: Iterable[Reader]) -> Iterator[Reader | list[Teammate]]:
    teams: dict[Hashable, list[Teammate]] = {}
    for reader in readers:
        if isinstance(reader, Teammate) and (key := reader.team()) is not None:
            teams.setdefault((type(reader), key), []).append(reader)
        else:
            yield reader
    for members in teams.values():
        n_teams = -(-len(members) // _LARGEST)
        yield from (members[number::n_teams] for number in range(n_teams))
