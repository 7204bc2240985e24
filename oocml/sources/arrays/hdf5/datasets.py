"""Datasets in HDF5 files."""

from __future__ import annotations

import errno
import os
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from oocml.extras import require
from oocml.sources.arrays.catalog import Catalog
from oocml.sources.arrays.hdf5.anndata import Labelled, encoding_of, open_group
from oocml.sources.arrays.hdf5.chunks import Chunks, can_decode, filters_of, is_plain
from oocml.sources.arrays.hdf5.files import buffered, flushed, open_hdf5
from oocml.sources.arrays.hdf5.virtual import check_descriptors, source_files, too_many_files
from oocml.sources.arrays.packing import unpacked
from oocml.sources.arrays.raw import FortranArray, RawArray
from oocml.sources.arrays.sliced import UNIT_BYTES, Indexed, Sliced
from oocml.sources.base import Source
from oocml.sources.filesystem.files import DataFile, LocalFile
from oocml.sources.filesystem.spans import Fill
from oocml.sources.staging.store import Store

_MOST_OPEN_SOURCES = 16  # for each thread
_MATLAB_NUMBERS = {
    "double",
    "single",
    "logical",
    *(f"{u}int{8 << n}" for u in ("", "u") for n in range(4)),
}


class Hdf5(Catalog):
    def __init__(self, file: DataFile, mask_and_scale: bool) -> None:
        self.file, self.mask_and_scale = flushed(file), mask_and_scale
        self.has_vectors = not file.start(6).startswith(b"MATLAB")

    @cached_property
    def _contents(self) -> tuple[list[str], bool]:
        """The arrays' names, and whether anndata wrote them. It is cached to save downloads."""
        found: list[str] = []

        def note(name: str, node: Any) -> None:
            self._refuse_pandas(node)
            is_part = bool(found) and name.startswith(f"{found[-1]}/")  # such as a matrix's indptr
            is_array = isinstance(node, h5py.Dataset) or encoding_of(node)
            is_internal = name.startswith("#") or "/__categories/" in name  # MATLAB's, anndata's
            if is_array and not is_part and not is_internal:
                found.append(name)

        with open_hdf5(self.file) as root:
            root.visititems(note)
            is_anndata = root.attrs.get("encoding-type") == "anndata"
            return found, is_anndata or ("obs" in root and "var" in root)

    def names(self) -> list[str]:
        return self._contents[0]

    @property
    def usual_X(self) -> str | None:
        names, is_anndata = self._contents
        return "X" if is_anndata and "X" in names else None

    def get(self, name: str) -> Source | None:
        with open_hdf5(self.file) as root:
            link = root.get(name, getlink=True)
            if isinstance(link, h5py.ExternalLink) and not (self.file.is_local and root.get(name)):
                raise FileNotFoundError(
                    f"{name!r} in {self.file} is a link to {link.path!r} in {link.filename!r}, "
                    "which cannot be reached. Open that file instead."
                )
            node = root.get(name)
            if node is not None:
                self._refuse_pandas(node)
                self._refuse_pandas(node.parent)
            if isinstance(node, h5py.Group) and encoding_of(node):
                return open_group(node, self._open, f"{self.file.name}:{name}")
            if not isinstance(node, h5py.Dataset):
                return None
            stored = self._open(node)
            if isinstance(labels := node.attrs.get("categories"), h5py.Reference):  # anndata 0.7
                return Labelled.of(
                    stored, self._open(node.file[labels]), f"{self.file.name}:{name}"
                )
            return _unpacked(stored, node) if self.mask_and_scale else stored

    def _open(self, dataset: h5py.Dataset) -> Sliced:
        # An external link may have led to another file.
        is_local = self.file.is_local
        return _by_path(dataset, LocalFile.at(dataset.file.filename) if is_local else self.file)

    def _refuse_pandas(self, node: Any) -> None:
        if "pandas_type" in node.attrs:
            raise ValueError(
                f"{self.file} was written by pandas.to_hdf, which pickles names and text, and "
                "nothing in a data file is ever unpickled. If you trust it, convert it with "
                f"pandas.read_hdf(path, {node.name!r}).to_parquet(...); or, for format='table', "
                "use oocml.from_batches(pandas.read_hdf(path, chunksize=100_000))."
            )

    def __str__(self) -> str:
        return str(self.file)


def from_dataset(dataset: h5py.Dataset) -> Source:
    """Make a source of an open dataset. If its file is read-only, it is read by its path."""
    file = dataset.file
    is_as_opened = "MATLAB_class" not in dataset.attrs and not dataset.external
    if file.mode == "r" and _is_at_its_path(file) and dataset.name and is_as_opened:
        return _unpacked(_by_path(dataset, LocalFile.at(file.filename)), dataset)
    return _unpacked(OpenDataset(dataset), dataset)


