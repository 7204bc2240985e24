"""Row operations on batches, whatever their containers.

A batch is a *record* (tuple, named tuple or dict) of batches, or a *leaf*: an array, a
DataFrame, a Series, a sparse matrix, a tensor or a list. `take`, `concat` and `nbytes` look up the
class of the batch's container, and a new container needs only a class and a row in `_CONTAINERS`.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Batch: TypeAlias = Any
Rows: TypeAlias = NDArray[np.int64]


def is_pandas(value: Any) -> bool:
    return isinstance(_container_of(type(value)), _Pandas)


def is_frame(value: Any) -> bool:
    return is_pandas(value) and value.ndim == 2


def is_polars(value: Any) -> bool:
    """Whether the value is a polars DataFrame, which a transformer may return."""
    return isinstance(_container_of(type(value)), _Polars)


def is_sparse(value: Any) -> bool:
    return isinstance(_container_of(type(value)), _SparseMatrix)


def is_tensor(value: Any) -> bool:
    return isinstance(_container_of(type(value)), _Tensor)


def is_sparse_tensor(value: Any) -> bool:
    return is_tensor(value) and value.layout != sys.modules["torch"].strided


def is_arrow(value: object) -> bool:
    return type(value).__module__.startswith("pyarrow") and hasattr(value, "column_names")


def is_record(value: object) -> bool:
    return isinstance(value, tuple | dict)


def keys(record: Batch) -> list[Hashable]:
    """The keys that index a record. Those of a tuple, named or not, are its positions."""
    return list(record if isinstance(record, dict) else range(len(record)))


def names(record: Batch) -> list[Hashable]:
    """The field names of a record, or its keys if it is not a named tuple."""
    return list(getattr(record, "_fields", None) or keys(record))


def rebuild(like: Batch, values: Iterable[Any]) -> Batch:
    """A record of the same kind as `like` that holds `values`."""
    if isinstance(like, dict):
        return dict(zip(like, values, strict=True))
    return type(like)(*values) if hasattr(like, "_fields") else tuple(values)


def with_field(record: Batch, key: Hashable, value: Any) -> Batch:
    """A copy of the record in which one field has another value."""
    return rebuild(record, [value if each == key else record[each] for each in keys(record)])


def map_leaves(fn: Callable[..., Any], batch: Batch, *others: Batch) -> Batch:
    """Apply `fn` to each leaf of `batch` together with the matching leaves of `others`."""
    if not is_record(batch):
        return fn(batch, *others)
    fields = ([each[key] for each in (batch, *others)] for key in keys(batch))
    return rebuild(batch, [map_leaves(fn, *field) for field in fields])


def leaves(batch: Batch) -> Iterator[Any]:
    if is_record(batch):
        for key in keys(batch):
            yield from leaves(batch[key])
    else:
        yield batch


@dataclass(frozen=True)
class Deferred:
    """Rows that are built only when taken, because they are larger built than stored."""

    length: int
    build: Callable[[Rows], Batch]

    def __len__(self) -> int:
        return self.length


class CustomBatch:
    """A batch of a class from another layer, which selects and joins its rows itself."""

    def take(self, rows: Rows | slice) -> Batch:
        raise NotImplementedError

    @classmethod
    def concat(cls, batches: Sequence[Any]) -> Batch:
        raise NotImplementedError


def is_deferred(batch: Batch) -> bool:
    return any(isinstance(leaf, Deferred) for leaf in leaves(batch))


def settle(batch: Batch) -> Batch:
    """Build every deferred leaf of a batch."""
    return map_leaves(
        lambda leaf: take(leaf, slice(None)) if isinstance(leaf, Deferred) else leaf, batch
    )


def n_rows(batch: Batch) -> int:
    leaf = next(leaves(batch))
    return int(leaf.shape[0]) if hasattr(leaf, "shape") else len(leaf)


def take(batch: Batch, rows: Rows | slice) -> Batch:
    """Select rows by position. Indices give a copy; a slice may share memory with the batch."""
    return _container_of(type(batch)).take(batch, rows)


def with_values(matrix: Any, values: NDArray[Any], kind: type | None = None) -> Any:
    """A CSR or CSC matrix that shares the indices of `matrix` and holds `values`."""
    changed = copy.copy(matrix) if kind is None or kind is type(matrix) else kind(matrix.shape)
    changed.data, changed.indices, changed.indptr = values, matrix.indices, matrix.indptr
    return changed


def cut(batch: Batch, size: int) -> list[Batch]:
    """Cut the batch into slices of at most `size` rows."""
    if (n := n_rows(batch)) <= size:
        return [batch]
    if is_record(batch):
        fields = [cut(batch[key], size) for key in keys(batch)]
        return [rebuild(batch, values) for values in zip(*fields, strict=True)]
    return [batch[start : start + size] for start in range(0, n, size)]


def duplicate(batch: Batch) -> Batch:
    return take(batch, np.arange(n_rows(batch)))


def concat(batches: Sequence[Batch]) -> Batch:
    """The rows of several batches of one type, in order."""
    if len(batches) == 1:
        return batches[0]
    if any(isinstance(batch, Deferred) for batch in batches):
        edges = np.cumsum([0, *map(n_rows, batches)])
        reads = [partial(take, batch) for batch in batches]
        return Deferred(int(edges[-1]), partial(gather, reads, edges))
    return _container_of(type(batches[0])).concat(batches)


def deal(edges: Rows, rows: Rows) -> Iterator[tuple[int, Rows, Rows]]:
    """Assign rows to consecutive pieces. Yield (piece, positions in `rows`, rows in the piece)."""
    owners = np.searchsorted(edges, rows, side="right") - 1
    order = np.argsort(owners, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        if len(places):
            piece = int(owners[places[0]])
            yield piece, places, rows[places] - edges[piece]


def gather(reads: Sequence[Callable[[Rows], Batch]], edges: Rows, rows: Rows) -> Batch:
    """Read rows, in the order given, from pieces laid end to end."""
    shares = list(deal(edges, rows))
    if not shares:
        return reads[0](rows)
    batch = concat([reads[piece](within) for piece, _, within in shares])
    places = np.concatenate([places for _, places, _ in shares])
    if is_increasing(places):
        return batch
    order = np.argsort(places)
    if is_deferred(batch):  # reorder it without building it
        return Deferred(len(order), lambda wanted: take(batch, order[wanted]))
    return take(batch, order)


def is_increasing(rows: Rows) -> bool:
    return bool((rows[1:] > rows[:-1]).all())


def observations(batch: Batch) -> list[Any]:
    """A batch taken apart into its rows."""
    if is_record(batch):
        columns = [observations(batch[key]) for key in keys(batch)]
        return [rebuild(batch, values) for values in zip(*columns, strict=True)]
    if is_sparse_tensor(batch):
        batch = batch.to_sparse_coo()
    rows = batch.iloc if is_pandas(batch) else batch
    return [rows[row] for row in range(n_rows(batch))]


def nbytes(value: Any) -> int:
    """The memory that a batch or an observation takes, Python objects included."""
    return _container_of(type(value)).nbytes(value)


def tensor_values(tensor: Any) -> NDArray[Any]:
    """A tensor as an array. NumPy has no bfloat16, whose values float32 holds exactly."""
    tensor = tensor.detach().cpu()
    return np.asarray((tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy())


def to_numpy(leaf: Any) -> NDArray[Any]:
    """A dense array of a leaf's values, for labels, weights and groups."""
    if is_sparse(leaf):
        leaf = leaf.toarray()
    elif is_tensor(leaf):
        leaf = tensor_values(leaf)
    array = np.asarray(leaf)
    # scikit-learn takes neither bytes nor NumPy's variable-width strings as labels.
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8")
    return array.astype(object) if array.dtype.kind == "T" else array


