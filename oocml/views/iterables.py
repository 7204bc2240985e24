"""`from_batches`: from what can only be iterated to a view."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oocml.sources.base import Source
from oocml.sources.batches import Batch, is_arrow, is_frame, is_sparse, leaves, map_leaves, n_rows
from oocml.sources.containers import as_source
from oocml.sources.libraries import is_foreign, is_foreign_column, is_from
from oocml.sources.record import ROLES, with_roles
from oocml.sources.spec import spec_of
from oocml.sources.staging.scratch import check_scratch, scratch_folder, temporary_folder
from oocml.views.categories import check_dtype, with_categories
from oocml.views.mapped import Mapped
from oocml.views.view import ObsView


def from_batches(
    batches: Iterable[Any],
    *,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    time: Any = None,
    dtype: Any = None,
    scratch: str | os.PathLike[str] | None = None,
) -> ObsView:
    """A view of rows that can only be iterated. They are written to scratch now, once.

    >>> pairs = ((np.full((2, 3), n), np.array([0, 1])) for n in range(5))
    >>> from_batches(pairs)[::-1][0]
    (array([4, 4, 4]), np.int64(1))

    Parameters
    ----------
    batches
        A database cursor; another library's table or query, as `ObsView` takes; or an iterable of
        arrays, sparse matrices, lists, pandas or polars frames or Arrow batches, or of tuples or
        dicts of those. A column's type is the one that holds all of it.
    X, y, sample_weight, groups, time
        For a cursor or for tables, the columns that play each role, as in `open`.
    dtype
        The columns of X to make categories of, as in `{"city": "category"}`.
    scratch
        The folder for the rows, which are removed with the last view of them.
    """
    check_dtype(dtype)
    given = zip(ROLES, (X, y, sample_weight, groups, time), strict=True)
    roles = {role: name for role, name in given if name is not None}
    place = scratch_folder(check_scratch(scratch))
    return ObsView(with_categories(_open_batches(batches, roles, place), dtype))


def _open_batches(batches: Any, roles: Mapping[str, Any], place: Path) -> Source:
    from oocml.sources.tables.foreign import open_foreign
    from oocml.sources.tables.spooled import Spool

    if is_foreign(batches):
        return with_roles(open_foreign(batches, roles, place))
    first, spools = None, None
    with temporary_folder(place) as folder:
        for number, batch in enumerate(_batches(batches)):
            outline = map_leaves(_outline, batch)
            if spools is None:
                first, spools = outline, map_leaves(lambda _: Spool(folder), batch)
                if roles and outline != "table":
                    raise ValueError(
                        f"{next(iter(roles))}= names columns, so each batch must be one table. "
                        "Yield (X, y) pairs, or dicts whose keys are the roles, and name none."
                    )
            _check_like(first, outline, batch, number)
            map_leaves(Spool.add, spools, batch)
        if spools is None:
            raise ValueError("from_batches needs at least one batch. Was the iterator used up?")
        if first == "table":
            return with_roles(spools.finish(roles))
        return as_source(map_leaves(_finish, spools, first))


def _batches(given: Any) -> Iterator[Batch]:
    if hasattr(given, "fetchmany"):
        from oocml.sources.tables.to_arrow import cursor_batches

        return cursor_batches(given)
    if isinstance(given, str | bytes | os.PathLike | Mapping) or hasattr(given, "shape"):
        raise TypeError(
            f"from_batches takes an iterable of batches; got a {type(given).__name__}. For one "
            "container use ObsView, and for a file oocml.open."
        )
    return map(_as_batch, given)


def _as_batch(batch: Any) -> Batch:
    # torch's DataLoader gives a list where its dataset gave a tuple.
    is_fields = type(batch) is list and batch and type(batch[0]).__name__ == "Tensor"
    return map_leaves(_as_leaf, tuple(batch) if is_fields else batch)


def _as_leaf(leaf: Any) -> Any:
    from oocml.sources.tables.foreign import as_arrow

    if is_foreign_column(leaf):
        return ObsView(leaf).load()
    return as_arrow(leaf) if is_from(leaf, "polars", "DataFrame") else leaf


def _outline(leaf: Any) -> Any:
    """Describe a leaf by the properties that must stay the same from batch to batch."""
    if is_frame(leaf) or is_arrow(leaf):
        return "table"
    field = spec_of(leaf)
    if is_sparse(leaf):
        return _Sparse(type(leaf.tocsr()), leaf.shape[1])
    return "list" if field.container is list else f"array of {field.shape}"


def _check_like(first: Any, outline: Any, batch: Batch, number: int) -> None:
    if outline != first:
        raise ValueError(
            f"All batches must be alike, but number {number} is {outline} and the first is {first}."
            " Give them the same fields and shapes; yield ragged rows as a list."
        )
    if len(lengths := {n_rows(leaf) for leaf in leaves(batch)}) > 1:
        raise ValueError(
            f"The fields of a batch must have one length, but number {number} has "
            f"{sorted(lengths)}. Yield batches of rows, not single rows."
        )


def _finish(spool: Any, outline: Any) -> Source:
    if isinstance(outline, _Sparse):
        return Mapped(spool.finish({})["X"], outline)
    source: Source = spool.finish({"X": spool.names if outline == "table" else "values"})["X"]
    return source


@dataclass(frozen=True)
class _Sparse:
    """Rebuilds a sparse matrix from a frame of each row's indices and data."""

    kind: type
    width: int

    def __call__(self, frame: Any) -> Any:
        edges = np.cumsum([0, *map(len, frame["data"])], dtype=np.int32)
        data, indices = (np.concatenate([*frame[name]] or [[]]) for name in ("data", "indices"))
        return self.kind((data, indices, edges), shape=(len(frame), self.width))
