"""Models that reach the minimum of scikit-learn's objective, against scikit-learn in memory."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import (
    ElasticNet,
    GammaRegressor,
    Lasso,
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
    TweedieRegressor,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.svm import LinearSVC

import oocml
from oocml.learners.models.exact.products import FoldProducts
from oocml.sklearn_private.versions import IS_1_8, IS_BEFORE_1_10
from oocml.sources.batches import nbytes
from tests.learners.objectives import objective

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

FORMS = {
    "float64": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "sparse": sparse.csr_matrix,
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
}
seeds, flags = st.integers(0, 10**6), st.booleans()
forms = st.sampled_from(sorted(FORMS))
strengths = st.sampled_from([0.01, 1, 100])
class_weights = st.sampled_from([None, "balanced", {0: 3, 1: 0.5}])
scalers = st.sampled_from([None, StandardScaler(), MinMaxScaler(), MaxAbsScaler(), RobustScaler()])


def table(seed, n=1500, width=8):
    """Correlated columns of several sizes, with zeros."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2)) @ rng.normal(size=(2, width)) + rng.normal(size=(n, width)) + 1
    return X * rng.uniform(0.3, 3, width) * (rng.random((n, width)) < 0.7)


def words(seed, n=500, width=3000):
    """Sparse counts, too wide for a matrix, of which many columns are rare or unused."""
    columns = np.random.default_rng(seed).zipf(1.3, n * 12) * 7 % width
    return sparse.csr_matrix((np.full(n * 12, 0.3), (np.arange(n * 12) // 12, columns)), (n, width))


def signal(X, n_outputs=1):
    scores = X @ np.random.default_rng(1).normal(size=(X.shape[1], n_outputs))
    return (scores - scores.mean(axis=0)) / scores.std(axis=0)


def labels(X, n_classes=2):
    scores = signal(X, n_classes) + np.linspace(0, 1, n_classes)
    return (scores + np.random.default_rng(2).gumbel(size=scores.shape)).argmax(axis=1)


def amounts(X, *, positive=False):
    mean, rng = np.exp(1 + signal(X)[:, 0] / 2), np.random.default_rng(3)
    return rng.gamma(3, mean / 3) if positive else rng.poisson(mean)


def weights_for(y):
    return np.random.default_rng(4).integers(4, size=len(y)) * 0.7


def loader_of(X, y, weights=None, times=3, n_folds=1):
    """For data that is so many times the budget, in batches as large as that allows."""
    data = {"X": X, "y": y} | ({} if weights is None else {"sample_weight": weights})
    memory = nbytes(data) // times
    return oocml.DataLoader(data, len(y) // ((5 + n_folds) * times), memory=memory, num_workers=0)


def streamed(model, X, y, weights=None, times=3):
    loader = loader_of(X, y, weights, times, n_folds=6 if hasattr(model, "cv") else 1)
    return oocml.Incremental(model, n_jobs=1).fit(loader).estimator_


def in_memory(model, X, y, weights=None):
    with warnings.catch_warnings(action="ignore"):
        return clone(model).fit(X, y, sample_weight=weights)


def learnt(model):
    return {k: v for k, v in vars(model).items() if k.endswith("_") and not k.startswith("_")}


def check(model, X, y, *, weighted=False, scaler=None, times=3, slack=1e-7):
    """The attributes of scikit-learn's model, and an objective that is no higher."""
    weights = weights_for(y) if weighted else None
    if scaler is None or (sparse.issparse(X) and not isinstance(scaler, MaxAbsScaler)):
        ours = streamed(model, X, y, weights, times)
    else:
        scaler, ours = streamed(make_pipeline(scaler, model), X, y, weights, times)
        X = scaler.transform(X)
    theirs = in_memory(model, X, y, weights)
    np.testing.assert_equal(*({**each.get_params(), "random_state": 0} for each in (ours, model)))
    for name, value in learnt(theirs).items():
        if name not in ("rank_", "singular_"):
            found = getattr(ours, name)
            assert np.shape(found) == np.shape(value), name
            assert np.asarray(found).dtype.kind == np.asarray(value).dtype.kind, name
    assert ours.coef_.dtype == theirs.coef_.dtype
    assert ours.predict(X).shape == y.shape
    X = X.to_numpy() if isinstance(X, pd.DataFrame) else X
    lowest = objective(theirs, X, y, weights)
    assert objective(ours, X, y, weights) <= lowest + slack * max(1, lowest)
    return ours, theirs


@st.composite
def logistic_models(draw):
    solver = draw(st.sampled_from(["lbfgs", "newton-cholesky", "newton-cg", "liblinear", "saga"]))
    ratios = {"liblinear": [0, 1], "saga": [0, 0.5, 1]}.get(solver, [0])
    model = LogisticRegression(
        C=draw(strengths if solver == "liblinear" else strengths | st.just(np.inf)),
        l1_ratio=draw(st.sampled_from(ratios)),
        solver=solver,
        fit_intercept=draw(flags),
        intercept_scaling=draw(st.sampled_from([1, 0.05, 10])),
        class_weight=draw(class_weights),
        random_state=0,
    )
    return model, 2 if solver == "liblinear" else draw(st.integers(2, 4))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:l1_ratio parameter is only used")
@settings(max_examples=20)
@given(logistic_models(), seeds, forms, flags, scalers)
def test_logistic_regression(model_and_classes, seed, form, weighted, scaler):
    (model, n_classes), X = model_and_classes, table(seed)
    check(model, FORMS[form](X), labels(X, n_classes), weighted=weighted, scaler=scaler)


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.builds(
        LinearSVC,
        penalty=st.sampled_from(["l1", "l2"]),
        C=strengths,
        fit_intercept=flags,
        intercept_scaling=st.sampled_from([1, 0.05]),
        class_weight=class_weights,
        random_state=st.just(0),
    ),
    *(st.integers(2, 3), seeds, forms, flags, scalers),
)
def test_linear_svc(model, n_classes, seed, form, weighted, scaler):
    X = table(seed)
    check(model, FORMS[form](X), labels(X, n_classes), weighted=weighted, scaler=scaler)


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.sampled_from(
        [PoissonRegressor(), GammaRegressor(), TweedieRegressor(), TweedieRegressor(link="log")]
        + [TweedieRegressor(power=power) for power in (1, 1.5, 3)]
    ),
    st.sampled_from([0, 0.01, 1]),
    st.sampled_from(["lbfgs", "newton-cholesky"]),
    *(flags, seeds, forms, flags, scalers),
)
def test_generalized_linear_models(model, alpha, solver, intercept, seed, form, weighted, scaler):
    model = clone(model).set_params(alpha=alpha, solver=solver, fit_intercept=intercept)
    X = table(seed)
    y = amounts(X, positive=isinstance(model, GammaRegressor) or getattr(model, "power", 0) > 2)
    check(model, FORMS[form](X), y, weighted=weighted, scaler=scaler)


@pytest.mark.skipif(IS_BEFORE_1_10, reason="these parameters are new in scikit-learn 1.10")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (PoissonRegressor, {"alpha": 0.3, "l1_ratio": 1}),
        (GammaRegressor, {"alpha": 0.3, "l1_ratio": 0.5}),
        (TweedieRegressor, {"alpha": 0.3, "l1_ratio": 1, "power": 1.5}),
        (LogisticRegression, {"alpha": 150, "l1_ratio": 1}),
    ],
)
def test_alpha_and_l1_ratio_give_scikit_learns_zeros(kind, options):
    X = table(0)
    y = labels(X) if kind is LogisticRegression else amounts(X, positive=True)
    ours, theirs = check(kind(tol=1e-8, **options), X, y)
    assert 0 < np.count_nonzero(ours.coef_) < X.shape[1]
    assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-4)


