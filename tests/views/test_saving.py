import decimal

import dask.dataframe as dd
import duckdb
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset as ds
import pytest
from scipy import sparse, stats

import oocml
from oocml.views import saving
from tests.sources.test_text_files import plain

N = 70_000  # more than one batch


def predictions():
    label = np.full(N, None, object)
    label[-3:] = ["é", np.nan, "longer"]  # the first batch has none to tell the type
    number = np.full(N, None, object)
    number[-1] = 7
    return {"proba": np.arange(2.0 * N).reshape(N, 2), "label": label, "number": number}


def test_parquet_is_what_pandas_reads(tmp_path):
    data = predictions()
    frame = pd.read_parquet(oocml.save(data, tmp_path / "a.parquet"))
    np.testing.assert_array_equal(np.stack(frame["proba"]), data["proba"])
    assert frame["label"].dropna().to_dict() == {N - 3: "é", N - 1: "longer"}
    assert frame["number"].dropna().to_dict() == {N - 1: 7}


def test_hdf5_is_what_h5py_reads(tmp_path):
    data = predictions()
    data["label"] = np.where(pd.isna(data["label"]), "", data["label"])
    with h5py.File(oocml.save(data, tmp_path / "a.h5")) as file:
        np.testing.assert_array_equal(file["proba"], data["proba"])
        assert file["label"].asstr()[-4:].tolist() == ["", "é", "", "longer"]
        np.testing.assert_array_equal(file["number"][-2:], [np.nan, 7])


def test_npy_is_what_numpy_reads(tmp_path):
    data = predictions()
    for array in (data["proba"], data["proba"][:0], np.asfortranarray(data["proba"], "f4")):
        np.testing.assert_array_equal(
            np.load(oocml.save(array, tmp_path / "a.npy")), array, strict=True
        )
    labels = np.load(
        oocml.save(np.where(pd.isna(data["label"]), "", data["label"]), tmp_path / "a.npy")
    )
    assert labels[-4:].tolist() == ["", "é", "", "longer"]


def test_a_shuffle_through_piles_on_disk_is_a_uniform_permutation(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_HELD_BYTES", 16_000)
    monkeypatch.setattr(saving, "_MOST_BUCKETS", 4)
    ids = np.arange(20_000)
    with h5py.File(oocml.save((ids * 2.0, ids), tmp_path / "a.h5", shuffle=True)) as file:
        X, y = file["X"][:], file["y"][:]
    assert np.array_equal(np.sort(y), ids)
    assert np.array_equal(X, 2 * y)
    assert stats.chisquare(np.histogram2d(ids, y, 10)[0].ravel()).pvalue > 0.01
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.03
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]


