"""Zarr arrays and groups, of versions 2 and 3."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

from oocml.extras import require
from oocml.sources.arrays.catalog import Catalog
from oocml.sources.arrays.hdf5.anndata import Labelled
from oocml.sources.arrays.packing import unpacked
from oocml.sources.arrays.sliced import ArrayLike
from oocml.sources.base import Source
from oocml.sources.filesystem.disks import Disk, Folder
from oocml.sources.filesystem.files import is_fault_of_file

T = TypeVar("T")


class Zarr(Catalog):
    def __init__(self, disk: Disk, path: str, mask_and_scale: bool) -> None:
        self.disk, self.path, self.mask_and_scale = disk, path, mask_and_scale
        zarr = require("zarr", "zarr", "Reading Zarr")
        self.root = self._ask(lambda: zarr.open(mode="r", **disk.zarr_arguments(path)))
        self.is_array = hasattr(self.root, "shape")

    def _ask(self, call: Callable[[], T]) -> T:
        try:
            return self.disk.with_retries(call, self.path)
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(
                f"Zarr cannot read the metadata of {self} ({error}). It is corrupt, or holds "
                "pickled objects, which are never loaded. Write it again."
            ) from error

    def names(self) -> list[str]:
        if self.is_array:
            return [""]
        members = self._ask(lambda: self.root.members(max_depth=None))
        return sorted(name for name, node in members if hasattr(node, "shape"))

    def get(self, name: str) -> Source | None:
        if self.is_array:
            array = None if name else self.root
        else:
            array = self._ask(lambda: self.root.get(name))
        if array is None or not hasattr(array, "shape"):
            return None
        stored = ZarrArray(array, Folder.at(self.disk, f"{self.path}/{name}".rstrip("/")))
        if str(labels := array.attrs.get("categories")).startswith("__categories/"):  # anndata 0.7
            categories = self.get(posixpath.join(posixpath.dirname(name), labels))
            return stored if categories is None else Labelled.of(stored, categories, repr(stored))
        if not self.mask_and_scale:
            return stored
        return unpacked(stored, array.attrs, array.metadata.fill_value)

    def __str__(self) -> str:
        return self.disk.show(self.path)


class ZarrArray(ArrayLike):
    def __init__(self, array: Any, folder: Folder) -> None:
        described = {**array.metadata.to_dict(), "attributes": None, "dimension_names": None}
        if "pickle" in json.dumps(described, default=repr).lower():
            raise ValueError(
                f"{folder} is stored with the pickle codec, and nothing in a data file is ever "
                "unpickled. Write it with a numeric or string dtype."
            )
        if not array.shape:
            raise ValueError(f"{folder} is a single value. Name an array with an axis of rows.")
        super().__init__(array)
        self.stored, self.files = folder, (folder,)

    @cached_property
    def array(self) -> Any:
        zarr, folder = require("zarr", "zarr", "Reading Zarr"), self.stored
        return zarr.open_array(mode="r", **folder.disk.zarr_arguments(folder.path))

    def __getstate__(self) -> dict[str, Any]:
        """Zarr's own objects are left out, since a later version may not load their pickles."""
        return {name: value for name, value in super().__getstate__().items() if name != "array"}

    @property
    def identity(self) -> Hashable:
        return str(self.stored)

    def _slice(self, index: Any) -> Any:
        try:
            return self.stored.disk.with_retries(lambda: self.array[index], self.stored.path)
        except Exception as error:
            self.check_unchanged()
            if is_fault_of_file(error):
                raise self.stored.corrupt(error) from error
            raise

    @contextmanager
    def opened_by_chunk(self) -> Iterator[Callable[[Any], Any]]:
        yield self._slice
        self.check_now_and_then()

    def __repr__(self) -> str:
        return f"{self.stored.name}{self.shape}"
