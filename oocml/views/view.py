"""`ObsView`: the lazy handle on data that users hold.

Other modules use its public attributes, `as_source`, and the two functions that follow the class.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from oocml.arguments import check_count
from oocml.sources.base import Source, blocks, load, scan
from oocml.sources.batches import Batch, is_record, names, to_numpy
from oocml.sources.containers import as_source
from oocml.sources.record import ROLES
from oocml.sources.spec import Spec, abridge, find_key, key_of
from oocml.stored import stored_function
from oocml.views.columns import columns_of
from oocml.views.mapped import Mapped, RandomlyMapped, pick
from oocml.views.probing.probe import RowProbe
from oocml.views.selection import parse_index, select


class _RowsAlone(tuple[int]):
    """The shape of a view that is not one array. Asking for its width gives a helpful error."""

    def __getitem__(self, axis: Any) -> Any:
        if axis == 1:
            raise IndexError(
                "The shape of this view tells its rows alone; view.spec tells the rest. To inspect "
                "a model on it, use oocml.partial_dependence_ooc."
            )
        return super().__getitem__(axis)


class ObsView:
    """A lazy view of the observations in a container. Slicing it reads nothing.

    >>> view = ObsView((np.arange(12.0).reshape(6, 2), np.array([0, 1, 0, 1, 0, 1])))
    >>> view[::2]
    ObsView((ndarray(6, 2), ndarray(6,))[0:6:2], n_obs=3)
    >>> view.spec
    (ndarray[float64, (2,)], ndarray[int64])
    >>> view[[5, 0]]["X"].load()
    array([[10., 11.],
           [ 0.,  1.]])

    Parameters
    ----------
    data
        An array-like, a DataFrame, a Series, a sparse matrix, anything with `__len__` and
        `__getitem__`, or a tuple, named tuple or dict of these. The first axis counts
        observations. Tables of polars, pyarrow, DuckDB, Hugging Face and Dask give pandas
        batches; those that cannot be sliced are written to scratch now, once.
    """

    def __init__(self, data: Any) -> None:
        self._source: Source = as_source(data)
        self._converts: bool = isinstance(data, ObsView) and data._converts
        self._array: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self._source)

    @property
    def n_obs(self) -> int:
        """The number of observations."""
        return len(self)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """`n_obs`, then the shape of an observation if it is one array and a header tells it."""
        n_obs = len(self)  # which reads the header of a text file
        if (self._source.has_header or self._converts) and not is_record(self.spec):
            return (n_obs, *self.spec.shape)
        return _RowsAlone((n_obs,))

    @property
    def spec(self) -> Spec:
        """The `container`, `dtype` and `shape` of each field, in the structure of a batch."""
        return self._source.spec

    @property
    def columns(self) -> list[Hashable]:
        """The names of X's columns, if it is a table.

        >>> ObsView(pd.DataFrame({"age": [31], "city": ["Oslo"]})).columns
        ['age', 'city']
        """
        if not (columns := columns_of(self._source)):
            # Libraries tell a table by this attribute, so an array must not seem to have it.
            raise AttributeError(
                f"Only a table has columns, but the data is {self.spec!r}. See view.spec."
            )
        return list(columns)

    def __getitem__(self, key: Any) -> Any:
        """One observation for an integer; a view for a slice, indices, a mask or a name.

        The name is that of a field or of any column of a table, also one that is not in X.
        """
        if isinstance(key, str):
            return self._field(key)
        index = parse_index(key, len(self))
        row = key[0] if isinstance(key, tuple) else key
        if not isinstance(index, range) and np.ndim(row) == 0:
            return self._source.items(index)[0]
        return derived_view(select(self._source, index), self)

    def _field(self, name: Hashable) -> ObsView:
        if (key := find_key(self._source.structure, name)) is None:
            return self._column(name)
        field = ObsView(pick(self._source, key))
        field._converts = name in ROLES[1:]
        return field

    def _column(self, name: Hashable) -> ObsView:
        from oocml.views.named_columns import column_names, named_column  # it imports pyarrow

        source, structure = self._source, self._source.structure
        if name not in (columns := [*columns_of(source), *column_names(source)]):
            known = dict.fromkeys([*(names(structure) if is_record(structure) else ()), *columns])
            has = (
                f"Choose from: {abridge(list(map(repr, known)))}." if known else "It has no fields."
            )
            raise KeyError(f"The data has no field {name!r}. {has}")
        column = ObsView(named_column(source, name, "the name")[1])
        column._converts = name not in columns_of(source)  # it is no feature
        return column

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Several observations in one read; torch's DataLoader calls this."""
        return self._source.items(np.asarray(parse_index(list(indices), len(self))))

    def __iter__(self) -> Iterator[Any]:
        size = min(1024, max(1, (4 << 20) // self._source.layout.batch_bytes))
        for rows in blocks(len(self), size):
            yield from self._source.items(rows)

    def load(self) -> Batch:
        """Read all the rows as one batch.

        >>> ObsView([3, 4, 5])[1:].load()
        array([4, 5])
        """
        return load(self._source, np.arange(len(self)))

    def head(self, n: int = 5) -> Batch:
        """Read the first `n` rows as one batch.

        >>> ObsView(np.arange(100)).head(3)
        array([0, 1, 2])
        """
        return self[: check_count("n", n, least=0)].load()

    def map(
        self, fn: Callable[..., Batch], *, on: Hashable = None, random_state: int | None = None
    ) -> ObsView:
        """Apply `fn` lazily to each batch, or to its field `on` while the others bypass it.

        `fn` is called on batches of any size, so it must keep the number of rows and treat each
        alone. If it looks at other rows, as `diff` does, reading the view raises a ValueError.

        >>> ObsView({"X": np.array([1, 4]), "y": np.array([0, 1])}).map(np.sqrt, on="X").load()
        {'X': array([1., 2.]), 'y': array([0, 1])}

        With `random_state`, `fn` gets one row at a time, as a batch, and a NumPy generator. Its
        draws depend on the seed, the row and the epoch, and never on the workers.

        >>> noisy = ObsView(np.zeros(9)).map(lambda X, rng: X + rng.random(), random_state=0)
        >>> bool(noisy[4] == noisy.load()[4] != noisy[5])
        True
        """
        if not callable(fn):
            raise TypeError(f"map takes a function of a batch; got {fn!r}.")
        key = None if on is None else key_of(self._source.structure, on)
        if random_state is None:
            return derived_view(Mapped(self._source, fn, key), self)
        seed = check_count("random_state", random_state, least=0)
        return derived_view(RandomlyMapped(self._source, fn, key, seed), self)

    def filter(self, fn: Callable[[Batch], Any], *, on: Hashable = None) -> ObsView:
        """Keep the rows for which `fn` of a batch, or of its field `on`, is true.

        `on` may also name any column of a table, even one that has a role or was dropped. This
        scans the data now; with `on`, that alone. As in `map`, `fn` must treat each row alone.

        >>> ObsView(np.arange(6)).filter(lambda batch: batch % 2 == 1).load()
        array([1, 3, 5])
        """
        kept, probe = [np.arange(0)], RowProbe(getattr(fn, "__name__", type(fn).__name__))
        for rows, batch in scan(self._source if on is None else self._field(on)._source):
            mask = to_numpy(probe.call(fn, batch))
            if mask.dtype != bool or mask.shape != rows.shape:
                raise ValueError(
                    f"A filter must return one bool for each row of its batch; it returned "
                    f"{mask.dtype} of shape {mask.shape} for {len(rows):,} rows."
                )
            kept.append(rows[mask])
        return derived_view(select(self._source, np.concatenate(kept)), self)

    def flatten(self) -> ObsView:
        """Give X two dimensions, as scikit-learn's models need of images and windows.

        >>> ObsView(np.zeros((5, 28, 28))).flatten().spec
        ndarray[float64, (784,)]
        """
        return self.map(flatten, on="X" if is_record(self._source.structure) else None)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        check_converts(self, "A view of features")
        if self._array is None:  # scikit-learn converts the same labels many times
            pieces = [to_numpy(batch) for _, batch in scan(self._source)]
            self._array = np.concatenate(pieces) if pieces else to_numpy(self.load())
        return np.array(self._array, dtype=dtype)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_array": None}

    def __repr__(self) -> str:
        return f"ObsView({self._source!r}, n_obs={len(self):_})"


def derived_view(source: Source, *parents: ObsView) -> ObsView:
    """A view of a source made from `parents`. NumPy may convert it only if it may convert them."""
    view = ObsView(source)
    view._converts = all(parent._converts for parent in parents)
    return view


def check_converts(view: ObsView, what: str) -> None:
    """Raise unless the view holds labels, weights, groups or times, which NumPy may convert."""
    if not view._converts:
        raise TypeError(
            f"{what} is never converted to an array, as that would load all of it. To load it on "
            "purpose, call .load() on the view. To fit a model batch by batch, wrap the model (the "
            "whole Pipeline, if it is one) in oocml.Incremental. To inspect a fitted model, use "
            "oocml.permutation_importance_ooc or oocml.partial_dependence_ooc."
        )


@stored_function
def flatten(batch: Batch) -> Batch:
    if not hasattr(batch, "shape"):
        raise TypeError(
            f"flatten needs X to be one array; got a {type(batch).__name__}. Pad ragged rows, or "
            "join the fields, with view.map."
        )
    if len(batch.shape) == 2:
        return batch
    array = batch if hasattr(batch, "reshape") else to_numpy(batch)
    return array.reshape(batch.shape[0], math.prod(batch.shape[1:]))
