"""`open`: from a path to a view."""

from __future__ import annotations

import difflib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oocml.arguments import check_choice
from oocml.sources.arrays import npy
from oocml.sources.arrays.catalog import Catalog
from oocml.sources.arrays.packing import with_one_dtype
from oocml.sources.base import Source
from oocml.sources.filesystem import listing
from oocml.sources.filesystem.files import DataFile
from oocml.sources.filesystem.formats import format_of
from oocml.sources.filesystem.listing import Found
from oocml.sources.record import ROLES, Record, with_roles
from oocml.sources.spec import abridge, departure
from oocml.sources.staging.scratch import check_scratch
from oocml.views.arrays import open_array, open_catalog
from oocml.views.categories import check_dtype, with_categories
from oocml.views.concatenation import Concatenated
from oocml.views.view import ObsView

if TYPE_CHECKING:  # it imports pyarrow
    from oocml.sources.tables.parser import TableParser

_TABLES = ("Parquet", "Arrow", "CSV", "JSON Lines")
_TEXT_OPTIONS = ("encoding", "decimal", "dayfirst", "na_values", "dtype")
_OPTIONS = {
    "CSV": ("sep", "header", "skip_rows", "escape", "quoted", *_TEXT_OPTIONS),
    "JSON Lines": _TEXT_OPTIONS,
    "WebDataset": ("decode",),
    "svmlight": ("n_features", "zero_based"),
    **dict.fromkeys(("Parquet", "Arrow", ".npy"), ("dtype",)),
    **dict.fromkeys(("HDF5", "Zarr"), ("table", "mask_and_scale", "dtype")),
    ".npz": ("table", "dtype"),
}
_PANDAS_NAMES = {"delimiter": "sep", "skiprows": "skip_rows", "usecols": "X", "columns": "X"}


def open(  # noqa: A001
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    drop: Any = None,
    cache: str | os.PathLike[str] | None = None,
    scratch: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **format_options: Any,
) -> ObsView:
    """A lazy view of data files. This reads only their headers, and never writes to the files.

    >>> pd.DataFrame({"age": [31, 47], "city": ["Oslo", "Pune"], "Label": [0, 1]}).to_csv("a.csv")
    >>> X, y = open("a.csv", y="label").load()
    >>> X
       age  city
    0   31  Oslo
    1   47  Pune

    Parameters
    ----------
    path
        A file, a folder, a glob, a URL that fsspec knows, or a list of those. The formats are
        Parquet, Arrow, CSV, JSON Lines, HDF5 (with netCDF4 and `.h5ad`), Zarr, `.npy`, `.npz`,
        svmlight and WebDataset.
    X, y, sample_weight, groups, time
        The dataset, field or columns that play each role. One column gives an array, and a list
        of them a DataFrame. X is by default what the others leave. With X alone an observation is
        just that; otherwise it is a named tuple of the roles given, in this order.
    drop
        A column of a table, or a list of them, to leave out of X.
    cache
        A folder in which the decoded copy of a costly format is kept for later runs.
    scratch
        The folder for temporary copies, unless a loader names one; the system's by default.
    storage_options
        Credentials and settings for a URL's file system.
    **format_options
        For CSV: `sep`, `header`, `skip_rows`, `escape` and `quoted`. For CSV and JSON Lines:
        `decimal`, `dayfirst`, `na_values` and `dtype`. All are found from the file unless given.
        Text that is not Unicode needs its `encoding`. For any other table, `dtype={"city":
        "category"}` makes categories of columns of X. For a dataset of records: `table`. For HDF5,
        netCDF4 and Zarr: `mask_and_scale=False` gives packed values as they are stored. For
        WebDataset: `decode`. For svmlight: `n_features` and `zero_based`.
    """
    given = zip(ROLES, (X, y, sample_weight, groups, time), strict=True)
    roles = {role: name for role, name in given if name is not None}
    found = listing.find(path, storage_options)
    kind = _format(found)
    _check_options(kind, format_options)
    check_dtype(dtype := None if kind in ("CSV", "JSON Lines") else format_options.get("dtype"))
    if drop is not None and (not isinstance(drop, Collection) or len(drop)):
        if X is not None or kind not in _TABLES:
            raise ValueError(
                f"drop leaves columns out of a table whose X is not named; got X={X!r} for "
                f"{kind}. Name what you want with X=, and leave drop out."
            )
        roles["drop"] = drop  # like a role, it takes its columns from X
    folder = check_scratch(scratch)
    kept = None if cache is None else _cache_folder(cache)
    if kind in _TABLES:
        from oocml.sources.tables.table import open_table

        parser = _table_parser(kind, _files(found), roles, format_options)
        parser.cache = kept
        fields = open_table(parser, roles, listing.partitions(found))
    elif kind == "WebDataset":
        from oocml.sources.tables.webdataset import open_shards

        fields = open_shards(_files(found), roles, format_options.get("decode"))
    else:
        fields = _open_arrays(kind, found, roles, format_options)
    source = with_roles(fields) if "X" in fields else Record(fields)
    for store in source.stores():
        store.scratch, store.cache = folder, kept
    return ObsView(with_categories(source, dtype))


