"""Steps whose output is a polars table, against scikit-learn in memory."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import oocml
from oocml.sklearn_private.versions import IS_1_8

pytestmark = pytest.mark.skipif(
    IS_1_8 and not hasattr(pl.DataFrame, "__dataframe__"),
    reason="scikit-learn 1.8 does not know the tables of polars 2, even in memory",
)

RNG = np.random.default_rng(0)
NUMBERS = pd.DataFrame(RNG.normal(size=(300, 3)), columns=list("abc"))
MIXED = NUMBERS.assign(a=NUMBERS["a"].mask(NUMBERS["c"] > 1), city=RNG.choice(list("uvw"), 300))
Y = NUMBERS["a"] * NUMBERS["b"] + NUMBERS["c"] + (MIXED["city"] == "u")
PRODUCT = FunctionTransformer(lambda X: X.with_columns(ab=pl.col("a") * pl.col("b")))


class Shift(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.least_ = X.get_column("a").min()
        return self

    def transform(self, X):
        return X.select(pl.all() - self.least_)


def polars(transformer):
    return transformer.set_output(transform="polars")


def columns(*transformers):
    options = {"remainder": "passthrough", "verbose_feature_names_out": False}
    return polars(make_column_transformer(*transformers, **options))


def encoded():
    return columns((OneHotEncoder(sparse_output=False), ["city"]))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("steps", "X"),
    [
        ([polars(StandardScaler()), Ridge()], NUMBERS),
        ([polars(PCA(2)), KNeighborsRegressor()], NUMBERS.to_numpy()),
        ([polars(make_union(PCA(1), StandardScaler())), Ridge()], NUMBERS),
        ([columns((SimpleImputer(), ["a"])), encoded(), StandardScaler(), Ridge()], MIXED),
        ([encoded(), HistGradientBoostingRegressor(max_iter=3)], MIXED),
        ([polars(StandardScaler()), PRODUCT, Shift(), Ridge()], NUMBERS),
        ([encoded(), columns((PRODUCT, ["b", "a"])), SimpleImputer(), Ridge()], MIXED),
    ],
)
def test_scores_and_names_are_those_in_memory(steps, X):
    model, options = make_pipeline(*steps), {"cv": 2, "return_estimator": True}
    found = oocml.cross_validate_ooc(model, oocml.DataLoader((X, Y), 64), **options)
    expected = cross_validate(model, X, Y, **options)
    assert_allclose(found["test_score"], expected["test_score"])
    ours, theirs = found["estimator"][0], expected["estimator"][0]
    assert_allclose(ours.predict(X), theirs.predict(X))
    names = [list(getattr(each[-1], "feature_names_in_", ())) for each in (ours, theirs)]
    assert names[0] == names[1]


def test_the_global_setting_with_predictions_and_a_lazy_transform():
    model, view = make_pipeline(StandardScaler(), Ridge()), oocml.ObsView(NUMBERS)
    with config_context(transform_output="polars"):
        found = oocml.Incremental(model).fit(view, Y).predict(view)
        assert_allclose(found, clone(model).fit(NUMBERS, Y).predict(NUMBERS))
    scaled = oocml.Incremental(polars(StandardScaler())).fit(view).transform(view)
    assert isinstance(scaled.load(), pl.DataFrame)
    assert_allclose(scaled[5:].load(), StandardScaler().fit_transform(NUMBERS)[5:])
    found = oocml.cross_val_score_ooc(model, scaled, Y, cv=2)
    assert_allclose(found, cross_validate(model, NUMBERS, Y, cv=2)["test_score"])
