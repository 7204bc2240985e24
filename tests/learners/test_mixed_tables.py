"""The shortcuts for mixed tables change no result: direct transforms, and unread columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)

import oocml
from oocml.engine.batch import FoldBatch, LazyFrame
from oocml.engine.frames import FrameColumns
from oocml.learners.steps.direct import Direct
from oocml.learners.steps.transform import Transform
from oocml.sources.batches import is_sparse, to_numpy
from oocml.sources.staging import levels
from oocml.sources.tables.parquet import Parquet
from tests.doubles import Recording

with_text_dtype = pytest.mark.skipif(
    pd.__version__.startswith("2."), reason="pandas 2 holds text as objects"
)


def table(n, seed=0, levels=6):
    rng = np.random.default_rng(seed)
    words = np.array([f"w{number}" for number in range(levels)], object)
    X = pd.DataFrame(
        {
            "id": [f"row {number}" for number in range(n)],
            "double": rng.normal(5, 3, n).round(1),
            "single": rng.normal(size=n).astype(np.float32),
            "when": pd.to_datetime(rng.integers(10**9, size=n), unit="s"),
            "count": rng.integers(levels, size=n),
            "city": pd.array(words[rng.integers(levels, size=n)], "str"),
            "kind": pd.Categorical(words[rng.geometric(0.5, n) % levels], words),
        }
    )
    for name in ("double", "single", "city", "kind"):
        X.loc[rng.random(n) < 0.1, name] = np.nan
    return X


def transformed(step, X, rows):
    return step.apply(FoldBatch(rows, LazyFrame(FrameColumns(X), rows), None, {})).X


IMPUTERS = [SimpleImputer(strategy=each) for each in ("mean", "median", "most_frequent")]
SCALERS = [
    StandardScaler(),
    StandardScaler(with_mean=False),
    MinMaxScaler((-1, 2)),
    MinMaxScaler(clip=True),
    MaxAbsScaler(),
    RobustScaler(),
    RobustScaler(with_centering=False),
]
ENCODERS = [
    OneHotEncoder(),
    OneHotEncoder(handle_unknown="ignore"),
    OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32),
    OneHotEncoder(handle_unknown="ignore", drop="first"),
    OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3),
    OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
    OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2),
]


def some_of(*names):
    return st.lists(st.sampled_from(names), min_size=1, unique=True)


def chains(firsts, lasts):
    steps = st.tuples(st.sampled_from([None, *firsts]), st.sampled_from(lasts))
    return steps.map(lambda pair: make_pipeline(*pair) if pair[0] else pair[1])


BRANCHES = st.one_of(
    st.tuples(chains(IMPUTERS, [*SCALERS, "passthrough"]), some_of("double", "single", "count")),
    st.tuples(chains([SimpleImputer(strategy="constant")], ENCODERS), some_of("city", "kind")),
    st.tuples(st.sampled_from(ENCODERS), some_of("city", "count")),
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Found unknown categories")
@settings(max_examples=60)
@given(
    branches=st.lists(BRANCHES, min_size=1, max_size=3),
    threshold=st.sampled_from([0.0, 1.0]),
    seed=st.integers(0, 99),
    levels=st.sampled_from([6, 8]),
)
def test_a_batch_is_transformed_as_by_scikit_learn(branches, threshold, seed, levels):
    joined = make_column_transformer(*branches, sparse_threshold=threshold).fit(table(200))
    X, step = table(60, seed, levels), Transform(joined)
    for rows in np.split(np.random.default_rng(seed).permutation(60), 2):
        try:
            expected = joined.transform(X.iloc[rows])
        except ValueError:
            with pytest.raises(ValueError, match="unknown categor"):
                transformed(step, X, rows)
            continue
        ours = transformed(step, X, rows)
        assert (ours.dtype, is_sparse(ours)) == (expected.dtype, is_sparse(expected))
        np.testing.assert_array_equal(to_numpy(ours), to_numpy(expected))


def everyday(numbers=("double", "single"), categories=("city", "kind")):
    scaled = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    numbers = list(numbers) if isinstance(numbers, tuple) else numbers
    branches = [("numbers", scaled, numbers), ("categories", OneHotEncoder(), list(categories))]
    return ColumnTransformer(branches, sparse_threshold=0)


@with_text_dtype
def test_the_everyday_transformer_takes_the_direct_path_and_still_refuses_infinity():
    step, X = Transform(everyday().fit(table(200))), table(50)
    transformed(step, X, np.arange(50))
    assert step.direct.path is not None
    assert pickle.loads(pickle.dumps(step)).direct.path is None
    X.loc[7, "double"] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        transformed(step, X, np.arange(50))


@with_text_dtype
@pytest.mark.parametrize("strategy", ["constant", "most_frequent"])
def test_text_is_imputed_directly(strategy):
    X = table(80)[["city", "kind"]]
    imputer = SimpleImputer(strategy=strategy).fit(X[:20])
    np.testing.assert_array_equal(Direct(imputer).attempt(X), imputer.transform(X), strict=True)


@pytest.mark.parametrize("dtype", ["string", "category"])
def test_categories_are_looked_up_beside_a_branch_that_has_no_direct_path(dtype, monkeypatch):
    X = table(80)[["count", "double"]].astype({"count": dtype})
    branches = (OneHotEncoder(), ["count"]), (FunctionTransformer(np.square), ["double"])
    joined = make_column_transformer(*branches, sparse_threshold=0).fit(X)
    expected, step = joined.transform(X), Transform(joined)
    transformed(step, X, np.arange(10))
    monkeypatch.delattr(OneHotEncoder, "transform")
    np.testing.assert_array_equal(transformed(step, X, np.arange(80)), expected, strict=True)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A table, its labels, a view of both, and the columns that get decoded."""
    X, decoded, stream = table(900), set(), Parquet.stream
    y = (X["single"].fillna(0) + (X["city"] == "w1") > 0.3).to_numpy()
    X.assign(y=y).to_parquet(tmp_path / "table.parquet", row_group_size=200)
    X = pd.read_parquet(tmp_path / "table.parquet", columns=list(X.columns))

    def recording(self, part, columns, spool=None):
        decoded.update(columns)
        return stream(self, part, columns, spool)

    monkeypatch.setattr(Parquet, "stream", recording)
    return X, y, oocml.open(tmp_path / "table.parquet", y="y"), decoded


