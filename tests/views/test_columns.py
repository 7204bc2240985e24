"""Choosing a table's columns."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import oocml
from oocml.sources.tables import table as tables

N = 120
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "a": RNG.normal(size=N).round(3),
        "note": [f"note {n}" for n in range(N)],
        "b": np.arange(N) % 7,
        "user": np.arange(N) // 4,
    }
).assign(label=lambda frame: np.where(frame["a"] + RNG.normal(size=N) > 0, "yes", "no"))


def parquet(folder, **roles):
    FRAME.to_parquet(folder / "a.parquet", row_group_size=50)
    return oocml.open(folder / "a.parquet", **roles)


def csv(folder, **roles):
    FRAME.to_csv(folder / "a.csv", index=False)
    return oocml.open(folder / "a.csv", **roles)


def staged(folder, **roles):
    return oocml.from_batches([FRAME[:70], FRAME[70:]], **roles)


def in_memory(folder, y=None):
    return oocml.ObsView(FRAME if y is None else (FRAME.drop(columns=y), FRAME[y]))


def joined(folder, **roles):
    view = parquet(folder, **roles)
    return oocml.concat([view[:30], view[30:]])


TABLES = [parquet, csv, staged, in_memory, joined]


@pytest.mark.parametrize("make", TABLES)
def test_a_source_with_fewer_columns_has_the_same_rows_and_chunks(make, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_BYTES", 500)
    whole = make(tmp_path, y="label")[::-1]["X"]._source
    narrow, rows = whole.with_columns(["b", "a"]), np.arange(N)
    assert_frame_equal(narrow.read(rows), FRAME[["a", "b"]][::-1])
    assert narrow.layout.row_bytes < whole.layout.row_bytes
    assert narrow.place_of(rows).tolist() == whole.place_of(rows).tolist()


def test_only_the_chosen_columns_of_a_file_are_staged(tmp_path):
    narrow = parquet(tmp_path)._source.with_columns(["a", "b"])
    assert narrow.store.copy_bytes == N * 16


def test_chosen_columns_of_a_frame_are_not_copied():
    narrow = oocml.ObsView(FRAME)._source.with_columns(["a", "user"])
    assert np.shares_memory(narrow.data["user"].to_numpy(), FRAME["user"].to_numpy())


def test_views_that_cannot_all_drop_columns_keep_them(tmp_path):
    stored = parquet(tmp_path)
    view = oocml.concat([stored, stored.map(lambda frame: frame)])
    assert view._source.with_columns(["a"]).spec == view.spec


def test_head_and_columns(tmp_path):
    view = parquet(tmp_path, y="label")
    assert view.columns == ["a", "note", "b", "user"]
    assert_frame_equal(view.head().X, FRAME[view.columns].head())
    assert len(view.head(1000).y) == N
    assert not hasattr(oocml.ObsView(np.zeros((3, 2))), "columns")


@pytest.mark.parametrize("make", [parquet, csv])
def test_dropped_columns_leave_x(make, tmp_path):
    assert make(tmp_path, y="label", drop=["note", "user"]).columns == ["a", "b"]
    assert make(tmp_path, drop="note").load().columns.tolist() == ["a", "b", "user", "label"]
    assert make(tmp_path, drop=[]).columns == list(FRAME)
    with pytest.raises(KeyError, match="no column 'notes' for drop"):
        make(tmp_path, drop="notes")
    with pytest.raises(ValueError, match="leave drop out"):
        make(tmp_path, X=["a"], drop="note")


def numbers():
    """It would fail on the labels, and score otherwise with the users."""
    return make_pipeline(
        make_column_transformer(("drop", ["note"]), remainder="passthrough"), GaussianNB()
    )


def mapped(folder):
    return parquet(folder).map(lambda frame: frame.copy())


@pytest.mark.slow
@pytest.mark.parametrize("make", [*TABLES, mapped])
def test_roles_by_name_leave_x(make, tmp_path):
    X, cv = FRAME[["a", "b"]], GroupKFold(3)
    expected = cross_val_predict(GaussianNB(), X, FRAME["label"], groups=FRAME["user"], cv=cv)
    found = oocml.cross_val_predict_ooc(numbers(), make(tmp_path), "label", groups="user", cv=cv)
    assert found.tolist() == expected.tolist()
    if make is not mapped:
        loader = oocml.DataLoader(make(tmp_path, y="label"))
        found = oocml.cross_val_predict_ooc(numbers(), loader, groups="user", cv=cv)
        assert found.tolist() == expected.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("make", [parquet, csv, lambda _: FRAME])
@pytest.mark.parametrize("is_search", [False, True])
def test_a_model_fitted_by_names_leaves_them_out_of_new_tables(make, is_search, tmp_path):
    X, y, table = FRAME[["a", "b"]], FRAME["label"], make(tmp_path)
    plain = GaussianNB().fit(X, y)
    model = oocml.GridSearchCV(numbers(), {}, cv=2) if is_search else oocml.Incremental(numbers())
    model.fit(table, "label", groups="user")
    for new in (table, FRAME.drop(columns=["label", "user"])):
        assert model.predict(new).tolist() == plain.predict(X).tolist()
    for labels in ("label", None, y):
        assert model.score(table, labels) == pytest.approx(plain.score(X, y))


def test_a_name_needs_a_table_with_that_column():
    with pytest.raises(KeyError, match="no column 'target' for y"):
        oocml.cross_val_score_ooc(GaussianNB(), FRAME, "target")
    with pytest.raises(TypeError, match="X must be a table"):
        oocml.cross_val_score_ooc(GaussianNB(), np.zeros((9, 2)), "label")


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_categories_of_a_text_file_reach_xgboost(suffix, tmp_path):
    def write(frame, name):
        path = tmp_path / f"{name}.{suffix}"
        if suffix == "csv":
            frame.to_csv(path, index=False)
        else:
            frame.to_json(path, orient="records", lines=True)
        return path

    frame = pd.DataFrame(
        {"city": np.array(["Pune", "Oslo", "Lima"])[FRAME["b"] % 3], "a": FRAME["a"]}
    )
    frame["y"] = (frame["city"] == "Oslo") + frame["a"] / 10
    view = oocml.open(write(frame, "train"), y="y", dtype={"city": "category"})
    X = frame[["city", "a"]].astype({"city": "category"})
    assert_frame_equal(view.head(1).X, X.head(1))
    booster = XGBRegressor(n_estimators=3, enable_categorical=True, n_jobs=1)
    model = oocml.Incremental(booster).fit(view)
    expected, is_oslo = booster.fit(X, frame["y"]).predict(X), frame["city"] == "Oslo"
    found = model.predict(oocml.open(write(frame[is_oslo], "new"), y="y"))
    np.testing.assert_allclose(found, expected[is_oslo], rtol=1e-5)


@pytest.mark.numba
def test_a_wide_table_is_scaled_as_in_memory(tmp_path):
    values = np.random.default_rng(0).normal(size=(40, 1100))
    values[3, 700] = np.nan
    frame = pd.DataFrame(values).add_prefix("x")
    frame.to_parquet(tmp_path / "wide.parquet")
    view = oocml.open(tmp_path / "wide.parquet", cache=tmp_path / "cache")
    scaler = oocml.Incremental(StandardScaler(), accelerate=True).fit(view).estimator_
    assert_frame_equal(view.load(), frame)
    np.testing.assert_allclose(scaler.transform(frame), StandardScaler().fit_transform(frame))
    assert scaler.feature_names_in_.tolist() == list(frame)
