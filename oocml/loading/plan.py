"""Which rows are read together, and in what order they are used. No I/O happens here."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from oocml.loading.budget import Budget
from oocml.loading.mixing import Strata, Stripes
from oocml.loading.permutation import permute
from oocml.sources.base import Mask, Source, blocks, expand
from oocml.sources.batches import Rows
from oocml.views.selection import Index, lookup

AIM_BLOCKS = 256
LEAST_BLOCKS = 64  # with fewer in a buffer, a model trained on a sorted file scores worse
_SEQUENTIAL_BYTES = 16 << 20  # in order, a larger buffer only delays the first batch


@dataclass(frozen=True)
class Load:
    """The rows of one buffer as they are read, and the order of use if that differs."""

    rows: Rows
    order: Rows | None = None
    shard: int = 0  # the run of loads that it belongs to, which one worker can take

    def keep(self, wanted: Mask) -> Load:
        """This load with only the wanted rows, which keep their order."""
        if wanted.all():
            return self
        if self.order is None:
            return replace(self, rows=self.rows[wanted])
        order = (np.cumsum(wanted) - 1)[self.order[wanted[self.order]]]
        return replace(self, rows=self.rows[wanted], order=order)


class Plan:
    """The buffers of a pass over a source, in the view's order, storage order, or shuffled.

    If a shuffled buffer would hold fewer than `least_blocks` of the stored chunks, the plan cuts
    through the chunks and sets `needs_copy`.
    """

    world_size = 1  # the processes among which each block of a shuffled pass is divided

    def __init__(
        self,
        source: Source,
        budget: Budget,
        n_blocks: int = AIM_BLOCKS,
        least_blocks: int = LEAST_BLOCKS,
    ) -> None:
        self.source, self.budget = source, budget
        self.n, self.layout = len(source), budget.layout
        self.capacity = budget.buffer_rows(2 * n_blocks)
        self.needs_copy = False
        self.by_class: Stripes | None = None  # set by `spread`, in place of equal stripes
        if self.layout.by_item:  # single rows cost no more, mix best, and arrive soonest
            self.block_rows = self.world_size
            self.n_stripes = min(self.capacity, max(budget.batch_rows, n_blocks))
        elif self._is_one_block:
            self.block_rows, self.n_stripes = max(1, self.n), 1
        else:
            self._cut(n_blocks, self.layout.chunk_rows)
            if self._counts()[2] < least_blocks:
                self._cut(n_blocks, 1)
                self.needs_copy = True

    @property
    def _is_one_block(self) -> bool:
        return self.n <= self.capacity and (self.world_size == 1 or not self.n)

    def _cut(self, n_blocks: int, chunk: int) -> None:
        buffer_rows = min(self.capacity, -(-self.n // self.world_size))
        part_rows = min(max(1, buffer_rows // n_blocks // chunk) * chunk, buffer_rows)
        self.block_rows, self.n_stripes = part_rows * self.world_size, self.capacity // part_rows

    def _can_cut_chunks(self) -> bool:
        return self.layout.chunk_rows > 1 and all(
            leaf.store or leaf.layout.chunk_rows <= max(1, self.capacity // LEAST_BLOCKS)
            for leaf in self.source.leaves()
        )

    def _counts(self) -> tuple[int, int, int]:
        """The blocks and the buffers of a shuffled pass, and the blocks in each buffer."""
        n_blocks = -(-self.n // self.block_rows)
        n_buffers = -(-n_blocks // self.n_stripes)
        return n_blocks, n_buffers, -(-n_blocks // max(1, n_buffers))

    @cached_property
    def _stored(self) -> Index:
        """The rows in storage order."""
        if self.layout.direction:
            return range(self.n)[:: self.layout.direction]
        places = np.empty(self.n)
        for rows in blocks(self.n):
            places[rows] = self.source.place_of(rows)
        return np.argsort(places, kind="stable")

    def _edges(self, numbers: Rows, size: int) -> Rows:
        """Where blocks of about `size` stored rows start: on a chunk's edge, if one is near."""
        edges = np.minimum(numbers * size, self.n)
        if not 1 < self.layout.chunk_rows <= size:
            return edges
        inner = (edges > 0) & (edges < self.n)
        high = edges[inner]
        low, chunk = high - size, self.source.chunk_of(lookup(self._stored, high))
        while (high - low > 1).any():
            middle = (low + high + 1) // 2
            same = self.source.chunk_of(lookup(self._stored, middle)) == chunk
            low, high = np.where(same, low, middle), np.where(same, middle, high)
        edges[inner] = high
        return edges

    def in_view_order(self, shard: int | None = None) -> Iterator[Load]:
        """The loads of one shard, or of all."""
        if self.layout.direction == 1:
            yield from self.in_storage_order(shard)
            return
        size, edges = self._scattered_rows, self._view_shards
        for number in range(len(edges) - 1) if shard is None else [shard]:
            start, stop = edges[number : number + 2].tolist()
            yield from (Load(start + rows, shard=number) for rows in blocks(stop - start, size))

    @property
    def _scattered_rows(self) -> int:
        """The rows of a buffer in view order. It is large, so that scattered rows share reads."""
        return self._sequential_rows if self.layout.by_item else self.capacity

    @property
    def _sequential_rows(self) -> int:
        if self.layout.by_item:
            return min(self.capacity, self.budget.batch_rows)
        chunk = self.layout.chunk_rows
        rows = max(_SEQUENTIAL_BYTES // (self.layout.row_bytes + 32), 4 * self.budget.batch_rows)
        return min(self.capacity, max(1, min(rows, self.capacity) // chunk) * chunk)

    def in_storage_order(self, shard: int | None = None) -> Iterator[Load]:
        """The loads of one shard, or of all."""
        size, edges = self._sequential_rows, self._stored_shards
        for number in range(len(edges) - 1) if shard is None else [shard]:
            start, stop = edges[number : number + 2].tolist()
            inner = self._edges(np.arange(start // size + 1, stop // size + 1), size)
            for ends in pairwise(np.unique([start, *inner.clip(start, stop), stop]).tolist()):
                yield Load(lookup(self._stored, np.arange(*ends)), shard=number)

    def n_shards(self, *, in_view_order: bool) -> int:
        is_stored = not in_view_order or self.layout.direction == 1
        return len(self._stored_shards if is_stored else self._view_shards) - 1

    def _shard_rows(self, buffer_rows: int) -> int:
        """The rows in a shard. The shards' number and size both grow as the data's square root, so
        more data keeps more workers busy, and yet sends fewer summaries for each byte.
        """
        return buffer_rows * max(1, math.ceil(math.sqrt(self.n / buffer_rows) / 2))

    @cached_property
    def _stored_shards(self) -> Rows:
        """Where the shards start. None cuts a stored chunk, which two workers would both decode."""
        buffer = self._sequential_rows
        size = max(self._shard_rows(buffer), buffer * math.ceil(self.layout.chunk_rows / buffer))
        return np.unique(self._edges(np.arange(math.ceil(self.n / size) + 1), size))

    @cached_property
    def _view_shards(self) -> Rows:
        return np.append(np.arange(0, self.n, self._shard_rows(self._scattered_rows)), self.n)

    def _equal_stripes(self) -> Rows:
        """The first block of each stripe, and the number of blocks."""
        n_blocks, _, n_stripes = self._counts()
        return np.arange(n_stripes + 1) * n_blocks // max(1, n_stripes)

    def _striped(self, seed: int, epoch: int) -> Iterator[tuple[Rows, Rows]]:
        """For each buffer, the starts and stops of one random block from every stripe."""
        firsts, stripes, n_parts = self._equal_stripes(), self.by_class, self.world_size
        n_buffers, n_stripes = (
            (stripes.n_buffers // n_parts, len(stripes)) if stripes else self._counts()[1:]
        )
        keys = np.random.default_rng([seed, epoch]).integers(2**64, size=n_stripes, dtype=np.uint64)
        for buffer in range(n_buffers):
            drawn = permute(buffer, n_buffers, keys)
            if stripes:
                yield stripes.starts(drawn * n_parts), stripes.starts((drawn + 1) * n_parts)
                continue
            chosen = firsts[:-1] + drawn
            chosen = chosen[chosen < firsts[1:]]  # a shorter stripe skips one buffer
            yield self._edges(chosen, self.block_rows), self._edges(chosen + 1, self.block_rows)

    @property
    def shuffles_blocks(self) -> bool:
        """Whether neighbouring rows stay together, so that the stored order matters."""
        return self.block_rows > self.world_size and not self._is_one_block

    def spread(self, strata: Strata) -> Rows:
        """Give poorly mixed classes stripes of their own, and return any that stay poorly mixed."""
        stored = replace(strata, codes_of=lambda at: strata.codes_of(lookup(self._stored, at)))
        edges = np.minimum(self._equal_stripes() * self.block_rows, self.n)
        equal = Stripes(edges, self._counts()[1] * self.world_size)
        poor, mean = equal.poorly_mixed(stored)
        if not poor.any():
            return np.flatnonzero(poor)
        edges = equal.edges_around(stored, poor, mean)
        n_buffers = -(-self.n // (self.budget.buffer_rows(2 * len(edges)) * self.world_size))
        self.by_class = Stripes(edges, n_buffers * self.world_size)
        return np.flatnonzero(self.by_class.poorly_mixed(stored)[0])

    @property
    def copied_block_rows(self) -> int | None:
        """Stored chunks of more rows than this must be copied before a shuffled pass."""
        if self.by_class and self._can_cut_chunks():
            return 1
        return self.block_rows // self.world_size if self.needs_copy else None

    def shuffled(self, seed: int, epoch: int) -> Iterator[Load]:
        for number, (starts, stops) in enumerate(self._striped(seed, epoch)):
            rows = lookup(self._stored, expand(starts, stops))
            if len(rows):
                yield Load(
                    rows, np.random.default_rng([seed, epoch, number, 1]).permutation(len(rows))
                )

    def slow_shuffle(self) -> str | None:
        """The warning to give if the plan cuts through chunks of which no copy can be made."""
        chunk, cuts_chunks = self.layout.chunk_rows, self.needs_copy or self.by_class
        if chunk == 1 or not cuts_chunks or self.n <= self.capacity or self._can_cut_chunks():
            return None
        return (
            f"To mix the rows well, each epoch decodes their chunks of {chunk:,} rows many times, "
            "since no copy can be made of this data. That is slow. Raise memory, store smaller "
            "chunks, or store numbers or text in place of Python objects."
        )
