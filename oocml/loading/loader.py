"""`DataLoader`: batches of a view, read in the background within a memory budget.

Other modules use its public attributes, `as_source`, and the functions that follow the class.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal

from oocml.arguments import check_choice, check_count, draw_seed
from oocml.loading.base import BaseLoader, _Position
from oocml.loading.budget import Budget, parse_bytes
from oocml.loading.devices import find_device
from oocml.loading.sharded import ShardedLoader
from oocml.loading.shares import Share
from oocml.loading.staging import use_scratch
from oocml.sources.base import Source
from oocml.sources.batches import Batch
from oocml.sources.containers import as_source, open_if_foreign
from oocml.sources.staging.scratch import check_scratch
from oocml.views.selection import parse_index, select
from oocml.views.view import ObsView, check_converts, derived_view


class DataLoader(BaseLoader):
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
    def n_obs(self) -> int:
        """The number of observations; `len` counts batches."""
        return len(self.data)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape of the view."""
        return self.data.shape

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
            self._note_selection(loader, name)
        return loader

    def shard(self, rank: int, world_size: int) -> ShardedLoader:
        """A loader of one process's share of each epoch, for distributed training.

        All ranks get the same number of batches, and no row goes to two of them. With
        `shuffle=True` the shares change with each epoch; otherwise they are consecutive rows.

        >>> loader = DataLoader(np.arange(9), batch_size=3)
        >>> [[batch.tolist() for batch in loader.shard(rank, 2)] for rank in (0, 1)]
        [[[0, 1, 2], [3, 4]], [[5, 6, 7], [8]]]

        The result has `len`, `n_obs`, `epoch`, `state_dict` and `load_state_dict`, and the
        `set_epoch` of torch's `DistributedSampler`.
        """
        loader = ShardedLoader(with_data(self, self.data), Share.of(rank, world_size))
        if self.shuffle:
            self._note_selection(loader, f"rank {rank} of {world_size}")
        return loader

    def _note_selection(self, loader: BaseLoader, name: str | int) -> None:
        loader._selection = (*self._selection, name)
        loader._iterated = vars(self).setdefault("_iterated", set())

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
    return loader._budget(loader._source if source is None else source)
