"""`DataLoader`: batches of a view, read in the background within a memory budget.

Other modules use its public attributes, `as_source`, and the functions that follow the class.
"""

from __future__ import annotations

import os
import warnings
import zlib
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from oocml.arguments import check_choice, check_count, draw_seed
from oocml.loading.batcher import Batcher
from oocml.loading.budget import Budget, auto_batch_size, parse_bytes
from oocml.loading.collation import Uncollated
from oocml.loading.devices import find_device, send_each
from oocml.loading.plan import Load, Plan
from oocml.loading.prefetch import prefetch
from oocml.loading.staging import stage, use_scratch
from oocml.sources.base import Source
from oocml.sources.batches import Batch, cut, leaves, n_rows
from oocml.sources.containers import as_source, open_if_foreign
from oocml.sources.spec import Spec
from oocml.sources.staging.copies import Copy
from oocml.sources.staging.scratch import check_scratch
from oocml.views.selection import parse_index, select
from oocml.views.view import ObsView, check_converts, derived_view

_STATE_VERSION = 1
_COPY_BYTES = 1 << 20
_OBJECT_BYTES = 128  # the overhead of the Python objects around an uncollated observation


@dataclass
class _Position:
    epoch: int = 0
    batch: int = 0  # batches already given
    started: bool = False  # if true, the next iteration begins the next epoch