@pytest.mark.parametrize("name", ["a.h5", "a.parquet", "a.npy"])
def test_a_failed_save_leaves_the_old_file(tmp_path, name):
    def fail_late(batch):
        if len(batch) > 8 and batch[-1] == N - 1:
            raise RuntimeError("late")
        return batch

    (tmp_path / name).write_text("old")
    with pytest.raises(RuntimeError, match="late"):
        oocml.save(oocml.ObsView(np.arange(N)).map(fail_late), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        ([1], "a.txt", r"writes \.h5.*got 'a\.txt'"),
        ([1], "nowhere/a.h5", "nowhere to exist"),
        (([1], [2]), "a.npy", "one array"),
        (pd.DataFrame({"a": [1], "b": ["x"]}), "a.npy", "several types"),
        ((pd.DataFrame({"y": [1]}), [2]), "a.parquet", "'y' occurs twice"),
        (sparse.eye(3).tocsr(), "a.parquet", "sparse"),
        (np.array(["a"] * 65_536 + [1], object), "a.parquet", "string and then int64"),
    ],
)
def test_what_cannot_be_saved(tmp_path, data, name, message):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        oocml.save(data, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.h5", "a.parquet"])
def test_what_is_saved_opens_as_it_was(tmp_path, name):
    frame = pd.DataFrame({"n": np.int8([1, 2]), "text": ["é", "b"], "x": [0.5, np.nan]})
    frame["day"] = pd.to_datetime(["2024-01-02", None])
    torch = pytest.importorskip("torch")
    tokens, images = [np.array([1, 2]), np.array([3])], np.arange(12, dtype="u1").reshape(2, 2, 3)
    X, y = oocml.open(oocml.save((frame, tokens), tmp_path / name), y="y").load()
    assert (plain(X), [each.tolist() for each in y]) == (plain(frame), [[1, 2], [3]])
    torch = pytest.importorskip("torch")
    saved = oocml.open(oocml.save(torch.tensor(images), tmp_path / name))
    np.testing.assert_array_equal(saved.load(), images, strict=True)


EVERYWHERE, PARQUET, NOWHERE = (".parquet", ".h5"), (".parquet",), ()
COLUMNS = {
    "categories": (pd.Categorical(["b", None, "a"], ["z", "b", "a"], ordered=True), PARQUET),
    "zoned times": (pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo"), PARQUET),
    "missing text": (["a", None, ""], PARQUET),
    "missing booleans": (pd.array([True, None, False]), PARQUET),
    "large integers, one missing": (pd.array([2**60 + 1, None, 3], "Int64"), PARQUET),
    "large integers": (pd.array([2**60 + 1, 2, 3], "Int64"), EVERYWHERE),
    "booleans": (pd.array([True, False, True]), EVERYWHERE),
    "durations": (pd.to_timedelta([1, 2, 3], "D"), EVERYWHERE),
    "periods": (pd.period_range("2024-01", periods=3, freq="M"), NOWHERE),
    "intervals": (pd.interval_range(0, 3), NOWHERE),
    "categories of numbers": (pd.Categorical([3, 1, 3]), NOWHERE),
    "decimals": ([decimal.Decimal("0.10")] * 3, NOWHERE),
}


@pytest.mark.parametrize("suffix", EVERYWHERE)
@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_opens_as_it_was_or_is_refused(tmp_path, name, suffix):
    values, formats = COLUMNS[name]
    frame, path = pd.DataFrame({"x": 0.5, name: values}), tmp_path / f"a{suffix}"
    if suffix not in formats:
        with pytest.raises(TypeError, match=f"'{name}'.*view.map"):
            oocml.save(frame, path)
        assert not list(tmp_path.iterdir())
        return
    found = oocml.open(oocml.save(frame, path)).load()
    pd.testing.assert_frame_equal(found.convert_dtypes(), frame.convert_dtypes())
    assert found[name].dtype.kind == frame[name].dtype.kind


@pytest.mark.slow
def test_categories_keep_their_order_through_batches_and_a_shuffle(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_HELD_BYTES", 200_000)
    kinds = pd.Categorical(np.where(np.arange(N) < N - 2, "b", "a"), ["unused", "b", "a"])
    frame = pd.DataFrame({"n": np.arange(N), "kind": kinds})
    found = oocml.open(oocml.save(frame, tmp_path / "a.parquet", shuffle=True)).load()
    pd.testing.assert_frame_equal(found.sort_values("n", ignore_index=True), frame)


@pytest.mark.parametrize(
    "data",
    [
        np.ma.array([1, 2], mask=[False, True]),
        pd.DataFrame({"id": [2**60 + 1], "x": [0.5]}),
        pd.Series(COLUMNS["zoned times"][0]),
        pd.Series(COLUMNS["periods"][0]),
        np.array(["a"] * N + [None], object),
    ],
)
def test_what_an_array_would_lose_is_refused(tmp_path, data):
    with pytest.raises(TypeError, match=r"view\.map|would round"):
        oocml.save(data, tmp_path / "a.npy")


READERS = {
    "open": lambda folder: oocml.open(folder / ".." / "d" / "c.parquet")[:1],
    "a folder": oocml.open,
    "polars": lambda folder: pl.scan_parquet(folder / "c.parquet").head(1),
    "polars, a folder": lambda folder: oocml.from_batches(pl.scan_parquet(folder)),
    "duckdb": lambda folder: duckdb.connect().sql(f"FROM '{folder}/*.parquet' LIMIT 1"),
    "dask": lambda folder: dd.read_parquet(folder).assign(m=1),
    "arrow": ds.dataset,
}


@pytest.mark.parametrize("reader", READERS)
def test_a_table_is_not_saved_over_its_source(tmp_path, reader):
    (folder := tmp_path / "d").mkdir()
    for path in (tmp_path / "other.parquet", *(folder / f"{name}.parquet" for name in "abc")):
        pd.DataFrame({"n": [1, 2]}).to_parquet(path)
    with pytest.raises(ValueError, match="being read"):
        oocml.save(READERS[reader](folder), folder / "c.parquet")
    assert len(pd.read_parquet(folder)) == 6
    oocml.save(READERS[reader](folder), tmp_path / "other.parquet")


def test_files_behind_duckdb_views_are_not_replaced(tmp_path):
    read, unused = (oocml.save({"n": np.arange(4)}, tmp_path / f"{n}.parquet") for n in "ab")
    with duckdb.connect() as connection:
        connection.sql(f"CREATE VIEW \"raw rows\" AS FROM read_parquet('{read}')")
        connection.sql('CREATE VIEW Few AS FROM "raw rows" LIMIT 2')
        connection.sql(f"CREATE VIEW fewer AS FROM '{unused}'")
        with pytest.raises(ValueError, match="being read"):
            oocml.save(connection.sql("FROM few"), read)
        oocml.save(connection.sql("FROM few"), unused)
    assert [len(pd.read_parquet(path)) for path in (read, unused)] == [4, 2]


def test_an_array_is_not_saved_over_its_source(tmp_path):
    data = {"X": np.eye(4), "y": np.arange(4), "other": np.ones(4)}
    path, array = oocml.save(data, tmp_path / "d.h5"), oocml.save(data["X"], tmp_path / "X.npy")
    with pytest.raises(ValueError, match="being read"):
        oocml.save(oocml.open(path, X="X", y="y")[:2], path)
    with h5py.File(path, "r+") as file, pytest.raises(ValueError, match="being read"):
        oocml.save(file["X"], path)
    with pytest.raises(ValueError, match="being read"):
        oocml.save(np.load(array, mmap_mode="r")[:2], array)