def _files(found: Sequence[Found]) -> list[DataFile]:
    return [each.what for each in found if isinstance(each.what, DataFile)]


def _format(found: Sequence[Found]) -> str:
    """The files' common format. Only one file with each suffix is examined."""
    by_suffix = {Path(file.name).suffix: file for file in reversed(_files(found))}
    kinds = {format_of(file): file.name for file in by_suffix.values()}
    if len(_files(found)) < len(found):
        kinds["Zarr"] = "a folder"
    if len(kinds) > 1:
        each = [f"{name} is {kind}" for kind, name in kinds.items()]
        raise ValueError(
            f"Files that are opened together must have one format, but {abridge(each)}. Choose "
            "some with a pattern, or open them apart and join them with oocml.concat."
        )
    return next(iter(kinds))


def _check_options(kind: str, options: Mapping[str, Any]) -> None:
    known = _OPTIONS.get(kind, ())
    for name in sorted(options.keys() - known):
        near = difflib.get_close_matches(_PANDAS_NAMES.get(name, name), [*known, *ROLES], n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"Its own are: {abridge(known) or 'none'}."
        raise TypeError(f"For {kind}, open has no option {name!r}. {hint}")


def _cache_folder(cache: Any) -> Path:
    if not isinstance(cache, str | os.PathLike):
        raise TypeError(f"cache is the folder in which to keep decoded copies; got {cache!r}.")
    folder = Path(cache).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _table_parser(
    kind: str, files: Sequence[DataFile], roles: Mapping[str, Any], options: Mapping[str, Any]
) -> TableParser:
    from oocml.sources.tables import ipc, parquet
    from oocml.sources.tables.text import csv, jsonl

    if kind == "CSV":
        return csv.Csv(files, options, [name for name in roles.values() if isinstance(name, str)])
    if kind == "JSON Lines":
        return jsonl.JsonLines(files, options)
    return parquet.Parquet(files) if kind == "Parquet" else ipc.Ipc(files)


def _catalog(kind: str, what: Any, mask_and_scale: bool) -> Catalog:
    if kind == "HDF5":
        from oocml.sources.arrays.hdf5.datasets import Hdf5

        return Hdf5(what, mask_and_scale)
    from oocml.sources.arrays import npz, zarr

    return zarr.Zarr(what.disk, what.path, mask_and_scale) if kind == "Zarr" else npz.Npz(what)


def _open_arrays(
    kind: str, found: Sequence[Found], roles: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Source]:
    if kind == ".npy":
        opened = [open_array(npy.open_npy(file), roles) for file in _files(found)]
    elif kind == "svmlight":
        from oocml.sources.arrays.svmlight import open_svmlight

        opened = open_svmlight(_files(found), roles, options)
    else:
        table, unpacks = options.get("table"), options.get("mask_and_scale", True)
        check_choice("mask_and_scale", unpacks, (True, False))
        opened = [open_catalog(_catalog(kind, each.what, unpacks), roles, table) for each in found]
        by_role = {role: with_one_dtype([each[role] for each in opened]) for role in opened[0]}
        opened = [{role: each[n] for role, each in by_role.items()} for n in range(len(opened))]
    for fields in opened:
        Record(fields)  # lengths must agree in each file, not only in the sum
        for role, source in fields.items() if len(opened) > 1 and len(fields["X"]) else ():
            if problem := departure(opened[0][role].spec, source.spec):
                raise ValueError(
                    f"Files that are opened together must have one type, but in {source!r} "
                    f"{problem}. Open them apart, convert with view.map, and join with concat."
                )
    if len(opened) == 1:
        return opened[0]
    return {role: Concatenated([fields[role] for fields in opened]) for role in opened[0]}
