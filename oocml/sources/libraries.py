"""Recognizing the tables of other libraries, without importing any of them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from oocml.sources.batches import is_pandas

# The nodes of a polars plan that keep the order of rows, and the expressions that may not.
_NODES_IN_ORDER = {"DF", "SCAN", "PROJECT", "ESTIMATED", "SELECT", "WITH_COLUMNS", "FILTER", "FROM"}
_REORDERING = r"\.(unique|value_counts|mode|shuffle|sample|sort|top_k|bottom_k|python_udf)"


def is_from(data: Any, library: str, *classes: str) -> bool:
    return any(
        base.__module__.partition(".")[0].lstrip("_") == library and base.__name__ in classes
        for base in type(data).__mro__
    )


def is_foreign_column(data: Any) -> bool:
    return is_from(data, "polars", "Series") or is_from(data, "pyarrow", "Array", "ChunkedArray")


def is_held_table(data: Any) -> bool:
    """Whether the data is a table that Arrow can slice in place."""
    if is_from(data, "datasets", "Dataset"):
        # Tensors, transforms and decoded images come only from reading it by item.
        decodes = any(getattr(each, "decode", False) for each in data.features.values())
        return data.format["type"] in (None, "arrow", "pandas", "polars") and not decodes
    return is_from(data, "polars", "DataFrame") or is_from(data, "pyarrow", "Table", "RecordBatch")


def is_dask(data: Any) -> bool:
    return any(is_from(data, library, "DataFrame", "Series") for library in ("dask", "dask_expr"))


def is_query(data: Any) -> bool:
    """Whether the data is a lazy query, whose rows may come in another order each time."""
    return (
        is_from(data, "polars", "LazyFrame")
        or is_from(data, "duckdb", "DuckDBPyRelation")
        or is_dask(data)
    )


def has_known_order(query: Any) -> bool:
    """Whether the query is a polars plan that only picks rows and columns, or adds columns."""
    if not is_from(query, "polars", "LazyFrame"):
        return False
    plan = query.explain(optimized=False)
    nodes = set(re.findall(r"^ *(?:\w+ (?=SCAN))?([A-Z_]{2,})", plan, re.MULTILINE))
    return nodes <= _NODES_IN_ORDER and not re.search(_REORDERING, plan)


def is_foreign(data: Any) -> bool:
    """Whether the data is another library's table or column, which is read through Arrow."""
    return (
        is_held_table(data)
        or is_foreign_column(data)
        or is_query(data)
        or is_from(data, "pyarrow", "Dataset", "Scanner")
        or (hasattr(type(data), "__arrow_c_stream__") and not is_pandas(data))
    )


def check_aligned(fields: Iterable[Any]) -> None:
    """Refuse to match a query's rows by position with rows that come from elsewhere."""
    given = [field for field in fields if field is not None and not isinstance(field, str)]
    for field in given if len(given) > 1 else ():
        if is_query(field) or getattr(getattr(field, "_source", field), "is_query", None) is True:
            raise ValueError(
                "The rows of a lazy frame, a DuckDB relation or a Dask frame may come in any "
                "order, so they cannot be matched with a field that is passed apart; got a "
                f"{type(field).__name__} beside one. Keep all columns in the query and name them, "
                'as in y="label". If its order is certain, pass oocml.from_batches(query).'
            )
