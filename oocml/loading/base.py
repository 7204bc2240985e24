"""What a loader and its shards have in common: iterating by epochs, and resuming."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from oocml.arguments import check_count
from oocml.loading.batcher import Batcher
from oocml.loading.budget import Budget, auto_batch_size, parse_bytes
from oocml.loading.collation import Uncollated
from oocml.loading.devices import send_each
from oocml.loading.plan import Load, Plan
from oocml.loading.prefetch import prefetch
from oocml.loading.staging import stage
from oocml.sources.base import Source
from oocml.sources.batches import Batch, cut, leaves, n_rows
from oocml.sources.containers import as_source
from oocml.sources.spec import Spec
from oocml.sources.staging.copies import Copy
from oocml.sources.staging.scratch import Scratch
from oocml.views.view import ObsView

_STATE_VERSIONS = (1, 2)  # those of a whole loader and of a shard
_COPY_BYTES = 1 << 20
_OBJECT_BYTES = 128  # the overhead of the Python objects around an uncollated observation


@dataclass
class _Position:
    epoch: int = 0
    batch: int = 0  # batches already given
    started: bool = False  # if true, the next iteration begins the next epoch


class BaseLoader(ABC):
    """Gives the batches of a read plan, and keeps the position among them."""

    data: ObsView
    shuffle: bool | None
    random_state: int
    drop_last: bool
    collate_fn: Callable[[Any], Batch] | None
    num_workers: int
    worker_kind: Literal["thread", "process"]
    memory: int | str
    scratch: Scratch
    device: Any

    _batch_size: int | Literal["auto"] | None
    _sized_by: Source
    _position: _Position
    _state_version = 1
    _selection: tuple[str | int, ...] = ()  # the keys that sliced it, if it shuffles
    _iterated: set[tuple[str | int, ...]]  # which slices of one loader were iterated

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    def batch_size(self) -> int | None:
        """Rows in a batch, with "auto" worked out."""
        if self._batch_size == "auto":
            return auto_batch_size(parse_bytes(self.memory), self._sized_by.layout)
        return self._batch_size

    @property
    def spec(self) -> Spec:
        """The element type of the view."""
        return self.data.spec

    def __iter__(self) -> Iterator[Batch]:
        last = self._position
        if self._selection and last == _Position():
            self._warn_if_sliced_again()
        self._position = _Position(last.epoch + 1) if last.started else replace(last)
        self._position.started = True
        return self._batches(self._position)

    def _warn_if_sliced_again(self) -> None:
        if self._selection in self._iterated:
            warnings.warn(
                "Each new slice or shard of a loader starts at epoch 0, so these rows come in the "
                "same order as before. Slice once, outside the loop, or iterate over .epoch(e).",
                stacklevel=3,
            )
        self._iterated.add(self._selection)

    def epoch(self, number: int) -> Iterator[Batch]:
        """The batches of one epoch, counted from 0. The loader's own position stays as it is.

        >>> loader = oocml.DataLoader(np.arange(6), batch_size=6, shuffle=True)
        >>> np.array_equal(next(loader.epoch(0)), next(iter(loader)))
        True
        """
        return self._batches(_Position(check_count("epoch", number, least=0)))

    @property
    def _by_observation(self) -> bool:
        return self.collate_fn is not None or self._batch_size is None

    def _batches(self, position: _Position) -> Generator[Batch, None, None]:
        with closing(self._uncollated(position.epoch, position.batch)) as uncollated:
            batches = map(self._collate, uncollated)
            for batch in batches if self.device is None else send_each(batches, self.device):
                position.batch += 1
                yield batch
                del batch
        position.epoch, position.batch, position.started = position.epoch + 1, 0, False

    def _budget(self, source: Source) -> Budget:
        layout = source.layout
        if self._by_observation:
            layout = replace(layout, row_bytes=layout.batch_bytes + _OBJECT_BYTES, run_bytes=0)
        return Budget(parse_bytes(self.memory), layout, len(self.data), self.batch_size or 1)

    def _read_plan(self) -> Plan:
        source = as_source(self.data)
        return Plan(source, self._budget(source))

    def _uncollated(self, epoch: int, n_given: int) -> Generator[Batch, None, None]:
        """The batches of an epoch that follow the first `n_given`."""
        plan = self._read_plan()
        n_used = n_given * plan.budget.batch_size
        yield from self._read(plan, epoch, n_used, again=epoch > 0)

    def _read(
        self, plan: Plan, epoch: int, n_used: int, *, again: bool
    ) -> Generator[Batch, None, None]:
        """Cut an epoch of the plan into batches, without its first `n_used` rows."""
        budget, size = plan.budget, plan.budget.batch_size
        budget.check()
        if self.shuffle and (problem := plan.slow_shuffle()):
            warnings.warn(problem, stacklevel=2)
        loads = plan.shuffled(self.random_state, epoch) if self.shuffle else plan.in_view_order()
        held: set[Copy] = set()
        stage(self, plan.source, plan, held, shuffled=bool(self.shuffle), again=again)
        source = Uncollated(plan.source) if self._by_observation else plan.source
        batcher = Batcher(size * self._batches_a_copy(source, budget))
        with closing(
            prefetch(source, _after(loads, n_used), plan, self.num_workers, self.worker_kind, epoch)
        ) as buffers:
            for load, buffer in buffers:
                order = np.arange(len(load.rows)) if load.order is None else load.order
                for copied in batcher.feed(buffer, order):
                    yield from cut(copied, size)
                del buffer
        for copied in batcher.flush():
            yield from cut(copied, size)[: n_rows(copied) // size if self.drop_last else None]

    def _batches_a_copy(self, source: Source, budget: Budget) -> int:
        """How many batches to copy from the buffer at once, since small copies are slow."""
        if self._by_observation or budget.layout.by_item:
            return 1
        if any(field.container is not np.ndarray for field in leaves(source.spec)):
            return 1
        return max(1, min(_COPY_BYTES, budget.memory // 64) // budget.batch_bytes)

    def _collate(self, batch: Batch) -> Batch:
        if self._batch_size is None:
            batch = batch[0]
        if self.collate_fn is not None:
            batch = self.collate_fn(batch)
        return batch

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch given, as plain values that JSON can hold.

        >>> loader = oocml.DataLoader(np.arange(6), batch_size=2)
        >>> first = next(iter(loader))
        >>> resumed = oocml.DataLoader(np.arange(6), batch_size=2)
        >>> resumed.load_state_dict(loader.state_dict())
        >>> [batch.tolist() for batch in resumed]
        [[2, 3], [4, 5]]
        """
        position = self._next_batch(self._position.epoch, self._position.batch)
        return {
            "version": self._state_version,
            "epoch": position.epoch,
            "batch": position.batch,
            "random_state": self.random_state,
            "settings": self._order_settings(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from a `state_dict`, with its seed. Nothing is re-read."""
        if state.get("version") not in _STATE_VERSIONS:
            raise ValueError(
                f"This release reads loader states up to version {_STATE_VERSIONS[-1]}; got "
                f"version {state.get('version')!r}. Pass a state_dict(), or upgrade oocml."
            )
        settings = self._order_settings()
        for name in ("world_size", *settings):
            if (was := state["settings"].get(name)) != settings.get(name):
                raise ValueError(
                    f"A position holds only for the same order of batches, but {name} was "
                    f"{was!r} and is now {settings.get(name)!r}. Use the same data and settings."
                )
        self.random_state = state["random_state"]
        self._position = self._next_batch(state["epoch"], state["batch"])

    def _next_batch(self, epoch: int, n_given: int) -> _Position:
        return _Position(epoch + 1) if n_given >= len(self) > 0 else _Position(epoch, n_given)

    def _order_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "n_obs": len(self.data),
            "batch_size": self.batch_size,
            "shuffle": bool(self.shuffle),
        }
        if self.shuffle:
            plan = self._read_plan()
            settings["the shuffle's blocks (set by memory)"] = [plan.n_stripes, plan.block_rows]
        return settings


def _after(loads: Iterable[Load], n_used: int) -> Iterator[Load]:
    """Skip the first `n_used` rows of the loads, counted in their order of use."""
    for load in loads:
        if not n_used:
            yield load
        elif n_used >= len(load.rows):
            n_used -= len(load.rows)
        else:
            wanted = np.ones(len(load.rows), bool)
            wanted[slice(n_used) if load.order is None else load.order[:n_used]] = False
            n_used = 0
            yield load.keep(wanted)
