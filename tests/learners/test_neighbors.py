"""Nearest neighbours, against scikit-learn in memory."""

import gc
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from oocml.engine.storage import scratch_arrays
from oocml.learners.steps import neighbors
from tests.doubles import blobs

X, y = blobs(300, width=20, classes=3, sort=True)
NAMES, AMOUNTS = np.array(["a", "bb", "c"])[y], X[:, :2] + y[:, None]
COSINE = KNeighborsClassifier(metric="cosine")
FOLDS = model_selection.ShuffleSplit(2, test_size=0.3, random_state=0)


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(scratch_arrays, "SMALL_BYTES", 100)
    monkeypatch.setattr(neighbors, "_BLOCK_VALUES", 2000)


def small(*data):
    return oocml.DataLoader(data, 20, memory="30kB")


def slow(*values, name):
    return pytest.param(*values, id=name, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("model", "data", "target"),
    [
        pytest.param(COSINE, X, NAMES, id="cosine"),
        slow(
            KNeighborsClassifier(weights="distance"), pd.DataFrame(X).add_prefix("x"), y, name="df"
        ),
        slow(
            KNeighborsClassifier(p=1), X.astype(np.float32), np.c_[y > 1, y > 0], name="two outputs"
        ),
        slow(
            KNeighborsRegressor(weights=np.exp), X[:, :3].astype(np.float32), AMOUNTS, name="tree"
        ),
        slow(KNeighborsRegressor(metric="cosine"), sparse.csr_array(X.clip(0)), y, name="sparse"),
        slow(KNeighborsRegressor(), (X * 1e4).astype(np.int32), y, name="integers"),
        slow(make_pipeline(StandardScaler(), KNeighborsClassifier()), X, y, name="scaled"),
        slow(CalibratedClassifierCV(COSINE, cv=2), X, NAMES, name="in a wrapper"),
    ],
)
@pytest.mark.usefixtures("as_if_large")
def test_scores_and_models_equal_scikit_learns(model, data, target):
    options = {"cv": FOLDS, "return_estimator": True}
    ours = oocml.cross_validate_ooc(model, small(data, target), **options)
    own = model_selection.cross_validate(model, data, target, **options)
    assert set(ours.steps["fit"]) == {"exact"}
    assert_allclose(ours["test_score"], own["test_score"])
    ours, own = ours["estimator"][0], own["estimator"][0]
    assert vars(ours).keys() == vars(own).keys()
    if hasattr(own, "kneighbors"):
        assert_array_equal(ours.kneighbors(data)[1], own.kneighbors(data)[1])


@pytest.mark.slow
@pytest.mark.parametrize("model", [KNeighborsClassifier(), KNeighborsRegressor(metric="cosine")])
def test_each_passes_the_check(model):
    assert oocml.check_streaming_fit(model, X[::3], y[::3]) is None


@pytest.mark.slow
@pytest.mark.parametrize("data", [X, X.round(), X[:, :3].round()], ids=["no ties", "ties", "tree"])
def test_candidates_share_one_search_and_break_ties_as_scikit_learn_does(data, monkeypatch):
    grid = {"n_neighbors": [1, 4, 9, 500], "weights": ["uniform", "distance"]}
    arguments = {"cv": FOLDS, "scoring": "neg_log_loss", "refit": False, "error_score": -99}
    with pytest.warns(UserWarning, match="n_neighbors"):
        own = model_selection.GridSearchCV(KNeighborsClassifier(), grid, **arguments).fit(data, y)
    searched, search = [], KNeighborsClassifier.kneighbors

    def counted(model, X, *args, **options):
        searched.append(0 if sparse.issparse(X) else len(X))
        return search(model, X, *args, **options)

    monkeypatch.setattr(KNeighborsClassifier, "kneighbors", counted)
    with pytest.warns(FitFailedWarning, match="n_neighbors=500 exceeds the 210 training rows"):
        ours = oocml.GridSearchCV(KNeighborsClassifier(), grid, **arguments).fit(data, y)
    assert_allclose(ours.cv_results_["mean_test_score"], own.cv_results_["mean_test_score"])
    assert ours.passes_ == 2
    assert data is not X or 180 <= sum(searched) < 200  # the test rows, and a few to measure


@pytest.mark.slow
def test_a_fold_knows_nothing_of_its_test_rows():
    def first_model(*data):
        model = make_pipeline(StandardScaler(), KNeighborsRegressor())
        result = oocml.cross_validate_ooc(model, small(*data), cv=2, return_estimator=True)
        return result["estimator"][0].predict(X)

    changed = np.r_[X[:150] * -70, X[150:]], np.r_[y[:150] + 9, y[150:]]
    assert_array_equal(first_model(X, y), first_model(*changed))


@pytest.mark.slow
@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("data", [X, X[:, :3], sparse.csr_matrix(X)], ids=["dense", "tree", "csr"])
def test_a_kept_model_needs_neither_scratch_nor_oocml(data, tmp_path):
    model = KNeighborsClassifier()
    fitted = oocml.Incremental(model).fit(oocml.DataLoader((data, y), scratch=tmp_path))
    gc.collect()
    tmp_path.rmdir()
    pickled, expected = pickle.dumps(fitted.estimator_), clone(model).fit(data, y).predict(data)
    assert b"oocml" not in pickled
    for each in (fitted, fitted.estimator_, pickle.loads(pickled)):
        assert_array_equal(each.predict(data), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [COSINE, VotingClassifier([("a", COSINE)])], ids=["alone", "vote"]
)
def test_the_training_rows_are_never_copied_into_memory(model):
    data, labels = blobs(40_000, width=100, sort=True)  # 32 MB
    tracemalloc.start()
    loader = oocml.DataLoader((data, labels), memory="8MB")
    found = oocml.Incremental(model, n_jobs=1).fit(loader).predict(data[::2000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6
    assert_array_equal(found, clone(model).fit(data, labels).predict(data[::2000]))


def test_explain_states_the_cost():
    told = repr(oocml.explain(KNeighborsClassifier(), X, y, cv=3))
    assert "to all 200 training rows, so its time is quadratic" in told
    assert "searches a tree" in repr(oocml.explain(KNeighborsClassifier(), X[:, :2], y))


def test_a_metric_of_the_users_is_fitted_in_memory():
    model = KNeighborsClassifier(metric=lambda a, b: -a @ b, algorithm="brute")
    assert oocml.explain(model, X, y).steps["fit"].tolist() == ["in memory"]