@pytest.mark.parametrize(
    "numbers",
    [
        ("single", "double"),
        [2, 1],
        slice(1, 3),
        [False, True, True, False, False, False, False],
        make_column_selector(dtype_include="floating"),
    ],
    ids=["names", "positions", "slice", "mask", "selector"],
)
@pytest.mark.slow
def test_dropped_columns_are_not_read_and_the_model_is_the_one_in_memory(stored, numbers):
    X, y, view, decoded = stored
    model = make_pipeline(everyday(numbers), GaussianNB())
    ours = oocml.cross_validate_ooc(model, view, cv=3, return_estimator=True)
    assert decoded == {"double", "single", "city", "kind", "y"}
    expected = cross_validate(model, X, y, cv=3, return_estimator=True)
    np.testing.assert_allclose(ours["test_score"], expected["test_score"])
    for mine, theirs in zip(ours["estimator"], expected["estimator"], strict=True):
        assert list(mine.feature_names_in_) == list(X.columns)
        assert list(mine[0].get_feature_names_out()) == list(theirs[0].get_feature_names_out())
        np.testing.assert_allclose(mine[0].transform(X), theirs[0].transform(X), atol=1e-5)


@pytest.mark.slow
@with_text_dtype
def test_a_search_reads_the_columns_of_all_its_candidates(stored):
    X, y, view, decoded = stored
    model = make_pipeline(everyday(), GaussianNB())
    grid = {"columntransformer": [everyday(("count",)), everyday(("single",), ("city",))]}
    ours = oocml.GridSearchCV(model, grid, cv=3).fit(view)
    assert not decoded & {"id", "when", "double"}
    expected = GridSearchCV(model, grid, cv=3).fit(X, y)
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, expected)))
    np.testing.assert_array_equal(np.asarray(ours.predict(view)), expected.predict(X))


