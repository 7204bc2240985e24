"""The local files that data is read from, so that no output replaces one."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from oocml.sources.base import Source
from oocml.sources.libraries import is_dask, is_from

# A file's inode, size and modification time. They do not depend on the path to the file, and they
# differ for a new file that gets the inode of a deleted one.
FileId: TypeAlias = tuple[int, int, int]


def check_not_read(path: Path, files: frozenset[FileId], purpose: str) -> None:
    if _ids([path]) & files:
        raise ValueError(
            f"{purpose} would replace {path}, which is being read or which the model was fitted "
            "on. Name a new file."
        )


def files_behind(sources: Iterable[Source]) -> frozenset[FileId]:
    leaves = [leaf for source in sources for leaf in source.leaves()]
    staged: Iterable[Iterable[FileId]] = (getattr(leaf, "read_from", ()) for leaf in leaves)
    return _ids({path for leaf in leaves for path in _paths_of_leaf(leaf)}).union(*staged)


def _paths_of_leaf(leaf: Any) -> Iterator[str]:
    if origin := leaf.origin:
        yield from (file["path"] for file in origin["files"])
    # These are read through the user's own handle.
    elif is_from(getattr(leaf, "dataset", None), "h5py", "Dataset"):
        yield leaf.dataset.file.filename
    elif is_from(getattr(leaf, "array", None), "numpy", "memmap") and leaf.array.filename:
        yield leaf.array.filename


def files_of_query(query: Any) -> frozenset[FileId]:
    """The files that another library's query or dataset names."""
    if is_from(query, "pyarrow", "FileSystemDataset"):
        return _ids(query.files)
    if is_from(query, "polars", "LazyFrame"):
        return _ids(_scanned(query.explain(optimized=False)))
    named: list[Any] = []
    if is_from(query, "duckdb", "DuckDBPyRelation"):
        named = [text for _, text in re.findall(r"""(['"])(.*?)\1""", _with_views(query))]
        named = [text for text in named if Path(text).suffix]  # skips strings such as '/'
    elif is_dask(query):
        for path in (getattr(step, "path", None) for step in query.expr.walk()):
            named += path if isinstance(path, list | tuple) else [path]
    paths = [str(each) for each in named if isinstance(each, str | Path)]
    patterns = [pattern for path in paths for pattern in (path, f"{path}/**")]
    return _ids(file for each in patterns for file in glob.glob(each, recursive=True))  # noqa: PTH207


def _with_views(relation: Any) -> str:
    """The SQL of a DuckDB relation, and of each view that it uses, however indirectly."""
    # A relation does not show its connection, so the catalog is read through an empty result.
    catalog = "SELECT list((view_name, sql)) FROM duckdb_views() WHERE NOT internal"
    [(_, views)] = relation.limit(0).aggregate(f"count(*), ({catalog})").fetchall()
    sql, unused = str(relation.sql_query()), set(views or ())
    while used := {view for view in unused if re.search(_as_word(view[0]), sql, re.IGNORECASE)}:
        sql += "".join(f"\n{definition}" for _, definition in used)
        unused -= used
    return sql


def _as_word(name: str) -> str:
    return rf"(?<!\w){re.escape(name)}(?!\w)"


def _scanned(plan: str) -> Iterator[str | Path]:
    """Yield the files that a polars plan scans. If it names only the first, look beside that."""
    for names, n_more in re.findall(
        r"SCAN \[(.*?)(?:, \.\.\. (\d+) other sources)?\]$", plan, re.M
    ):
        yield from names.split(", ")
        if n_more:
            first = Path(names)
            later = (file for file in first.parent.glob(f"*{first.suffix}") if file > first)
            yield from sorted(later)[: int(n_more)]


def _ids(paths: Iterable[str | Path]) -> frozenset[FileId]:
    found = set()
    for path in paths:
        with suppress(OSError, ValueError):  # a URL, or a file that is not there
            status = Path(path).stat()
            found.add((status.st_ino, status.st_size, status.st_mtime_ns))
    return frozenset(found)
