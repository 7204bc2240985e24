"""Exact models at each entry point, and the passes that they take."""

import re
from itertools import product

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import (
    ElasticNetCV,
    Lasso,
    LassoCV,
    LinearRegression,
    Ridge,
    RidgeClassifier,
    RidgeClassifierCV,
    RidgeCV,
)
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, RobustScaler, StandardScaler

import oocml
from oocml.learners.registry import choose
from tests.doubles import Recording, write_hdf5
from tests.learners.test_exact_models import MEMORY, N, classification, regression

X, y = regression()
MODEL = make_pipeline(StandardScaler(), Ridge())
GRID = {"ridge__alpha": np.logspace(0, 4, 3)}


def loader_of(X=X, y=y, batch_size=100):
    return oocml.DataLoader((X, y), batch_size, memory=MEMORY)


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("model", "reads"), [(Ridge(), 1), (LassoCV(alphas=5), 1), (RidgeCV(cv=3), 1), (RidgeCV(), 2)]
)
def test_reads_of_the_features_with_a_scaler_and_scoring(model, reads, shuffle):
    source, pipeline = Recording(X), make_pipeline(StandardScaler(), model)
    cv = model_selection.KFold(5, shuffle=shuffle, random_state=0 if shuffle else None)
    found = oocml.cross_validate_ooc(pipeline, loader_of(source), cv=cv)["test_score"]
    assert source.rows_read // N == reads
    assert_allclose(found, model_selection.cross_val_score(pipeline, X, y, cv=cv), atol=1e-10)


@pytest.mark.parametrize(("scoring", "reads"), [("r2", 1), ("neg_mean_absolute_error", 2)])
def test_a_search_takes_those_reads_for_all_its_candidates_and_the_refit(scoring, reads):
    source, options = Recording(X), {"scoring": scoring}
    found = oocml.GridSearchCV(MODEL, GRID, **options).fit(loader_of(source))
    expected = model_selection.GridSearchCV(MODEL, GRID, **options).fit(X, y)
    assert source.rows_read // N == reads
    for key in (key for key in expected.cv_results_ if "_test_" in key):
        assert_allclose(found.cv_results_[key], expected.cv_results_[key], atol=1e-10)
    assert_allclose(found.best_estimator_.predict(X), expected.predict(X), atol=1e-8)


@pytest.mark.parametrize("weights", [{}, {"sample_weight": np.arange(N) % 3.0}])
@pytest.mark.parametrize(("noise", "reads"), [(1.0, 1), (1e-6, 2)])
def test_squared_errors_take_a_pass_only_if_they_are_too_small_for_sums(weights, noise, reads):
    y = X[:, 2:4] * 3 + noise * np.random.default_rng(0).normal(size=(N, 2))
    names = ["r2", "explained_variance", "neg_mean_squared_error", "neg_root_mean_squared_error"]
    source, options = Recording(X), {"return_estimator": True, "return_train_score": True}
    loader = oocml.DataLoader({"X": source, "y": y, **weights}, 100, memory=MEMORY)
    result = oocml.cross_validate_ooc(Ridge(1e-9), loader, cv=3, scoring=names, **options)
    assert source.rows_read // N == reads
    model = result["estimator"][0]
    for name, (side, rows) in product(names, [("test", slice(1000)), ("train", slice(1000, N))]):
        extra = {key: values[rows] for key, values in weights.items()}
        expected = get_scorer(name)(model, X[rows], y[rows], **extra)
        assert_allclose(result[f"{side}_{name}"][0], expected, rtol=1e-8)


def test_weights_as_fit_parameters_reach_their_own_steps_and_no_score():
    weights = np.random.default_rng(0).exponential(size=N) ** 3
    model = make_pipeline(StandardScaler(), Ridge(1000))
    for step in ("standardscaler", "ridge"):
        options = {"cv": 3, "params": {f"{step}__sample_weight": weights}}
        found = oocml.cross_val_score_ooc(model, loader_of(), **options)
        assert_allclose(found, model_selection.cross_val_score(model, X, y, **options), atol=1e-10)


