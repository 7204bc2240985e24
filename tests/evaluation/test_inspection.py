"""Importances and partial dependence, against scikit-learn in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import inspection
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import oocml
from tests.doubles import Recording, blobs

N = 6000
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "age": np.sort(RANDOM.normal(40, 9, N)),
        "town": RANDOM.choice(list("abc"), N),
        "noise": RANDOM.normal(size=N),
        "id": np.arange(N),
    }
)
Y = (TABLE["age"] + 6 * (TABLE["town"] == "a") + RANDOM.normal(0, 4, N) > 42).to_numpy(int)
COLUMNS = (StandardScaler(), ["age", "noise"]), (OneHotEncoder(), ["town"])
MODEL = make_pipeline(make_column_transformer(*COLUMNS), LogisticRegression()).fit(TABLE, Y)


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [None, False])
def test_importances_on_a_file_sorted_by_the_important_column(shuffle, tmp_path):
    TABLE.assign(y=Y).to_parquet(tmp_path / "a.parquet", row_group_size=500)
    view = oocml.open(tmp_path / "a.parquet", y="y")
    loader = oocml.DataLoader(view, 1, shuffle=shuffle, memory="1MB")
    options = {"scoring": ["roc_auc", "neg_log_loss"], "n_repeats": 4, "random_state": 0}
    ours = oocml.permutation_importance_ooc(MODEL, loader, **options)
    for name, theirs in inspection.permutation_importance(MODEL, TABLE, Y, **options).items():
        assert ours[name].keys() == theirs.keys()
        spread = 3 * np.maximum(ours[name].importances_std, theirs.importances_std) + 1e-9
        assert (np.abs(ours[name].importances_mean - theirs.importances_mean) < spread).all()
    assert (loader.shuffle, loader.batch_size) == (shuffle, 1)


@pytest.mark.slow
def test_importances_take_one_pass_and_one_seed():
    X, y = blobs(N, 12)
    model, source = oocml.Incremental(Ridge()).fit(X, y), Recording(X)
    found = oocml.permutation_importance_ooc(model, oocml.DataLoader((source, y), memory="1MB"))
    assert source.rows_read < 1.1 * N
    again = oocml.permutation_importance_ooc(
        model, oocml.DataLoader((X, y), memory="1MB"), n_jobs=1
    )
    assert_allclose(found.importances, again.importances, atol=1e-12)
    some = oocml.permutation_importance_ooc(model, X, y, max_samples=0.5, sample_weight=np.ones(N))
    assert_allclose(some.importances_mean, found.importances_mean, atol=0.04)
    with pytest.raises(ValueError, match="make_scorer"):
        oocml.permutation_importance_ooc(model, X, y, scoring=lambda model, X, y: 0)


@pytest.mark.parametrize(
    ("features", "options"),
    [
        (["age"], {"kind": "both"}),
        (["noise", "town"], {"categorical_features": ["town"]}),
        ([0], {"sample_weight": 1.0 + Y, "response_method": "decision_function"}),
        (["age"], {"custom_values": {"age": [1.0, 50.0]}}),
    ],
)
def test_partial_dependence_equals_scikit_learns(features, options):
    options = {"grid_resolution": 4, **options}
    ours = oocml.partial_dependence_ooc(MODEL, oocml.DataLoader(TABLE, 999), features, **options)
    theirs = inspection.partial_dependence(MODEL, TABLE, features, **options)
    assert ours.keys() == theirs.keys()
    for own, other in zip(ours.pop("grid_values"), theirs["grid_values"], strict=True):
        assert_array_equal(own, other)
    for key in ours:
        assert_allclose(ours[key], theirs[key])


@pytest.mark.parametrize("model", [LogisticRegression(), Ridge()])
def test_partial_dependence_of_an_array_takes_two_passes(model):
    X, y = blobs(N, 3, classes=3)
    X, source = X.round(), Recording(X.round().astype(int))
    ours = oocml.partial_dependence_ooc(model.fit(X, y), source, [2, 0], grid_resolution=6)
    theirs = inspection.partial_dependence(model, X, [2, 0], grid_resolution=6)
    assert_allclose(ours.average, theirs.average)
    assert source.rows_read < 2.1 * N


@pytest.mark.parametrize("data", [TABLE, (TABLE, Y)], ids=["X", "pair"])
def test_scikit_learns_functions_point_to_these(data):
    with pytest.raises(TypeError, match="permutation_importance_ooc"):
        inspection.permutation_importance(MODEL, oocml.DataLoader(data), Y)
    with pytest.raises(IndexError, match="partial_dependence_ooc"):
        inspection.partial_dependence(
            MODEL, oocml.DataLoader(data), [0] if data is TABLE else ["age"]
        )
