"""Using a DataFrame's index for a role such as `time`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from oocml.sources.batches import is_frame
from oocml.sources.libraries import is_dask


def with_index_as_column(data: Any, roles: Iterable[Any]) -> tuple[Any, list[Any]]:
    """Return the frame and the roles, with the index made a column if a role refers to it.

    A Dask frame's rows may come in any order, so its index must be read along with them.
    """
    roles = list(roles)
    if not (is_frame(data) or (is_dask(data) and data.ndim == 2)):
        return data, roles
    name = "index" if data.index.name is None else data.index.name
    are_index = [_is_index(role, data) and name not in data.columns for role in roles]
    if not any(are_index):
        return data, roles
    return data.reset_index(), [name if it else r for r, it in zip(roles, are_index, strict=True)]


def _is_index(role: Any, frame: Any) -> bool:
    if is_dask(role) and is_dask(frame):
        return bool(role.__dask_keys__() == frame.index.__dask_keys__())
    return isinstance(role, str) and role == frame.index.name