class DataLoader:
    """Batches of a view. Indexing selects observations, lazily.

    >>> loader = DataLoader(np.arange(10), batch_size=4)
    >>> [batch.tolist() for batch in loader]
    [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    >>> len(loader), loader.n_obs
    (3, 10)
    >>> next(iter(loader[[7, 2, 7]]))
    array([7, 2, 7])

    Parameters
    ----------
    data
        A view, or any container that `ObsView` takes.
    batch_size
        Rows in a batch. "auto" is as many as fill 1/64 of `memory`, at most 8,192. None gives
        single observations.
    shuffle
        None iterates in the view's order and lets training shuffle. True and False hold for both.
    random_state
        The seed of the shuffle. Each iteration is the next epoch, with another order.
    drop_last
        Leave out a short last batch when iterating and training. Scoring drops no row.
    collate_fn
        Makes a batch from a list of observations. With `batch_size=None` it gets each one alone.
    num_workers, worker_kind
        Background workers, as "thread" or "process"; 0 reads in the caller's thread. They never
        change the batches or their order.
    memory
        The budget for buffers and batches: bytes, or a size such as "512MB".
    scratch
        The folder for temporary files, such as staged copies; the system's by default.
    device
        Iterating gives torch tensors on this device: "auto", "cpu", "mps", "cuda" or "cuda:1".
    """

    _selection: tuple[str | int, ...] = ()  # the keys that sliced it, if it shuffles
    _iterated: set[tuple[str | int, ...]]  # which slices of one loader were iterated

    def __init__(
        self,
        data: Any,
        batch_size: int | Literal["auto"] | None = "auto",
        *,
        shuffle: bool | None = None,
        random_state: Any = 0,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Batch] | None = None,
        num_workers: int = 1,
        worker_kind: Literal["thread", "process"] = "thread",
        memory: int | str = "512MB",
        scratch: str | os.PathLike[str] | None = None,
        device: Any = None,
    ) -> None:
        if batch_size not in ("auto", None):
            batch_size = check_count("batch_size", batch_size, also='"auto" or None')
        check_choice("shuffle", shuffle, (None, True, False))
        check_choice("worker_kind", worker_kind, ("thread", "process"))
        if collate_fn is not None and not callable(collate_fn):
            raise TypeError(f"collate_fn is a function of a list of rows; got {collate_fn!r}.")
        self.data = ObsView(open_if_foreign(data, check_scratch(scratch)))
        use_scratch(self._source, scratch)
        self._batch_size = batch_size
        self._sized_by = self._source  # a SubLoader keeps this, and so the automatic batch size
        self.shuffle = shuffle
        self.random_state = draw_seed(random_state)
        self.drop_last = drop_last
        self.collate_fn = collate_fn
        self.num_workers = check_count("num_workers", num_workers, least=0)
        self.worker_kind = worker_kind
        self.memory = memory
        self.scratch = scratch
        self.device = None if device is None else find_device(device)
        self._position = _Position()
        parse_bytes(memory)
        if self._source.has_header:
            budget_of(self).check()

    @property
    def _source(self) -> Source:
        return as_source(self.data)

    @property
    def batch_size(self) -> int | None:
        """Rows in a batch, with "auto" worked out."""
        if self._batch_size == "auto":
            return auto_batch_size(parse_bytes(self.memory), self._sized_by.layout)
        return self._batch_size

    @property
    def n_obs(self) -> int:
        """The number of observations; `len` counts batches."""
        return len(self.data)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape of the view."""
        return self.data.shape

    @property
    def spec(self) -> Spec:
        """The element type of the view."""
        return self.data.spec

    def __len__(self) -> int:
        full, rest = divmod(self.n_obs, self.batch_size or 1)
        return full + bool(rest and not self.drop_last)

    def __getitem__(self, key: Any) -> SubLoader:
        """A loader with the same settings over some of the observations, or over one field."""
        index = key if isinstance(key, str) else parse_index(key, self.n_obs)
        if isinstance(index, str):
            loader = with_data(self, self.data[index])
        else:
            loader = with_data(self, derived_view(select(self._source, index), self.data))
        if self.shuffle:
            name = repr(index) if isinstance(index, str | range) else zlib.crc32(index.data)
            loader._selection = (*self._selection, name)
            loader._iterated = vars(self).setdefault("_iterated", set())
        return loader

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
                "Each new slice of a loader starts at epoch 0, so these rows come in the same "
                "order as before. Slice once, outside the loop, or iterate over .epoch(e).",
                stacklevel=3,
            )
        self._iterated.add(self._selection)

    def epoch(self, number: int) -> Iterator[Batch]:
        """The batches of one epoch, counted from 0. The loader's own position stays as it is.

        >>> loader = DataLoader(np.arange(6), batch_size=6, shuffle=True)
        >>> np.array_equal(next(loader.epoch(0)), next(iter(loader)))
        True
        """
        return self._batches(_Position(check_count("epoch", number, least=0)))

    @property
    def _by_observation(self) -> bool:
        return self.collate_fn is not None or self._batch_size is None

    def _batches(self, position: _Position) -> Generator[Batch, None, None]:
        with closing(self._on_host(position)) as batches:
            for batch in batches if self.device is None else send_each(batches, self.device):
                position.batch += 1
                yield batch
                del batch
        position.epoch, position.batch, position.started = position.epoch + 1, 0, False

    def _on_host(self, position: _Position) -> Generator[Batch, None, None]:
        budget = budget_of(self)
        budget.check()
        plan = Plan(self._source, budget)
        if self.shuffle and (problem := plan.slow_shuffle()):
            warnings.warn(problem, stacklevel=2)
        loads = (
            plan.shuffled(self.random_state, position.epoch)
            if self.shuffle
            else plan.in_view_order()
        )
        held: set[Copy] = set()
        stage(self, self._source, plan, held, shuffled=bool(self.shuffle), again=position.epoch > 0)
        source = Uncollated(self._source) if self._by_observation else self._source
        loads = _after(loads, position.batch * budget.batch_size)
        size = budget.batch_size
        batcher = Batcher(size * self._batches_a_copy(source, budget))
        with closing(
            prefetch(source, loads, plan, self.num_workers, self.worker_kind, position.epoch)
        ) as buffers:
            for load, buffer in buffers:
                order = np.arange(len(load.rows)) if load.order is None else load.order
                for copied in batcher.feed(buffer, order):
                    yield from map(self._collate, cut(copied, size))
                del buffer
        for copied in batcher.flush():
            kept = cut(copied, size)[: n_rows(copied) // size if self.drop_last else None]
            yield from map(self._collate, kept)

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

        >>> loader = DataLoader(np.arange(6), batch_size=2)
        >>> first = next(iter(loader))
        >>> resumed = DataLoader(np.arange(6), batch_size=2)
        >>> resumed.load_state_dict(loader.state_dict())
        >>> [batch.tolist() for batch in resumed]
        [[2, 3], [4, 5]]
        """
        position = self._next_batch(self._position.epoch, self._position.batch)
        return {
            "version": _STATE_VERSION,
            "epoch": position.epoch,
            "batch": position.batch,
            "random_state": self.random_state,
            "settings": self._order_settings(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from a `state_dict`, with its seed. Nothing is re-read."""
        if state.get("version") != _STATE_VERSION:
            raise ValueError(
                f"This release reads loader states of version {_STATE_VERSION}; got version "
                f"{state.get('version')!r}. Pass a state_dict(), or upgrade oocml."
            )
        for name, value in self._order_settings().items():
            if state["settings"].get(name) != value:
                raise ValueError(
                    f"A position holds only for the same order of batches, but {name} was "
                    f"{state['settings'].get(name)!r} and is now {value!r}. Use the same data and "
                    "settings."
                )
        self.random_state = state["random_state"]
        self._position = self._next_batch(state["epoch"], state["batch"])

    def _next_batch(self, epoch: int, n_given: int) -> _Position:
        return _Position(epoch + 1) if n_given >= len(self) > 0 else _Position(epoch, n_given)

    def _order_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "n_obs": self.n_obs,
            "batch_size": self.batch_size,
            "shuffle": bool(self.shuffle),
        }
        if self.shuffle:
            plan = Plan(self._source, budget_of(self))
            settings["the shuffle's blocks (set by memory)"] = [plan.n_stripes, plan.block_rows]
        return settings

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        check_converts(self.data, "A loader")
        return self.data.__array__(*args, **kwargs)

    def __repr__(self) -> str:
        shuffle = "" if self.shuffle is None else f", shuffle={self.shuffle}"
        return f"{type(self).__name__}({self.data!r}, batch_size={self._batch_size!r}{shuffle})"


class SubLoader(DataLoader):
    """What indexing a loader gives: a `DataLoader` with its settings, over fewer observations.

    >>> DataLoader(np.arange(10), batch_size=4)[2:5]
    SubLoader(ObsView(ndarray(10,)[2:5], n_obs=3), batch_size=4)
    """


def with_data(loader: DataLoader, data: Any, *, resize: bool = False) -> SubLoader:
    """A loader with the same settings over other data.

    An automatic batch size stays as it is, unless `resize` makes it follow the new rows.
    """
    new = SubLoader.__new__(SubLoader)
    vars(new).update(vars(loader), data=ObsView(data), _position=_Position(), _selection=())
    if resize:
        new._sized_by = new._source
    return new


def with_only_columns(loader: DataLoader, columns: Sequence[Hashable]) -> SubLoader:
    """A loader that reads and budgets only these columns of X, where its source can."""
    is_whole = loader._sized_by is loader._source
    new = with_data(loader, loader._source.with_columns(columns), resize=is_whole)
    if not is_whole:
        new._sized_by = loader._sized_by.with_columns(columns)
    return new


def with_batch_size(loader: DataLoader, batch_size: int) -> SubLoader:
    new = with_data(loader, loader.data)
    new._batch_size = batch_size
    return new


def given_batch_size(loader: DataLoader) -> int | Literal["auto"] | None:
    """The argument as the user gave it, which `loader.batch_size` turns into a number."""
    return loader._batch_size


def budget_of(loader: DataLoader, source: Source | None = None) -> Budget:
    """How the loader shares its memory when it reads this source, or else its own."""
    layout = (loader._source if source is None else source).layout
    if loader._by_observation:
        layout = replace(layout, row_bytes=layout.batch_bytes + _OBJECT_BYTES, run_bytes=0)
    return Budget(parse_bytes(loader.memory), layout, loader.n_obs, loader.batch_size or 1)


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
