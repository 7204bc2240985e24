"""Datasets in HDF5 files."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from oocml.sources.base import Source
from oocml.sources.files import DataFile
from oocml.sources.raw import RawArray
from oocml.sources.sliced import Fill, Sliced
from oocml.sources.spec import abridge


def open_hdf5(file: DataFile, roles: Mapping[str, str]) -> dict[str, Source]:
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


def _open(file: DataFile) -> h5py.File:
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
    file = DataFile.at(dataset.file.filename)  # behind an external link it is another file
    if dataset.is_virtual:
        _check_virtual_sources(dataset, file.path.parent)
    offset = dataset.id.get_offset()
    plain = (
        offset is not None
        and dataset.dtype.kind in "iuf"
        and dataset.id.get_storage_size() == dataset.nbytes  # not so if it was never written
        and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    )
    if plain:  # outside HDF5's global lock
        return RawArray(file, offset, dataset.shape, dataset.dtype, _label(dataset))
    return FileDataset(dataset, file)


def _check_virtual_sources(dataset: h5py.Dataset, folder: Path) -> None:
    """HDF5 reads a missing part of a virtual dataset as fill values, without a word."""
    for part in dataset.virtual_sources():
        name = dataset.file.filename if part.file_name == "." else part.file_name
        path = next((p for p in (folder / name, Path(name)) if p.exists()), None)
        if path is not None:
            with _open(DataFile.at(path)) as root:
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
            dataset.id.get_create_plist().get_nfilters() or dataset.chunks[1:] != dataset.shape[1:]
        )
        dtype = np.dtype(object) if self.is_text else dataset.dtype
        super().__init__(
            dataset.shape + dtype.shape, dtype.base, dataset.chunks[0] if whole_chunks else 1
        )
        self.name, self.label = dataset.name, _label(dataset)

    def _filler(self, dataset: h5py.Dataset) -> Fill:
        readable = dataset.asstr("utf-8") if self.is_text else dataset

        def fill(start: int, out: NDArray[Any]) -> None:
            out[...] = readable[start : start + len(out)]

        return fill

    def __repr__(self) -> str:
        return f"{self.label}{self.shape}"


class FileDataset(_Dataset):
    def __init__(self, dataset: h5py.Dataset, file: DataFile) -> None:
        super().__init__(dataset)
        self.file = file

    @property
    def identity(self) -> Hashable:
        return self.file.path, self.name

    @property
    def origin(self) -> dict[str, Any]:
        return {"files": [self.file.origin], "dataset": self.name}

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        self.file.check_unchanged()
        with _open(self.file) as root:
            yield self._filler(root[self.name])
        self.file.check_unchanged()


class OpenDataset(_Dataset):
    """A dataset in a file that is open for writing, or that is not on disk."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        super().__init__(dataset)
        self.dataset = dataset

    @property
    def identity(self) -> Hashable:
        return hash(self.dataset)

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        yield self._filler(self.dataset)

    def __getstate__(self) -> None:
        raise TypeError(
            f"{self.label} is in memory or open for writing, so no other process can read it. "
            "Close the file and use oocml.open."
        )
