"""The sources of a virtual dataset. HDF5 reads one that it cannot open as fill values, silently."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import h5py

from oocml.sources.arrays.hdf5.files import open_hdf5
from oocml.sources.filesystem.files import DataFile, LocalFile


class SourceFile(NamedTuple):
    """A file that some rows of a virtual dataset come from."""

    start: int
    stop: int
    file: LocalFile
    working_directory: Path | None  # set if the file is found only relative to this directory

    def check_found(self) -> None:
        if self.working_directory not in (None, Path.cwd()):
            raise FileNotFoundError(
                f"A virtual dataset names {self.file} by a path from {self.working_directory}, "
                "which is no longer the working directory. Change back to it."
            )


def source_files(dataset: h5py.Dataset, file: DataFile) -> Iterator[SourceFile]:
    """The files behind a virtual dataset, and behind any of its sources that is virtual too."""
    folder = Path(str(file)).parent
    for source in dataset.virtual_sources():
        name = str(file) if source.file_name == "." else source.file_name
        path = next((p for p in (folder / name, Path(name)) if file.is_local and p.exists()), None)
        if path is not None:
            with open_hdf5(found := LocalFile.at(path)) as root:
                if (inner := root.get(source.dset_name)) is not None:
                    start, stop = _rows(source.vspace, len(dataset))
                    yield SourceFile(start, stop, found, None if path.is_absolute() else Path.cwd())
                    for nested in source_files(inner, found) if inner.is_virtual else ():
                        yield nested._replace(start=start, stop=stop)
                    continue
        raise FileNotFoundError(
            f"The virtual dataset {dataset.name!r} needs {source.dset_name!r} in {name!r}, which "
            "is missing. Put both files in one local folder."
        )


def _rows(selection: h5py.h5s.SpaceID, n_rows: int) -> tuple[int, int]:
    if selection.get_select_type() == h5py.h5s.SEL_HYPERSLABS and selection.is_regular_hyperslab():
        start, stride, count, block = (axes[0] for axes in selection.get_regular_hyperslab())
        return start, min(n_rows, start + stride * (count - 1) + block)
    return 0, n_rows


def check_descriptors(label: str) -> None:
    """Raise if no file descriptor is free, since HDF5 may then have silently skipped a source."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        raise too_many_files(label) from error


def too_many_files(label: str) -> OSError:
    return OSError(
        errno.EMFILE,
        f"The virtual dataset {label} needs more files at once than this process may open. Raise "
        "the limit with `ulimit -n`.",
    )
