"""A member of a meta-estimator learns from the rows and the y that it would get in memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml

random = np.random.default_rng(0)
X = random.normal(size=(300, 3))
amount, label = np.exp(X[:, 0]), np.array([7, 3, 5])[np.digitize(X[:, 1], [-1, 0])]


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (TransformedTargetRegressor(DummyRegressor(), func=np.log, inverse_func=np.exp), amount),
        (MultiOutputRegressor(DummyRegressor()), np.c_[amount, -amount]),
        (OneVsRestClassifier(DummyClassifier()), label),
        (VotingClassifier([("prior", DummyClassifier())], voting="soft"), label),
    ],
)
def test_a_dummy_gets_the_wrappers_y(model, y):
    method = "predict_proba" if y is label else "predict"
    ours = oocml.Incremental(model).fit(X, y).estimator_
    assert_allclose(getattr(ours, method)(X), getattr(model.fit(X, y), method)(X))


@pytest.mark.numba
def test_a_scaler_on_an_inner_fold_does_not_take_the_moments_of_an_outer_imputer():
    inner = make_pipeline(StandardScaler(), LogisticRegression())
    model = make_pipeline(SimpleImputer(), CalibratedClassifierCV(inner, cv=2))
    ours = oocml.Incremental(model, accelerate=True).fit(X, label).estimator_
    means = [
        [each.estimator[0].mean_ for each in fitted[-1].calibrated_classifiers_]
        for fitted in (ours, model.fit(X, label))
    ]
    assert_allclose(*means)
