"""Files that other programs wrote, where a checkout has them beside it."""

import decimal
import json
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import oocml

PUBLIC = Path(__file__).parents[3] / "shared" / "public"
pytestmark = pytest.mark.skipif(not PUBLIC.exists(), reason="the public files are not here")


def each(pattern):
    return pytest.mark.parametrize("path", sorted(PUBLIC.glob(pattern)), ids=lambda path: path.name)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(inner) for inner in value]
    if isinstance(value, decimal.Decimal):
        return pytest.approx(float(value), rel=1e-15)
    return None if pd.isna(value) else value


@pytest.mark.slow
@each("parquet/*.parquet")
def test_parquet(path, tmp_path):
    table = pq.read_table(path, coerce_int96_timestamp_unit="us")
    view = oocml.open(path, X=table.column_names, cache=tmp_path)
    for frame in (view.load(), pd.concat(list(oocml.DataLoader(view, 1000)))):  # then from a copy
        for name, column in zip(table.column_names, table.columns, strict=True):
            if pa.types.is_timestamp(column.type):
                np.testing.assert_array_equal(frame[name], column.to_numpy())
            else:
                assert plain(frame[name].tolist()) == plain(column.to_pylist()), name


@each("parquet/*_expect.csv")
def test_parquet_and_its_csv_agree(path):
    stored = oocml.open(path.with_name(path.name.replace("_expect.csv", ".parquet"))).load()
    is_text = [not pd.api.types.is_numeric_dtype(dtype) for dtype in stored.dtypes]
    texts = dict.fromkeys(np.compress(is_text, oocml.open(path).spec.columns), str)
    assert plain(oocml.open(path, dtype=texts).load().to_numpy(object)) == plain(
        stored.to_numpy(object)
    )


@each("csv/csvs/*.csv")
def test_csv(path):
    expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_text("utf-8"))
    assert oocml.open(path, dtype=str).load().fillna("").to_dict("records") == expected
    typed = oocml.open(path).load().to_dict("records")
    for row, wanted in zip(typed, expected, strict=True):
        for name, value in row.items():
            assert value == type(value)(wanted[name]) if wanted[name] else pd.isna(value)


REFUSED = {
    ("float.h5", "quadprecision"): "type that NumPy lacks",
    ("scalar.h5", "variable length string"): "single value",
    **{("Tables_lzo1.h5", n): "filter 305" for n in ("tuple0", "tuple1", "tuple2")},
}


def decoded(values):
    if values.dtype.kind not in "OS":
        return values
    return np.array(
        [each.decode() if isinstance(each, bytes) else each for each in values.flat], object
    ).reshape(values.shape)


@each("hdf5/*/*.[hm][5a]*")
def test_hdf5(path):
    with h5py.File(path) as file:
        names = []
        file.visit_links(names.append)
        for name in (name for name in names if isinstance(file.get(name), h5py.Dataset)):
            if cause := REFUSED.get((path.name, name.rpartition("/")[2])):
                with pytest.raises(ValueError, match=cause):
                    oocml.open(path, X=name)
                continue
            found, expected = oocml.open(path, X=name).load(), file[name][:]
            if isinstance(found, pd.DataFrame):
                assert tuple(found) == expected.dtype.names
                for column in found:
                    np.testing.assert_array_equal(found[column], decoded(expected[column]))
                    assert found[column].dtype.isnative
            else:
                expected = expected.T if path.suffix == ".mat" else expected
                assert found.dtype.isnative
                np.testing.assert_array_equal(decoded(found), decoded(expected))
