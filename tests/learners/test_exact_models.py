"""Models fitted from cross-products, against scikit-learn in memory over their options."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from scipy.linalg import LinAlgWarning
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import (
    ElasticNet,
    ElasticNetCV,
    Lasso,
    LassoCV,
    LinearRegression,
    Ridge,
    RidgeClassifier,
    RidgeClassifierCV,
    RidgeCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import oocml

N, WIDTH, MEMORY = 3000, 8, "70kB"
FOLDS = model_selection.KFold(3)


def one_of(*values):
    return st.sampled_from(values)


def regression(shape=(), seed=0):
    """Correlated columns that drift, two of them mostly 0, and y with this shape for each row."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N, WIDTH)) + rng.normal(size=(N, 1)) + np.linspace(1, 2, N)[:, None]
    X *= np.linspace(0.5, 3, WIDTH)
    X[:, :2] *= rng.random((N, 2)) < 0.3
    return X, X @ rng.normal(size=(WIDTH, *shape)) + 3 * rng.normal(size=(N, *shape))


def classification(labels):
    X, y = regression()
    edges = np.quantile(y, [0.2, 0.7][: len(labels) - 1])
    return X, np.array(labels)[np.digitize(y, edges)]


def as_frame(X):
    return pd.DataFrame(X).add_prefix("x")


def fold_models(model, X, y, weights=None, cv=FOLDS):
    data = {"X": X, "y": y} | ({} if weights is None else {"sample_weight": weights})
    loader = oocml.DataLoader(data, 100, memory=MEMORY, num_workers=0)
    result = oocml.cross_validate_ooc(model, loader, cv=cv, return_estimator=True, n_jobs=1)
    return result["estimator"]


def assert_same_model(found, expected, tolerance=1e-8):
    assert type(found) is type(expected)
    learnt = {name: value for name, value in vars(expected).items() if name.endswith("_")}
    assert {name for name in vars(found) if name.endswith("_")} == set(learnt)
    for name, value in learnt.items():
        ours = getattr(found, name)
        assert np.shape(ours) == np.shape(value), name
        if name == "scalings_":  # signs are arbitrary, and so are the directions beyond these
            ours, value = (abs(each[:, : len(found.classes_) - 1]) for each in (ours, value))
        if np.asarray(value).dtype.kind == "f":
            assert_allclose(ours, value, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert_equal(ours, value, err_msg=name)


def check_against_memory(model, X, y, container=np.asarray, before=None, weighted=False):
    # scikit-learn only approaches the optimum of sparse X, so it is given the same X as dense.
    is_sparse = container is sparse.csr_array
    if is_sparse and type(before) in (StandardScaler, MinMaxScaler):
        before = StandardScaler(with_mean=False)
    weights = np.random.default_rng(1).exponential(size=N) if weighted else None
    pipeline = make_pipeline(before, model)
    train, test = list(FOLDS.split(X))[1]
    cv = [(train, test)] if hasattr(model, "cv") else FOLDS  # inner folds take long enough
    found = fold_models(pipeline, container(X), y, weights, cv)
    found = found[len(found) // 2]

    in_memory = np.asarray if is_sparse else container
    params = {f"{pipeline.steps[-1][0]}__sample_weight": weights[train]} if weighted else {}
    expected = clone(pipeline).fit(in_memory(X[train]), y[train], **params)
    assert_same_model(found[-1], expected[-1])
    assert repr(clone(found[-1]).set_params(**seeds_of(model))) == repr(model)
    ours, theirs = (each.predict(in_memory(X[test])) for each in (found, expected))
    if is_classifier(model):
        assert_array_equal(ours, theirs)
    else:
        assert_allclose(ours, theirs, rtol=0, atol=1e-8)


def seeds_of(model):
    """A seed of None is the one parameter that a run fills in."""
    return {name: value for name, value in model.get_params().items() if name == "random_state"}


SETTINGS = {
    "container": one_of(np.asarray, np.asfortranarray, as_frame, sparse.csr_array),
    "before": one_of(None, StandardScaler(), MaxAbsScaler(), MinMaxScaler()),
}
INTERCEPT = {"fit_intercept": st.booleans()}
DESCENT = {
    **INTERCEPT,
    "positive": st.booleans(),
    "selection": one_of("cyclic", "random"),
    "random_state": st.just(0),
    "tol": one_of(1e-4, 1e-7),
}
INNER_FOLDS = one_of(
    3,
    model_selection.KFold(3, shuffle=True, random_state=0),
    model_selection.TimeSeriesSplit(2),
    model_selection.ShuffleSplit(2, random_state=0),
)
ALPHAS = st.just((3.0, 30.0, 300.0, 3000.0))
CLASS_WEIGHTS = one_of(None, "balanced", {1: 3.0})
LABELS = one_of([1, 2], [5, 1, 3])


@pytest.mark.slow
@given(
    model=st.one_of(
        st.builds(LinearRegression, positive=st.booleans(), **INTERCEPT),
        st.builds(Ridge, one_of(0.01, 500.0), solver=one_of("auto", "svd"), **INTERCEPT),
        st.builds(Lasso, one_of(0.01, 0.5), precompute=st.booleans(), **DESCENT),
        st.builds(ElasticNet, one_of(0.01, 0.5), l1_ratio=one_of(0.1, 0.9), **DESCENT),
    ),
    shape=one_of((), (1,), (3,)),
    weighted=st.booleans(),
    **SETTINGS,
)
def test_regressors(model, shape, container, before, weighted):
    check_against_memory(model, *regression(shape), container, before, weighted)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    model=st.builds(RidgeClassifier, one_of(1.0, 500.0), class_weight=CLASS_WEIGHTS, **INTERCEPT)
    | st.builds(RidgeClassifierCV, ALPHAS, class_weight=CLASS_WEIGHTS, **INTERCEPT),
    labels=LABELS,
    weighted=st.booleans(),
    **SETTINGS,
)
def test_ridge_classifiers(model, labels, container, before, weighted):
    check_against_memory(model, *classification(labels), container, before, weighted)


@pytest.mark.slow
@settings(max_examples=10)
@given(
    model=st.builds(
        LinearDiscriminantAnalysis, store_covariance=st.booleans(), n_components=one_of(None, 1)
    )
    | st.builds(LinearDiscriminantAnalysis, one_of("lsqr", "eigen"), shrinkage=one_of(None, 0.2)),
    labels=LABELS,
    container=one_of(np.asarray, as_frame),
    before=SETTINGS["before"],
)
def test_discriminant_analysis(model, labels, container, before):
    check_against_memory(model, *classification(labels), container, before)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    model=st.builds(
        RidgeCV,
        ALPHAS,
        scoring=one_of(None, "r2", "neg_mean_squared_error", "neg_root_mean_squared_error"),
        cv=st.none() | INNER_FOLDS,
        alpha_per_target=st.booleans(),
        gcv_mode=one_of(None, "svd"),
        **INTERCEPT,
    ).filter(lambda model: model.cv is None or not model.alpha_per_target),
    shape=one_of((), (1,), (3,)),
    weighted=st.booleans(),
    **SETTINGS,
)
def test_ridge_cv(model, shape, container, before, weighted):
    check_against_memory(model, *regression(shape), container, before, weighted)


