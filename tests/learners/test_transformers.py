"""Each streamed fit of a transformer against scikit-learn's fit in memory."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.feature_extraction import text
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import oocml
from oocml.learners.steps.direct import Direct
from oocml.sources.batches import to_numpy
from tests.doubles import Recording

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Skipping features")

seeds, batch_sizes = st.integers(0, 10**6), st.sampled_from([3, 7, 64, 1000])
gaps = st.sampled_from([0, 0.1, 0.7])
containers = st.sampled_from([np.asarray, pd.DataFrame, sparse.csr_array, np.float32])


def streamed(transformer, X, batch_size, accelerate="auto", **options):
    loader = oocml.DataLoader(X, batch_size, **options)
    return oocml.Incremental(transformer, accelerate=accelerate).fit(loader).estimator_


def assert_same_fit(transformer, X, batch_size, seed, *names, accelerate="auto"):
    order = np.random.default_rng(seed).permutation(np.shape(X)[0])
    ours = streamed(transformer, oocml.ObsView(X)[order], batch_size, accelerate)
    ours, theirs = pickle.loads(pickle.dumps(ours)), clone(transformer).fit(X)
    assert repr(ours) == repr(theirs)
    public = {name for name in vars(theirs) if name.endswith("_")}
    assert public == {name for name in vars(ours) if name.endswith("_")}
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    found, wanted = ours.transform(X), theirs.transform(X)
    assert (type(found), found.dtype) == (type(wanted), wanted.dtype)
    tolerance = 1e-3 if wanted.dtype == np.float32 else 1e-8
    for a, b in [(found, wanted), *((getattr(ours, n), getattr(theirs, n)) for n in names)]:
        a, b = to_numpy(a), to_numpy(b)
        if b.dtype.kind == "f":
            assert_allclose(a, b, rtol=tolerance, atol=tolerance)
        else:
            assert repr(a.tolist()) == repr(b.tolist())


def numbers(seed, gap=0, n=60):
    """Drifting, tied, mostly zero and constant columns, and one that is missing in stretches."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 5)) * [1, 3, 1, 0, 2]
    X[:, 0] += np.arange(n)
    X[:, 1] = X[:, 1].round()
    X[:, 2] *= rng.random(n) < 0.3
    X[:, 3] += 0.1
    X[rng.random(X.shape) < gap] = np.nan
    if gap:
        X[: n // 2, 4] = np.nan
    return X


def words(seed, gap=0, n=60):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "text": rng.choice(list("abcdef"), n, p=[0.4, 0.2, 0.2, 0.1, 0.05, 0.05]),
            "thing": pd.Series(rng.choice(np.array(["x", "yy", None], object), n), dtype=object),
            "code": rng.poisson(2, n).astype(float),
            "kind": pd.Categorical(rng.choice(["p", "q"], n), ["q", "never", "p"]),
        }
    )
    return table.mask(rng.random(table.shape) < gap)


@pytest.mark.numba
@pytest.mark.slow
@pytest.mark.parametrize(
    "scaler",
    [
        pre.StandardScaler(),
        pre.MinMaxScaler(),
        pre.MaxAbsScaler(),
        pre.RobustScaler(),
        pre.RobustScaler(quantile_range=(3, 90), unit_variance=True),
        pre.RobustScaler(with_centering=False),
    ],
    ids=repr,
)
@given(seeds, batch_sizes, gaps, containers)
def test_scalers(accelerate, scaler, seed, batch_size, gap, container):
    X = container(numbers(seed, gap)[:, [0, 1, 2, 4]])
    if sparse.issparse(X) and not isinstance(scaler, pre.MaxAbsScaler):
        if isinstance(scaler, pre.MinMaxScaler):
            return
        centring = "with_mean" if isinstance(scaler, pre.StandardScaler) else "with_centering"
        scaler = clone(scaler).set_params(**{centring: False})
    assert_same_fit(scaler, X, batch_size, seed, "scale_", accelerate=accelerate)


