"""`open`: from a path to a view."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from oocml.sources import npy
from oocml.sources.base import Source
from oocml.sources.files import LocalFile
from oocml.sources.record import ROLES, Record, named
from oocml.views.view import ObsView


def open(  # noqa: A001
    path: str | os.PathLike[str],
    *,
    X: str | None = None,
    y: str | None = None,
    sample_weight: str | None = None,
    groups: str | None = None,
) -> ObsView:
    """A lazy view of an HDF5 or `.npy` file. This reads headers alone, and never writes.

    >>> with h5py.File("train.h5", "w") as file:
    ...     file["features"], file["label"] = np.zeros((100, 3)), np.arange(100) % 2
    >>> open("train.h5", X="features", y="label").spec
    Batch(X=ndarray[float64, (3,)], y=ndarray[int64])

    Parameters
    ----------
    path
        The file. Its format is told from its content.
    X, y, sample_weight, groups
        The dataset that plays each role. With X alone an observation is just that; otherwise it
        is a named tuple of the roles given, in this order. A `.npy` file takes none.
    """
    given = dict(zip(ROLES, (X, y, sample_weight, groups), strict=True))
    fields = _open_file(LocalFile.at(path), {r: n for r, n in given.items() if n is not None})
    return ObsView(fields["X"] if len(fields) == 1 else Record(named(fields)))


def _open_file(file: LocalFile, roles: Mapping[str, Any]) -> dict[str, Source]:
    import h5py

    from oocml.sources.hdf5 import open_hdf5

    if file.path.is_dir():
        raise IsADirectoryError(f"{file.path} is a folder. Join its files with oocml.concat.")
    with file.path.open("rb") as stream:
        start = stream.read(len(npy.MAGIC))
    if start == npy.MAGIC or file.path.suffix == ".npy":
        if roles:
            raise ValueError(
                f"A .npy file holds one unnamed array, so it takes no {' or '.join(roles)}. Pair "
                'files with ObsView((oocml.open("X.npy"), oocml.open("y.npy"))).'
            )
        return {"X": npy.open_npy(file)}
    if file.path.suffix in (".h5", ".hdf5") or h5py.is_hdf5(file.path):
        return open_hdf5(file, roles)
    raise ValueError(f"oocml.open reads HDF5 and .npy files; {file.path} is neither. Convert it.")
