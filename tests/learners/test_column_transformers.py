"""Transformers of single columns and random features, against their fit in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import kernel_approximation as kernels
from sklearn import preprocessing as pre
from sklearn import random_projection as projections
from sklearn.base import clone
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.dummy import DummyRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_selection import RFE, RFECV
from sklearn.impute import MissingIndicator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import has_fit_parameter

import oocml
from oocml.sources.batches import to_numpy

pytestmark = pytest.mark.filterwarnings("ignore:Bins whose width", "ignore:The current default")


def numbers(n, seed=0):
    """A skewed column in rising order, one of counts, one with both signs, and two others."""
    rng = np.random.default_rng(seed)
    skewed, counts = np.sort(rng.lognormal(size=n)), rng.poisson(2, n)
    return np.c_[skewed, counts, rng.gumbel(size=n) * 9, rng.normal(50, 5, n), rng.random(n)]


def with_gaps(n):
    X = numbers(n)
    X[: n // 2, 2] = X[-1, 3] = np.nan
    return X


def positive(n):
    return np.abs(numbers(n)) + 0.1


def mostly_zero(n):
    return sparse.csr_array(positive(n) * (np.random.default_rng(1).random((n, 5)) < 0.6))


def wide(n):
    """Fewer rows than columns, or more than a covariance matrix is used for."""
    return sparse.random_array((n, 1100), density=0.01, format="csr", rng=0)


def dicts(n):
    rows = [{"size": row[0], "kind": f"k{row[0]:.0f}", "tags": [f"{row[1]}"]} for row in numbers(n)]
    return np.array(rows, object)


def bins(**options):
    return pre.KBinsDiscretizer(**{"quantile_method": "averaged_inverted_cdf", **options})


CASES = [
    (bins(n_bins=[2, 7, 3, 4, 5]), numbers),
    (bins(subsample=50, encode="ordinal"), numbers),
    (bins(subsample=50, strategy="uniform", encode="onehot-dense"), numbers),
    (bins(n_bins=2, subsample=50, strategy="kmeans", encode="ordinal"), numbers),
    (pre.QuantileTransformer(n_quantiles=9, subsample=50), numbers),
    (pre.QuantileTransformer(n_quantiles=40, subsample=None), with_gaps),
    (pre.SplineTransformer(), numbers),
    (pre.SplineTransformer(knots="quantile", handle_missing="zeros"), with_gaps),
    (pre.PowerTransformer(), with_gaps),
    (pre.PowerTransformer("box-cox"), positive),
    (MissingIndicator(error_on_new=False), with_gaps),
    (DictVectorizer(), dicts),
    (DictVectorizer(sort=False), dicts),
    (kernels.Nystroem(gamma=0.01, n_components=6), numbers),
    (kernels.RBFSampler(n_components=6), numbers),
    (kernels.RBFSampler(n_components=6, gamma="scale"), mostly_zero),
    (projections.GaussianRandomProjection(3), numbers),
    (projections.SparseRandomProjection(eps=0.9), wide),
    (TruncatedSVD(2, n_oversamples=1, n_iter=1), numbers),
    (TruncatedSVD(3, n_iter=1), wide),
    (RFE(Ridge()), numbers),
    (RFECV(Ridge(), cv=2, step=2), numbers),
]
OTHERS = [
    (bins(quantile_method="hazen", subsample=None), numbers),
    (pre.QuantileTransformer(n_quantiles=9, subsample=50), mostly_zero),
    (pre.SplineTransformer(knots=np.arange(15).reshape(3, 5)), numbers),
    (kernels.SkewedChi2Sampler(n_components=6), positive),
    (kernels.PolynomialCountSketch(n_components=6), numbers),
    (kernels.Nystroem("linear", n_components=3), mostly_zero),
    (PCA(2, svd_solver="full"), numbers),
]


def each(cases):
    ids = [f"{type(transformer).__name__}-{make.__name__}" for transformer, make in cases]
    return pytest.mark.parametrize(("transformer", "make"), cases, ids=ids)


def seeded(transformer):
    names = [name for name in transformer.get_params() if name.endswith("random_state")]
    return clone(transformer).set_params(**dict.fromkeys(names, 7))


def target(n):
    return np.sort(numbers(n)[:, 0] + np.random.default_rng(2).normal(size=n))


@pytest.mark.slow
@each(CASES)
def test_check_streaming_fit_passes(transformer, make):
    assert oocml.check_streaming_fit(transformer, make(90), target(90)) is None


def fitted_on(transformer, X, y, train, memory, **params):
    result = oocml.cross_validate_ooc(
        make_pipeline(transformer, DummyRegressor()),
        oocml.DataLoader((X, y), 40, memory=memory),
        cv=[(train, np.setdiff1d(np.arange(len(y)), train)[:2])],
        params={f"{type(transformer).__name__.lower()}__{k}": v for k, v in params.items()},
        return_estimator=True,
    )
    assert result.steps["fit"][0] == "exact"
    return result["estimator"][0][0]


@pytest.mark.slow
@each(CASES + OTHERS)
def test_on_sorted_rows_beyond_the_budget_only_the_training_rows_count(transformer, make):
    """scikit-learn never sees the other rows, which are so unlike that any leak would show."""
    n, transformer = 3000, seeded(transformer)
    X, y, rng = make(n), target(n), np.random.default_rng(3)
    train = rng.permutation(n)[: n - 300]
    others = np.isin(np.arange(n), train, invert=True)
    if make is dicts:
        X[others] = {"leak": 1}
    else:
        X = sparse.diags_array(1 + 99.0 * others) @ X
        y = y + 1e4 * others
    if make is with_gaps:
        X[others, 0] = np.nan
    params = {}
    if has_fit_parameter(transformer, "sample_weight") and (transformer, make) in CASES:
        params["sample_weight"] = rng.integers(3, size=n).astype(float)
    memory = "130kB" if make in (dicts, wide) else "40kB"
    ours = fitted_on(transformer, X, y, train, memory, **params)
    own = clone(transformer).fit(X[train], y[train], **{k: v[train] for k, v in params.items()})
    assert repr(ours) == repr(own)
    assert {k for k in vars(ours) if k.endswith("_")} == {k for k in vars(own) if k.endswith("_")}
    found, wanted = ours.transform(X[train]), own.transform(X[train])
    assert (type(found), found.dtype) == (type(wanted), wanted.dtype)
    assert_allclose(to_numpy(found), to_numpy(wanted), rtol=1e-6, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize(("subsample", "least_weight"), [(1000, 1), (10_000, 0)])
def test_k_means_bins_restart_empty_clusters_as_in_memory(subsample, least_weight):
    """Long tails leave clusters empty, and the order and the weightless rows decide their fate."""
    rng = np.random.default_rng(0)
    X, train = rng.lognormal(size=(3000, 30)), rng.permutation(3000)[:2900]
    weights = rng.integers(least_weight, 2, size=3000).astype(float)
    model = bins(n_bins=7, strategy="kmeans", subsample=subsample, random_state=0)
    ours = fitted_on(model, X, X[:, 0], train, "200kB", sample_weight=weights)
    own = clone(model).fit(X[train], sample_weight=weights[train])
    assert_allclose(np.concatenate(ours.bin_edges_), np.concatenate(own.bin_edges_))


@pytest.mark.parametrize("transformer", [bins(), pre.PowerTransformer(), kernels.Nystroem()])
def test_names_and_single_precision_are_kept(transformer):
    X, transformer = pd.DataFrame(numbers(150), dtype="f4").add_prefix("x"), seeded(transformer)
    ours, own = oocml.Incremental(transformer).fit(X).estimator_, clone(transformer).fit(X)
    assert_array_equal(ours.get_feature_names_out(), own.get_feature_names_out())
    assert ours.transform(X).dtype == np.float32
    assert_allclose(to_numpy(ours.transform(X)), to_numpy(own.transform(X)), atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["yeo-johnson", "box-cox"])
def test_powers_of_awkward_columns(method):
    rng = np.random.default_rng(0)
    X = np.c_[
        rng.pareto(0.5, 3000) + 1e-3,
        np.r_[rng.random(2999), 1e9],
        1.7e9 + rng.gamma(9, 1e7, 3000),
        rng.integers(1, 3, 3000),
    ]
    if method == "yeo-johnson":
        X = np.c_[X, -X[:, 0], X[:, 0] * (X[:, 3] - 1), np.full(3000, 3.0)]
    loader = oocml.DataLoader(X, memory="100kB")
    ours = oocml.Incremental(pre.PowerTransformer(method)).fit(loader).estimator_
    own = pre.PowerTransformer(method).fit(X)
    # For the timestamps, scikit-learn's own likelihood is left with only a few digits.
    assert_allclose(np.delete(ours.lambdas_ - own.lambdas_, 2), 0, atol=2e-5)
    assert_allclose(np.delete(ours.transform(X) - own.transform(X), 2, axis=1), 0, atol=1e-4)
    assert_allclose(ours.transform(X)[:, 2], own.transform(X)[:, 2], atol=0.02)


@pytest.mark.parametrize(
    ("transformer", "X", "params", "message"),
    [
        (pre.PowerTransformer("box-cox"), numbers(30), {}, "column 1 ranges from 0"),
        (pre.QuantileTransformer(subsample=9), numbers(30), {}, "cannot exceed subsample=9"),
        (bins(), mostly_zero(30), {}, "takes dense X"),
        (bins(), numbers(30), {"sample_weight": np.zeros(30)}, "a weight above 0"),
        (bins(quantile_method="hazen"), numbers(30), {"sample_weight": np.ones(30)}, "hazen"),
        (projections.GaussianRandomProjection(), numbers(30), {}, "Raise eps"),
        (TruncatedSVD(6), numbers(30), {}, "at most as many components"),
    ],
)
def test_refusals(transformer, X, params, message):
    with pytest.raises(ValueError, match=message):
        oocml.Incremental(transformer).fit(X, **params)
