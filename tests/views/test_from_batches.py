import copy
import gc
import io
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import oocml
from tests.sources.test_text_files import plain


def test_pandas_chunks_get_the_types_of_all_of_them():
    text = "a,b,c\n" + "1,,0\n" * 4 + "2.5,x,1\n"
    X, y = oocml.from_batches(pd.read_csv(io.StringIO(text), chunksize=2), y="c")[3:].load()
    assert (plain(X), y.tolist()) == ({"a": [1, 2.5], "b": [None, "x"]}, [0, 1])


def test_a_cursor():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table t (n, word, label)")
        rows = [(n, None if n < 200 else f"w{n}", n % 2) for n in range(300)]
        database.executemany("insert into t values (?, ?, ?)", rows)
        view = oocml.from_batches(database.execute("select * from t"), y="label")
        assert len(oocml.from_batches(database.execute("select * from t where n < 0"))) == 0
    assert plain(view[[299, 0]].load().X) == {"n": [299, 0], "word": ["w299", None]}


def test_any_fields():
    images = np.arange(60, dtype="u1").reshape(10, 2, 3)
    matrix = sparse.random_array((10, 50), density=0.05, format="csr", dtype="f4", rng=0)
    tokens = [[n] * (n % 3) for n in range(10)]
    view = oocml.from_batches(
        {
            "X": (images[a:b], matrix[a:b]),
            "tokens": tokens[a:b],
            "table": pa.table({"n": pa.array(range(a, b), pa.int64())}),
            "y": [str(n) for n in range(a, b)],
        }
        for a, b in ((0, 0), (0, 1), (1, 7), (7, 10))
    )
    batch = view[::-1].load()
    np.testing.assert_array_equal(batch["X"][0], images[::-1], strict=True)
    np.testing.assert_array_equal(batch["X"][1].toarray(), matrix.toarray()[::-1], strict=True)
    assert [list(each) for each in batch["tokens"]] == tokens[::-1]
    assert batch["y"].tolist() == batch["table"]["n"].astype(str).tolist() == list("9876543210")


@pytest.mark.slow
def test_the_rows_last_as_long_as_a_view_of_them(tmp_path):
    view = oocml.from_batches([np.arange(5), np.arange(5, 9)], scratch=tmp_path)
    (batch,) = oocml.DataLoader(view, worker_kind="process")
    sent, twin = pickle.dumps(view), copy.deepcopy(view[2:])
    del view
    gc.collect()
    assert (batch.tolist(), twin[0]) == (list(range(9)), 2)
    del twin
    assert [path.name for path in tmp_path.glob("*/*")] == ["lock"]
    with pytest.raises(FileNotFoundError, match=r"oocml\.save"):
        pickle.loads(sent).load()


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "at least one batch"),
        (np.ones((3, 2)), "use ObsView"),
        ([np.ones((2, 2)), np.ones((2, 3))], "alike, but number 1"),
        ([(np.ones(2), np.ones(3))], "one length"),
        ([(np.ones(2), 1)], "got a value of type int"),
        ([pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]})], "same columns"),
        ([pd.DataFrame({"a": [1]}), pd.DataFrame({"a": ["x"]})], "one type.*'a'"),
    ],
)
def test_batches_that_do_not_join(tmp_path, batches, message):
    with pytest.raises((ValueError, TypeError), match=message):
        oocml.from_batches(batches, scratch=tmp_path)
    assert not list(tmp_path.glob("*/*/*"))


def test_a_mere_iterable_is_pointed_here():
    with pytest.raises(TypeError, match="from_batches"):
        oocml.ObsView(iter([1]))