PATHS = {"alphas": one_of(8, [0.01, 1.0, 0.1]), "eps": one_of(1e-3, 0.1), "cv": INNER_FOLDS}


@pytest.mark.slow
@settings(max_examples=10)
@given(
    model=st.builds(LassoCV, **PATHS, **DESCENT)
    | st.builds(ElasticNetCV, l1_ratio=one_of(0.5, [0.1, 0.9]), **PATHS, **DESCENT),
    weighted=st.booleans(),
    **SETTINGS,
)
def test_coordinate_descent_cv(model, container, before, weighted):
    check_against_memory(model, *regression(), container, before, weighted)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (Ridge(np.array([1.0, 100.0])), regression((2,))),
        (Ridge(positive=True), regression()),
        (Ridge(solver="lsqr", max_iter=3), regression()),
        (Ridge(solver="sparse_cg", tol=0.01), regression()),
        (RidgeClassifier(), classification(["no", "yes", "maybe"])),
        (RidgeClassifier(), (regression()[0], (regression((3,))[1] > 0).astype(int))),
        (LinearDiscriminantAnalysis(priors=[0.5, 0.3, 0.2]), classification([1, 2, 3])),
    ],
)
def test_rarer_options(model, data):
    check_against_memory(model, *data)


@pytest.mark.parametrize("solver", ["sag", "saga"])
def test_a_stochastic_solver_gives_its_optimum(solver):
    X, y = regression()
    found = fold_models(Ridge(solver=solver), X, y)[0]
    assert_same_model(found, Ridge().fit(X[1000:], y[1000:]))
    assert found.solver == solver


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (DummyRegressor(), regression()),
        (DummyRegressor(), regression((2,))),
        (DummyRegressor(strategy="constant", constant=[1, 2]), regression((2,))),
        (DummyClassifier(), classification(["no", "yes", "maybe"])),
        (DummyClassifier(strategy="constant", constant=2), classification([1, 2])),
        (DummyClassifier(), (regression()[0], np.digitize(regression((2,))[1], [0]))),
    ],
)
def test_dummies(model, data, weighted):
    check_against_memory(model, *data, as_frame, weighted=weighted)


