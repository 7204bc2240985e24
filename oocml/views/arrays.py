"""Choosing the array, or the columns of an array of records, that plays each role."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sources.arrays.catalog import Catalog
from oocml.sources.arrays.sliced import Sliced
from oocml.sources.base import Source
from oocml.sources.spec import abridge
from oocml.sources.tables.roles import assign
from oocml.views.mapped import Mapped


def open_catalog(
    catalog: Catalog, roles: Mapping[str, Any], table: str | None
) -> dict[str, Source]:
    """Open each role's array. X, or a `table` of records, may go unnamed if it is the only one."""
    if table is not None:
        return open_array(_find(catalog, "table", table), roles)
    if "X" not in roles and catalog.usual_X:
        roles = {"X": catalog.usual_X, **roles}
    named = {role: catalog.get(name) for role, name in roles.items() if isinstance(name, str)}
    if all(array is None for array in named.values()) and len(names := catalog.names()) == 1:
        array = _find(catalog, "X", names[0])
        if _record_names(array) or names == [""]:
            return open_array(array, roles)
    if "X" not in roles:
        taken = {str(name).strip("/").casefold() for name in roles.values()}
        left = [name for name in catalog.names() if name.casefold() not in taken]
        if len(left) != 1:
            for role, name in roles.items():
                _find(catalog, role, name)
            raise ValueError(
                f'Name the features with X="...". The datasets in {catalog} are: '
                f"{_listing(catalog)}."
            )
        roles = {"X": left[0], **roles}
    found: dict[str, Source] = {}
    for role, name in roles.items():
        array = _find(catalog, role, name) if (known := named.get(role)) is None else known
        is_vector = role != "X" and not catalog.has_vectors and array.spec.shape == (1,)
        found[role] = Mapped(array, np.ravel) if is_vector else open_array(array, {})["X"]
    return found


def _listing(catalog: Catalog) -> str:
    return abridge([repr(name) for name in catalog.names()]) or "none"


def _find(catalog: Catalog, role: str, name: Any) -> Source:
    if not isinstance(name, str):
        raise TypeError(
            f"In {catalog}, {role} is the name of one dataset; got {name!r}. To choose columns of "
            'a compound dataset, name that with table="...".'
        )
    array = catalog.get(name)
    if array is None:
        alike = [each for each in catalog.names() if each.casefold() == name.casefold()]
        array = catalog.get(alike[0]) if len(alike) == 1 else None
    if array is None:
        raise KeyError(
            f"{catalog} has no dataset {name!r} for {role}. Choose from: {_listing(catalog)}."
        )
    return array


def _record_names(array: Source) -> tuple[str, ...]:
    return array.dtype.names or () if isinstance(array, Sliced) and len(array.shape) == 1 else ()


def open_array(array: Source, roles: Mapping[str, Any]) -> dict[str, Source]:
    """Open the roles of one array. If it holds flat records, the roles name its columns."""
    if not (names := _record_names(array)):
        if roles:
            raise ValueError(
                f"{array!r} is one unnamed array, so it takes no {' or '.join(roles)}. Pair files "
                'with ObsView((oocml.open("X.npy"), oocml.open("y.npy"))).'
            )
        return {"X": array}
    found: dict[str, Source] = {}
    for role, chosen in assign(roles, names, (), array).items():
        kinds = [array.spec.dtype[name] for name in ([] if isinstance(chosen, str) else chosen)]
        is_flat = not any(kind.shape or kind.names for kind in kinds)
        if not is_flat and roles:
            raise ValueError(
                f"A DataFrame's columns hold single values, but {array!r} has nested ones among "
                f"{abridge(chosen)}. Name one of those alone for {role}, or only flat ones."
            )
        found[role] = Mapped(array, Fields(chosen)) if is_flat else array
    return found


@dataclass(frozen=True)
class Fields:
    """One field of some records as an array, or several as a DataFrame."""

    names: str | list[str]

    def __call__(self, records: NDArray[Any]) -> Any:
        import pandas as pd

        if isinstance(self.names, str):
            return _decoded(records[self.names])
        columns = {name: _decoded(records[name]) for name in self.names}
        return pd.DataFrame({k: pd.Series(v, dtype=v.dtype) for k, v in columns.items()})


def _decoded(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind not in "OSU":
        return values.copy()
    text = np.frompyfunc(lambda each: each.decode() if isinstance(each, bytes) else each, 1, 1)
    return np.asarray(text(values), object)