@pytest.mark.slow
def test_steps_that_each_fold_fits_for_itself():
    steps = (RobustScaler(), PCA(4), StandardScaler().set_output(transform="pandas"))
    model = make_pipeline(*steps, LassoCV(alphas=5, cv=3))
    result = oocml.cross_validate_ooc(model, loader_of(), cv=3, return_estimator=True)
    expected = model_selection.cross_val_score(model, X, y, cv=3)
    assert_allclose(result["test_score"], expected, atol=1e-8)
    assert result["estimator"][0][-1].feature_names_in_.tolist() == ["x0", "x1", "x2", "x3"]


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (Ridge(solver="lbfgs"), y, "only when positive=True"),
        (RidgeCV([0.0, 1.0]), y, "must be > 0"),
        (RidgeCV(cv=3, alpha_per_target=True), y, "incompatible"),
        (ElasticNetCV(l1_ratio=0), y, "not supported for l1_ratio=0"),
        (LassoCV(), X[:, :2], "takes one column of y"),
        (RidgeClassifier(class_weight="balanced"), X[:, 2:4] > 1, "takes one column of y"),
        (LinearDiscriminantAnalysis(shrinkage=0.5), y > 0, "shrinkage not supported"),
    ],
)
def test_what_cannot_be_fitted_is_refused_before_a_pass(model, y, message):
    source = Recording(X)
    with pytest.raises((ValueError, NotImplementedError), match=message):
        oocml.cross_validate_ooc(model, loader_of(source, y))
    assert source.rows_read < 100


@pytest.mark.usefixtures("matrices_within_memory")
def test_a_model_that_needs_matrices_too_large_is_refused_with_a_memory_that_does():
    wide = np.random.default_rng(0).normal(size=(300, 100))
    loader = oocml.DataLoader((wide, y[:300]), memory="200kB")
    with pytest.raises(ValueError, match="100 features") as refusal:
        oocml.cross_validate_ooc(RidgeCV(), loader)
    memory = re.search("memory to (.*?B)", str(refusal.value))[1]
    oocml.cross_validate_ooc(RidgeCV(), oocml.DataLoader((wide, y[:300]), memory=memory))