@pytest.mark.numba
@pytest.mark.parametrize("scaler", [pre.StandardScaler(), pre.MinMaxScaler(), pre.MaxAbsScaler()])
@pytest.mark.parametrize("blank", [slice(0, 10), slice(20, 30)])
def test_a_column_that_is_all_missing_in_one_batch(accelerate, scaler, blank):
    X = numbers(0)
    X[blank, 0] = np.nan
    assert_allclose(
        streamed(scaler, X, 10, accelerate).transform(X), clone(scaler).fit_transform(X), atol=1e-9
    )


@pytest.mark.numba
@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent", "constant"])
@given(seeds, batch_sizes, gaps, containers, st.booleans(), st.booleans(), st.booleans())
def test_imputer(
    accelerate, strategy, seed, batch_size, gap, container, indicator, keep_empty, marked
):
    X = np.c_[numbers(seed, gap), np.full(60, np.nan)]
    marker = -99 if marked else np.nan
    imputer = SimpleImputer(
        strategy=strategy,
        missing_values=marker,
        add_indicator=indicator,
        keep_empty_features=keep_empty,
    )
    X = container(np.nan_to_num(X, nan=marker))
    assert_same_fit(imputer, X, batch_size, seed, "statistics_", accelerate=accelerate)


@pytest.mark.numba
@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["most_frequent", "constant"])
@given(seeds, batch_sizes, gaps, st.sampled_from([np.nan, pd.NA]))
def test_imputer_on_text(accelerate, strategy, seed, batch_size, gap, marker):
    imputer = SimpleImputer(strategy=strategy, missing_values=marker, add_indicator=True)
    assert_same_fit(
        imputer, words(seed, gap), batch_size, seed, "statistics_", accelerate=accelerate
    )


@pytest.mark.numba
@pytest.mark.parametrize(("strategy", "wanted"), [("median", 5), ("most_frequent", 2)])
def test_imputing_over_two_parts(accelerate, strategy, wanted):
    data = oocml.concat([np.array([[2], [2], [np.nan]]), np.array([[8.0], [8]])])
    assert streamed(SimpleImputer(strategy=strategy), data, 2, accelerate).statistics_ == [wanted]


@pytest.mark.slow
@pytest.mark.parametrize(
    "encoder",
    [
        pre.OneHotEncoder(),
        pre.OneHotEncoder(drop="first", min_frequency=5, sparse_output=False),
        pre.OneHotEncoder(drop="if_binary", max_categories=3),
        pre.OrdinalEncoder(),
        pre.OrdinalEncoder(min_frequency=0.15, encoded_missing_value=-1),
        pre.OrdinalEncoder(max_categories=2),
    ],
    ids=repr,
)
@given(seeds, batch_sizes, gaps, st.sampled_from(["frame", "objects", "floats", "text"]))
def test_encoders(encoder, seed, batch_size, gap, form):
    X = words(seed, gap)
    X = {
        "frame": X,
        "objects": X[["text", "thing"]].to_numpy(),
        "floats": X[["code"]].to_numpy(),
        "text": X[["text", "kind"]].to_numpy().astype(str),
    }[form]
    assert_same_fit(encoder, X, batch_size, seed)


def test_given_categories_are_counted_and_checked():
    X = np.array([["a"]] * 9 + [["b"]] * 2, object)
    assert_same_fit(pre.OneHotEncoder(categories=[["b", "c", "a"]], min_frequency=3), X, 4, 0)
    with pytest.raises(ValueError, match="unknown categories"):
        streamed(pre.OneHotEncoder(categories=[["a"]]), X, 4)


@pytest.mark.numba
@pytest.mark.slow
@given(seeds, batch_sizes, containers, st.integers(2, 3))
def test_polynomial_features(accelerate, seed, batch_size, container, degree):
    assert_same_fit(
        pre.PolynomialFeatures(degree),
        container(numbers(seed)),
        batch_size,
        seed,
        accelerate=accelerate,
    )


@pytest.mark.numba
@pytest.mark.slow
@given(seeds, batch_sizes, containers, st.sampled_from([0, 0.8]), st.booleans())
def test_variance_threshold(accelerate, seed, batch_size, container, threshold, gap):
    X = numbers(seed, gap / 10)
    X[:, 3] = 0.1
    assert_same_fit(
        VarianceThreshold(threshold),
        container(X),
        batch_size,
        seed,
        "variances_",
        accelerate=accelerate,
    )