@pytest.mark.slow
def test_a_remainder_or_a_scorer_of_ones_own_gets_every_column(stored):
    X, y, view, _ = stored

    def on_even_counts(model, X, y):
        rows = np.flatnonzero(oocml.ObsView(X["count"]).load() % 2 == 0)
        return accuracy_score(np.asarray(y)[rows], np.asarray(model.predict(X))[rows])

    model = make_pipeline(everyday(), GaussianNB())
    keeping = clone(model).set_params(columntransformer__remainder="passthrough")
    keeping[0].transformers.append(("unused", "drop", ["id", "when"]))
    for each, scoring in ((model, on_even_counts), (keeping, None)):
        ours = oocml.cross_val_score_ooc(each, view, cv=3, scoring=scoring)
        expected = cross_validate(each, X, y, cv=3, scoring=scoring)["test_score"]
        np.testing.assert_allclose(ours, expected)


@pytest.mark.slow
def test_a_frame_in_memory_and_a_slice_of_a_loader_are_narrowed_alike(stored):
    X, y, view, _ = stored
    model, rows = make_pipeline(everyday(), GaussianNB()), np.arange(0, 900, 2)
    expected = cross_validate(model, X.iloc[rows], y[rows], cv=3)["test_score"]
    for data in (view, (X, y)):
        ours = oocml.cross_val_score_ooc(model, oocml.DataLoader(data)[rows], cv=3)
        np.testing.assert_allclose(ours, expected)


@pytest.mark.slow
@pytest.mark.parametrize("most_bytes", [2 << 20, 60], ids=["all coded", "too many texts"])
def test_text_that_is_staged_as_codes_reaches_every_step_as_text(most_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(levels, "_MOST_BYTES", most_bytes)
    X = table(3000)[["double", "single", "city", "kind"]]
    X.loc[2000:, "city"] += "-late"
    y, dtypes = X["double"].fillna(5) > 5, set()
    X.assign(y=y).to_parquet(tmp_path / "t.parquet", row_group_size=500)

    def noted(frame):
        dtypes.add(tuple(frame.dtypes.astype(str)))
        return frame

    loader = oocml.DataLoader(oocml.open(tmp_path / "t.parquet", y="y"), 230, memory="300kB")
    options = {"cv": KFold(2, shuffle=True, random_state=0), "scoring": "neg_log_loss"}
    joined = everyday()
    for first in ("passthrough", FunctionTransformer(noted)):
        model = make_pipeline(first, joined, LogisticRegression(tol=1e-9))
        expected = cross_validate(model, X, y, **options)["test_score"]
        np.testing.assert_allclose(
            oocml.cross_val_score_ooc(model, loader, **options), expected, 1e-4
        )
        model.steps[-1] = ("last", SGDClassifier("log_loss", alpha=0.1))
        assert oocml.cross_val_score_ooc(model, loader, cv=options["cv"], epochs=2).mean() > 0.8
    assert dtypes == {tuple(X.dtypes.astype(str))}


@pytest.mark.parametrize("strategy", ["mean", "median"])
@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
def test_a_scaler_after_an_imputer_takes_no_pass_of_its_own(strategy, kind):
    rng = np.random.default_rng(0)
    X = np.sort(rng.lognormal(size=(120_000, 2)), axis=0) + np.array([0, 1e6])
    X[rng.random(X.shape) < [0.2, 0.9999]] = np.nan
    model = make_pipeline(SimpleImputer(strategy=strategy), StandardScaler())
    loader = oocml.DataLoader(source := Recording(X), memory="8MB")
    fitted = oocml.Incremental(model).fit(loader if kind is np.asarray else kind(X))
    model.fit(kind(X))
    np.testing.assert_allclose(fitted.estimator_[0].statistics_, model[0].statistics_, 1e-13)
    np.testing.assert_allclose(fitted.estimator_[1].mean_, model[1].mean_, 1e-10)
    np.testing.assert_allclose(fitted.estimator_[1].scale_, model[1].scale_, 1e-6)
    assert fitted.estimator_[1].n_samples_seen_ == len(X)
    assert source.rows_read <= len(X) * (1 if strategy == "mean" else 2)
