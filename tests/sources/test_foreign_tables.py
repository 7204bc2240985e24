"""The tables of polars, pyarrow, DuckDB, Hugging Face and Dask."""

import pickle
from contextlib import nullcontext

import dask.dataframe as dd
import datasets
import distributed
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from pandas.testing import assert_frame_equal
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler

import oocml
from oocml.sources.tables import parser

N = 90
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "a": RNG.normal(size=N),
        "late_gap": pd.array([*range(N - 1), None], "Int64"),
        "text": [f"a text that is long, number {n}" for n in range(N)],
        "kind": pd.Categorical(np.repeat(["z", "y", "x"], N // 3), ["z", "y", "x"]),
    }
)
EXPECTED = FRAME.astype({"late_gap": float})
NUMBERS = pd.DataFrame({"a": FRAME["a"], "label": (FRAME["a"] + RNG.normal(size=N) > 0) * 1})


def arrow(frame):
    return pa.Table.from_batches(pa.table(frame).replace_schema_metadata().to_batches(20))


HELD = {
    "arrow": arrow,
    "polars": lambda frame: pl.from_arrow(arrow(frame), rechunk=False),
    "hugging face": lambda frame: datasets.Dataset(arrow(frame)),
}
STREAMS = {
    "dataset": lambda frame: ds.dataset(arrow(frame)),
    "reader": lambda frame: arrow(frame).to_reader(),
}
QUERIES = {
    "lazy": lambda frame: pl.from_arrow(arrow(frame)).lazy(),
    "duckdb": lambda frame: duckdb.connect().from_df(frame),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}
TABLES = HELD | STREAMS | QUERIES


@pytest.fixture(autouse=True)
def _many_slices(monkeypatch):
    monkeypatch.setattr(parser, "BATCH_BYTES", 500)


@pytest.mark.parametrize("library", TABLES)
def test_batches_are_frames_with_the_types_of_the_whole_table(library):
    if library == "hugging face" and int(datasets.__version__.split(".")[0]) < 3:
        pytest.skip("this version of datasets takes no categories")
    view = oocml.ObsView(TABLES[library](FRAME))
    expected = EXPECTED
    if library == "hugging face":  # it stores categories as text
        expected = EXPECTED.astype({"kind": EXPECTED["text"].dtype})
    for rows in ([0, 1], [88, 3, 3, 5, 40, 89], []):
        batch = pickle.loads(pickle.dumps(view))[rows].load()
        assert_frame_equal(batch, expected.iloc[rows], check_categorical=False)
        assert tuple(batch.dtypes) == view.spec.dtype
    narrow = view._source.with_columns(["text", "a"])
    assert_frame_equal(narrow.read(np.arange(N)), expected[["a", "text"]])


@pytest.mark.slow
@pytest.mark.parametrize("library", TABLES)
def test_scores_are_those_in_memory(library):
    expected = cross_val_score(GaussianNB(), NUMBERS[["a"]], NUMBERS["label"])
    make = TABLES[library]
    assert oocml.cross_val_score_ooc(GaussianNB(), make(NUMBERS), "label") == pytest.approx(
        expected
    )
    view = oocml.from_batches(make(NUMBERS), y="label")
    assert oocml.cross_val_score_ooc(GaussianNB(), view) == pytest.approx(expected)


@pytest.mark.parametrize(
    "column", [pl.Series, pa.array, lambda y: pa.chunked_array([y[:9], y[9:]])]
)
def test_a_column_is_an_array(column):
    labels = FRAME["kind"].tolist()
    _, y = oocml.ObsView((pl.from_pandas(NUMBERS), column(labels)))[::-2].load()
    assert isinstance(y, np.ndarray)
    assert y.tolist() == labels[::-2]


def test_a_polars_frame_is_not_copied():
    frame = pl.DataFrame({"a": np.arange(1000.0)})
    held = oocml.ObsView(frame)._source.table["a"].chunk(0)
    assert np.shares_memory(held.to_numpy(), frame["a"].to_numpy())


def test_hugging_face_rows_follow_shuffle_select_and_filter():
    data = datasets.Dataset.from_dict({"n": list(range(N)), "other": [0] * N})
    data = data.shuffle(seed=0).filter(lambda row: row["n"] % 3).select([5, 1, 1, 30, 2])
    assert oocml.ObsView(data).load()["n"].tolist() == list(data["n"])
    shuffled = pd.concat(oocml.DataLoader(data, 2, shuffle=True))
    assert sorted(shuffled["n"]) == sorted(data["n"])
    assert oocml.ObsView(data.with_format(columns=["n"])).columns == ["n"]


def test_a_hugging_face_transform_is_applied():
    data = datasets.Dataset.from_dict({"n": [1, 2]})
    data = data.with_transform(lambda batch: {"n": [-n for n in batch["n"]]})
    assert oocml.ObsView(data).load()["n"].tolist() == [-1, -2]


