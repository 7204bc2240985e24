"""Expanding a path, a folder, a glob or a list of those into files, in a fixed order."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from oocml.sources.filesystem.disks import Disk, LocalDisk
from oocml.sources.filesystem.files import DataFile
from oocml.sources.filesystem.formats import format_by_content, format_by_name
from oocml.sources.filesystem.http import HttpDisk
from oocml.sources.filesystem.remote import RemoteDisk, is_http
from oocml.sources.filesystem.table_formats import refuse_tables
from oocml.sources.spec import abridge

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ZarrFolder(NamedTuple):
    disk: Disk
    path: str


class Found(NamedTuple):
    what: DataFile | ZarrFolder
    folders: Sequence[str]  # between the path that was given and the file


def find(given: Any, storage_options: Mapping[str, Any] | None) -> list[Found]:
    paths = [given] if isinstance(given, str | os.PathLike) else given
    if not isinstance(paths, Sequence) or not all(isinstance(p, str | os.PathLike) for p in paths):
        raise TypeError(
            f"open takes a path or a list of paths; got a {type(given).__name__}. For data in "
            "memory use ObsView, and for a stream from_batches."
        )
    if not paths:
        raise ValueError("open needs at least one path; got an empty list.")
    places = [_locate(os.fspath(path), storage_options) for path in paths]
    is_list = not isinstance(given, str | os.PathLike)
    expanded = [(disk, path, _expand(disk, path)) for disk, path in places]
    _refuse_named_tables([(disk, path) for disk, path, found in expanded if len(found) == 1])
    # For paths in a list, any parent folder that is named key=value counts as a partition.
    return [
        Found(each.what, [*posixpath.dirname(path).split("/") * is_list, *each.folders])
        for _, path, found in expanded
        for each in found
    ]


def _refuse_named_tables(places: Sequence[tuple[Disk, str]]) -> None:
    """Refuse Parquet files, named one by one, that belong to a Delta, Iceberg or Hudi table."""
    folders: dict[Any, tuple[Disk, list[str]]] = {}
    for disk, path in places:
        if format_by_name(path) == "Parquet" and not isinstance(disk, HttpDisk):
            key = None if disk.is_local else disk, path.partition("/")[0]
            folders.setdefault(key, (disk, []))[1].append(posixpath.dirname(path))
    for disk, paths in folders.values():
        base = posixpath.commonpath(paths)
        refuse_tables(disk, base, {path.removeprefix(base).strip("/") for path in paths})


def _locate(path: str, options: Mapping[str, Any] | None) -> tuple[Disk, str]:
    if re.match(r"(\w+::)*[a-z][\w+.-]+://", path) and not path.startswith("file://"):
        disk = (HttpDisk if is_http(path) else RemoteDisk)(path, options or {})
        return disk, disk.root.rstrip("/")
    if options:
        raise ValueError(
            f"storage_options are for a URL, such as 's3://bucket/key'; got the local path "
            f"{path!r}. Pass the URL as a str: a Path drops one of its slashes."
        )
    return LocalDisk(), Path(_local_path(path)).expanduser().absolute().as_posix()


def _local_path(path: str) -> str:
    """Turn a file:// URL into a path. It is percent-decoded unless only the raw form exists."""
    if not path.startswith("file://"):
        return path
    written = re.sub(r"^file://(localhost(?=/))?(/(?=[A-Za-z]:))?", "", path)
    decoded = unquote(written)
    return written if decoded != written and _exists(written) and not _exists(decoded) else decoded


def _exists(pattern: str) -> bool:
    return Path(pattern).exists() or bool(LocalDisk().glob(pattern))


