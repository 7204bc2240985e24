"""Datasets in HDF5 files."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from oocml.sources.base import Source
from oocml.sources.files import LocalFile
from oocml.sources.hdf5_chunks import Chunks, can_decode, filters_of, is_plain
from oocml.sources.raw import RawArray
from oocml.sources.sliced import Sliced
from oocml.sources.spans import Fill
from oocml.sources.spec import abridge


def open_hdf5(file: LocalFile, roles: Mapping[str, str]) -> dict[str, Source]:
    """A source for each role. X may go unnamed if only one dataset is left for it."""
    with _open(file) as root:
        if "X" not in roles:
            taken = {name.strip("/") for name in roles.values()}
            left = [name for name in _dataset_names(root) if name not in taken]
            if len(left) != 1:
                raise ValueError(
                    f'Name the features with X="...". The datasets in {file.path} are: '
                    f"{_listing(root)}."
                )
            roles = {"X": left[0], **roles}
        return {role: _by_path(_find(root, role, name)) for role, name in roles.items()}


def from_dataset(dataset: h5py.Dataset) -> Source:
    """A dataset that the user holds open. One in a read-only file on disk is read by its path."""
    file = dataset.file
    if file.mode == "r" and _is_on_disk(file) and dataset.name:
        return _by_path(dataset)
    return OpenDataset(dataset)


def _is_on_disk(file: h5py.File) -> bool:
    return file.driver in ("sec2", "windows") and Path(file.filename).exists()


def _open(file: LocalFile) -> h5py.File:
    try:
        # Each read takes a chunk once, so a chunk cache would only add a copy.
        return h5py.File(file.path, "r", rdcc_nbytes=0)
    except OSError as error:
        remedy = (
            "Close it in the program that writes it."
            if "lock" in str(error)
            else "If it is truncated or corrupt, copy or write it again."
        )
        raise type(error)(f"HDF5 cannot open {file.path}: {error}. {remedy}") from error


def _dataset_names(root: h5py.File) -> list[str]:
    found: list[str] = []
    root.visititems(lambda name, node: found.append(name) if hasattr(node, "dtype") else None)
    return found


def _listing(root: h5py.File) -> str:
    return abridge([repr(name) for name in _dataset_names(root)]) or "none"


def _find(root: h5py.File, role: str, name: str) -> h5py.Dataset:
    if not isinstance(name, str):
        raise TypeError(f"In an HDF5 file {role} is the name of one dataset; got {name!r}.")
    dataset = root.get(name)
    if not isinstance(dataset, h5py.Dataset):
        raise KeyError(
            f"{root.filename} has no dataset {name!r} for {role}. Choose from: {_listing(root)}."
        )
    if not dataset.shape:
        raise ValueError(f"Dataset {name!r} is a single value. Name one with an axis of rows.")
    return dataset


def _by_path(dataset: h5py.Dataset) -> Source:
    file = LocalFile.at(dataset.file.filename)  # behind an external link it is another file
    if dataset.is_virtual:
        _check_virtual_sources(dataset, file.path.parent)
    offset = dataset.id.get_offset()
    plain = (
        offset is not None
        and is_plain(dataset)
        and dataset.id.get_storage_size() == dataset.nbytes  # not so if it was never written
    )
    if plain:  # outside HDF5's global lock
        return RawArray(file, offset, dataset.shape, dataset.dtype, _label(dataset))
    stored = FileDataset(dataset, file)
    return ChunkedDataset(dataset, file) if stored.is_costly and can_decode(dataset) else stored


def _check_virtual_sources(dataset: h5py.Dataset, folder: Path) -> None:
    """HDF5 reads a missing part of a virtual dataset as fill values, without a word."""
    for part in dataset.virtual_sources():
        name = dataset.file.filename if part.file_name == "." else part.file_name
        path = next((p for p in (folder / name, Path(name)) if p.exists()), None)
        if path is not None:
            with _open(LocalFile.at(path)) as root:
                if part.dset_name in root:
                    continue
        raise FileNotFoundError(
            f"The virtual dataset {dataset.name!r} needs {part.dset_name!r} in {name!r}, which is "
            f"missing. Put that file in {folder}."
        )


def _label(dataset: h5py.Dataset) -> str:
    return f"{Path(dataset.file.filename).name}:{(dataset.name or '').lstrip('/')}"


class _Dataset(Sliced):
    """A dataset that HDF5 itself decodes."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.is_text = h5py.check_string_dtype(dataset.dtype) is not None
        # Part of an unfiltered chunk of whole rows can be read without the rest.
        whole_chunks = dataset.chunks and (
            filters_of(dataset) or dataset.chunks[1:] != dataset.shape[1:]
        )
        dtype = np.dtype(object) if self.is_text else dataset.dtype
        super().__init__(
            dataset.shape + dtype.shape, dtype.base, dataset.chunks if whole_chunks else (1,)
        )
        self.name, self.label = dataset.name, _label(dataset)

    @abstractmethod
    def _dataset(self) -> AbstractContextManager[h5py.Dataset]: ...

    @contextmanager
    def opened_by_chunk(self) -> Iterator[Callable[[tuple[slice, ...]], Any]]:
        with self._dataset() as dataset:
            yield (dataset.asstr("utf-8") if self.is_text else dataset).__getitem__

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        with self.opened_by_chunk() as read:

            def fill(start: int, out: NDArray[Any]) -> None:
                out[...] = read((slice(start, start + len(out)),))

            yield fill

    def __repr__(self) -> str:
        return f"{self.label}{self.shape}"


class FileDataset(_Dataset):
    def __init__(self, dataset: h5py.Dataset, file: LocalFile) -> None:
        super().__init__(dataset)
        self.file, self.files = file, (file,)

    @property
    def identity(self) -> Hashable:
        return str(self.file), self.name

    @property
    def reading(self) -> dict[str, Any]:
        return {"dataset": self.name}

    @contextmanager
    def _dataset(self) -> Iterator[h5py.Dataset]:
        with self.file.guarded(), _open(self.file) as root:
            yield root[self.name]


class ChunkedDataset(FileDataset):
    """A dataset whose chunks we read and decode ourselves."""

    is_parallel = True

    @cached_property
    def _chunks(self) -> Chunks:
        with self._dataset() as dataset:
            return Chunks.of(dataset, self.file)

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        with self.file.guarded(), self.file.open() as stream:
            yield partial(self._chunks.fill, stream)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_chunks"}


class OpenDataset(_Dataset):
    """A dataset in a file that is open for writing, or that is not on disk."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(dataset)
        self.dataset = dataset

    @property
    def identity(self) -> Hashable:
        return hash(self.dataset)

    @contextmanager
    def _dataset(self) -> Iterator[h5py.Dataset]:
        yield self.dataset

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(
            f"{self.label} is in memory or open for writing, so no other process can read it. "
            "Close the file and use oocml.open."
        )
