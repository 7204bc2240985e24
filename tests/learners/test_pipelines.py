"""Nested pipelines, sampled and registered fits, and XGBoost."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, SGDClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.utils.class_weight import compute_class_weight
from xgboost import XGBClassifier, XGBRegressor

import oocml
from oocml.sources.batches import to_numpy
from tests.doubles import Recording, Witness, blobs, numbered, our_threads

pytestmark = pytest.mark.usefixtures("either_size")


def mixed(n=400, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.normal(40, 9, n),
            "visits": rng.poisson(3, n),
            "town": rng.choice(list("abcdefghijklmnop"), n),
            "note": [" ".join(rng.choice(["red", "green", "blue", "grey"], 2)) for _ in range(n)],
            "rest": rng.normal(size=n).astype(np.float32),
        },
        index=rng.permutation(n),
    )
    y = (table["age"] + 9 * (table["town"] < "f") + rng.normal(0, 4, n) > 43).to_numpy(int)
    table.loc[rng.random(n) < 0.1, "age"] = np.nan
    return table, y


def numeric(strategy="median"):
    return make_pipeline(SimpleImputer(strategy=strategy), pre.StandardScaler())


def columns(**options):
    return ColumnTransformer(
        [
            ("numbers", numeric(), ["age", "visits"]),
            ("town", pre.OneHotEncoder(handle_unknown="ignore"), ["town"]),
            ("note", TfidfVectorizer(), "note"),
        ],
        **options,
    )


def union():
    branches = [("pca", PCA(2)), ("same", "passthrough"), ("no", "drop"), ("log", pre.Normalizer())]
    return make_pipeline(numeric(), FeatureUnion(branches, transformer_weights={"pca": 3}))


COMPOSITES = {
    "plain": columns(),
    "passthrough": columns(remainder="passthrough", transformer_weights={"town": 2}),
    "fitted remainder": columns(remainder=pre.MinMaxScaler(), n_jobs=2),
    "dense": columns(sparse_threshold=0),
    "selectors": ColumnTransformer(
        [
            ("by type", numeric("mean"), make_column_selector(dtype_include="number")),
            ("none", pre.StandardScaler(), make_column_selector(dtype_include="datetime")),
            ("mask", pre.OrdinalEncoder(), [False, False, True, False, False]),
            ("slice", "passthrough", slice("visits", "visits")),
            ("places", pre.RobustScaler(), [-1, 1]),
            ("function", pre.OrdinalEncoder(), lambda X: [c for c in X if X[c].nunique() == 16]),
            ("gone", "drop", ["note"]),
        ]
    ),
    "nested": ColumnTransformer(
        [("inner", columns(), ["age", "visits", "town", "note"]), ("u", union(), [0, 1, 4])]
    ),
    "frames": make_pipeline(
        ColumnTransformer([("a", numeric(), ["age"])], remainder="passthrough"),
        ColumnTransformer([("b", pre.OneHotEncoder(sparse_output=False), ["remainder__town"])]),
    ).set_output(transform="pandas"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPOSITES)
def test_composites_equal_the_fit_in_memory(name):
    X, _ = mixed()
    ours = oocml.Incremental(COMPOSITES[name]).fit(oocml.DataLoader(X, 37)).estimator_
    with joblib.parallel_config("threading"):  # so that scikit-learn starts no processes
        theirs = clone(COMPOSITES[name]).fit(X)
        found, wanted, again = ours.transform(X), theirs.transform(X), clone(ours).fit_transform(X)
    assert type(found) is type(wanted)
    assert_allclose(to_numpy(found), to_numpy(wanted), atol=1e-5)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    assert "Frozen" not in repr(ours)
    assert ours.get_params().keys() == theirs.get_params().keys()
    assert_allclose(to_numpy(again), to_numpy(wanted))


@pytest.mark.parametrize("head", [0.0, 1.0])
@pytest.mark.parametrize("share", [0.29, 0.31])
def test_sparse_output_follows_the_density_of_all_rows(head, share):
    X = (np.arange(4000).reshape(-1, 4) < 4000 * share).astype(float)
    X[:8] = head
    model = ColumnTransformer([("all", pre.MaxAbsScaler(), [0, 1, 2, 3])])
    fitted = oocml.Incremental(model).fit(sparse.csr_array(X)).estimator_
    assert fitted.sparse_output_ == model.fit(sparse.csr_array(X)).sparse_output_


def test_branches_and_folds_share_passes_as_explain_says(either_size):
    X, y = blobs(dtype=np.float32)
    branches = [("a", numeric("mean"), [0, 1]), ("b", PCA(2), [2, 3, 4]), ("c", union(), [5, 6])]
    model = make_pipeline(ColumnTransformer(branches), SGDClassifier())
    model.set_params(columntransformer__c__pipeline__simpleimputer__strategy="mean")
    loader = oocml.DataLoader((source := Recording(X), y))
    told = oocml.explain(model, loader, epochs=2)
    assert source.rows_read <= 1000  # these show how wide the input of PCA is
    source.reads.clear()
    assert oocml.cross_validate_ooc(model, loader, epochs=2).passes == told.passes
    assert told.passes == 3 + 2 + (either_size == "small")  # on large data the scaler needs none
    assert source.rows_read * (X[0].nbytes + 8) == pytest.approx(told.bytes_read, rel=0.02)
    assert set(told.steps["fit"]) == {"exact", "stateless", "epochs"}


def everything():
    extra = ("bins", pre.KBinsDiscretizer(3, quantile_method="averaged_inverted_cdf"), ["rest"])
    model = columns()
    model.transformers += [extra, ("u", union(), [0, 1, 4])]
    return make_pipeline(model, SGDClassifier(class_weight="balanced"))


@pytest.mark.slow
def test_test_rows_change_nothing_that_is_fitted():
    X, y = mixed(3000)
    test = np.arange(0, 3000, 3)
    altered, flipped = X.copy(), y.copy()
    altered.iloc[test], flipped[test] = [1e6, -5, "z", "xxx yyy zz", np.float32(7)], 1
    altered["note"] = altered["note"].str.pad(12)  # the size of rows sets the size of buffers
    X["note"] = X["note"].str.pad(12)
    cv = [(np.setdiff1d(np.arange(3000), test), test)]
    first, second = (
        oocml.cross_validate_ooc(
            everything(),
            oocml.DataLoader(data, 50, memory="300kB"),
            cv=cv,
            epochs=1,
            return_estimator=True,
        )["estimator"][0]
        for data in ((X, y), (altered, flipped))
    )
    assert_array_equal(first[-1].coef_, second[-1].coef_)
    assert_array_equal(first.decision_function(X), second.decision_function(X))


@pytest.mark.slow
def test_returned_models_work_without_oocml(tmp_path):
    X, y = mixed()
    boosted = make_pipeline(columns(), XGBClassifier(n_estimators=3))
    models = [
        oocml.cross_validate_ooc(model, X, y, cv=2, epochs=1, return_estimator=True)["estimator"][0]
        for model in (everything(), boosted)
    ]
    (tmp_path / "saved").write_bytes(pickle.dumps((models, X, [m.predict(X) for m in models])))
    program = (
        "import pickle, sys; sys.modules['oocml'] = None;"
        "models, X, wanted = pickle.load(open('saved', 'rb'));"
        "assert all((m.predict(X) == w).all() for m, w in zip(models, wanted))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_a_late_category_gets_a_column_and_a_tested_one_follows_handle_unknown():
    X = np.array([["a"], ["b"]] * 20 + [["late"], ["tested"]], object)
    loader, cv = oocml.DataLoader((X, np.arange(42) % 2), 5), [(range(41), [41])]
    model = make_pipeline(pre.OneHotEncoder(handle_unknown="ignore"), SGDClassifier())
    result = oocml.cross_validate_ooc(model, loader, cv=cv, epochs=1, return_estimator=True)
    assert result["estimator"][0][0].categories_[0].tolist() == ["a", "b", "late"]
    model[0].set_params(handle_unknown="error")
    with pytest.raises(ValueError, match="unknown categories"):
        oocml.cross_validate_ooc(model, loader, cv=cv, epochs=1)


def test_frozen_steps_are_never_refitted():
    X, y = blobs()
    scaler = pre.StandardScaler().fit(X[:10, :2])
    frozen = ColumnTransformer([("f", FrozenEstimator(scaler), [0, 1])], remainder="passthrough")
    fitted = oocml.Incremental(make_pipeline(frozen, SGDClassifier()), epochs=1).fit(X, y)
    assert scaler.n_samples_seen_ == 10
    assert_allclose(fitted.estimator_[0].transform(X)[:, :2], scaler.transform(X[:, :2]))


def test_balanced_weights_come_from_the_training_rows():
    X, y = blobs(1000)[0], np.arange(1000) % 200 < np.arange(1000) // 200 * 5
    cv, loader = oocml.KFold(4), oocml.DataLoader((X, y), 1000, shuffle=False)
    model = SGDClassifier(class_weight="balanced", random_state=0)
    result = oocml.cross_validate_ooc(model, loader, cv=cv, epochs=1, return_estimator=True)
    for fitted, (train, _) in zip(result["estimator"], cv.split(X), strict=True):
        weights = compute_class_weight("balanced", classes=np.array([False, True]), y=y[train])
        by_hand = clone(model).set_params(class_weight=dict(enumerate(weights)))
        assert_allclose(fitted.coef_, by_hand.partial_fit(X[train], y[train], [0, 1]).coef_)
        assert fitted.class_weight == "balanced"


class Keeper(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.rows_, self.y_ = X[:, 0], y
        return self

    def transform(self, X):
        return X


@pytest.mark.slow
def test_a_sample_is_uniform_seeded_and_sized_by_the_budget():
    def sample(batch_size, **run):
        loader = oocml.DataLoader(numbered(40_000), batch_size, memory="200kB")
        model = make_pipeline(oocml.Subsampled(Keeper()), Witness())
        result = oocml.cross_validate_ooc(
            model, loader, cv=2, epochs=1, return_estimator=True, **run
        )
        assert result.steps["n_rows"][0] == 200_000 // 2 // 24
        assert "a sample of 4,166 rows" in result._repr_html_()
        return result["estimator"][0][0].estimator_

    first = sample(100)
    assert len(first.rows_) == 4166
    assert_array_equal(first.rows_, first.y_)
    assert np.histogram(first.rows_, 4, (20_000, 40_000))[0] / len(first.rows_) == pytest.approx(
        0.25, abs=0.04
    )
    assert_array_equal(first.rows_, sample(777, n_jobs=1).rows_)
    assert not np.array_equal(first.rows_, sample(100, random_state=1).rows_)


def test_a_selector_equals_the_fit_in_memory():
    X, y = blobs()
    fitted = oocml.Incremental(SelectKBest(k=2)).fit(oocml.DataLoader((X, y), 100)).estimator_
    assert_allclose(fitted.scores_, SelectKBest(k=2).fit(X, y).scores_)


class Shifted(pre.StandardScaler):
    def fit(self, X, y=None):
        return super().fit(X + 1)


def test_a_subclass_with_its_own_fit_is_not_taken_for_its_parent():
    X, _ = blobs()
    assert_allclose(oocml.Incremental(Shifted()).fit(X).estimator_.mean_, X.mean(axis=0) + 1)


class LeaveOneOut(SelectKBest):
    def fit_transform(self, X, y):
        return self.fit(X, y).transform(X) - y[:, None]


def test_cross_fitting_is_repeated_in_memory_and_refused_beyond_it():
    model = make_pipeline(LeaveOneOut(k=2), Ridge())
    assert_allclose(oocml.cross_val_score_ooc(model, *blobs()), cross_val_score(model, *blobs()))
    with pytest.raises(TypeError, match="LeaveOneOut.* must fit in memory"):
        oocml.cross_validate_ooc(model, oocml.DataLoader(blobs(), memory="200kB"))


@pytest.mark.filterwarnings("error")
def test_a_registered_fit_sees_each_training_row_once():
    class Mine(Keeper): ...

    @oocml.register_streaming_fit(Mine)
    class MineFit:
        def __init__(self, transformer):
            self.transformer, self.seen = transformer, []

        def update(self, X, y):
            self.seen += y.tolist()

        def finish(self):
            self.transformer.rows_ = sorted(self.seen)

    model, loader = make_pipeline(Mine(), Witness()), oocml.DataLoader(numbered(100), 7)
    result = oocml.cross_validate_ooc(model, loader, cv=2, epochs=2, return_estimator=True)
    assert [m[0].rows_ for m in result["estimator"]] == [[*range(50, 100)], [*range(50)]]


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 4, None])
def test_xgboost_scores_as_in_memory_and_cleans_up(classes, tmp_path):
    X, y = blobs(6000, classes=classes or 5, sort=bool(classes), dtype=np.float32)
    boosted = (XGBClassifier if classes else XGBRegressor)(n_estimators=8, max_depth=3, n_jobs=1)
    model = make_pipeline(pre.StandardScaler(), boosted)
    loader = oocml.DataLoader((X, y), memory="300kB", scratch=tmp_path)
    result = oocml.cross_validate_ooc(model, loader, cv=2, return_estimator=True)
    assert_allclose(result["test_score"], cross_val_score(model, X, y, cv=2), atol=0.01)
    assert result["estimator"][0][-1].get_booster().num_boosted_rounds() == 8
    assert result.passes == oocml.explain(model, loader, cv=2).passes
    assert not list(tmp_path.iterdir())


def test_xgboost_takes_weights_and_frames():
    X, y = blobs(500)
    X, weights = pd.DataFrame(X).add_prefix("c").round(), np.where(y, 5.0, 1.0)
    model = XGBClassifier(n_estimators=3, n_jobs=1)
    fitted = oocml.Incremental(model).fit(oocml.DataLoader((X, y), 64), sample_weight=weights)
    wanted = model.fit(X, y, sample_weight=weights).predict_proba(X)
    assert_allclose(fitted.predict_proba(X), wanted, atol=1e-5)


def test_an_error_under_xgboost_arrives_and_leaves_nothing(tmp_path):
    X, y = blobs()
    X[2000] = np.nan
    model = make_pipeline(pre.Normalizer(), XGBClassifier(n_estimators=2))
    with pytest.raises(ValueError, match="row 2000"):
        oocml.cross_validate_ooc(model, oocml.DataLoader((X, y), 100, scratch=tmp_path))
    assert not list(tmp_path.iterdir())
    assert not our_threads()
    with pytest.raises(ValueError, match='tree_method="hist"'):
        oocml.cross_validate_ooc(
            XGBClassifier(tree_method="approx"), oocml.DataLoader((X, y), memory="200kB")
        )
