"""`ShardedLoader`: one process's share of a loader's epochs."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any, NoReturn, Self

import numpy as np

from oocml.arguments import check_count
from oocml.loading.base import BaseLoader, _Position
from oocml.loading.budget import Budget
from oocml.loading.mixing import Stripes
from oocml.loading.plan import Plan
from oocml.loading.shares import Share, SharePlan
from oocml.loading.strata import strata_of
from oocml.sources.batches import Batch, take
from oocml.sources.containers import as_source
from oocml.views.selection import select


class ShardedLoader(BaseLoader):
    """What `DataLoader.shard` gives. Its `data` is the view that all ranks divide."""

    batch_sampler = None  # Lightning expects this of whatever has a `sampler`
    _state_version = 2

    def __init__(self, loader: BaseLoader, share: Share) -> None:
        vars(self).update(vars(loader))
        self.share = share
        self._stripes: dict[Budget, Stripes | None] = {}  # what was worked out from y
        if as_source(self.data).has_header:
            len(self)  # refuses rows that cannot be shared

    @property
    def n_obs(self) -> int:
        """The number of observations in this rank's share."""
        return len(self.share.in_order(len(self.data)))

    def __len__(self) -> int:
        n, size, world_size = len(self.data), self.batch_size or 1, self.share.world_size
        n_batches = self.share.n_batches(n, size, drop_last=self.drop_last)
        if n and not n_batches:
            remedy = f"batch_size={n // world_size} or less" if n >= world_size else "fewer ranks"
            raise ValueError(
                f"With drop_last, each rank needs a full batch, but {n:,} rows are too few for "
                f"{world_size} batches of {size:,}. Use {remedy}, or drop_last=False."
            )
        if n // world_size < n_batches and not self.shuffle:
            remedy = "fewer ranks" if n < world_size else "batch_size=2 or more, or drop_last=True"
            raise ValueError(
                f"All ranks get the same number of batches, but {n:,} rows cannot fill "
                f"{n_batches:,} for each of {world_size} ranks unless a row is counted twice. "
                f"Use {remedy}."
            )
        return n_batches

    def __iter__(self) -> Iterator[Batch]:
        # The epoch begins with its first batch, since Lightning calls `iter` just to test a loader.
        yield from super().__iter__()

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration this epoch. A position that was restored within it is kept."""
        epoch = check_count("epoch", epoch, least=0)
        if self._position.started or self._position.epoch != epoch:
            self._position = _Position(epoch)

    @property
    def sampler(self) -> Self:
        """Where Lightning, and a loop written for torch's loader, look for `set_epoch`."""
        return self

    def _read_plan(self) -> Plan:
        source = as_source(self.data)
        if not self.shuffle:
            source = select(source, self.share.in_order(len(source)))
            return Plan(source, self._budget(source))
        plan = SharePlan(source, self._budget(source), self.share)
        plan.repeats_a_row = self.n_obs < len(self)
        return plan

    def _spread_classes(self, plan: Plan) -> None:
        """Spread rare classes over the ranks and the epoch. y is read in the first epoch alone."""
        if plan.budget in self._stripes:
            plan.by_class = self._stripes[plan.budget]
        elif plan.shuffles_blocks and (strata := strata_of(plan.source)):
            plan.spread(strata)
        self._stripes[plan.budget] = plan.by_class

    def _uncollated(self, epoch: int, n_given: int) -> Generator[Batch, None, None]:
        n_batches, size = len(self), self.batch_size or 1
        plan = self._read_plan()
        if self.shuffle:
            self._spread_classes(plan)
        # A share that ends where the others have one row left keeps a row for that last step.
        is_short = self.n_obs == (n_batches - 1) * size and size > 1 and n_batches > 1
        n_used = n_given * size - (is_short and n_given == n_batches - 1)
        # A shuffled share changes, so a copy for later epochs would have to hold all rows.
        batches = self._read(plan, epoch, n_used, again=epoch > 0 and not self.shuffle)
        with closing(batches):
            for number, batch in enumerate(islice(batches, n_batches - n_given), n_given):
                if is_short and number == n_batches - 2:
                    yield take(batch, np.arange(size - 1))
                    yield take(batch, np.array([size - 1]))
                else:
                    yield batch
                del batch

    def _order_settings(self) -> dict[str, Any]:
        return {**super()._order_settings(), "world_size": self.share.world_size}

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "rank": self.share.rank}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`. Another rank's will do, where it tells this rank's place too.

        Lightning, like most training loops, saves the state of rank 0 and gives it to all ranks.
        """
        rank, seed = state.get("rank", self.share.rank), state.get("random_state")
        if rank != self.share.rank:
            if self.shuffle and state["batch"] and seed != self.random_state:
                raise ValueError(
                    f"The state is that of rank {rank} with random_state={seed}, so it does not "
                    f"tell which rows rank {self.share.rank} with random_state={self.random_state} "
                    "has had in this epoch. Load each rank's own state, or give all ranks the same "
                    "random_state."
                )
            state = {**state, "random_state": self.random_state}
        super().load_state_dict(state)

    def _refuse(self, action: str, remedy: str) -> NoReturn:
        raise TypeError(
            f"A shard only gives batches to a training loop, so rank {self.share.rank} of "
            f"{self.share.world_size} cannot be {action}. {remedy}"
        )

    def __getitem__(self, key: Any) -> NoReturn:
        self._refuse("indexed", "Slice first, as in loader[:1000].shard(rank, world_size).")

    def shard(self, rank: int, world_size: int) -> NoReturn:
        self._refuse("sharded again", "Shard the loader once, by the rank among all processes.")

    @property
    def _source(self) -> NoReturn:
        """`as_source` looks here, so no function takes a shard for the whole of its data."""
        self._refuse("used as data", "Pass the loader that it came from.")

    def __repr__(self) -> str:
        return (
            f"ShardedLoader({self.data!r}, batch_size={self._batch_size!r}, "
            f"shuffle={self.shuffle}, rank={self.share.rank}, world_size={self.share.world_size})"
        )