@pytest.mark.numba
@pytest.mark.slow
@given(seeds, batch_sizes, containers, st.sampled_from([None, 2, 0.99]), st.booleans())
def test_pca(accelerate, seed, batch_size, container, n_components, whiten):
    X = container(numbers(seed)[:, [0, 1, 2, 4]])
    solver = "covariance_eigh" if sparse.issparse(X) else "full"
    names = "components_", "explained_variance_ratio_", "singular_values_", "noise_variance_"
    pca = PCA(n_components, whiten=whiten, svd_solver=solver, random_state=0)
    assert_same_fit(pca, X, batch_size, seed, "n_samples_", *names, accelerate=accelerate)


def documents(seed, n=30):
    rng = np.random.default_rng(seed)
    return [" ".join(f"Word{k}" for k in rng.geometric(0.08, rng.integers(9))) for _ in range(n)]


@pytest.mark.slow
@pytest.mark.parametrize("vectorizer", [text.CountVectorizer, text.TfidfVectorizer])
@given(
    seeds,
    batch_sizes,
    st.fixed_dictionaries(
        {},
        optional={
            "min_df": st.sampled_from([2, 0.05]),
            "max_df": st.sampled_from([5, 0.3]),
            "max_features": st.integers(1, 30),
            "binary": st.booleans(),
            "ngram_range": st.just((1, 2)),
            "dtype": st.just(np.float32),
            "vocabulary": st.just(["word3", "word1", "never"]),
        },
    ),
)
def test_vectorizers(vectorizer, seed, batch_size, options):
    assert_same_fit(vectorizer(**options), documents(seed), batch_size, seed)


@pytest.mark.numba
@pytest.mark.slow
@given(seeds, batch_sizes, st.booleans(), st.booleans())
def test_tfidf_transformer(accelerate, seed, batch_size, smooth, dense):
    X = text.CountVectorizer().fit_transform(documents(seed))
    X = X.toarray() if dense else X
    assert_same_fit(
        text.TfidfTransformer(smooth_idf=smooth), X, batch_size, seed, "idf_", accelerate=accelerate
    )


@pytest.mark.numba
def test_hashing_and_tfidf(accelerate):
    model = make_pipeline(text.HashingVectorizer(n_features=64), text.TfidfTransformer())
    assert_allclose(
        streamed(model, documents(0), 7, accelerate)[-1].idf_, model.fit(documents(0))[-1].idf_
    )


@pytest.mark.numba
def test_a_median_of_many_times_the_budget_takes_two_passes(accelerate):
    X = Recording(np.random.default_rng(0).lognormal(size=(200_000, 3)))
    fitted = streamed(SimpleImputer(strategy="median"), X, "auto", accelerate, memory="2MB")
    assert_allclose(fitted.statistics_, np.median(X.array, axis=0), rtol=1e-14)
    assert X.rows_read == 2 * len(X.array)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Found unknown")
@pytest.mark.parametrize("imputer", [None, SimpleImputer(strategy="most_frequent")])
@given(
    seeds,
    gaps,
    st.sampled_from(
        [
            pre.OneHotEncoder(handle_unknown="ignore", dtype=np.float32),
            pre.OneHotEncoder(handle_unknown="infrequent_if_exist", drop="first", min_frequency=9),
            pre.OneHotEncoder(handle_unknown="ignore", drop="if_binary", sparse_output=False),
            pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        ]
    ),
)
def test_text_is_transformed_by_its_distinct_values(imputer, seed, gap, encoder):
    X = words(seed, gap, n=200)[["text", "kind"]].astype({"text": pd.StringDtype(na_value=np.nan)})
    model = make_pipeline(*filter(None, [imputer, encoder]))
    assert_same_fit(model, X, 200, seed)
    model = clone(model).fit(X[:40])
    found, wanted = Direct(model).attempt(X), model.transform(X)
    assert (type(found), found.dtype) == (type(wanted), wanted.dtype)
    assert_array_equal(to_numpy(found), to_numpy(wanted))
