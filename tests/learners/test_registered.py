"""Fits that users register, held against scikit-learn in memory."""

import re
import runpy
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import oocml
from oocml.learners.registry import BY_CLASS

X, y = make_classification(900, 5, n_informative=3, n_redundant=0, n_classes=3, random_state=0)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, len(y))
PAGE = (Path(__file__).parents[2] / "docs/own-estimators.md").read_text()
MODEL, _, TRANSFORMER = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
CLASSES = MODEL + TRANSFORMER.partition("oocml.check_streaming_fit")[0]


def small_loader(*data):
    return oocml.DataLoader(data or (X, y), batch_size=40, memory="30kB")


@pytest.fixture(autouse=True)
def _own_registry():
    with mock.patch.dict(BY_CLASS):
        yield


@pytest.fixture
def run_script(tmp_path):
    def run(code):
        (path := tmp_path / "script.py").write_text(code)
        return runpy.run_path(str(path), run_name="__main__")

    return run


class Origin(RegressorMixin, BaseEstimator):
    """Ridge regression through the origin."""

    def __init__(self, alpha=1.0):
        self.alpha = alpha

    def fit(self, X, y, sample_weight=None):
        self.coef_ = Ridge(self.alpha, fit_intercept=False).fit(X, y, sample_weight).coef_
        return self

    def predict(self, X):
        return X @ self.coef_


class Products:
    def __init__(self, model):
        self.model, self.products = model, 0

    def update(self, X, y, sample_weight):
        weighted = X.T if sample_weight is None else X.T * sample_weight
        self.products += weighted @ np.c_[X, y]
        X[:], y[:] = 0, 0  # which no other fit may notice

    def finish(self):
        self.products[:, :-1] += self.model.alpha * np.eye(len(self.products))
        self.model.coef_ = np.linalg.solve(self.products[:, :-1], self.products[:, -1])


class MergedProducts(Products):
    def merge(self, other):
        self.products += other.products