def _is_at_its_path(file: h5py.File) -> bool:
    """Whether the file's path still leads to it, despite any replacement or change of directory."""
    if file.driver not in ("sec2", "windows"):
        return False
    try:
        return os.path.samestat(os.fstat(file.id.get_vfd_handle()), Path(file.filename).stat())
    except OSError:
        return False


def _by_path(dataset: h5py.Dataset, file: DataFile) -> Sliced:
    label = f"{file.name}:{dataset.name.lstrip('/')}"
    _check_readable(dataset, label)
    is_matlab = "MATLAB_class" in dataset.attrs
    offset = dataset.id.get_offset()
    is_raw = (
        offset is not None
        and not _is_being_written(dataset)
        and is_plain(dataset)
        and dataset.id.get_storage_size() == dataset.nbytes  # false if it was never written
    )
    if is_raw:
        file.check_holds(offset + dataset.nbytes)
    if is_matlab and is_raw:
        return FortranArray(file, offset, dataset.shape[::-1], dataset.dtype, label)
    if is_matlab:
        return MatlabDataset(dataset, file, label)
    if is_raw:  # read without h5py, and so without its global lock
        return RawArray(file, offset, dataset.shape, dataset.dtype, label)
    if dataset.is_virtual:
        return VirtualDataset(dataset, file, label)
    stored = FileDataset(dataset, file, label)
    return ChunkedDataset(dataset, file, label) if stored.store and can_decode(dataset) else stored


def _is_being_written(dataset: h5py.Dataset) -> bool:
    """Whether this process has the file open for writing, so only HDF5 has its newest values."""
    return bool(dataset.file.mode != "r")


def _check_readable(dataset: h5py.Dataset, label: str) -> None:
    try:
        dtype = dataset.dtype
    except (ValueError, TypeError) as error:
        raise ValueError(f"{label} has a type that NumPy lacks ({error}). Convert it.") from None
    if not dataset.shape:
        raise ValueError(f"{label} is a single value. Name a dataset with an axis of rows.")
    kind = np.asarray(dataset.attrs.get("MATLAB_class", "double")).astype(str).item()
    if "MATLAB_class" in dataset.attrs and (
        kind not in _MATLAB_NUMBERS or dtype.names or "MATLAB_empty" in dataset.attrs
    ):
        raise ValueError(
            f"Of MATLAB's types, real numbers and logicals are read, but {label} is an empty, "
            f"complex or {kind} array. Save it as numbers, or as a table with parquetwrite."
        )
    if h5py.check_ref_dtype(dtype) or dataset.external:
        raise ValueError(
            f"{label} holds no values of its own, but refers to others. Name the dataset that has "
            "them, or copy them in with h5repack -l CONTI."
        )
    _load_filters(filters_of(dataset), label)


def _unpacked(stored: Sliced, dataset: h5py.Dataset) -> Source:
    is_float = dataset.dtype.kind == "f"
    has_fill = is_float and dataset.id.get_create_plist().fill_value_defined()  # or asking raises
    return unpacked(stored, dataset.attrs, dataset.fillvalue if has_fill else None)


def _load_filters(filters: tuple[int, ...], label: str) -> None:
    for number in filters:
        if not h5py.h5z.filter_avail(number):
            require("hdf5plugin", "hdf5plugin", f"The filter {number} of {label}")
        if not h5py.h5z.filter_avail(number):
            raise ValueError(
                f"{label} is compressed with the HDF5 filter {number}, which neither h5py nor "
                "hdf5plugin has. Write it again with gzip, as with ptrepack --complib=zlib."
            )


class _Dataset(Indexed):
    """A dataset that HDF5 itself decodes."""

    def __init__(self, dataset: h5py.Dataset, label: str) -> None:
        self.is_text = h5py.check_string_dtype(dataset.dtype) is not None
        self.filters = filters_of(dataset)
        # Part of an unfiltered chunk of whole rows can be read without the rest.
        whole_chunks = dataset.chunks and (self.filters or dataset.chunks[1:] != dataset.shape[1:])
        dtype = np.dtype(object) if self.is_text else dataset.dtype
        chunks = dataset.chunks if whole_chunks else (1,)
        super().__init__(dataset.shape + dtype.shape, dtype.base, chunks)
        self.name, self.label, self.n_axes = dataset.name, label, dataset.ndim

    @abstractmethod
    def _dataset(self) -> AbstractContextManager[h5py.Dataset]: ...

    def _read(self, dataset: h5py.Dataset, index: tuple[slice, ...]) -> Any:
        return (dataset.asstr("utf-8") if self.is_text else dataset)[index[: self.n_axes]]

    @contextmanager
    def opened_by_chunk(self) -> Iterator[Callable[[Any], Any]]:
        with self._dataset() as dataset:
            yield lambda index: self._read(dataset, np.index_exp[index])

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        if self.n_axes != 1 or self.dtype.kind not in "iuf" or len(self.shape) != 1:
            with super().opened() as fill:
                yield fill
            return
        with self._dataset() as dataset:  # read the long arrays of a sparse matrix without a copy
            yield lambda start, out: dataset.read_direct(out, np.s_[start : start + len(out)])

    def __repr__(self) -> str:
        return f"{self.label}{self.shape}"


