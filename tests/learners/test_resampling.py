"""imbalanced-learn's random samplers, against that library in memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder

import oocml
from oocml.sklearn_private.versions import IS_1_8

pytest.importorskip("imblearn")
from imblearn.over_sampling import SMOTE
from imblearn.over_sampling import RandomOverSampler as Over
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler as Under

RNG = np.random.default_rng(0)
y = np.repeat(["paid", "late", "fraud"], [1300, 140, 60])
X = pd.DataFrame(RNG.normal(size=(1500, 6)) + (y == "late")[:, None]).add_prefix("x")
SHUFFLED = model_selection.StratifiedShuffleSplit(2, test_size=0.3, random_state=0)


def both(model, cv=2, memory="1MB"):
    options = {"cv": cv, "return_estimator": True, "return_train_score": True}
    loader = oocml.DataLoader((X, y), memory=memory)
    ours = oocml.cross_validate_ooc(model, loader, **options)
    own = model_selection.cross_validate(model, X, y, **options)
    for key in ("test_score", "train_score"):
        assert_allclose(ours[key], own[key])
    assert_allclose(*(each["estimator"][1].decision_function(X) for each in (ours, own)), atol=1e-9)
    return ours, own


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sampler", "cv"),
    [
        (Under(), 2),
        (Under(sampling_strategy={"paid": 200}, replacement=True), SHUFFLED),
        (Under(sampling_strategy=lambda y: {"paid": int((y == "late").sum())}), SHUFFLED),
        (Over(), SHUFFLED),
        (Over(sampling_strategy="minority"), 2),
    ],
    ids=["under", "a dict", "a function", "over", "minority"],
)
def test_the_rows_are_those_that_the_sampler_draws(sampler, cv):
    sampler.set_params(random_state=1)
    model = make_pipeline(StandardScaler(), sampler, StandardScaler(), RidgeClassifier())
    ours, own = both(model, cv)
    assert set(ours.steps["fit"]) == {"exact"}
    ours, own = (each["estimator"][0][1] for each in (ours, own))
    assert vars(ours).keys() == vars(own).keys()
    assert ours.sampling_strategy_ == own.sampling_strategy_
    assert_array_equal(ours.sample_indices_, own.sample_indices_)


@pytest.mark.slow
def test_samplers_follow_each_other_and_keep_the_order_of_their_rows():
    over = Over(sampling_strategy="minority", random_state=0)
    model = HistGradientBoostingClassifier(max_iter=2, early_stopping=True, random_state=0)
    both(make_pipeline(over, Under(random_state=0), model))


@pytest.mark.slow
@pytest.mark.parametrize("needs_X", [SMOTE(random_state=0), Over(shrinkage=1, random_state=0)])
def test_only_the_drawn_rows_need_fit_for_a_sampler_that_needs_X(needs_X):
    under = Under(sampling_strategy={"paid": 80}, random_state=0)
    ours, _ = both(make_pipeline(under, needs_X, RidgeClassifier()), memory="40kB")
    assert ours.steps["fit"].tolist() == ["exact", "in memory"]


@pytest.mark.slow
def test_weights_follow_the_drawn_rows():
    weights, model = RNG.random(len(y)), make_pipeline(Over(random_state=0), RidgeClassifier())
    fitted = oocml.Incremental(model).fit(X, y, sample_weight=weights).estimator_
    rows = fitted[0].sample_indices_
    own = RidgeClassifier().fit(X.iloc[rows], y[rows], sample_weight=weights[rows])
    assert_allclose(fitted[1].coef_, own.coef_, atol=1e-9)


@pytest.mark.slow
def test_a_scaler_does_not_take_the_moments_of_an_imputer_before_the_sampler(monkeypatch):
    monkeypatch.setattr("oocml.learners.fold.RunContext.shares_sums", True)
    model = make_pipeline(
        SimpleImputer(), Under(random_state=0), StandardScaler(), DummyClassifier()
    )
    ours = oocml.Incremental(model).fit(X, y).estimator_
    assert_allclose(ours[2].mean_, model.fit(X, y)[2].mean_)


@pytest.mark.slow
def test_a_sample_of_oversampled_rows_stays_balanced():
    model = make_pipeline(Over(random_state=0), oocml.Subsampled(DummyClassifier(), n_rows=600))
    assert_allclose(oocml.Incremental(model).fit(X, y).estimator_[1].class_prior_, 1 / 3)


@pytest.mark.slow
def test_drawing_takes_a_few_bytes_for_each_row():
    n = 2_000_000
    labels = (np.arange(n) % 1000 == 0).astype(np.int8)
    loader = oocml.DataLoader((labels[:, None].astype(np.float32), labels), memory="2MB")
    model = oocml.Incremental(make_pipeline(Under(random_state=0), RidgeClassifier()))
    tracemalloc.start()
    try:
        model.fit(loader)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * n


@pytest.mark.slow
def test_copies_of_a_row_are_cross_fitted_as_in_memory():
    encoder = TargetEncoder(cv=model_selection.KFold(3, shuffle=True, random_state=0))
    encoder = TargetEncoder(random_state=0) if IS_1_8 else encoder
    rounding = FunctionTransformer(np.round)
    ours, _ = both(make_pipeline(rounding, Over(random_state=0), encoder, RidgeClassifier()))
    assert ours.steps["fit"].tolist() == ["stateless", "in memory"]
