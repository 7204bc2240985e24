"""What `out=` may replace, and what it and `keep=` write."""

import os
import pickle

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import oocml

N = 30
TABLE = pd.DataFrame({"x": np.random.default_rng(0).normal(size=N), "y": np.arange(N) % 2})
SUFFIXES = [".csv", ".parquet", ".h5", ".npy"]


class Unfittable(GaussianNB):
    def fit(self, X, y):
        raise AssertionError("The refusal must come before the fit.")

    partial_fit = fit


def on_x(model):
    return make_pipeline(make_column_transformer(("passthrough", ["x"])), model)


@pytest.fixture(scope="module")
def model():
    return oocml.Incremental(on_x(GaussianNB())).fit(TABLE, "y")


def test_out_never_replaces_the_input_however_it_is_named(tmp_path, model):
    (folder := tmp_path / "d").mkdir()
    (tmp_path / "link").symlink_to(folder)
    table = TABLE.assign(prediction=0)  # so that its columns do not tell
    table.to_parquet(path := folder / "t.parquet")
    for data in (
        oocml.open(folder / ".." / "d" / "t.parquet"),
        oocml.open(tmp_path / "link"),
        pl.scan_parquet(path),
    ):
        with pytest.raises(ValueError, match="which is being read"):
            model.predict(data, keep="x", out=path)
    pd.testing.assert_frame_equal(pd.read_parquet(path), table)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_out_replaces_predictions_alone(tmp_path, model, suffix):
    path = tmp_path / f"t{suffix}"
    if suffix == ".csv":
        TABLE.to_csv(path)
    else:
        oocml.save(TABLE.to_records(index=False) if suffix == ".npy" else TABLE, path)
    for content in (path.read_bytes(), b"not what its suffix says"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="only a file of predictions"):
            oocml.cross_val_predict_ooc(Unfittable(), TABLE, "y", out=path)
        assert path.read_bytes() == content
    path.write_bytes(b"")
    keep = None if suffix == ".npy" else "x"
    oocml.cross_val_predict_ooc(GaussianNB(), TABLE, "y", keep=keep, out=path)
    first = path.read_bytes()
    model.predict_proba(TABLE, keep=keep, out=path)
    assert model.predict(TABLE, out=path).read_bytes() != first


@pytest.mark.parametrize("save", [np.save, lambda path, array: oocml.save(array, path)])
def test_labels_in_a_npy_file_are_not_taken_for_predictions(tmp_path, model, save):
    save(path := tmp_path / "y.npy", TABLE["y"].to_numpy())
    with pytest.raises(ValueError, match="y.npy holds some other array"):
        model.predict(TABLE, out=path)
    assert_array_equal(np.load(path), TABLE["y"])


def test_other_datasets_beside_predictions_are_not_replaced(tmp_path, model):
    with h5py.File(path := model.predict(TABLE, out=tmp_path / "p.h5"), "a") as file:
        file["images"] = np.ones((N, 2))
    with pytest.raises(ValueError, match="holds 'prediction', 'images'"):
        model.predict(TABLE, out=path)


def test_a_model_remembers_its_training_files(tmp_path):
    X = TABLE[["x"]].to_numpy()
    # Both files hold predictions, which `out` would otherwise replace.
    first = oocml.Incremental(GaussianNB()).fit(X, TABLE["y"])
    paths = first.predict_proba(X, out=tmp_path / "X.npy"), first.predict(X, out=tmp_path / "y.npy")
    before = [path.read_bytes() for path in paths]
    fitted = oocml.Incremental(GaussianNB()).fit(*map(oocml.open, paths))
    for path in paths:
        with pytest.raises(ValueError, match="fitted on"):
            pickle.loads(pickle.dumps(fitted)).predict(np.c_[X, X], out=path)
    assert [path.read_bytes() for path in paths] == before


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_file_keeps_its_mode_and_a_checkpoint_is_private(tmp_path, model):
    (usual := tmp_path / "usual").touch()
    path = model.predict(TABLE, out=tmp_path / "p.parquet")
    assert path.stat().st_mode == usual.stat().st_mode
    for mode in (0o600, 0o664):
        path.chmod(mode)
        assert model.predict(TABLE, out=path).stat().st_mode & 0o777 == mode
    (saved := tmp_path / "s.h5").touch(0o600)
    assert oocml.save(TABLE, saved).stat().st_mode & 0o777 == 0o600
    oocml.Incremental(GaussianNB(), checkpoint=tmp_path / "run").fit(TABLE, "y")
    assert [(tmp_path / name).stat().st_mode & 0o077 for name in ("run", "run/state")] == [0, 0]


