"""Any column of a table can be reached by its name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_score

import oocml

TABLE = pd.DataFrame(
    {
        "age": np.arange(30.0) % 7,
        "label": np.arange(30) % 2,
        "user": np.arange(30) // 5,
        "country": ["no", "in", "pe"] * 10,
    }
)


@pytest.fixture(params=["parquet", pytest.param("csv", marks=pytest.mark.slow)])
def path(request, tmp_path):
    getattr(TABLE, f"to_{request.param}")(path := tmp_path / f"t.{request.param}", index=False)
    return path


def test_a_feature_a_role_and_a_dropped_column(path):
    view = oocml.open(path, y="label", groups="user", drop="country")
    view = oocml.concat([view[20:], view[[3, 1]]]).map(lambda X: -X, on="X")
    wanted = TABLE.iloc[[*range(20, 30), 3, 1]]
    assert_array_equal(view["age"].load(), -wanted["age"])
    for name in ("label", "user", "country"):
        assert np.asarray(view[name]).tolist() == wanted[name].tolist()
    kept = view.filter(lambda country: country == "in", on="country")
    assert_array_equal(kept["y"].load(), wanted["label"][wanted["country"] == "in"])
    with pytest.raises(KeyError, match="no field 'ages'.*'X'.*'age'.*'country'"):
        view["ages"]


def test_a_column_of_a_frame_among_fields():
    view = oocml.ObsView((TABLE, np.arange(30)))
    assert view.filter(lambda user: user == 2, on="user")["y"].load().tolist() == [*range(10, 15)]


@pytest.mark.slow
def test_a_role_may_name_a_column_outside_X(path):
    view = oocml.open(path, X=["age"])
    ours = oocml.cross_val_score_ooc(Ridge(), view, y="label", groups="user", cv=2)
    options = {"groups": TABLE["user"], "cv": GroupKFold(2)}
    assert_allclose(ours, cross_val_score(Ridge(), TABLE[["age"]], TABLE["label"], **options))


@pytest.mark.slow
def test_a_label_that_a_map_has_hidden_in_X_is_refused(path):
    view = oocml.open(path, drop="country").map(lambda X: X.to_numpy(float))
    with pytest.raises(ValueError, match="'label' goes into a map of X"):
        oocml.cross_val_score_ooc(Ridge(), view, y="label")