def _positions(batch: Batch, rows: Rows | slice) -> Rows:
    return np.arange(*rows.indices(n_rows(batch))) if isinstance(rows, slice) else rows


class _Container:
    """The operations on a list, which also serve for a value of no known container."""

    def take(self, batch: Batch, rows: Rows | slice) -> Batch:
        return [batch[row] for row in _positions(batch, rows).tolist()]

    def concat(self, batches: Sequence[Batch]) -> Batch:
        return list(chain.from_iterable(batches))

    def nbytes(self, value: Any) -> int:
        return sys.getsizeof(value) + (sum(map(nbytes, value)) if isinstance(value, list) else 0)


class _Array(_Container):
    def take(self, batch: Batch, rows: Rows | slice) -> Batch:
        if isinstance(rows, slice):
            return batch[rows]
        # `take` is faster, but would first copy the whole of a non-contiguous array.
        return batch.take(rows, 0) if batch.flags.c_contiguous else batch[rows].copy("C")

    def concat(self, batches: Sequence[Batch]) -> Batch:
        return np.concatenate(batches)

    def nbytes(self, value: NDArray[Any]) -> int:
        return value.nbytes + (sum(map(nbytes, value.flat)) if value.dtype == object else 0)


class _Record(_Container):
    def take(self, batch: Batch, rows: Rows | slice) -> Batch:
        return rebuild(batch, [take(batch[key], rows) for key in keys(batch)])

    def concat(self, batches: Sequence[Batch]) -> Batch:
        first = batches[0]
        return rebuild(first, [concat([batch[key] for batch in batches]) for key in keys(first)])

    def nbytes(self, value: Any) -> int:
        return sum(map(nbytes, leaves(value)))


class _Deferred(_Container):
    def take(self, batch: Batch, rows: Rows | slice) -> Batch:
        return batch.build(_positions(batch, rows))


class _Custom(_Container):
    def take(self, batch: Batch, rows: Rows | slice) -> Batch:
        return batch.take(rows)

    def concat(self, batches: Sequence[Batch]) -> Batch:
        return batches[0].concat(batches)


