"""Unpacking scaled values and missing-value markers in netCDF and Zarr, as xarray does."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oocml.sources.base import Derived, Layout, Source
from oocml.sources.batches import Batch, Rows
from oocml.sources.spec import Field

_NETCDF_FILL = 9.969209968386869e36  # netCDF's value for floats that were never written
_EXACT_IN_FLOAT = 2**53


@dataclass(frozen=True)
class Packing:
    scale: float = 1
    offset: float = 0
    missing: tuple[float, ...] = ()
    is_unsigned: bool = False  # netCDF 3 had to store such integers as signed ones


class Unpacked(Derived):
    def __init__(self, stored: Source, packing: Packing, dtype: np.dtype[Any]) -> None:
        super().__init__(stored)
        self.packing, self.dtype = packing, dtype

    def read(self, rows: Rows) -> Batch:
        stored, packing = self.base.read(rows), self.packing
        is_missing = np.zeros(stored.shape, bool)
        for marker in packing.missing:  # a Python float is compared in the precision of the array
            is_missing |= stored == marker
        if packing.is_unsigned:
            stored = stored.view(f"u{stored.itemsize}")
        values = stored.astype(self.dtype, copy=False)
        if self.dtype.kind != "f":
            return values
        values[is_missing] = np.nan
        is_whole = stored.dtype.kind != "f" and (packing.scale, packing.offset) == (1, 0)
        if is_whole and stored.itemsize == 8 and (np.abs(values) >= _EXACT_IN_FLOAT).any():
            raise ValueError(
                f"{self!r} has a fill value, which makes it float64, but that would round its "
                "integers. Open it with mask_and_scale=False."
            )
        values *= packing.scale
        values += packing.offset
        return values

    @property
    def spec(self) -> Field:
        return Field(np.ndarray, self.dtype, self.base.spec.shape)

    @property
    def layout(self) -> Layout:
        """A read holds the stored values, their mask and the unpacked values at once."""
        stored, size = self.base.layout, self.base.spec.dtype.itemsize
        row_bytes = stored.row_bytes * (size + 1 + self.dtype.itemsize) // size
        return replace(stored, row_bytes=row_bytes)


def unpacked(stored: Source, attributes: Mapping[str, Any], fill_value: Any) -> Source:
    """Unpack `stored` as its attributes say. `fill_value` is what unwritten parts read as."""
    dtype = stored.spec.dtype
    if dtype.kind not in "iuf":
        return stored
    fill = _numbers(fill_value)
    is_zarr_2 = "_ARRAY_DIMENSIONS" in attributes  # xarray then keeps _FillValue in `fill_value`
    missing = _numbers(attributes.get("_FillValue", fill * (is_zarr_2 or fill == [_NETCDF_FILL])))
    packing = Packing(
        (_numbers(attributes.get("scale_factor")) or [1])[0],
        (_numbers(attributes.get("add_offset")) or [0])[0],
        (*missing, *_numbers(attributes.get("missing_value"))),
        dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true"),
    )
    if packing == Packing():
        return stored
    if packing == Packing(is_unsigned=True):
        return Unpacked(stored, packing, np.dtype(f"u{dtype.itemsize}"))
    factors = [attributes[name] for name in ("scale_factor", "add_offset") if name in attributes]
    kinds = [np.asarray(factor).dtype for factor in factors if _numbers(factor)]
    return Unpacked(stored, packing, np.result_type(np.float32, dtype, *kinds))


def with_one_dtype(files: Sequence[Source]) -> Sequence[Source]:
    """Give one dtype to a variable whose files are packed differently, or not all packed."""
    is_packed = any(isinstance(each, Unpacked) for each in files)
    if not is_packed or any(each.spec.dtype.kind not in "iuf" for each in files):
        return files
    dtype = np.result_type(*(each.spec.dtype for each in files))
    pairs = [(e.base, e.packing) if isinstance(e, Unpacked) else (e, Packing()) for e in files]
    return [Unpacked(stored, packing, dtype) for stored, packing in pairs]


def _numbers(value: Any) -> list[Any]:
    """The finite numbers in an attribute."""
    if isinstance(value, str) and len(value) == 12 and value.endswith("="):
        value = np.frombuffer(base64.b64decode(value)[:8], "<f8")  # as xarray writes Zarr 3
    values = np.ravel(value)
    return list(values[np.isfinite(values)].tolist()) if values.dtype.kind in "iuf" else []