def _expand(disk: Disk, path: str) -> list[Found]:
    kind = disk.kind(path)
    wildcard = re.search(r"[*\[]" if is_http(path) else r"[*?\[]", path)
    if kind == "directory":
        base, found = path, _in_folder(disk, path)
    elif wildcard and not kind:
        base = path[: wildcard.start()].rpartition("/")[0]
        found = _matching(disk, path, base)
    else:
        return [Found(disk.file(path), ())]
    files = [(what, folders) for what, folders in found if isinstance(what, DataFile)]
    if inner := {"/".join(at) for file, at in files if format_by_name(file.name) == "Parquet"}:
        refuse_tables(disk, base, inner)
    # Some file systems spell a version in one way in a listing, and in another for one file.
    if files and files[0][0].now() != files[0][0]:
        return [Found(what.now() if isinstance(what, DataFile) else what, at) for what, at in found]
    return found


def _matching(disk: Disk, path: str, base: str) -> list[Found]:
    matches = disk.glob(path)
    found = []
    for name in sorted(matches, key=natural):
        components, file = name.removeprefix(base).strip("/").split("/"), matches[name]
        if not all(map(_is_visible, components)) and not re.search(r"/[._]", path[len(base) :]):
            continue
        if file is not None:
            found.append(Found(file, components[:-1]))
        elif "**" not in path or name.endswith(".zarr"):  # ** already matches a folder's files
            found += [
                Found(each.what, [*components, *each.folders]) for each in _in_folder(disk, name)
            ]
    if not found:
        raise FileNotFoundError(
            f"No file matches {disk.show(path)!r}. Check the pattern and the working directory."
        )
    return found


def _is_visible(name: str) -> bool:
    """Markers, checksums and unfinished work, such as _SUCCESS and _temporary, are hidden."""
    return bool(name) and (not name.startswith((".", "_", "~$")) or "=" in name)


def _in_folder(disk: Disk, path: str) -> list[Found]:
    if disk.is_zarr(path):
        return [Found(ZarrFolder(disk, path), ())]
    files = disk.walk(path, _is_visible)
    formats = {name: format_by_name(name) for name in files}
    if any(formats.values()):  # Hive's own files have no suffix, and may lie among others
        bare = [name for name in files if "." not in posixpath.basename(name)]
        formats |= {name: format_by_content(files[name].start(4096)) for name in bare}
    # .txt and .json files are often notes or settings, so they count only without other data.
    names = (
        [name for name, kind in formats.items() if kind and not re.search(r"\.(txt|json)$", name)]
        or [name for name, kind in formats.items() if kind and name.endswith(".json")]
        or [name for name in files if not re.search(r"(?i)(readme|licen[cs]e)[^/]*$", name)]
    )
    if not names or len({formats[name] for name in names}) > 1:
        kinds = sorted({str(formats[name]) for name in names})
        raise ValueError(
            f"A folder must hold data files of one format, but {disk.show(path)} has "
            f"{abridge(kinds) or 'none'}. Choose files with a pattern, such as '*.parquet'."
        )
    return [Found(files[name], name.split("/")[:-1]) for name in sorted(names, key=natural)]


def natural(path: str) -> tuple[list[list[Any]], str]:
    """A sort key that puts part-2 before part-10."""
    components = [re.split(r"([0-9]+)", component) for component in path.split("/")]
    return [[int(each) if n % 2 else each for n, each in enumerate(p)] for p in components], path


def partitions(found: Sequence[Found]) -> dict[str, list[Any]]:
    """For folders named key=value, the value of each key for each file."""
    pairs = [
        dict(component.split("=", 1) for component in each.folders if "=" in component[1:])
        for each in found
    ]
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(key for each in pairs for key in each):
        texts = [each.get(key, _NULL_PARTITION) for each in pairs]
        values = [None if text == _NULL_PARTITION else unquote(text) for text in texts]
        columns[unquote(key)] = values
        for pattern, kind in _PARTITION_TYPES:
            if all(value is None or re.fullmatch(pattern, value) for value in values):
                columns[unquote(key)] = [None if value is None else kind(value) for value in values]
                break
    return columns


_PARTITION_TYPES: tuple[tuple[str, Any], ...] = (
    (r"-?(0|[1-9][0-9]{0,17})", int),
    (r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?", float),
    (r"[Tt]rue|[Ff]alse", lambda text: text.lower() == "true"),
)
