"""Least squares on nearly dependent columns, against scikit-learn in memory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import (
    ElasticNet,
    Lasso,
    LassoCV,
    LinearRegression,
    Ridge,
    RidgeClassifier,
    RidgeClassifierCV,
    RidgeCV,
)
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import oocml
from tests.doubles import Recording

N, EPSILON = 600, np.finfo(float).eps


def loader_of(X, y, **fields):
    return oocml.DataLoader({"X": X, "y": y, **fields}, 50, num_workers=0)


def fitted(model, X, y, **fields):
    return oocml.Incremental(model, n_jobs=1).fit(loader_of(X, y, **fields)).estimator_


def timestamps():
    rng = np.random.default_rng(0)
    start = 1.7e9 + rng.uniform(0, 3e8, N)
    end = start + rng.exponential(8, N)
    return np.c_[start, end], end - start + rng.normal(size=N)


@pytest.mark.slow
@given(
    digits=st.just(10) | st.floats(0, 10),
    width=st.integers(2, 7),
    copies=st.integers(0, 2),
    noise=st.sampled_from([0, 1e-6, 1]),
    is_ridge=st.booleans(),
    fit_intercept=st.booleans(),
    weighted=st.booleans(),
    container=st.sampled_from([np.asarray, sparse.csr_array]),
    seed=st.integers(0, 99),
)
def test_least_squares_has_the_digits_that_it_has_in_memory(
    digits, width, copies, noise, is_ridge, fit_intercept, weighted, container, seed
):
    rng, condition = np.random.default_rng(seed), 10**digits
    scores, axes = rng.normal(size=(N, width)), np.linalg.qr(rng.normal(size=(width, width)))[0]
    X = (scores * np.geomspace(1, 1 / condition, width)) @ axes
    X = np.c_[X, X[:, :copies]]
    y = scores @ rng.normal(size=width) + noise * rng.normal(size=N)
    weights = {"sample_weight": rng.exponential(size=N)} if weighted else {}
    model = LinearRegression(tol=1e-13, fit_intercept=fit_intercept)
    if is_ridge:  # its penalty halves the weakest direction
        model = Ridge(N / condition**2, solver="svd", fit_intercept=fit_intercept)
    found, expected = fitted(model, container(X), y, **weights), clone(model).fit(X, y, **weights)

    tolerance = max(1e-8, 1000 * EPSILON * condition)
    assert_allclose(found.predict(X), expected.predict(X), rtol=0, atol=tolerance)
    scale = np.abs(expected.coef_).max()
    assert_allclose(found.coef_, expected.coef_, rtol=0, atol=tolerance * scale)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "by_svd"),
    [
        (Ridge(), Ridge(solver="svd")),
        (RidgeCV(), Ridge(solver="svd")),
        (RidgeCV(cv=3), Ridge(0.1, solver="svd")),
        (make_pipeline(StandardScaler(), LinearRegression(tol=1e-12)), LinearRegression(tol=1e-12)),
        (RidgeClassifier(), RidgeClassifier(solver="svd")),
        (RidgeClassifierCV([1.0]), RidgeClassifier(solver="svd")),
        (LinearDiscriminantAnalysis(tol=1e-10), LinearDiscriminantAnalysis(tol=1e-10)),
    ],
    ids=repr,
)
def test_the_difference_of_two_timestamps(model, by_svd):
    X, y = timestamps()
    y = y if "Class" not in repr(model) and "Discriminant" not in repr(model) else y > 6
    found = oocml.cross_val_score_ooc(model, loader_of(X, y), cv=3)
    assert_allclose(found, cross_val_score(by_svd, X, y, cv=3), atol=1e-4)
    assert found.min() > 0.8


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model", [Lasso(), ElasticNet(), LassoCV(alphas=3), make_pipeline(StandardScaler(), Ridge())]
)
def test_a_model_that_hardly_sees_that_difference_has_the_same_coefficients(model):
    X, y = timestamps()
    found, expected = fitted(model, X, y), clone(model).fit(X, y)
    if hasattr(model, "steps"):
        found, expected = found[-1], expected[-1]
    assert_allclose(found.coef_, expected.coef_, rtol=1e-7)


def test_a_polynomial_of_years():
    rng = np.random.default_rng(0)
    years = rng.integers(1990, 2026, (N, 1)).astype(float)
    y = ((years[:, 0] - 2007) / 10) ** 4 + 0.05 * rng.normal(size=N)
    model = make_pipeline(PolynomialFeatures(4), StandardScaler(), LinearRegression(tol=1e-14))
    found = oocml.cross_val_score_ooc(model, loader_of(years, y), cv=3)
    assert_allclose(found, cross_val_score(model, years, y, cv=3), atol=1e-8)
    assert found.min() > 0.999


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [1e-12, 1e-5])
def test_leaving_one_out_where_every_row_is_fitted(alpha, fit_intercept):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 90)), rng.normal(size=30)
    found = fitted(RidgeCV([alpha], fit_intercept=fit_intercept), X, y)
    ridge = Ridge(alpha, fit_intercept=fit_intercept, solver="svd")
    errors = cross_val_score(ridge, X, y, cv=30, scoring="neg_mean_squared_error")
    assert_allclose(found.best_score_, errors.mean(), rtol=1e-8)
    assert_allclose(found.coef_, ridge.fit(X, y).coef_, atol=1e-8)


def test_inner_folds_tell_errors_apart_that_are_tiny():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 3))
    y = X.sum(axis=1) + 1e-9 * rng.normal(size=N)
    model = RidgeCV([1e-5, 1e-9, 1e-6], cv=3, scoring="neg_mean_squared_error")
    found, expected = fitted(model, X, y), clone(model).fit(X, y)
    assert found.alpha_ == expected.alpha_
    assert_allclose(found.best_score_, expected.best_score_, rtol=1e-5)


def test_classes_that_lie_far_apart():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=N)
    X = rng.normal(size=(N, 3)) + np.c_[1e8 * (y == 0), y, 0 * y]
    model = LinearDiscriminantAnalysis(store_covariance=True)
    assert_allclose(fitted(model, X, y).covariance_, model.fit(X, y).covariance_, atol=1e-6)


@pytest.mark.parametrize("model", [Ridge(), Lasso(0.01), LassoCV(alphas=3), RidgeCV(cv=3)])
def test_one_hot_and_equal_columns_take_one_pass(model):
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(N, 2)), rng.integers(5, size=N)
    source = Recording(np.c_[numbers, numbers, np.eye(5)[codes], np.ones(N)])
    y = numbers[:, 0] + codes + rng.normal(size=N)
    oocml.cross_validate_ooc(model, oocml.DataLoader((source, y), 50, memory="30kB"), cv=3)
    assert source.rows_read // N == 1


def test_a_search_shares_the_second_pass_and_its_candidates_do_not_change_each_other():
    X, y = timestamps()
    X[:, 1] += 1e4 * np.random.default_rng(1).normal(size=N)
    source = Recording(X)
    loader = oocml.DataLoader((source, y), 20, memory="8kB")
    search = oocml.GridSearchCV(Ridge(), {"alpha": [1, 10, 1e18]}, cv=3).fit(loader)
    assert source.rows_read // N == 3  # the last is for the scores
    alone = oocml.cross_val_score_ooc(Ridge(1e18), loader, cv=3)
    assert search.cv_results_["split0_test_score"][2] == alone[0]