class FileDataset(_Dataset):
    is_being_written = False

    def __init__(self, dataset: h5py.Dataset, file: DataFile, label: str) -> None:
        super().__init__(dataset, label)
        self.file, self.files = file, (file,)
        self.is_being_written = _is_being_written(dataset)

    @property
    def store(self) -> Store | None:
        """A dataset being written gets no copy, since an unflushed write would not be noticed."""
        return None if self.is_being_written else super().store

    @property
    def reading(self) -> dict[str, Any]:
        return {"dataset": self.name}

    @contextmanager
    def _dataset(self) -> Iterator[h5py.Dataset]:
        _load_filters(self.filters, self.label)  # a worker process may not have loaded them yet
        with open_hdf5(self.file) as root:
            yield root[self.name]


class MatlabDataset(FileDataset):
    """A MATLAB matrix, which is stored with its axes reversed."""

    def __init__(self, dataset: h5py.Dataset, file: DataFile, label: str) -> None:
        super().__init__(dataset, file, label)
        Sliced.__init__(self, dataset.shape[::-1], dataset.dtype, (dataset.chunks or (1,))[::-1])

    def _read(self, dataset: h5py.Dataset, index: tuple[slice, ...]) -> Any:
        return dataset[..., *index[::-1]].T


class ChunkedDataset(FileDataset):
    """A dataset whose chunks are decoded without h5py, so that threads can work in parallel."""

    is_parallel = True

    @cached_property
    def _chunks(self) -> Chunks | None:
        with self._dataset() as dataset:
            return Chunks.of(dataset, self.file)

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        if self._chunks is None:
            with super().opened() as fill:
                yield fill
        else:
            with self.file.guarded(), buffered(self.file, UNIT_BYTES // 2) as stream:
                yield partial(self._chunks.fill, stream)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_chunks"}


class VirtualDataset(FileDataset):
    """A virtual dataset. Its sources are opened first, since HDF5 would hide a failure."""

    def __init__(self, dataset: h5py.Dataset, file: DataFile, label: str) -> None:
        super().__init__(dataset, file, label)
        self.sources = list(source_files(dataset, file))
        self.files = (file, *(source.file for source in self.sources))
        self.bounds = np.array([source[:2] for source in self.sources], np.int64).reshape(-1, 2)

    def _sources_of(self, start: int, stop: int) -> NDArray[np.intp]:
        return np.flatnonzero((self.bounds[:, 0] < stop) & (start < self.bounds[:, 1]))

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        held: set[DataFile] = set()
        dataset: Any = None

        def read(start: int, stop: int) -> Any:
            nonlocal dataset
            needed = [self.sources[number] for number in self._sources_of(start, stop)]
            is_full = len(held) >= _MOST_OPEN_SOURCES and any(p.file not in held for p in needed)
            if dataset is None or is_full:
                stack.close()  # HDF5 closes sources only with their dataset
                held.clear()
                dataset = stack.enter_context(self._dataset())
            for source in needed:
                source.check_found()
                if source.file not in held:
                    stack.enter_context(open_hdf5(source.file))
                    held.add(source.file)
            values = self._read(dataset, (slice(start, stop),))
            check_descriptors(self.label)
            return values

        def fill(start: int, out: NDArray[Any]) -> None:
            stop = start + len(out)
            cuts = np.unique(self.bounds[self._sources_of(start, stop), 0].clip(start))
            for first, last in pairwise([start, *cuts[1:].tolist(), stop]):
                out[first - start : last - start] = read(first, last)

        try:
            with ExitStack() as stack:
                yield fill
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise too_many_files(self.label) from error
            raise


class OpenDataset(_Dataset):
    """A dataset in a file that is open for writing, or that is not at its path."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        name = (dataset.name or "").lstrip("/")
        super().__init__(dataset, f"{Path(dataset.file.filename).name}:{name}")
        self.dataset = dataset
        if dataset.is_virtual and _is_at_its_path(dataset.file):
            list(
                source_files(dataset, LocalFile.at(dataset.file.filename))
            )  # refuses a missing one

    @property
    def identity(self) -> Hashable:
        return hash(self.dataset)

    @contextmanager
    def _dataset(self) -> Iterator[h5py.Dataset]:
        yield self.dataset
        if self.dataset.is_virtual:
            check_descriptors(self.label)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(
            f"{self.label} is in memory, open for writing or no longer at its path, so no other "
            "process can read it. Close the file and use oocml.open."
        )