class _Pandas(_Container):
    def take(self, batch: Batch, rows: Rows | slice) -> Batch:
        return batch.iloc[rows]

    def concat(self, batches: Sequence[Batch]) -> Batch:
        return sys.modules["pandas"].concat(_with_same_categories(batches))

    def nbytes(self, value: Any) -> int:
        return int(np.sum(value.memory_usage(deep=True)))


def _with_same_categories(batches: Sequence[Batch]) -> Sequence[Batch]:
    """Give a column the categories of all batches, since pandas would join it as plain values.

    They are sorted if each batch's are, as `astype("category")` would sort those of the whole.
    """
    pd, first = sys.modules["pandas"], batches[0]

    def dtypes_of(batch: Batch) -> dict[Hashable, Any]:
        pairs = batch.dtypes.items() if batch.ndim == 2 else [(batch.name, batch.dtype)]
        return {name: dtype for name, dtype in pairs if isinstance(dtype, pd.CategoricalDtype)}

    # Most frames have no categories, and on a wide one this is far quicker than `dtypes_of`.
    dtypes = first.dtypes.to_numpy() if first.ndim == 2 else [first.dtype]
    if pd.CategoricalDtype not in set(map(type, dtypes)):
        return batches
    found, common = list(map(dtypes_of, batches)), {}
    for name, dtype in found[0].items():
        if all(name in each for each in found) and any(each[name] != dtype for each in found):
            lists = [each[name].categories for each in found if len(each[name].categories)]
            joined = lists[0].append(lists[1:]).unique() if lists else dtype.categories
            if all(each.is_monotonic_increasing for each in lists):
                joined = pd.Categorical(joined).categories
            common[name] = pd.CategoricalDtype(joined, dtype.ordered)
    return [batch.astype(common) for batch in batches] if common else batches


class _Polars(_Container):
    def take(self, batch: Batch, rows: Rows | slice) -> Batch:
        return batch[rows]

    def concat(self, batches: Sequence[Batch]) -> Batch:
        return sys.modules["polars"].concat(batches, how="vertical_relaxed")

    def nbytes(self, value: Any) -> int:
        return int(value.estimated_size())


class _SparseMatrix(_Container):
    def take(self, batch: Batch, rows: Rows | slice) -> Batch:
        batch = batch if batch.format == "csr" else batch.tocsr()
        if not (isinstance(rows, slice) and rows.step in (None, 1) and batch.ndim == 2):
            return batch[rows]
        # A run of rows needs no copy, which SciPy's slices and its constructor would both make.
        start, stop, _ = rows.indices(batch.shape[0])
        edges = batch.indptr[start : max(start, stop) + 1]
        run = type(batch)((len(edges) - 1, batch.shape[1]), dtype=batch.dtype)
        entries = slice(edges[0], edges[-1])
        run.data, run.indices = batch.data[entries], batch.indices[entries]
        run.indptr = edges - edges[0]
        return run

    def concat(self, batches: Sequence[Batch]) -> Batch:
        return sys.modules["scipy.sparse"].vstack(batches, format="csr")

    def nbytes(self, value: Any) -> int:
        return int(value.nnz * (value.dtype.itemsize + 4) + 4 * value.shape[0])


class _Tensor(_Container):
    def take(self, batch: Batch, rows: Rows | slice) -> Batch:
        index = sys.modules["torch"].tensor(_positions(batch, rows).copy(), device=batch.device)
        if is_sparse_tensor(batch):
            return batch.to_sparse_coo().index_select(0, index).to_sparse(layout=batch.layout)
        return batch.index_select(0, index)

    def concat(self, batches: Sequence[Batch]) -> Batch:
        if is_sparse_tensor(batches[0]):
            joined = sys.modules["torch"].cat([batch.to_sparse_coo() for batch in batches])
            return joined.to_sparse(layout=batches[0].layout)
        return sys.modules["torch"].cat(list(batches))

    def nbytes(self, value: Any) -> int:
        if is_sparse_tensor(value):
            entries = value.to_sparse_coo().coalesce()
            return nbytes(entries.values()) + nbytes(entries.indices())
        return int(value.numel() * value.element_size())


# Each container's module, and its classes there. Sparse is before record: a DOK matrix is a dict.
_CONTAINERS = {
    _Array: ("numpy", "ndarray"),
    _SparseMatrix: ("scipy.sparse", "sparray", "spmatrix"),
    _Record: ("builtins", "tuple", "dict"),
    _Pandas: ("pandas", "DataFrame", "Series"),
    _Polars: ("polars", "DataFrame"),
    _Tensor: ("torch", "Tensor"),
    _Deferred: (__name__, "Deferred"),
    _Custom: (__name__, "CustomBatch"),
}


def _find_container(kind: type) -> _Container:
    """Find a type's container without importing anything: its library is already loaded."""
    for container, (module, *classes) in _CONTAINERS.items():
        if any(getattr(sys.modules.get(module), name, None) in kind.__mro__ for name in classes):
            return container()
    return _Container()


_container_of: Callable[[type], _Container] = lru_cache(maxsize=256)(_find_container)