def test_batches_of_polars_share_their_categories():
    parts = [pl.DataFrame({"kind": pl.Series([v], dtype=pl.Enum([v]))}) for v in "ba"]
    view = oocml.from_batches((part, pl.Series([n])) for n, part in enumerate(parts))
    X, y = view[1:].load()
    assert (X["kind"].cat.categories.tolist(), X["kind"].tolist()) == (["b", "a"], ["a"])
    assert y.tolist() == [1]


def test_a_column_that_is_not_always_categories_is_text():
    parts = [pa.table({"kind": pa.array(["b"]).dictionary_encode()}), pa.table({"kind": ["a"]})]
    assert oocml.from_batches(parts).load()["kind"].tolist() == ["b", "a"]


def test_a_stream_is_read_once_in_a_call_and_refused_after():
    stream = arrow(NUMBERS).to_reader()
    scaler = oocml.Incremental(StandardScaler())
    expected = StandardScaler().fit_transform(NUMBERS)
    np.testing.assert_allclose(scaler.fit_transform(stream).load(), expected)
    with pytest.raises(ValueError, match="read before"):
        scaler.fit(stream)
    model = oocml.Incremental(GaussianNB()).fit(NUMBERS[["a"]], NUMBERS["label"])
    assert len(model.predict(arrow(NUMBERS[["a"]]).to_reader())) == N
    assert model.score(arrow(NUMBERS[["a"]]).to_reader(), NUMBERS["label"]) > 0.5


@pytest.mark.parametrize("library", QUERIES)
def test_a_query_is_not_matched_by_position(library):
    query, y = QUERIES[library](NUMBERS[["a"]]), NUMBERS["label"]
    model = oocml.Incremental(GaussianNB()).fit(oocml.from_batches(query), y)
    for call in (
        lambda: oocml.ObsView((query, y)),
        lambda: model.score(query, y),
        lambda: oocml.cross_val_score_ooc(GaussianNB(), query, y),
        lambda: oocml.cross_val_score_ooc(GaussianNB(), oocml.DataLoader(query), y),
        lambda: oocml.cross_val_score_ooc(GaussianNB(), NUMBERS, query),
    ):
        with pytest.raises(ValueError, match="any order"):
            call()


def test_a_loader_stages_in_its_own_scratch(tmp_path):
    loader = oocml.DataLoader(pl.from_pandas(NUMBERS).lazy(), scratch=tmp_path)
    assert list(tmp_path.rglob("X"))
    assert loader.n_obs == N


@pytest.mark.parametrize("library", QUERIES)
def test_predictions_for_a_query_need_a_column_to_be_matched_by(library):
    query = QUERIES[library](NUMBERS)
    model = oocml.Incremental(GaussianNB()).fit(NUMBERS, "label")
    if library == "lazy":  # a plan that keeps the order of its rows needs none
        assert model.predict(query.filter(pl.col("a").is_not_null())).shape == (len(NUMBERS),)
        query = query.group_by("a").agg(pl.col("label").max())
    for call in (
        lambda: model.predict(query),
        lambda: model.predict_proba(oocml.DataLoader(query), keep=[]),
        lambda: oocml.cross_val_predict_ooc(GaussianNB(), query, "label"),
    ):
        with pytest.raises(ValueError, match="any order.*keep=.*from_batches"):
            call()
    found, view = model.predict(query, keep="a"), oocml.from_batches(query)
    assert found["prediction"].tolist() == model.estimator_.predict(found[["a"]]).tolist()
    assert model.predict(view).tolist() == model.estimator_.predict(view.load()[["a"]]).tolist()


def test_a_staged_table_keeps_the_columns_that_have_a_role():
    view = oocml.from_batches(pl.from_pandas(NUMBERS.assign(id=1)).lazy(), X=["a"], y="label")
    model = oocml.Incremental(GaussianNB()).fit(view)
    assert model.predict(view, keep="label")["label"].tolist() == NUMBERS["label"].tolist()
    with pytest.raises(ValueError, match="Keep it in X"):
        model.predict(view, keep="id")


def _with_random_key(part):
    return part.assign(key=RNG.integers(1000, size=len(part)))


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_dask_graph_runs_once(on_cluster):
    frame = dd.from_pandas(pd.DataFrame({"n": np.arange(800)}), npartitions=4)
    frame = frame.map_partitions(_with_random_key, meta={"n": int, "key": int})
    address = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    options = {"processes": False, "n_workers": 1, "protocol": "tcp://", **address}
    with distributed.Client(**options) if on_cluster else nullcontext():
        found = oocml.ObsView(frame.shuffle("key")).load()
    assert sorted(found["n"]) == list(range(800))
