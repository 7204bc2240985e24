"""What is known of a column over a whole table, so that every batch of it gets one type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from oocml.sources.libraries import is_from
from oocml.sources.tables.density import Density

MOST_COLUMNS = 100_000
EXACT_IN_FLOAT = 2**53
DIGITS_IN_FLOAT = 15


@dataclass(frozen=True)
class Column:
    type: pa.DataType
    has_missing: bool = False
    is_large: bool = False  # whether it has integers that float64 would round
    shape: tuple[int, ...] | None = ()  # each row's shape; None for ragged or non-numeric lists
    nbytes: int = 0  # the total size of its rows
    categories: Any = None  # its pandas dtype, if it was stored as categories
    density: Density = Density()  # noqa: RUF009
    bounds: Sequence[int] = ()  # the least and the greatest value of a decimal column

    @classmethod
    def of(cls, array: pa.Array, *, repeats: float = 1) -> Column:
        """Describe a column from these values, given that it is `repeats` times as long."""
        plain = as_plain(array)
        shape, values = unnest(plain)
        if isinstance(array.type, pa.FixedShapeTensorType):
            order = array.type.permutation or []
            shape = shape and (tuple(array.type.shape) if order == sorted(order) else shape)
        is_large = pa.types.is_integer(values.type) and is_beyond_float(
            *pc.min_max(values).as_py().values()
        )
        nbytes = int(plain.nbytes * repeats)
        has_missing = values.null_count > 0
        found = cls(plain.type, has_missing, is_large, shape, nbytes, density=Density.of(plain))
        if pa.types.is_decimal(plain.type):
            return found.within(*pc.min_max(plain).as_py().values())
        return found

    def within(self, *decimals: Any) -> Column:
        """This column with the bounds of these values, of which any may be None."""
        return replace(self, bounds=_bounds([int(each) for each in decimals if each is not None]))

    def without_decimals(self) -> Column:
        """Decimals become floats. Those that are too large for that, such as ids, stay exact."""
        if not pa.types.is_decimal(self.type):
            return self
        low, high = self.bounds or (0, 0)
        if not (self.is_large or is_beyond_float(low, high)):
            return replace(self, type=pa.float64())
        if self.type.scale <= 0 and low >= -(2**63) and high < 2**63:
            return replace(self, type=pa.int64(), is_large=True)
        if self.type.scale <= 0 and low >= 0 and high < 2**64:
            return replace(self, type=pa.uint64(), is_large=True)
        return self

    def join(self, other: Column) -> Column:
        """Describe both columns as one. Raises `ArrowException` if they have no common type."""
        return Column(
            common_type(self.type, other.type),
            self.has_missing or other.has_missing,
            self.is_large or other.is_large,
            self.shape if self.shape == other.shape else None,
            self.nbytes + other.nbytes,
            density=self.density.then(other.density),
            bounds=_bounds([*self.bounds, *other.bounds]),
        )


ABSENT = Column(pa.null(), has_missing=True)


def _bounds(values: Sequence[int]) -> Sequence[int]:
    return (min(values), max(values)) if values else ()


def joined(name: str, known: Column | None, found: Column, where: object) -> Column:
    try:
        return found if known is None else known.join(found)
    except pa.ArrowException:
        assert known is not None
        raise ValueError(
            f"A column has one type, but {name!r} is {found.type} in {where} and {known.type} "
            "before that. Write it with one type, or leave it out by naming the columns of X."
        ) from None


def is_beyond_float(low: Any, high: Any) -> bool:
    return low is not None and max(abs(low), abs(high)) > EXACT_IN_FLOAT


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second:
        return first
    schemas = [pa.schema({"": first}), pa.schema({"": second})]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def innermost(kind: pa.DataType) -> pa.DataType:
    return innermost(kind.value_type) if is_list(kind) else kind


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Normalize a type, removing the choices of the writer that may differ from file to file."""
    if is_number(kind):  # first, as a wide table has thousands
        return kind
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if kind in (pa.string(), pa.string_view()):
        return pa.large_string()
    if kind in (pa.binary(), pa.binary_view()):
        return pa.large_binary()
    if pa.types.is_decimal(kind):
        return pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else kind
    if pa.types.is_date(kind):
        return pa.timestamp("ms")
    if is_list(kind):
        return pa.large_list(_plain_inner_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain_inner_type(field.type)) for field in kind])
    return kind


def _plain_inner_type(kind: pa.DataType) -> pa.DataType:
    """The plain type inside a list or a struct, where a decimal's cannot depend on its values."""
    if not pa.types.is_decimal(plain := plain_type(kind)):
        return plain
    return pa.int64() if plain.scale == 0 and plain.precision > DIGITS_IN_FLOAT else pa.float64()


def as_plain(array: pa.Array) -> pa.Array:
    kind = plain_type(array.type)
    if pa.types.is_dictionary(array.type):  # Arrow cannot decode one of string views
        return as_plain(array.dictionary).take(array.indices)
    return array if array.type == kind else array.cast(kind)


def is_categorical(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind) and plain_type(kind) == pa.large_string())


def unnest(array: pa.Array) -> tuple[tuple[int, ...] | None, pa.Array]:
    """Return the shape that all numeric lists in the array share, or None, and the flat values."""
    shape: list[int] = []
    is_regular = is_number(innermost(array.type)) or innermost(array.type) == pa.bool_()
    while is_list(array.type):
        low, high = pc.min_max(pc.list_value_length(array)).as_py().values()
        is_regular = is_regular and not array.null_count and low == high and bool(low)
        shape.append(low)
        array = array.flatten()
    return (tuple(shape) if is_regular or not shape else None), array


def fits(shape: tuple[int, ...] | None, column: Column) -> bool:
    """Whether lists of this shape are those of the column; a tensor's are stored flat."""
    return column.shape is not None and shape in (column.shape, (math.prod(column.shape),))


def check_width(n_columns: int, what: object) -> None:
    if n_columns > MOST_COLUMNS:
        raise ValueError(
            f"A table has at most {MOST_COLUMNS:,} columns, but {what} has {n_columns:,}. Store "
            "the features as one list column, or as an array in HDF5."
        )


def check_distinct(names: Sequence[str], what: object, remedy: str = "Rename or drop one") -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(
            f"Columns need names of their own, but {twice!r} occurs twice in {what}. {remedy}."
        )


def check_no_objects(data: Any) -> None:
    """Refuse polars' Object columns, of which Arrow would get addresses in place of values."""
    if is_from(data, "polars", "Series"):
        data = data.to_frame()
    if is_from(data, "polars", "DataFrame", "LazyFrame"):
        for name, dtype in data.collect_schema().items():
            if str(dtype) == "Object":
                raise TypeError(
                    f"A column holds numbers, text, dates or lists, but {name!r} has polars' dtype "
                    "Object. Drop it, or convert it with map_elements and a return_dtype."
                )


def no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)
