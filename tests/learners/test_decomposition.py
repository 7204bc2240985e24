"""`TruncatedSVD` and `PCA` on wide X, against their fit in memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import oocml
from oocml.learners.transformers import pca, svd

ATTRIBUTES = ["components_", "singular_values_", "explained_variance_", "explained_variance_ratio_"]


@pytest.fixture(autouse=True)
def _few_features_count_as_many(monkeypatch):
    monkeypatch.setattr(pca, "_LEAST_LIMIT", 0)
    monkeypatch.setattr(svd, "_MOST_FEATURES", 10)


def table(n, width, dtype=float):
    """Falling scales without a gap between them, a drift, and a mean far from 0."""
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (n, width)) * np.linspace(2, 1, width) * (rng.random((n, width)) < 0.1)
    X[:, 0] += np.linspace(5, 7, n)
    return X.astype(dtype)


def both(model, X):
    fitted = oocml.Incremental(model).fit(oocml.DataLoader(X, 20, memory="700kB"))
    return fitted.estimator_, clone(model).fit(X), fitted.steps_["fit"][0]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(200, 150), (60, 400)])
@pytest.mark.parametrize(
    ("model", "form"),
    [
        (TruncatedSVD(4, random_state=0), np.asarray),
        (TruncatedSVD(4, random_state=0, n_iter=0), sparse.csr_array),
        (TruncatedSVD(4, random_state=0), lambda X: sparse.csr_matrix(X, dtype="f4")),
        (PCA(4, random_state=0, svd_solver="randomized", whiten=True), np.asarray),
    ],
)
def test_randomized_iterations_equal_scikit_learns(model, form, shape):
    ours, own, way = both(model, X := form(table(*shape)))
    assert way == "exact"
    for name in [*ATTRIBUTES, *["mean_", "noise_variance_"] * isinstance(model, PCA)]:
        assert getattr(ours, name).dtype == getattr(own, name).dtype
        tolerance = 1e-8 if X.dtype == float else 1e-3
        assert_allclose(getattr(ours, name), getattr(own, name), tolerance, tolerance, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(200, 150), (30, 400)])
@pytest.mark.parametrize("model", [TruncatedSVD(4, algorithm="arpack"), PCA(4)])
def test_exact_solvers_are_met_by_iterating_until_convergence(model, shape):
    ours, own, way = both(model, sparse.csr_array(table(*shape)))
    assert way == "optimum"
    assert_allclose(ours.explained_variance_, own.explained_variance_, 1e-4)
    assert_allclose(ours.components_, own.components_, atol=1e-2)


def test_a_rank_below_n_components_gives_finite_vectors():
    ours, own, _ = both(TruncatedSVD(4, n_iter=1), np.tile(table(40, 2), 8))
    assert_allclose(ours.singular_values_, own.singular_values_, atol=1e-4)
    assert_allclose(ours.components_ @ ours.components_.T, np.eye(4), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [TruncatedSVD, PCA])
def test_folds_share_the_passes_that_explain_states(kind):
    X, cv = table(600, 100), KFold(3, shuffle=True, random_state=0)
    model, y = make_pipeline(kind(4, random_state=0), Ridge()), X[:, :9].sum(axis=1)
    loader = oocml.DataLoader((X, y), 100, memory="900kB")
    result = oocml.cross_validate_ooc(model, loader, cv=cv)
    assert result.passes == oocml.explain(model, loader, cv=cv).passes <= 11
    if kind is PCA:  # on so few rows, scikit-learn would take another solver
        model[0].set_params(svd_solver="randomized")
    # The `fit_transform` of a randomized PCA only approximates its `transform`.
    wanted = cross_val_score(model, X, y, cv=cv)
    assert_allclose(result["test_score"], wanted, atol=1e-3 if kind is PCA else 1e-9)


def test_all_components_of_wide_rows_need_them_in_memory():
    ours, own, way = both(PCA(0.5), table(20, 200))
    assert way == "in memory"
    assert_allclose(ours.components_, own.components_)
