"""Choosing the source for whatever the user passes as data."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from oocml.sources.arrays.npy import from_memmap
from oocml.sources.arrays.packing import unpacked
from oocml.sources.arrays.sliced import ArrayLike
from oocml.sources.base import Source
from oocml.sources.batches import is_pandas, is_record, is_sparse, is_tensor, keys, rebuild
from oocml.sources.items import Items
from oocml.sources.libraries import check_aligned, is_foreign, is_from, is_query
from oocml.sources.memory import InMemory
from oocml.sources.record import Record


def open_if_foreign(data: Any, scratch: Path | None = None) -> Any:
    """Open another library's table as a source, and return any other data unchanged."""
    if not is_foreign(data):
        return data
    from oocml.sources.tables.foreign import open_foreign

    source = open_foreign(data, {}, scratch)["X"]
    source.is_query = is_query(data)
    return source


def as_source(data: Any) -> Source:
    """Return the source behind a view or a loader, or make one for any other data."""
    inner = data if isinstance(data, Source) else getattr(data, "_source", None)
    if isinstance(inner, Source):
        return inner
    if isinstance(opened := open_if_foreign(data), Source):
        return opened
    if isinstance(data, str | bytes | os.PathLike):
        raise TypeError(f"Data is a container of rows; got {data!r}. For a file, use oocml.open.")
    if is_sparse(data):  # first, since a DOK matrix is a dict as well
        return InMemory(data)
    if isinstance(data, Mapping):
        data = dict(data)
    if is_record(data):
        check_aligned(data[key] for key in keys(data))
        return Record(rebuild(data, [as_source(data[key]) for key in keys(data)]))
    if getattr(data, "shape", None) == ():
        raise TypeError(f"Data needs a first axis that counts rows; got the single value {data!r}.")
    if isinstance(data, np.memmap):
        return from_memmap(data)
    if isinstance(data, np.ndarray) or is_pandas(data) or is_tensor(data):
        return InMemory(data)
    # The `values` of text or of categories, for example, have a dtype that NumPy lacks.
    if is_from(data, "pandas", "ExtensionArray", "Index") and not isinstance(data.dtype, np.dtype):
        return InMemory(sys.modules["pandas"].Series(data, copy=False))
    if is_from(data, "h5py", "Dataset"):
        from oocml.sources.arrays.hdf5.datasets import from_dataset

        return from_dataset(data)
    if type(data).__module__.startswith("anndata.") and hasattr(data, "group"):  # a backed matrix
        from oocml.sources.arrays.hdf5.anndata import open_group

        return open_group(
            data.group, cast(Any, as_source), f"AnnData:{data.group.name.lstrip('/')}"
        )
    if is_from(data, "zarr", "Array"):
        return unpacked(ArrayLike(data), data.attrs, data.metadata.fill_value)
    return _foreign(data)


def _foreign(data: Any) -> Source:
    kind = type(data)
    if hasattr(data, "to_pandas") and hasattr(data, "schema"):  # data[i] may be a column
        raise TypeError(
            f"A table must be a DataFrame or offer an Arrow stream; got a {kind.__module__}."
            f"{kind.__name__}. Pass data.to_pandas()."
        )
    streams = any(base.__name__ == "IterableDataset" for base in kind.__mro__)
    if hasattr(kind, "__getitem__") and not streams:
        if hasattr(data, "shape") and hasattr(data, "dtype"):
            return ArrayLike(data)
        if hasattr(kind, "__len__"):
            return Items(data)
    raise TypeError(
        f"Data must be indexable by row, with a length; got a value of type {kind.__name__}. "
        "Pass an array, a DataFrame, a list or a tuple of those. For what can only be iterated, "
        "use oocml.from_batches(iterable)."
    )
