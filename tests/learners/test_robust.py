"""`HuberRegressor` and `QuantileRegressor` reach the minimum that scikit-learn's own fits seek."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import HuberRegressor, QuantileRegressor
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import oocml

pytestmark = pytest.mark.filterwarnings("error:.*did not converge in")


def rows(kind, n=800):
    """Correlated columns, in the order of y."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n, 5)) + random.normal(size=(n, 1))
    mean, noise = X @ random.normal(size=5), random.normal(size=n)
    y = {
        "skewed": mean + np.exp(noise) * (1 + abs(X[:, 0])),
        "mostly zero": np.exp(mean / 5 + noise) * (random.random(n) < 0.3),
        "counts": random.poisson(np.exp(mean / 4)),
        "tiny": (mean + noise) * 1e-3,
    }[kind]
    return X[y.argsort()], np.sort(y)


def objective(model, X, y, weights=None):
    residuals = y - model.predict(X)
    if isinstance(model, QuantileRegressor):
        losses = np.maximum(model.quantile * residuals, (model.quantile - 1) * residuals)
        return np.average(losses, weights=weights) + model.alpha * abs(model.coef_).sum()
    size, limit = abs(residuals) / model.scale_, model.epsilon
    losses = model.scale_ * (1 + np.where(size < limit, size**2, 2 * limit * size - limit**2))
    return (losses * (1 if weights is None else weights)).sum() + model.alpha * sum(model.coef_**2)


def streamed(model, X, y, **params):
    loader = oocml.DataLoader((X, y), memory="100kB")
    return oocml.Incremental(model).fit(loader, **params).estimator_


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["skewed", "mostly zero", "counts", "tiny"])
@pytest.mark.parametrize(
    "model",
    [
        HuberRegressor(),
        HuberRegressor(epsilon=2, alpha=50, fit_intercept=False),
        QuantileRegressor(),
        QuantileRegressor(alpha=0),
        QuantileRegressor(quantile=0.95, alpha=0.01),
        QuantileRegressor(quantile=0.8, alpha=0, fit_intercept=False),
    ],
    ids=repr,
)
def test_the_objective_is_as_low_as_in_memory(model, kind):
    X, y = rows(kind)
    weights = np.random.default_rng(1).uniform(0, 3, len(y)) if kind == "skewed" else None
    own = clone(model).fit(X, y, sample_weight=weights)
    ours = streamed(model, X, y, **({} if weights is None else {"sample_weight": weights}))
    allowed = 1e-4 if isinstance(model, QuantileRegressor) else 1e-6
    assert objective(ours, X, y, weights) <= objective(own, X, y, weights) * (1 + allowed)


def test_huber_has_the_attributes_of_its_own_fit():
    X, y = rows("skewed", 300)
    own, ours = HuberRegressor().fit(X, y), streamed(HuberRegressor(), X, y)
    assert vars(ours).keys() == vars(own).keys()
    for name in ("coef_", "intercept_", "scale_"):
        assert_allclose(getattr(ours, name), getattr(own, name), rtol=2e-3, atol=1e-3)
    assert ours.outliers_.tolist() == own.outliers_.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("model", [HuberRegressor(), QuantileRegressor(alpha=0)], ids=repr)
def test_the_size_of_an_outlier_plays_no_part(model):
    X, y = rows("skewed")
    y[-20:] = 100
    own = clone(model).fit(X, y)
    y[-20:] = 1e9
    assert_allclose(streamed(model, X, y).predict(X), own.predict(X), atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [HuberRegressor(alpha=10), QuantileRegressor(alpha=3e-4)], ids=repr
)
def test_sparse_rows_too_wide_for_a_hessian(model):
    random = np.random.default_rng(0)
    X = sparse.random(400, 2100, 0.005, "csr", random_state=0)
    y = X @ random.normal(size=2100) + random.standard_t(3, 400)
    model = clone(model).set_params(**{"max_iter": 1000} if hasattr(model, "max_iter") else {})
    ours = oocml.Incremental(model).fit(X, y).estimator_
    assert objective(ours, X, y) <= objective(model.fit(X, y), X, y) * 1.001
    assert ours.n_features_in_ == 2100


@pytest.mark.slow
@pytest.mark.parametrize("model", [HuberRegressor(), QuantileRegressor(alpha=1e-3)], ids=repr)
def test_a_mixed_table_scores_as_in_memory(model, tmp_path):
    X, y = rows("skewed", 900)
    shops = np.random.default_rng(0).geometric(0.3, 900).clip(max=9)
    table, y = pd.DataFrame(X, columns=[*"abcde"]).assign(shop=shops.astype(str)), y + shops % 3
    table.assign(y=y).to_parquet(tmp_path / "t.parquet")
    steps = make_column_transformer((OneHotEncoder(), ["shop"]), remainder=StandardScaler())
    options = {"cv": KFold(3, shuffle=True, random_state=0), "scoring": "neg_mean_absolute_error"}
    model, view = make_pipeline(steps, model), oocml.open(tmp_path / "t.parquet", y="y")
    assert_allclose(
        oocml.cross_val_score_ooc(model, oocml.DataLoader(view, memory="200kB"), **options),
        cross_validate(model, table, y, **options)["test_score"],
        rtol=3e-3,
    )


@pytest.mark.slow
def test_a_search_picks_what_it_picks_in_memory():
    X, y = rows("skewed")
    model, grid = make_pipeline(StandardScaler(), HuberRegressor()), [1.1, 1.35, 3]
    arguments = model, {"huberregressor__epsilon": grid}
    cv = KFold(3, shuffle=True, random_state=0)
    own, ours = (kind(*arguments, cv=cv).fit(X, y) for kind in (GridSearchCV, oocml.GridSearchCV))
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, own)), atol=1e-3)
    assert (ours.best_estimator_[-1].outliers_ != own.best_estimator_[-1].outliers_).sum() <= 1


def test_too_few_passes_are_warned_of():
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 passes"):
        streamed(HuberRegressor(max_iter=2), *rows("mostly zero", 300))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [HuberRegressor(), QuantileRegressor(alpha=0.01)],
    ids=repr,
)
def test_they_pass_the_check(model):
    oocml.check_streaming_fit(model, *rows("skewed", 200))


@pytest.mark.parametrize("model", [HuberRegressor(epsilon=1), QuantileRegressor()], ids=repr)
def test_a_constant_target(model):
    X = rows("tiny", 50)[0]
    assert_allclose(streamed(model, X, np.full(50, 7.0)).predict(X), 7)


@pytest.mark.slow
@pytest.mark.parametrize("model", [HuberRegressor(), QuantileRegressor(alpha=0.01)], ids=repr)
def test_nothing_fitted_has_seen_the_test_rows(model):
    X, y = rows("skewed")
    is_test = np.arange(len(y)) % 4 == 0
    options = {
        "cv": [(np.flatnonzero(~is_test), np.flatnonzero(is_test))],
        "return_estimator": True,
    }
    first, second = (
        oocml.cross_validate_ooc(model, oocml.DataLoader(data, memory="100kB"), **options)
        for data in [(X, y), (X + 9 * is_test[:, None], y - 9 * is_test)]
    )
    assert_allclose(*(each["estimator"][0].predict(X) for each in (first, second)), atol=1e-9)
