"""Categories from `dtype`, and from steps that give each batch its own."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn import model_selection
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from xgboost import XGBClassifier

import oocml

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "town": np.repeat(list("fedcba"), 200),  # sorted, so that no batch has them all
        "shop": RNG.integers(3, size=1200) * 10,
        "note": RNG.choice(["p", "q"], 1200),
        "x": RNG.normal(size=1200),
    }
)
TABLE["y"] = (TABLE["town"].isin(list("ace")) + TABLE["x"] > 0.5).astype(int)
DTYPE = {"town": "category", "shop": "category"}
CV = model_selection.StratifiedKFold(2, shuffle=True, random_state=0)


def opened(kind, table, folder, **options):
    if kind == "batches":
        return oocml.from_batches((table[n : n + 99] for n in range(0, 1200, 99)), **options)
    if kind == "Arrow table":
        return oocml.from_batches(pa.table(table), **options)
    for number, part in enumerate([table[:500], table[500:].reset_index(drop=True)]):
        path = folder / f"{number}.{kind}"
        if kind == "h5":
            with h5py.File(path, "w") as file:
                file["rows"] = part.to_records(False, {"town": "S1", "note": "S1"})
        else:
            getattr(part, f"to_{kind}")(path)
    return oocml.open(folder, **options)


@pytest.mark.parametrize("kind", ["parquet", "feather", "h5", "batches", "Arrow table"])
def test_any_table_takes_dtype(kind, tmp_path):
    table = TABLE if kind == "h5" else TABLE.assign(town=TABLE["town"].mask(TABLE["x"] > 2))
    view = opened(kind, table, tmp_path, y="y", dtype=DTYPE)
    found = pickle.loads(pickle.dumps(view))[[1100, 3]].load().X
    assert list(found["town"].cat.categories) == list("abcdef")
    assert list(found["shop"].cat.categories) == [0, 10, 20]
    assert found["note"].dtype != "category"
    whole = view.load().X.reset_index(drop=True)
    assert_frame_equal(whole, table.drop(columns="y"), check_dtype=False, check_categorical=False)


@pytest.mark.slow
def test_what_dtype_refuses(tmp_path):
    with pytest.raises(ValueError, match="can only make categories"):
        opened("parquet", TABLE, tmp_path, dtype={"x": "float32"})
    with pytest.raises(KeyError, match="no column 'towns'"):
        oocml.open(tmp_path, dtype={"towns": "category"}).head()
    with pytest.raises(TypeError, match="X must be a table"):
        oocml.open(tmp_path, X="town", dtype="category").head()
    with pytest.raises(ValueError, match="at most 100,000 categories"):
        oocml.from_batches([pd.DataFrame({"id": range(100_001)})], dtype="category").head()


@pytest.mark.slow
def test_a_booster_takes_the_categories_of_a_parquet_file(tmp_path):
    view = opened("parquet", TABLE, tmp_path, y="y", drop="note", dtype=DTYPE)
    model, X = LGBMClassifier(n_estimators=3, verbose=-1), TABLE[["town", "shop", "x"]]
    options = {"cv": CV, "scoring": "neg_log_loss"}
    assert_allclose(
        oocml.cross_val_score_ooc(model, oocml.DataLoader(view, memory="50kB"), **options),
        model_selection.cross_val_score(model, X.astype(DTYPE), TABLE["y"], **options),
    )


@pytest.mark.slow
def test_new_rows_get_the_categories_of_training_without_dtype(tmp_path):
    view = opened("parquet", TABLE, tmp_path, X=["town", "x"], y="y", dtype={"town": "category"})
    fitted = oocml.Incremental(LGBMClassifier(n_estimators=3, verbose=-1)).fit(view)
    new = pd.DataFrame({"town": ["e", "new", "b"], "x": 0.0})
    new.to_parquet(path := tmp_path / "new.parquet")
    expected = fitted.estimator_.predict_proba(new.astype({"town": "category"}))
    assert_allclose(fitted.predict_proba(oocml.open(path)), expected)


@pytest.mark.slow
@pytest.mark.parametrize("shops", [[20, 10, 20], [20, None, 10], [20, 5, None]])
def test_new_integers_get_the_categories_of_training_too(shops, tmp_path):
    table = TABLE.assign(y=TABLE["shop"] == 10)
    view = opened("parquet", table, tmp_path, X=["shop", "x"], y="y", dtype={"shop": "category"})
    fitted = oocml.Incremental(LGBMClassifier(n_estimators=30, verbose=-1)).fit(view)
    new = pd.DataFrame({"shop": shops, "x": 0.0})
    new.to_parquet(path := tmp_path / "new.parquet")
    expected = fitted.estimator_.predict_proba(new.astype({"shop": "category"}))
    assert_allclose(fitted.predict_proba(oocml.open(path)), expected)
    assert_allclose(fitted.predict_proba(new), expected)


def as_categories(X):
    return X.astype(DTYPE | {"note": "category"})


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        HistGradientBoostingClassifier(max_iter=3),
        LGBMClassifier(n_estimators=3, verbose=-1),
        XGBClassifier(n_estimators=3, enable_categorical=True),
        XGBClassifier(n_estimators=3, enable_categorical=True, tree_method="approx"),
    ],
    ids=["histogram", "LightGBM", "XGBoost", "in memory"],
)
def test_each_batch_may_have_categories_of_its_own(model):
    model = make_pipeline(FunctionTransformer(as_categories), model)
    X, y, options = TABLE.drop(columns="y"), TABLE["y"], {"cv": CV, "scoring": "neg_log_loss"}
    assert_allclose(
        oocml.cross_val_score_ooc(model, oocml.DataLoader((X, y), 150), **options),
        model_selection.cross_val_score(model, X, y, **options),
        rtol=1e-6,
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", [RidgeClassifier(), RandomForestClassifier(2)])
def test_the_codes_of_such_categories_are_refused(model):
    codes = FunctionTransformer(lambda X: X[["town"]].apply(lambda column: column.cat.codes))
    model = make_pipeline(FunctionTransformer(as_categories), codes, model)
    loader = oocml.DataLoader((TABLE.drop(columns="y"), TABLE["y"]), 150)
    with pytest.raises(ValueError, match="depends on the other rows"):
        oocml.cross_val_score_ooc(model, loader, cv=CV)


@pytest.mark.slow
def test_skrubs_tabular_pipeline(tmp_path):
    model = pytest.importorskip("skrub").tabular_pipeline("classifier")
    model[-1].set_params(max_iter=3)
    loader = oocml.DataLoader(opened("parquet", TABLE, tmp_path, y="y"), 250)
    options = {"cv": CV, "scoring": "neg_log_loss"}
    assert_allclose(
        oocml.cross_val_score_ooc(model, loader, **options),
        model_selection.cross_val_score(model, TABLE.drop(columns="y"), TABLE["y"], **options),
    )
