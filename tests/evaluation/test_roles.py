"""Roles that are not given as a value for each row."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml

X = np.random.default_rng(0).normal(size=(60, 3))
Y = X.sum(axis=1)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Ridge(), "sample_weight"),
        (KernelRidge(), "sample_weight"),
        (make_pipeline(StandardScaler(), Ridge()), "ridge__sample_weight"),
    ],
)
def test_one_weight_for_all_rows(model, name):
    ours = oocml.cross_val_score_ooc(model, X, Y, params={name: 0.05})
    assert_allclose(ours, cross_val_score(model, X, Y, params={name: 0.05}))


@pytest.mark.parametrize("y", [{"a": Y, "b": Y}, dict(enumerate(Y))])
def test_a_dict_as_y_is_refused(y):
    with pytest.raises(TypeError, match="y needs a value for each row.*got a dict"):
        oocml.cross_val_score_ooc(Ridge(), X, y)


def test_fields_within_y_are_refused():
    with pytest.raises(TypeError, match="y needs .* but it has fields"):
        oocml.Incremental(Ridge()).fit({"X": X, "y": {"a": Y, "b": Y}})


@pytest.mark.parametrize("container", ["pandas", "polars", "parquet"])
def test_a_named_column_of_lists_is_a_matrix_of_targets(container, tmp_path):
    targets = np.c_[Y, X[:, 0] ** 2]
    table = pd.DataFrame(X).add_prefix("x").assign(targets=targets.tolist())
    table.to_parquet(path := tmp_path / "t.parquet")
    data = {"pandas": table, "polars": pl.read_parquet(path), "parquet": oocml.open(path)}[
        container
    ]
    found = oocml.cross_val_score_ooc(Ridge(), data, y="targets")
    assert_allclose(found, cross_val_score(Ridge(), X, targets))
    score = oocml.Incremental(Ridge()).fit(data, "targets").score(data)
    assert_allclose(score, Ridge().fit(X, targets).score(X, targets))