WRITTEN = {
    "id": ["1.10", "12E3", "+4915"] * 10,
    "day": ["31.03.2024", "01.03.2024", "02.03.2024"] * 10,
    "flag": ["TRUE", "false", "True"] * 10,
    "code": ["12", "NA", "7"] * 10,
}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [None, ".csv", ".parquet"])
@pytest.mark.parametrize("dropped", [True, False])
def test_kept_cells_of_a_csv_stay_as_they_were_written(tmp_path, model, suffix, dropped):
    TABLE.assign(**WRITTEN, n=range(N)).to_csv(path := tmp_path / "new.csv", index=False)
    view = oocml.open(path, drop=list(WRITTEN) if dropped else None)
    view = oocml.concat([view, view])[::-1].map(lambda batch: batch.assign(n=-batch["n"]))
    found = model.predict(view, keep=[*WRITTEN, "n", "x"], out=suffix and tmp_path / f"p{suffix}")
    if suffix == ".csv":
        found = pd.read_csv(found, dtype=dict.fromkeys(WRITTEN, str), keep_default_na=False)
    elif suffix:
        found = pd.read_parquet(found)
    assert found[list(WRITTEN)][::-1].to_dict("list") == {k: v * 2 for k, v in WRITTEN.items()}
    assert found["n"][:N].tolist() == list(range(1 - N, 1))
    assert_allclose(found["x"][:N], TABLE["x"][::-1])


def test_a_kept_y_and_a_given_dtype_stay_numbers(tmp_path):
    table = TABLE.assign(y=np.where(TABLE["y"], "+1", "-1"), price="1.50")
    table.to_csv(path := tmp_path / "t.csv", index=False)
    for data in [
        (oocml.open(path, dtype={"price": float}), "y"),
        (oocml.open(path, y="y", dtype={"price": float}),),
    ]:
        found = oocml.cross_val_predict_ooc(on_x(GaussianNB()), *data, keep=["y", "price"])
        assert found[["y", "price"]][:2].to_dict("list") == {"y": [-1, 1], "price": [1.5, 1.5]}


def test_text_that_is_a_number_is_written_as_it_is(tmp_path):
    table = TABLE.assign(y=np.where(TABLE["y"], "+1", "-1"), id=["-2.5e3", "-", "a-b"] * 10)
    for escape in (None, True):
        options = {"out": tmp_path / "p.csv", "keep": "id", "escape_formulas": escape}
        path = oocml.cross_val_predict_ooc(on_x(GaussianNB()), table, "y", **options)
        found = pd.read_csv(path, dtype=str)
        assert found["id"].tolist() == table["id"].tolist()
        assert set(found["prediction"]) == {"+1", "-1"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", ["a", "-Nx3kQ"]),
        ("id", pd.Categorical(["a", "@a"])),
        ("id", ["a", "-1+1"]),
        ("=id", ["a", "b"]),
        ("y", ["a", "=1+1"]),
    ],
)
def test_a_formula_is_refused_until_it_is_said_what_to_do(tmp_path, name, values):
    table = TABLE.assign(**{name: pd.Series(values).iloc[TABLE["y"]].array})
    table["x"] += 100 * TABLE["y"]
    options = {"out": tmp_path / "p.csv", "keep": None if name == "y" else name}
    with pytest.raises(ValueError, match="escape_formulas=True"):
        oocml.cross_val_predict_ooc(on_x(Unfittable()), table, "y", **options)
    fitted = oocml.Incremental(on_x(GaussianNB())).fit(table, "y")
    with pytest.raises(ValueError, match="escape_formulas=False"):
        fitted.predict(table, **options)
    assert not list(tmp_path.iterdir())
    texts = ["prediction" if name == "y" else name, *values]
    for escape in (False, True):
        path = fitted.predict(table, **options, escape_formulas=escape)
        expected = [f"'{text}" if escape and text[0] in "=-@" else text for text in texts]
        assert pd.read_csv(path, header=None)[0][:3].tolist() == expected


def test_a_kept_column_that_the_file_cannot_hold_is_refused_before_the_fit(tmp_path):
    table = TABLE.assign(at=pd.date_range("2024", periods=N, tz="Asia/Tokyo"))
    with pytest.raises(TypeError, match="times with a zone.*'at'"):
        oocml.cross_val_predict_ooc(
            on_x(Unfittable()), table, "y", keep="at", out=tmp_path / "p.h5"
        )


@pytest.mark.filterwarnings("ignore:.*(cannot learn a class|Number of classes|divide by zero)")
@pytest.mark.parametrize("method", ["predict_proba", "predict_log_proba"])
def test_each_output_gets_a_column_for_a_class_that_a_fold_lacks(tmp_path, method):
    X, y = TABLE[["x"]].to_numpy(), np.c_[TABLE["y"], np.arange(N) // 10 + 5]
    forest, options = RandomForestClassifier(3, random_state=0), {"cv": KFold(3), "method": method}
    expected = cross_val_predict(forest, X, y, **options)
    found = oocml.cross_val_predict_ooc(forest, X, y, **options)
    path = oocml.cross_val_predict_ooc(forest, X, y, out=tmp_path / "p.csv", **options)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs)
    names = ["0_0", "0_1", "1_5", "1_6", "1_7"]
    assert list(pd.read_csv(path)) == [*(f"prediction_{name}" for name in names), "fold"]


def test_a_table_that_ends_in_a_prediction_date_is_not_replaced(tmp_path):
    (path := tmp_path / "events.csv").write_text(text := "id,prediction_date\n1,2024-01-01\n")
    model = oocml.Incremental(Ridge()).fit(np.eye(3), np.arange(3.0))
    with pytest.raises(ValueError, match="prediction_date"):
        model.predict(np.eye(3), out=path)
    assert path.read_text() == text
