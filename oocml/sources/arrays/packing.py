"""The attributes by which netCDF and xarray say that stored values are packed or missing."""

from __future__ import annotations

import base64
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

# netCDF marks missing values with these where no attribute names another.
_DEFAULT_FILLS = (9.969209968386869e36, -32767, 65535, -2147483647, 4294967295)


def warn_if_packed(name: str, attributes: Mapping[str, Any], fill_value: Any) -> None:
    """`fill_value` is that of the storage, in which parts that were never written are read."""
    names = ("scale_factor", "add_offset", "_FillValue", "missing_value")
    found = {key: _numbers(attributes[key]) for key in names if key in attributes}
    if "_FillValue" not in found and (fill := _numbers(fill_value)):
        is_default = fill[0] in (_DEFAULT_FILLS if found else _DEFAULT_FILLS[:1])
        if is_default or "_ARRAY_DIMENSIONS" in attributes:  # as xarray writes Zarr 2
            found["_FillValue"] = fill
    (scale, *_), (offset, *_) = found.get(names[0]) or [1], found.get(names[1]) or [0]
    unpacked = "v" if (scale, offset) == (1, 0) else f"v * {float(scale)} + {float(offset)}"
    if missing := [*found.get(names[2], ()), *found.get(names[3], ())]:
        unpacked = f"np.where(np.isin(v, {missing}), np.nan, {unpacked})"
    if unpacked != "v":
        listed = ", ".join(f"{key}={value[0]}" for key, value in found.items() if value)
        # No file is named, so that files which agree give one warning.
        warnings.warn(
            f"Values are read as they are stored, but {name!r} has {listed}. To apply them, use "
            f'view.map(lambda v: {unpacked}), with on="X" or on="y" if the view has both. Open '
            "files in which they differ apart.",
            stacklevel=2,
        )


def _numbers(value: Any) -> list[Any]:
    """The finite numbers in an attribute."""
    if isinstance(value, str) and len(value) == 12 and value.endswith("="):
        value = np.frombuffer(base64.b64decode(value)[:8], "<f8")  # as xarray writes Zarr 3
    values = np.ravel(value)
    return list(values[np.isfinite(values)].tolist()) if values.dtype.kind in "iuf" else []
