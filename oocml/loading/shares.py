"""Which rows of an epoch each process of a distributed run gets. No I/O happens here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from oocml.arguments import check_count
from oocml.loading.budget import Budget
from oocml.loading.permutation import scramble
from oocml.loading.plan import Load, Plan
from oocml.sources.base import Source
from oocml.sources.batches import Rows

_CHUNKS_A_PART = 4  # a part of this many chunks decodes a quarter more at most, if it cuts them


@dataclass(frozen=True)
class Share:
    """One rank among several. The shares of all ranks differ by one row at most."""

    rank: int
    world_size: int

    @classmethod
    def of(cls, rank: int, world_size: int) -> Share:
        share = cls(check_count("rank", rank, least=0), check_count("world_size", world_size))
        if share.rank >= share.world_size:
            raise ValueError(
                f"rank counts from 0 and must be below world_size; got rank={rank} and "
                f"world_size={world_size}. Pass the rank first."
            )
        return share

    def in_order(self, n: int) -> range:
        """This rank's rows of `n`, if they are not shuffled."""
        size, n_longer = divmod(n, self.world_size)
        start = self.rank * size + min(self.rank, n_longer)
        return range(start, start + size + (self.rank < n_longer))

    def n_batches(self, n: int, batch_size: int, *, drop_last: bool) -> int:
        """The number of batches, which is the same for all ranks."""
        rows_a_step = self.world_size * batch_size
        return n // rows_a_step if drop_last else -(-n // rows_a_step)

    def parts(self, starts: Rows, stops: Rows, n: int, epoch: int) -> tuple[Rows, Rows]:
        """The starts and stops of this rank's part of each block. No seed has a say in them.

        A part has as many rows as the block has positions with this rank's remainder. So the parts
        of any blocks that cover the `n` rows add up to exactly the share's size.
        """
        lengths = stops - starts
        size, n_longer = np.divmod(lengths, self.world_size)
        place = (self._remainder(n, epoch) - starts) % self.world_size
        keys = scramble(starts.astype(np.uint64) ^ scramble(np.array([epoch], np.uint64)))
        first = (keys % np.uint64(self.world_size)).astype(np.int64)  # the place that comes first
        offset = (place - first) * size + np.minimum(place, n_longer) - np.minimum(first, n_longer)
        part_starts = starts + offset % np.maximum(lengths, 1)
        return part_starts, part_starts + size + (place < n_longer)

    def _remainder(self, n: int, epoch: int) -> int:
        """Ranks with shares of one size take turns, so that the tiniest blocks move as well."""
        n_longer = n % self.world_size
        alike = range(n_longer) if self.rank < n_longer else range(n_longer, self.world_size)
        return alike[(self.rank + epoch) % len(alike)]


class SharePlan(Plan):
    """A shuffled pass in which one rank reads its part of every block.

    The epoch alone decides which rows are this rank's, and the seed only their order. So the shares
    fit together even if each process has drawn its own seed.
    """

    def __init__(self, source: Source, budget: Budget, share: Share) -> None:
        self.share, self.world_size = share, share.world_size
        self.repeats_a_row = False  # set if the share is too short to fill its batches
        super().__init__(source, budget)

    def _striped(self, seed: int, epoch: int) -> Iterator[tuple[Rows, Rows]]:
        for starts, stops in super()._striped(seed, epoch):
            yield self.share.parts(starts, stops, self.n, epoch)

    def shuffled(self, seed: int, epoch: int) -> Iterator[Load]:
        seed = seed * self.world_size + self.share.rank  # a step then draws on more of the file
        yield from super().shuffled(seed, epoch)
        if self.repeats_a_row:
            yield Load(np.random.default_rng([seed, epoch]).integers(self.n, size=1))

    @property
    def copied_block_rows(self) -> int | None:
        """A copy holds the rows of all ranks, so small chunks are rather cut than copied."""
        if self.by_class and self._can_cut_chunks():
            part_rows = self.n // (len(self.by_class) * self.by_class.n_buffers)
            return max(1, part_rows // _CHUNKS_A_PART)
        return super().copied_block_rows
