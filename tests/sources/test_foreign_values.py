"""Values of other libraries' types that a plain conversion would change."""

from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import oocml


def opened(table, how, folder):
    if how == "table":
        return oocml.ObsView(table)
    if how == "batches":
        return oocml.from_batches(table.to_batches(1))
    if how == "feather":
        feather.write_feather(table, folder / "a", chunksize=1)
    elif how == "as integers":  # as Spark and DuckDB store decimals
        pq.write_table(table, folder / "a", row_group_size=1, store_decimal_as_integer=True)
    else:
        pq.write_table(table, folder / "a", row_group_size=1, write_statistics=how == "parquet")
    return oocml.open(folder / "a", cache=folder / "cache")


@pytest.mark.parametrize(
    "how", ["table", "batches", "feather", "parquet", "no statistics", "as integers"]
)
def test_decimals_are_floats_unless_that_would_round_them(tmp_path, how):
    columns = {
        "signed": ([-1, 2**53 + 1], 20, 0, "int64"),
        "unsigned": ([1, 2**64 - 1], 20, 0, "uint64"),
        "missing": ([None, 2**53 + 1], 18, 0, "Int64"),
        "huge": ([1, 10**30 + 1], 38, 0, "object"),
        "scaled": ([1, 2**53 + 1], 38, 9, "object"),
        "count": ([None, 3], 38, 0, "float64"),
        "price": ([Decimal("1.25"), 3], 9, 2, "float64"),
    }
    table = pa.table({k: pa.array(v, pa.decimal128(p, s)) for k, (v, p, s, _) in columns.items()})
    view = opened(table, how, tmp_path)
    for frame in (view.load(), *oocml.DataLoader(view, 2)):
        for name, (values, _, _, dtype) in columns.items():
            assert [None if pd.isna(each) else each for each in frame[name].tolist()] == values
            assert frame[name].dtype == dtype


def test_decimals_whose_precision_grows_from_batch_to_batch():
    batches = [pd.DataFrame({"id": [Decimal(each)]}) for each in (7, 2**53 + 1)]
    assert oocml.from_batches(batches).load()["id"].tolist() == [7, 2**53 + 1]


def test_the_objects_of_polars_are_refused():
    frame = pl.DataFrame({"a": [1, 2], "o": pl.Series([object(), {}], dtype=pl.Object)})
    for data in (frame, frame["o"], frame.lazy()):
        with pytest.raises(TypeError, match="'o' has polars' dtype Object"):
            oocml.ObsView(data)
    for batch in (frame, frame["o"]):
        with pytest.raises(TypeError, match="'o' has polars' dtype Object"):
            oocml.from_batches([batch])