EXTREME_MODELS = [
    PoissonRegressor(),
    GammaRegressor(),
    TweedieRegressor(),
    TweedieRegressor(power=1.5),
    TweedieRegressor(link="log"),
    LogisticRegression(),
    LinearSVC(random_state=0),
]


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.sampled_from(EXTREME_MODELS),
    st.sampled_from(["cauchy", "lognormal", 999, -999, 1e6, -1e6, 1e20]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([(20_000, 1), (3000, 4)]),
    seeds,
)
@example(PoissonRegressor(), 999, np.float64, (20_000, 1), 0)
@example(GammaRegressor(), "cauchy", np.float32, (3000, 4), 0)
@example(TweedieRegressor(link="log"), -1e6, np.float64, (20_000, 1), 0)
def test_extreme_values_end_finite_and_no_higher(model, extreme, dtype, shape, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_cauchy(shape) if extreme == "cauchy" else rng.normal(size=shape)
    mean = np.exp(0.5 + 0.6 * np.arcsinh(X[:, 0]))
    y = rng.poisson(mean) if isinstance(model, PoissonRegressor) else rng.gamma(3, mean / 3)
    y = y > 1.5 if is_classifier(model) else y
    if extreme == "lognormal":
        X = np.exp(3 * X)
    elif extreme != "cauchy":
        X[rng.integers(len(X)), 0] = extreme
    X = X.astype(dtype)
    with warnings.catch_warnings(action="error"):
        ours = oocml.Incremental(model, n_jobs=1).fit(X, y).estimator_
    assert np.isfinite(found := objective(ours, X, y))
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # its fit may overflow
        lowest = objective(in_memory(model, X, y), X, y)
        assert not found > lowest + 1e-6 * max(1, lowest)


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (LogisticRegression(), 2),
        (LogisticRegression(C=10, class_weight="balanced"), 3),
        (LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0), 2),
        (LogisticRegression(l1_ratio=0.5, solver="saga", random_state=0), 3),
        (LinearSVC(random_state=0), 3),
        (PoissonRegressor(alpha=0.01), None),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_without_a_matrix(model, n_classes):
    X = words(0)
    check(model, X, labels(X, n_classes) if n_classes else amounts(X), times=1, slack=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_too_many_classes_for_a_matrix(l1_ratio):
    X = table(0, width=30)
    model = LogisticRegression(C=0.1, l1_ratio=l1_ratio, solver="saga" if l1_ratio else "lbfgs")
    check(model, X, labels(X, 10), scaler=StandardScaler(), times=1, slack=1e-5)


@pytest.fixture
def wide_least_squares(monkeypatch):
    monkeypatch.setattr(FoldProducts, "is_too_wide", True)


@pytest.mark.parametrize(
    ("model", "shape", "is_sparse"),
    [
        (Ridge(), (-1,), False),
        (Ridge(np.array([1, 30]), fit_intercept=False), (-1, 2), True),
        (Ridge(positive=True), (-1,), True),
        (Lasso(0.01), (-1, 2), False),
        (ElasticNet(0.01, positive=True), (-1,), True),
        (RidgeClassifier(class_weight="balanced"), 2, True),
        (RidgeClassifier(), 3, True),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_wide_least_squares(wide_least_squares, model, shape, is_sparse):
    X = words(0) if is_sparse else table(0, n=800, width=260)
    if is_classifier(model):
        y = labels(X, shape)
    else:
        y = (signal(X, len(shape)) + np.sin(np.arange(X.shape[0]))[:, None] + 50).reshape(shape)
    ours, _ = check(model, X, y, weighted=True, times=1, slack=1e-6)
    assert not model.positive or ours.coef_.min() == 0
    assert np.all(np.abs(getattr(ours, "dual_gap_", 0)) < 1e-3)


@pytest.mark.slow
def test_of_many_exact_fits_the_shortest_is_taken(wide_least_squares):
    X, y = table(0, n=40, width=300), np.sin(np.arange(40))
    for form in (np.asarray, sparse.csr_matrix):
        ours = streamed(LinearRegression(), form(X), y, times=1)
        assert ours.coef_ == pytest.approx(LinearRegression().fit(X, y).coef_, abs=1e-6)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("options", "n_classes"),
    [
        ({}, 2),
        ({"class_weight": "balanced", "scoring": "neg_log_loss", "refit": False}, 3),
        ({"use_legacy_attributes": False, "scoring": "f1", "fit_intercept": False}, 2),
        ({"l1_ratios": np.array([0.2, 1]), "solver": "saga", "scoring": "neg_log_loss"}, 3),
        ({"l1_ratios": [0.2, 1], "solver": "saga", "use_legacy_attributes": False}, 2),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_logistic_regression_cv(options, n_classes):
    if IS_1_8 and "scoring" in options and "solver" not in options:
        pytest.skip("scikit-learn 1.8 gives a named scorer no weights")
    X = table(0, n=600, width=4)
    y = labels(X, n_classes) + 1
    # Where all coefficients are zero, saga stops before its intercept has settled.
    grid = {"Cs": [0.03, 0.1, 0.3]} if IS_BEFORE_1_10 or n_classes == 2 else {"alphas": [30, 10, 3]}
    model = LogisticRegressionCV(**grid, cv=3, tol=1e-7, max_iter=1000, **options)
    fits = streamed(model, X, y, weights_for(y), times=1), in_memory(model, X, y, weights_for(y))
    ours, theirs = ({**learnt(fit), "C_": fit.C_, "Cs_": fit.Cs_} for fit in fits)
    assert ours.keys() == theirs.keys()
    assert ours.pop("solver_", None) == theirs.pop("solver_", None)
    assert ours.pop("n_iter_").shape == theirs.pop("n_iter_").shape
    for name, value in theirs.items():
        found = ours[name]
        if isinstance(value, dict):
            assert list(found) == list(value)
            found, value = list(found.values()), list(value.values())
        assert np.shape(found) == np.shape(value), name
        np.testing.assert_allclose(
            np.array(found, float), np.array(value, float), atol=1e-4, err_msg=name
        )


@pytest.mark.slow
@pytest.mark.skipif(not IS_BEFORE_1_10, reason="scikit-learn 1.10 has no penalty")
@pytest.mark.filterwarnings("ignore:.*penalty", "ignore:.*l1_ratio")
@pytest.mark.parametrize(
    ("penalty", "same"), [(None, {"C": np.inf}), ("l1", {"l1_ratio": 1}), ("l2", {"l1_ratio": 0})]
)
def test_the_deprecated_penalty_decides(penalty, same):
    X = table(0)
    model = LogisticRegression(C=0.01, l1_ratio=0.5, solver="saga")
    old = streamed(clone(model).set_params(penalty=penalty), X, labels(X))
    assert np.array_equal(old.coef_, streamed(model.set_params(**same), X, labels(X)).coef_)


def test_tol_bounds_the_gradient():
    X = table(0) + 20
    y = labels(X)
    for tol in (1e-2, 1e-5, 1e-9):
        model = streamed(LogisticRegression(tol=tol), X, y, times=1)
        errors = model.predict_proba(X)[:, 1] - y
        assert np.abs(errors @ X + model.coef_).max() / len(y) <= tol


def test_max_iter_caps_the_passes():
    X = table(0)
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 passes.*Raise max_iter"):
        assert streamed(LogisticRegression(max_iter=2), X, labels(X)).n_iter_.tolist() == [2]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["float64", "float32", "sparse"])
@pytest.mark.parametrize("C", [1, np.inf])
def test_collinear_and_constant_columns(C, form):
    X = table(0, width=4)
    y, X = labels(X), np.column_stack([X, X[:, 0], X[:, 1] - X[:, 2], np.full(len(X), 0.1)])
    ours = streamed(LogisticRegression(C=C), FORMS[form](X), y, times=1)
    theirs = in_memory(LogisticRegression(C=C, tol=1e-10, max_iter=1000), X, y)
    assert ours.predict_proba(X) == pytest.approx(theirs.predict_proba(X), abs=1e-4)
    assert ours.coef_[0, 0] == pytest.approx(ours.coef_[0, 4], abs=0.01)
    if C == 1:
        assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["float64", "sparse", "wide"])
@pytest.mark.parametrize("model", [LogisticRegression(), PoissonRegressor(alpha=0.01)], ids=repr)
def test_a_column_far_from_zero_loses_no_accuracy(model, form):
    X = table(0)
    y, far = labels(X), X + np.eye(8)[0] * 1e9
    far = (
        sparse.hstack([far, sparse.csr_matrix((len(X), 3000))]).tocsr()
        if form == "wide"
        else FORMS[form](far)
    )
    ours = streamed(model, far, y, times=1)
    theirs = in_memory(clone(model).set_params(solver="newton-cholesky", tol=1e-10), X, y)
    assert ours.coef_[..., :8] == pytest.approx(theirs.coef_, abs=1e-5)


def test_a_scaler_is_taken_in_the_precision_that_it_works_in():
    X = table(0)
    check(LogisticRegression(), (X + 3e6).astype(np.float32), labels(X), scaler=StandardScaler())


@pytest.mark.slow
@pytest.mark.parametrize("C", [1, 1e4])
def test_rare_levels_and_classes_cost_few_passes(C):
    rng = np.random.default_rng(0)
    levels = np.minimum(rng.zipf(2.5, 20_000), 25) - 1
    X = np.column_stack([np.eye(25)[levels], table(0, n=20_000, width=3)])
    y = labels(X)
    y[::800] = 2
    model = LogisticRegression(C=C, solver="newton-cholesky")
    assert check(model, X, y, slack=1e-6)[0].n_iter_ <= 15


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_classes_end_with_a_warning(n_classes):
    X = table(0, width=3)
    y = signal(X, n_classes).argmax(axis=1)
    with pytest.warns(ConvergenceWarning, match="separable.*Give it a penalty"):
        assert streamed(LogisticRegression(C=np.inf), X, y, times=1).score(X, y) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "field", "value", "message"),
    [
        (LogisticRegression(), "X", np.nan, "NaN and infinity, which X has in row 1234"),
        (make_pipeline(StandardScaler(), LinearSVC()), "X", np.nan, "X has in row 1234"),
        (GammaRegressor(), "X", np.inf, "X has in row 1234"),
        (PoissonRegressor(), "y", np.nan, "y has in row 1234"),
        (PoissonRegressor(), "y", -3, "y must be non-negative; got -3.* row 1234"),
        (GammaRegressor(), "y", 0, "y must be positive; got 0.* row 1234"),
        (LogisticRegression(), "weights", -1, "sample_weight must be .*got -1.* row 1234"),
    ],
)
@pytest.mark.parametrize("form", ["float64", "sparse"])
def test_bad_values_name_their_rows(model, field, value, message, form):
    X = table(0)
    data = {"X": X, "y": labels(X) + 1.0, "weights": np.ones(len(X))}
    data[field][1234] = value
    if form == "sparse" and not hasattr(model, "steps"):
        data["X"] = sparse.csr_matrix(X)
    with pytest.raises(ValueError, match=message):
        streamed(model, **data)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression(l1_ratio=1, solver="lbfgs"), "lbfgs.? supports only"),
        (LogisticRegression(solver="liblinear"), "does not support multiclass"),
        (LogisticRegressionCV(l1_ratios=[0.5], solver="lbfgs"), "lbfgs.? supports only"),
        (LinearSVC(penalty="l1", dual=True), "Unsupported set of arguments"),
    ],
)
def test_options_that_scikit_learn_refuses_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        streamed(model, table(0), labels(table(0), 3))


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(loss="hinge"),
        LinearSVC(multi_class="crammer_singer"),
        TweedieRegressor(power=1, link="identity"),
        LogisticRegressionCV(solver="liblinear", intercept_scaling=3),
    ],
    ids=repr,
)
def test_other_options_are_not_taken_for_these(model):
    X = table(0, n=100)
    assert oocml.explain(model, X, labels(X) + 1).steps["fit"].tolist() == ["in memory"]
