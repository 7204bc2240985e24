"""What `explain` says, held against the run that follows."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import (
    calibration,
    compose,
    decomposition,
    dummy,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
)
from sklearn import preprocessing as pre
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline, make_union

import oocml

random = np.random.default_rng(0)
X = random.normal(size=(240, 4))
amount = X @ [1, 2, 0, -1] + random.normal(size=len(X))
label = (amount > 0).astype(int)


def sgd():
    return linear_model.SGDClassifier(loss="log_loss")


def told_and_done(model, X, y, **options):
    options = {"cv": 3, "epochs": 2, "n_jobs": 1, **options}
    told = oocml.explain(model, X, y, **options)
    return told, oocml.cross_validate_ooc(model, X, y, **options)


def ways(steps):
    return steps[["step", "estimator", "fit"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "model",
    [
        dummy.DummyClassifier(),
        naive_bayes.GaussianNB(),
        neighbors.KNeighborsClassifier(),
        oocml.Subsampled(neighbors.KNeighborsClassifier(), n_rows=50),
        oocml.Incremental(sgd(), epochs=3),
        ensemble.HistGradientBoostingClassifier(max_iter=2),
        ensemble.RandomForestClassifier(2, max_samples=50),
        calibration.CalibratedClassifierCV(sgd(), cv=2),
        make_pipeline(impute.SimpleImputer(), pre.StandardScaler(), pre.Normalizer(), sgd()),
        make_pipeline(decomposition.FactorAnalysis(1), sgd()),
        make_pipeline(make_union(decomposition.PCA(1), decomposition.IncrementalPCA(1)), sgd()),
        ensemble.VotingClassifier([("a", make_pipeline(pre.MinMaxScaler(), sgd())), ("b", sgd())]),
        ensemble.StackingClassifier([("a", sgd())], linear_model.LogisticRegression(), cv=2),
    ],
    ids=lambda model: " ".join(repr(model).split())[:60],
)
def test_stated_ways_and_passes_are_those_of_the_run(model):
    told, result = told_and_done(model, X, label)
    assert ways(told.steps) == ways(result.steps)
    assert {type(way) for way in [*told.steps["fit"], *result.steps["fit"]]} == {str}
    assert (told.passes, told.passes_depend_on) == (result.passes, ())
    assert "about" not in repr(told).partition("Expected")[0]


@pytest.mark.parametrize(
    ("model", "scoring", "passes"),
    [
        (linear_model.Ridge(), None, 1),
        (linear_model.Ridge(), "neg_mean_absolute_error", 2),
        (make_pipeline(pre.StandardScaler(), linear_model.Ridge()), None, 1),
        (make_pipeline(decomposition.PCA(2), linear_model.Ridge()), None, 3),
        (linear_model.RidgeCV(), None, 2),
        (compose.TransformedTargetRegressor(transformer=pre.StandardScaler()), None, 2),
    ],
)
def test_well_conditioned_least_squares_takes_its_usual_passes(model, scoring, passes):
    told, result = told_and_done(model, X, amount, scoring=scoring)
    assert ways(told.steps) == ways(result.steps)
    assert told.passes == result.passes == passes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "X", "options", "cause"),
    [
        (linear_model.LogisticRegression(), X, {}, "solver"),
        (sgd(), X, {"epochs": "auto"}, "rule"),
        (sgd(), X, {"callbacks": [oocml.callbacks.EarlyStopping()]}, "callbacks"),
        (sgd(), X, {"scoring": lambda model, X, y: 0}, "scorer"),
        (linear_model.LinearRegression(tol=0), np.c_[X, X[:, 0] + 1e-7 * amount], {}, "condition"),
        (make_pipeline(pre.RobustScaler(), sgd()), X, {}, "quantiles"),
        (oocml.GridSearchCV(sgd(), {"alpha": [0.1, 1]}, cv=2), X, {}, "search"),
    ],
)
def test_passes_that_the_data_decides_are_called_an_estimate(model, X, options, cause):
    told, result = told_and_done(model, X, label, **options)
    assert ways(told.steps) == ways(result.steps)
    assert f"about {told.passes} passes" in repr(told)
    assert cause in repr(told).partition("estimate, since they depend on")[2]


@pytest.mark.parametrize(
    ("model", "way"), [(linear_model.Ridge(), "optimum"), (linear_model.RidgeCV(), "in memory")]
)
def test_least_squares_too_wide_for_its_matrices_is_not_called_exact(model, way):
    wide = sparse.random_array((60, 9000), density=0.001, format="csr", rng=0)
    told, result = told_and_done(model, wide, amount[:60])
    assert told.steps["fit"].tolist() == result.steps["fit"].tolist() == [way]
    assert told.passes_depend_on or told.passes == result.passes


@pytest.mark.usefixtures("matrices_within_memory")
def test_a_width_that_grows_with_the_rows_leaves_both_ways_open():
    texts = np.array([f"word{max(0, row - 1000)}" for row in range(1500)], object)
    loader = oocml.DataLoader((texts, np.arange(1500.0)), memory="2MB")
    model = make_pipeline(CountVectorizer(), linear_model.Ridge())
    told, result = told_and_done(model, loader, None)
    assert told.steps["fit"].tolist() == ["exact", "exact or optimum"]
    assert set(result.steps.query("step == 'ridge'")["fit"]) == {"exact", "optimum"}  # by fold