EVERY_KIND = [
    LinearRegression(),
    Ridge(),
    Lasso(0.05),
    RidgeCV(),
    RidgeCV(cv=3),
    LassoCV(alphas=5, cv=3),
    RidgeClassifier(class_weight="balanced"),
    LinearDiscriminantAnalysis(),
]
every_kind = pytest.mark.parametrize("model", EVERY_KIND, ids=repr)


def data_for(model):
    return classification([1, 2, 3]) if is_classifier(model) else regression()


def fitted(model, X, y):
    return oocml.Incremental(model).fit(oocml.DataLoader((X, y), 100, memory=MEMORY)).estimator_


@pytest.mark.slow
@every_kind
def test_collinear_and_constant_columns(model):
    X, y = data_for(model)
    X = np.column_stack([X, X[:, 2] - X[:, 3], X[:, 4], np.full(N, 2.0), np.zeros(N)])
    found, expected = fitted(model, X, y), clone(model).fit(X, y)
    assert_allclose(found.coef_, expected.coef_, atol=1e-8)
    assert_allclose(found.intercept_, expected.intercept_, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("solver", ["auto", "svd"])
def test_a_ridge_without_a_penalty_on_collinear_columns_is_least_squares(solver, fit_intercept):
    X, y = regression()
    X = np.column_stack([X, X[:, 2] - X[:, 3], X[:, 4]])
    with warnings.catch_warnings(action="ignore", category=LinAlgWarning):
        found = fitted(Ridge(0, solver=solver, fit_intercept=fit_intercept), X, y)
    expected = LinearRegression(fit_intercept=fit_intercept).fit(X, y)
    assert_allclose(found.predict(X), expected.predict(X), atol=1e-8)


@pytest.mark.slow
@every_kind
def test_a_mean_of_1e9_costs_no_digits(model):
    X, y = data_for(model)
    moved = X + 1e9 * (np.arange(WIDTH) == 3)
    X[:, 3] = moved[:, 3] - 1e9
    assert_allclose(fitted(model, moved, y).coef_, clone(model).fit(X, y).coef_, atol=1e-11)


@pytest.mark.slow
@every_kind
def test_float32_gives_float32_and_the_answer_of_float64(model):
    X, y = data_for(model)
    X = X.astype(np.float32)
    found, expected = fitted(model, X, y), clone(model).fit(X.astype(float), y)
    assert found.coef_.dtype == clone(model).fit(X, y).coef_.dtype
    assert_allclose(found.coef_, expected.coef_, rtol=1e-6, atol=1e-7)


def test_a_scalers_mean_is_rounded_to_float32_as_it_is_for_predictions():
    X, y = regression()
    X, model = (X + 1e6).astype(np.float32), make_pipeline(StandardScaler(), Ridge())
    assert_allclose(fitted(model, X, y).predict(X), clone(model).fit(X, y).predict(X), atol=1e-3)


# Inner folds follow the order of the rows.
@pytest.mark.slow
@pytest.mark.parametrize("model", [m for m in EVERY_KIND if not getattr(m, "cv", None)], ids=repr)
def test_sorted_and_shuffled_rows_give_one_model(model):
    X, y = data_for(model)
    order = np.argsort(y)
    assert_same_model(fitted(model, X[order], y[order]), fitted(model, X, y), 1e-10)


@pytest.mark.slow
@every_kind
def test_a_folds_test_rows_change_nothing_in_its_model(model):
    X, y = data_for(model)
    pipeline = make_pipeline(StandardScaler(), model)
    before = fold_models(pipeline, X, y)[0]
    X[:1000], y[:1000] = X[:1000] * 1e6 + 1e9, y[0]
    assert_same_model(fold_models(pipeline, X, y)[0][-1], before[-1], tolerance=0)


@pytest.mark.parametrize(
    "model", [RidgeClassifier(), LinearDiscriminantAnalysis(), DummyClassifier()]
)
def test_a_class_without_training_rows_keeps_its_column_and_is_never_predicted(model):
    X, y = classification([1, 2, 3])
    y[:10] = 0
    with pytest.warns(UserWarning, match="class"):
        found = fold_models(model, X, y)[0]
    assert found.classes_.tolist() == [0, 1, 2, 3]
    assert_array_equal(found.predict(X), clone(model).fit(X[1000:], y[1000:]).predict(X))


@pytest.mark.parametrize("name", ["X", "y"])
def test_nan_names_its_row(name):
    X, y = regression()
    (X if name == "X" else y)[1234] = np.nan
    with pytest.raises(ValueError, match=f"{name} has in row 1,?234"):
        fold_models(make_pipeline(StandardScaler(), Ridge()), X, y)