class Unweighted(Products):
    def update(self, X, y, **others):
        super().update(X, y, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        NearestCentroid(),
        make_pipeline(StandardScaler(), NearestCentroid()),
        OneVsRestClassifier(NearestCentroid()),
        CalibratedClassifierCV(NearestCentroid(), cv=2),
        VotingClassifier([("a", NearestCentroid()), ("b", NearestCentroid())], voting="soft"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_classifier_on_a_frame_with_sorted_text_labels(model, run_script):
    order = y.argsort(kind="stable")
    frame, labels = pd.DataFrame(X[order]).add_prefix("x"), pd.Series(list("abc"))[y[order]]
    data, options = (frame, labels.reset_index(drop=True)), {"cv": 3, "scoring": "neg_log_loss"}
    wanted = model_selection.cross_val_score(model, *data, **options)
    run_script(CLASSES)
    loader = oocml.DataLoader(data, batch_size=40, memory="60kB")  # pandas 2 holds text as objects
    result = oocml.cross_validate_ooc(model, loader, **options)
    assert_allclose(result["test_score"], wanted, 1e-5)
    assert set(result.steps["fit"]) == {"exact"}


@pytest.mark.numba
@pytest.mark.parametrize("fit_class", [Products, MergedProducts])
def test_a_weighted_search_equals_scikit_learns(fit_class):
    oocml.register_streaming_fit(Origin)(fit_class)
    grid = {"alpha": [1.0, 1.0, 300.0]}  # equal candidates share a statistic
    ours = oocml.GridSearchCV(Origin(), grid, cv=3, accelerate=True)
    ours.fit(small_loader(), sample_weight=WEIGHTS)
    own = model_selection.GridSearchCV(Origin(), grid, cv=3).fit(X, y, sample_weight=WEIGHTS)
    assert_allclose(ours.cv_results_["mean_test_score"], own.cv_results_["mean_test_score"])
    assert_allclose(ours.best_estimator_.coef_, own.best_estimator_.coef_)


@pytest.mark.parametrize("fit_class", [Products, MergedProducts])
def test_halving_and_several_outputs(fit_class):
    oocml.register_streaming_fit(Origin)(fit_class)
    target = X.sum(axis=1)
    search = oocml.HalvingGridSearchCV(Origin(), {"alpha": [1e4, 1.0, 1e3]}, cv=2)
    search.fit(small_loader(X, target))
    assert search.n_resources_[0] < search.n_resources_[-1]
    assert_allclose(search.best_estimator_.coef_, Origin().fit(X, target).coef_)
    model, targets = MultiOutputRegressor(Origin()), np.c_[target, y]
    fitted = oocml.Incremental(model).fit(small_loader(X, targets))
    assert_allclose(fitted.predict(X), model.fit(X, targets).predict(X))


@pytest.mark.numba
def test_folds_share_the_rows_that_they_have_in_common():
    oocml.register_streaming_fit(Origin)(MergedProducts)
    with mock.patch.object(Products, "update", autospec=True, side_effect=Products.update) as spy:
        oocml.cross_validate_ooc(Origin(), small_loader(), accelerate=True, n_jobs=1)
    assert sum(len(call.args[1]) for call in spy.call_args_list) == len(X)


def test_what_a_class_cannot_take_is_refused_before_a_pass():
    oocml.register_streaming_fit(Origin)(Unweighted)
    with pytest.raises(ValueError, match="Unweighted.update does not take it"):
        oocml.explain(Origin(), {"X": X, "y": y, "sample_weight": WEIGHTS})
    with pytest.raises(ValueError, match="takes no fit parameters; got other"):
        oocml.explain(Origin(), X, y, params={"other": 1})


def test_a_registered_model_offers_no_partial_fit_that_would_forget_earlier_rows():
    assert hasattr(oocml.Incremental(SGDRegressor()), "partial_fit")
    oocml.register_streaming_fit(SGDRegressor)(Products)
    assert not hasattr(oocml.Incremental(SGDRegressor()), "partial_fit")


def test_a_model_that_is_too_large_is_told_of_registering():
    with pytest.raises(ValueError, match="oocml.register_streaming_fit"):
        oocml.explain(SVC(), small_loader())


@pytest.mark.parametrize("merges", [True, False])
def test_two_passes_and_the_weights_of_an_earlier_step(merges, run_script):
    script = run_script(CLASSES if merges else CLASSES.replace("def merge", "def unused"))
    model = make_pipeline(script["DeviationScaler"](), NearestCentroid())
    for params in ({}, {"deviationscaler__sample_weight": WEIGHTS}):
        fitted = oocml.Incremental(model).fit(small_loader(), **params).estimator_
        assert_allclose(fitted[0].scale_, clone(model).fit(X, y, **params)[0].scale_)
    explained = oocml.explain(model, small_loader())
    assert explained.passes == oocml.cross_validate_ooc(model, small_loader()).passes == 4
    assert "about 4 passes" in repr(explained)


@pytest.mark.numba
@pytest.mark.slow
@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_classes_of_a_script_give_the_same_bits_on_two_workers(backend, run_script):
    script = run_script(CLASSES)
    model = make_pipeline(script["DeviationScaler"](), NearestCentroid())
    options = {"cv": 2, "scoring": "neg_log_loss", "accelerate": True}
    alone = oocml.cross_val_score_ooc(model, small_loader(), n_jobs=1, **options)
    cluster = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "scheduler_port": 0}
    with (
        Client(**cluster, n_workers=2, dashboard_address="127.0.0.1:0")
        if backend == "dask"
        else nullcontext(),
        joblib.parallel_config(backend=backend, n_jobs=2),
    ):
        assert_array_equal(oocml.cross_val_score_ooc(model, small_loader(), **options), alone)


@pytest.mark.parametrize("merges", [True, False])
def test_workers_leave_a_scripts_class_as_it_is(merges, run_script):
    """A class that came back by value would get new methods, and so a new fingerprint."""
    script = run_script(CLASSES if merges else CLASSES.replace("def merge", "def unused"))
    update = script["NearestCentroidFit"].update
    with joblib.parallel_config(backend="loky", n_jobs=2):
        fitted = oocml.Incremental(NearestCentroid()).fit(small_loader())
    assert_allclose(fitted.estimator_.centroids_, NearestCentroid().fit(X, y).centroids_)
    assert script["NearestCentroidFit"].update is update


RESUMED = """
import os
from sklearn.pipeline import make_pipeline
from tests.learners.test_registered import small_loader

model = oocml.Incremental(make_pipeline(DeviationScaler(), NearestCentroid()))
model.fit(small_loader(), checkpoint=os.environ.get("FOLDER"))
"""


def test_a_checkpoint_resumes_a_scripts_class_unless_it_changed(run_script, tmp_path, monkeypatch):
    stop = "        if os.environ.get('STOP'):\n            raise KeyboardInterrupt\n"
    finish = "    def finish(self):\n"
    code = CLASSES.replace(finish, finish + stop, 1) + RESUMED
    wanted = run_script(code)["model"].estimator_[-1].centroids_
    monkeypatch.setenv("FOLDER", str(tmp_path / "run"))
    with mock.patch.dict("os.environ", STOP="1"), pytest.raises(KeyboardInterrupt):
        run_script(code)
    with pytest.raises(ValueError, match="the function NearestCentroidFit.merge"):
        run_script(code.replace("+= sums", "-= sums"))
    assert_array_equal(run_script(code)["model"].estimator_[-1].centroids_, wanted)


def test_a_transformer_that_cross_fits_on_y_is_refused():
    class MeanOfOthers(TransformerMixin, BaseEstimator):
        def fit(self, X, y):
            self.mean_ = y.mean()
            return self

        def transform(self, X):
            return np.full((len(X), 1), self.mean_)

        def fit_transform(self, X, y=None):
            return (self.fit(X, y).mean_ * len(y) - y[:, None]) / (len(y) - 1)

    @oocml.register_streaming_fit(MeanOfOthers)
    class Mean:
        def __init__(self, encoder):
            self.encoder, self.seen = encoder, []

        def update(self, X, y):
            self.seen += y.tolist()

        def finish(self):
            self.encoder.mean_ = np.mean(self.seen)

    rows = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.raises(TypeError, match="leaked targets"):
        oocml.Incremental(make_pipeline(MeanOfOthers(), Ridge())).fit(rows, rows[:, 0])
