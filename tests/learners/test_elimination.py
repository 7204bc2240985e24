"""`RFE` and `RFECV` against their fit in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model as linear
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import RFE, RFECV
from sklearn.model_selection import KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import oocml
from tests.doubles import blobs

X, y = blobs(400, 5, classes=3, sort=True)
X = pd.DataFrame(X).add_prefix("x")
CV = KFold(3, shuffle=True, random_state=0)
SCALED = make_pipeline(StandardScaler(), linear.Ridge(30))
LOGISTIC = linear.LogisticRegression(solver="newton-cholesky", tol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "passes"),
    [
        (RFE(linear.Ridge()), 1),
        (RFE(linear.Lasso(0.3), n_features_to_select=0.7), 1),
        (RFE(SCALED, importance_getter="named_steps.ridge.coef_", step=0.5), 1),
        (RFE(LinearDiscriminantAnalysis(), importance_getter=lambda model: model.means_), 2),
        (RFECV(linear.LinearRegression(), cv=CV), 1),
        (make_pipeline(StandardScaler(), RFECV(linear.Ridge(30), cv=CV)), 2),
        (RFECV(linear.RidgeClassifier(), cv=2, step=3, scoring="f1_macro"), 3),
        (make_pipeline(RFECV(LOGISTIC, cv=2, step=3), linear.RidgeClassifier()), None),
        (RFE(DecisionTreeClassifier(max_depth=2, random_state=0), step=3), None),
    ],
)
def test_elimination_equals_scikit_learns(model, passes):
    options = {"cv": CV, "return_estimator": True}
    ours, own = (
        oocml.cross_validate_ooc(model, X, y, **options),
        cross_validate(model, X, y, **options),
    )
    assert_allclose(ours["test_score"], own["test_score"], atol=1e-9)
    assert passes in (None, ours.passes)
    if not hasattr(model, "steps"):
        assert oocml.explain(model, X, y, cv=CV).passes == ours.passes
    found, wanted = (
        next(step for step in each["estimator"][0] if isinstance(step, RFE))
        if hasattr(model, "steps")
        else each["estimator"][0]
        for each in (ours, own)
    )
    assert_array_equal(found.ranking_, wanted.ranking_)
    assert_array_equal(found.get_feature_names_out(), wanted.get_feature_names_out())
    assert_allclose(found.predict(X), wanted.predict(X), atol=1e-9)
    for name, values in getattr(wanted, "cv_results_", {}).items():
        assert_allclose(found.cv_results_[name], values, atol=1e-9, err_msg=name)


def test_weights_reach_the_model_and_ill_conditioned_sums_are_factored():
    table = X.assign(twin=X["x0"] + 1e-5 * np.sin(np.arange(400)))
    model, weights = RFE(linear.LinearRegression(tol=0), n_features_to_select=4), 1.0 + y
    ours = oocml.Incremental(model).fit(table, y, sample_weight=weights).estimator_
    own = clone(model).fit(table, y, sample_weight=weights)
    assert_array_equal(ours.ranking_, own.ranking_)
    assert_allclose(ours.estimator_.coef_, own.estimator_.coef_, rtol=1e-7)


@pytest.mark.slow
def test_the_weights_of_the_data_do_not_reach_a_selector_before_the_last_step():
    model = make_pipeline(RFECV(linear.Ridge(), cv=CV, step=2), linear.Ridge())
    loader = oocml.DataLoader({"X": X, "y": y, "sample_weight": 1.0 + y})
    ours, own = oocml.Incremental(model).fit(loader).estimator_[0], clone(model[0]).fit(X, y)
    assert_allclose(ours.cv_results_["mean_test_score"], own.cv_results_["mean_test_score"])


@pytest.mark.slow
def test_earlier_steps_transform_the_training_rows_once_for_all_eliminations(monkeypatch):
    counts, transform = [], QuantileTransformer.transform
    monkeypatch.setattr(
        QuantileTransformer,
        "transform",
        lambda self, X: counts.append(len(X)) or transform(self, X),
    )
    model = make_pipeline(QuantileTransformer(n_quantiles=20), RFECV(LOGISTIC, cv=2, step=2))
    ours = oocml.Incremental(model).fit(X, y).estimator_[1]
    # The rows are transformed once for the plan, twice for training, and once to score each step.
    assert sum(counts) < 7 * len(X)
    own = clone(model).fit(X, y)[1]
    assert_allclose(ours.cv_results_["mean_test_score"], own.cv_results_["mean_test_score"])


@pytest.mark.slow
@pytest.mark.parametrize("model", [linear.Ridge(), DecisionTreeClassifier(random_state=0)])
def test_elimination_finds_the_importances_of_a_subsampled_model(model):
    ours = oocml.Incremental(RFE(oocml.Subsampled(model))).fit(X, y).estimator_
    assert_array_equal(ours.ranking_, RFE(model).fit(X, y).ranking_)