def test_few_rows_too_wide_for_the_matrices_are_fitted_in_memory():
    wide, model = (
        np.random.default_rng(0).normal(size=(30, 3000)),
        make_pipeline(StandardScaler(), RidgeCV()),
    )
    found = oocml.cross_val_score_ooc(model, wide, y[:30], cv=3)
    assert_allclose(found, model_selection.cross_val_score(model, wide, y[:30], cv=3), atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("model", [Ridge(10, tol=1e-10), RidgeClassifier(10, tol=1e-10)])
def test_many_rows_too_wide_for_the_matrices_are_fitted_without_them(model):
    wide = sparse.random_array((N, 5000), density=0.004, format="csr", rng=0)
    y = wide @ np.random.default_rng(0).normal(size=5000) > 0
    pipeline = make_pipeline(StandardScaler(with_mean=False, with_std=False), model)
    loader = oocml.DataLoader((wide, y.astype(int)), memory="1MB")
    found = oocml.Incremental(pipeline).fit(loader)
    assert_allclose(found.estimator_[-1].coef_, pipeline.fit(wide, y)[-1].coef_, atol=1e-7)


def test_halving_ends_with_the_scores_on_all_rows():
    search = oocml.HalvingGridSearchCV(MODEL, GRID).fit(loader_of())
    expected = model_selection.cross_val_score(search.best_estimator_, X, y)
    assert_allclose(search.best_score_, expected.mean(), atol=1e-10)


def test_a_mixed_table_whose_one_hot_columns_are_collinear():
    table = pd.DataFrame({"a": X[:, 2], "b": np.where(X[:, 0], "u", "v"), "c": X[:, 3].round()})
    encoder = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((StandardScaler(), ["a"]), (encoder, ["b", "c"]))
    model = make_pipeline(columns, LinearRegression())
    found = oocml.cross_val_predict_ooc(model, oocml.DataLoader((table, y), memory="2MB"), cv=3)
    columns.sparse_threshold = 0  # scikit-learn only approaches the optimum of sparse X
    assert_allclose(found, model_selection.cross_val_predict(model, table, y, cv=3), atol=1e-8)


@pytest.mark.slow
def test_nested_cross_validation():
    loader = loader_of(batch_size=30)
    found = oocml.cross_val_score_ooc(oocml.GridSearchCV(MODEL, GRID, cv=3), loader, cv=3)
    search = model_selection.GridSearchCV(MODEL, GRID, cv=3)
    assert_allclose(found, model_selection.cross_val_score(search, X, y, cv=3), atol=1e-10)


def test_rows_that_repeat_count_as_often_as_they_come():
    train = np.random.default_rng(0).integers(1500, size=1800)
    cv = [(train, np.arange(1500, N))]
    for model in (MODEL, RidgeCV(), LassoCV(alphas=5)):
        found = oocml.cross_val_score_ooc(model, loader_of(), cv=cv)
        assert_allclose(found, model_selection.cross_val_score(model, X, y, cv=cv), atol=1e-10)


def test_a_learning_curve_ends_at_the_cross_validation():
    _, _, scores = oocml.learning_curve_ooc(
        MODEL, loader_of(batch_size=30), train_sizes=[0.01, 1.0]
    )
    assert_allclose(scores[1], model_selection.cross_val_score(MODEL, X, y), atol=1e-10)
    assert scores[0].mean() < scores[1].mean()


def test_discriminant_analysis_as_a_step():
    X, y = classification([1, 2, 3])
    model = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis(), RidgeClassifier())
    found = oocml.cross_val_predict_ooc(model, loader_of(X, y))
    assert_array_equal(found, model_selection.cross_val_predict(model, X, y))


@pytest.mark.slow
@pytest.mark.usefixtures("save_after_every_buffer")
def test_a_search_resumes_after_an_interruption_at_each_of_its_first_saves(
    tmp_path, interrupt_after_save
):
    def search(folder):
        model, grid = make_pipeline(StandardScaler(), RidgeCV()), {"ridgecv__cv": [None, 2]}
        return oocml.GridSearchCV(model, grid, cv=3, checkpoint=folder).fit(loader_of())

    for _ in range(4):
        with interrupt_after_save(1), pytest.raises(KeyboardInterrupt):
            search(tmp_path)
    found, expected = search(tmp_path), search(None)
    assert_array_equal(*(each.cv_results_["mean_test_score"] for each in (found, expected)))


@pytest.mark.slow
def test_loky_gives_the_local_scores(tmp_path):
    data = oocml.open(write_hdf5(tmp_path / "data.h5", X=X, y=y), X="X", y="y")
    loader = oocml.DataLoader(data, 100, memory=MEMORY)
    model = make_pipeline(StandardScaler(), RidgeCV())
    with joblib.parallel_config("loky"):
        found = oocml.cross_val_score_ooc(model, loader, cv=3, n_jobs=2)
    assert_array_equal(found, oocml.cross_val_score_ooc(model, loader, cv=3))


def test_explain_says_exact():
    explanation = oocml.explain(MODEL, loader_of())
    assert explanation.steps["fit"].tolist() == ["exact", "exact"]
    assert explanation.passes <= 3


@pytest.mark.parametrize(
    "model",
    [
        Lasso(precompute=np.eye(8)),
        RidgeCV(store_cv_results=True),
        RidgeCV(scoring="neg_mean_absolute_error"),
        RidgeClassifierCV(cv=3),
        LinearDiscriminantAnalysis("lsqr", shrinkage="auto"),
        LinearDiscriminantAnalysis("lsqr", priors=[0.5, 0.5]),
        DummyRegressor(strategy="median"),
    ],
)
def test_an_option_that_is_not_covered_takes_another_way(model):
    assert choose(model, last=True).way == "in memory"
