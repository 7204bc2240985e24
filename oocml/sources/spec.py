"""The element type of a view: one `Field` for each leaf, in the structure of its batches."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from oocml.sources.batches import (
    Batch,
    is_frame,
    is_polars,
    is_record,
    is_tensor,
    keys,
    map_leaves,
    names,
)

Spec: TypeAlias = Any
Shape: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True, repr=False)
class Field:
    """The container of a field's batches, and the dtype and shape of one observation.

    A DataFrame has one dtype for each of its `columns`. A list has the dtype of its arrays,
    `str` for text, and `object` otherwise. `None` in `shape` is a ragged axis.
    """

    container: type
    dtype: Any
    shape: Shape
    columns: tuple[Hashable, ...] | None = None

    def __repr__(self) -> str:
        if self.columns is None:
            inside = getattr(self.dtype, "__name__", str(self.dtype))
            inside += f", {self.shape}" if self.shape else ""
        else:
            pairs = zip(self.columns, self.dtype, strict=True)
            inside = abridge([f"{name}: {dtype}" for name, dtype in pairs], 6)
        return f"{self.container.__name__}[{inside}]"


def abridge(words: Sequence[object], most: int = 20) -> str:
    rest = f", … ({len(words):,} in all)" if len(words) > most else ""
    return ", ".join(map(str, words[:most])) + rest


def spec_of(batch: Batch) -> Spec:
    return map_leaves(_field_of, batch)


def _field_of(leaf: Any) -> Field:
    if isinstance(leaf, list):
        return list_field(leaf)
    if is_frame(leaf) or is_polars(leaf):
        return Field(type(leaf), tuple(leaf.dtypes), leaf.shape[1:], tuple(leaf.columns))
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype") and len(leaf.shape)):
        raise TypeError(
            "A batch holds arrays, DataFrames, Series, sparse matrices, tensors or lists with one "
            f"entry for each row; got a value of type {type(leaf).__name__}. Return one of those."
        )
    container = np.ndarray if isinstance(leaf, np.ndarray) else type(leaf)
    return Field(container, leaf.dtype, tuple(leaf.shape[1:]))


def list_field(values: Sequence[Any]) -> Field:
    """The `Field` of values that stay in a list. Their first axis is always taken as ragged."""
    if values and all(isinstance(value, str) for value in values):
        return Field(list, str, ())
    if values and all(isinstance(value, np.ndarray) or is_tensor(value) for value in values):
        kinds = {(value.dtype, value.ndim) for value in values}
        if len(kinds) == 1 and values[0].ndim:
            _, *axes = map(set, zip(*(value.shape for value in values), strict=True))
            shape = (None, *(sizes.pop() if len(sizes) == 1 else None for sizes in axes))
            return Field(list, values[0].dtype, shape)
    if values and all(isinstance(value, list) for value in values):
        return Field(list, object, (None,))
    return Field(list, object, ())


def departure(spec: Spec, found: Spec, path: str = "") -> str | None:
    """Describe where and how `found` differs from `spec`, or return None if it matches."""
    where = f"field {path[1:]!r}" if path else "the data"
    if is_record(spec) and is_record(found):
        alike = isinstance(spec, dict) == isinstance(found, dict)
        if not alike or set(names(spec)) != set(names(found)):
            return f"{where} has the fields {names(found)}, not {names(spec)}"
        for key, name in zip(keys(spec), names(spec), strict=True):
            if problem := departure(spec[key], found[key], f"{path}.{name}"):
                return problem
        return None
    if is_record(spec) or is_record(found):
        return f"{where} is {found!r}, not {spec!r}"
    if spec.columns is not None and spec.columns == found.columns:
        for name, wanted, dtype in zip(spec.columns, spec.dtype, found.dtype, strict=True):
            if wanted != dtype:
                return f"column {name!r} of {where} is {dtype!r}, not {wanted!r}"
        return None
    return None if _admits(spec, found) else f"{where} is {found!r}, not {spec!r}"


def _admits(spec: Field, found: Field) -> bool:
    if spec.container is not found.container or spec.columns != found.columns:
        return False
    if spec.container is list and spec.dtype is object:
        return True
    kind = getattr(spec.dtype, "kind", None)
    # The width of a fixed-width string is an accident of the values in the batch.
    same_text = kind in ("U", "S") and kind == getattr(found.dtype, "kind", None)
    return (
        (same_text or spec.dtype == found.dtype)
        and len(spec.shape) == len(found.shape)
        and all(size in (None, other) for size, other in zip(spec.shape, found.shape, strict=True))
    )


def check_batch(spec: Spec, batch: Batch, remedy: str) -> None:
    if problem := departure(spec, spec_of(batch)):
        raise ValueError(f"Every batch must match the view's spec, but {problem}. {remedy}")


def find_key(spec: Spec, name: Hashable) -> Hashable | None:
    """The key under which batches hold the field or column `name`, if they do."""
    if not is_record(spec):
        return name if name in (spec.columns or ()) else None
    if type(spec) is tuple and len(spec) == 2 and name in ("X", "y"):
        return int(name == "y")
    if name in names(spec):
        return keys(spec)[names(spec).index(name)]
    return name if name in keys(spec) else None


def key_of(spec: Spec, name: Hashable) -> Hashable:
    key = find_key(spec, name)
    if key is None:
        known = names(spec) if is_record(spec) else spec.columns
        has = f"Choose from: {abridge([repr(n) for n in known])}." if known else "It has no fields."
        raise KeyError(f"The data has no field {name!r}. {has}")
    return key
