"""Statistics merged from parts, against a fit in memory on each fold's training rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, StandardScaler

from oocml import DataLoader, cross_validate_ooc
from oocml.engine.storage.spill import Spill
from oocml.splitting.parts import cut_into_parts
from oocml.splitting.rowsets import from_indices
from oocml.statistics.counts import CategoryCounts
from oocml.statistics.moments import Moments
from tests.doubles import Witness, blobs

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(cannot be mixed well|All-NaN|invalid value|Skipping features)"
)

N = 1200


class Idle(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def partial_fit(self, X, y):
        return self

    def predict(self, X):
        return np.zeros(X.shape[0])


def fitted_and_expected(transformer, X, cv=4, **options):
    loader = DataLoader((X, np.arange(N) % 7.0), 64, memory="400kB")
    result = cross_validate_ooc(
        make_pipeline(transformer, Idle()),
        loader,
        cv=cv,
        return_estimator=True,
        return_indices=True,
        **{"epochs": 1, "accelerate": True, **options},
    )
    for pipeline, train in zip(result["estimator"], result["indices"]["train"], strict=True):
        yield pipeline[0], clone(transformer).fit(X.iloc[train] if hasattr(X, "iloc") else X[train])


def awkward():
    """Drift, a large offset, a constant, and gaps that cover a batch, a part or everything."""
    X = blobs(N, 7)[0] + np.linspace(0, 30, N)[:, None]
    X[:, 1] += 1e6
    X[:, 2] = 0.1
    X[100:250, 3] = X[:300, 4] = X[300:, 5] = X[:, 6] = np.nan
    return X


SPLITTERS = [
    model_selection.KFold(4),
    model_selection.KFold(5, shuffle=True, random_state=0),
    model_selection.TimeSeriesSplit(4, gap=5),
    model_selection.PredefinedSplit(np.arange(N) % 3),
    model_selection.ShuffleSplit(3, random_state=0),
]
CONTAINERS = {
    "gaps": awkward,
    "finite": lambda: awkward()[:, :3].copy(),
    "frame": lambda: pd.DataFrame(awkward()).add_prefix("x"),
}


def assert_same_attributes(ours, theirs, tolerance=1e-9):
    assert vars(ours).keys() == vars(theirs).keys()
    for name, expected in vars(theirs).items():
        if name.endswith("_") and np.asarray(expected).dtype.kind in "if":
            assert_allclose(getattr(ours, name), expected, tolerance, 1e-20, err_msg=name)


@pytest.mark.numba
@pytest.mark.slow
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_standard_scaler(container, cv):
    for ours, theirs in fitted_and_expected(StandardScaler(), CONTAINERS[container](), cv):
        assert_same_attributes(ours, theirs)


@pytest.mark.numba
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "transformer",
    [
        StandardScaler(with_mean=False),
        StandardScaler(with_std=False),
        StandardScaler(with_mean=False, with_std=False),
        MinMaxScaler((-1, 3)),
        MaxAbsScaler(),
        SimpleImputer(add_indicator=True),
        SimpleImputer(strategy="constant", fill_value=-1),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_other_statistics(container, transformer):
    X = CONTAINERS[container]()
    for ours, theirs in fitted_and_expected(transformer, X):
        assert_allclose(ours.transform(X), theirs.transform(X), 1e-9, 1e-7)


@pytest.mark.numba
@pytest.mark.parametrize("scaler", [StandardScaler(with_mean=False), MaxAbsScaler()])
def test_sparse_scalers(scaler):
    X = sparse.random_array((N, 9), density=0.2, format="csr", rng=0)
    for ours, theirs in fitted_and_expected(scaler, X):
        assert_same_attributes(ours, theirs)


def rows_given_to(kind, monkeypatch):
    sizes, original = [], kind.add

    def add(self, batch):
        sizes.append(len(batch.rows))
        original(self, batch)

    monkeypatch.setattr(kind, "add", add)
    return sizes


@pytest.mark.numba
def test_each_row_is_gathered_once_even_inside_a_column_transformer(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=N), "town": rng.geometric(0.2, N).astype(str)})
    table.loc[5, "town"], table.loc[900, "town"] = "only here", None
    encoder = OneHotEncoder(min_frequency=9, handle_unknown="ignore", sparse_output=False)
    both = make_column_transformer((StandardScaler(), ["size"]), (encoder, ["town"]))
    scaled, encoded = (rows_given_to(kind, monkeypatch) for kind in (Moments, CategoryCounts))
    for ours, theirs in fitted_and_expected(both, table, cv=6):
        assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
        assert_allclose(ours.transform(table), theirs.transform(table), atol=1e-12)
    assert sum(scaled) == sum(encoded) == N


@pytest.mark.numba
def test_term_counts():
    words = np.random.default_rng(0).zipf(1.5, (N, 6))
    texts = pd.Series([" ".join(f"w{word}" for word in row) for row in words])
    for ours, theirs in fitted_and_expected(TfidfVectorizer(min_df=2, max_features=40), texts):
        assert ours.vocabulary_ == theirs.vocabulary_
        assert_allclose(ours.idf_, theirs.idf_)


@pytest.mark.numba
def test_test_rows_leave_no_trace_in_the_last_bit():
    X = awkward()[:, :3].copy()
    changed = X.copy()
    changed[:300] *= 1e12
    ours, again = (next(fitted_and_expected(StandardScaler(), each))[0] for each in (X, changed))
    assert_array_equal([ours.mean_, ours.var_], [again.mean_, again.var_])


@pytest.mark.numba
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_models_get_the_scalers_own_output(dtype, output):
    X = blobs(N, 37, dtype=dtype)[0]
    model = make_pipeline(StandardScaler().set_output(transform=output), Witness())
    loader = DataLoader((X, X[:, 0]), 64, shuffle=False)
    folds = [(np.arange(0, N, 2), np.arange(1, N, 2))]
    result = cross_validate_ooc(
        model, loader, cv=folds, epochs=1, accelerate=True, return_estimator=True
    )
    scaler, witness = result["estimator"][0]
    assert_array_equal(witness.seen_, np.asarray(scaler.transform(X[::2]))[:, 0], strict=True)


@st.composite
def training_sets(draw):
    """Spans, or the folds of a partition, of which one may be spoilt."""
    n = 12
    if draw(st.booleans()):
        stops = draw(st.lists(st.integers(3, n), min_size=3, max_size=5))
        return [np.arange(draw(st.sampled_from([0, 0, 0, 2])), stop) for stop in stops]
    numbers = np.array(draw(st.permutations(np.arange(n) % draw(st.integers(3, 4)))))
    sets = [np.flatnonzero(numbers != each) for each in np.unique(numbers)]
    extra = draw(st.lists(st.integers(0, n - 1), max_size=1))
    return [np.r_[sets[0][draw(st.integers(0, 1)) :], extra].astype(int), *sets[1:]]


@given(training_sets())
def test_parts_add_up_to_their_set_exactly(indices):
    training, rows = [from_indices(12, each) for each in indices], np.arange(12)
    cuts = cut_into_parts(training)
    assert len(set().union(*cuts.values())) <= len(training)
    for whole, parts in cuts.items():
        assert_array_equal(sum(part.count(rows).astype(int) for part in parts), whole.count(rows))
        assert sum(part.size for part in parts) == whole.size


@pytest.mark.parametrize("is_one_file", [True, False])
def test_spills_join_whichever_files_they_are_in(tmp_path, is_one_file):
    """Two threads that spill at the same moment may each open a file."""
    first, second = Spill(None, kept_bytes=40), Spill(None if is_one_file else tmp_path, 40)
    first.extend(range(20))
    second.extend(range(20, 40))
    first.join(second)
    first.append(40)
    assert (list(first), list(second)) == ([*range(41)], [*range(20, 40)])
