"""Small habits of scikit-learn's searches and estimators, held against scikit-learn itself."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info
from xgboost import XGBClassifier, XGBRegressor

import oocml
from tests.doubles import TrainingMean, blobs, numbered

X, y = blobs(300, 4, classes=3)
GRID = {"var_smoothing": [1e-9, 1.0]}
both = pytest.mark.parametrize("search", [model_selection.GridSearchCV, oocml.GridSearchCV])


@both
def test_score_takes_the_refit_entry_of_a_dict(search):
    def scoring(model, X, y):
        return {"zero": 0.0, "right": np.mean(model.predict(X) == y)}

    fitted = search(GaussianNB(), GRID, scoring=scoring, refit="right").fit(X, y)
    assert fitted.score(X, y) == fitted.best_estimator_.score(X, y)


@both
def test_a_candidate_that_scores_nan_warns_and_ranks_last(search):
    def scoring(model, X, y):
        return np.nan if model.var_smoothing < 1 else 0.5

    with pytest.warns(UserWarning, match="One or more of the test scores are non-finite"):
        fitted = search(GaussianNB(), GRID, scoring=scoring).fit(X, y)
    assert fitted.cv_results_["rank_test_score"].tolist() == [2, 1]


@pytest.mark.parametrize("verbose", [1, 2, 3])
def test_verbose_prints_the_same_lines(verbose, capsys):
    printed = []
    for search in (model_selection.GridSearchCV, oocml.GridSearchCV):
        search(GaussianNB(), GRID, cv=2, verbose=verbose).fit(X, y)
        printed.append(re.sub(r"END \.+", "END ", re.sub("time=.*", "", capsys.readouterr().out)))
    assert printed[0] == printed[1]


@both
def test_a_splitter_that_yields_fewer_folds_than_it_declares(search):
    class Short(model_selection.KFold):
        def split(self, X, y=None, groups=None):
            return list(super().split(X))[1:]

    with pytest.raises(ValueError, match="inconsistent results"):
        search(GaussianNB(), GRID, cv=Short(3)).fit(X, y)


@pytest.mark.slow
@both
def test_methods_follow_the_estimator_and_then_the_best_one(search):
    each = search(SGDClassifier(loss="hinge", random_state=0), {"loss": ["log_loss"]}, cv=2)
    assert not hasattr(each, "predict_proba")
    assert hasattr(each.fit(X, y), "predict_proba")
    assert not hasattr(search(GaussianNB(), GRID, refit=False).fit(X, y), "predict")


def test_a_nested_search_is_scored_by_what_its_candidates_have():
    search = oocml.GridSearchCV(SGDClassifier(), {"loss": ["log_loss"]}, cv=2, epochs=1)
    assert (oocml.cross_val_score_ooc(search, X, y, cv=2, scoring="neg_log_loss") < 0).all()


def test_inverse_transform():
    search = oocml.GridSearchCV(PCA(), {"n_components": [4]}, scoring=lambda *_: 0, cv=2).fit(X)
    assert_allclose(search.inverse_transform(search.transform(X)), X)
    assert_allclose(search.inverse_transform(search.transform(oocml.ObsView(X))).load(), X)


@pytest.mark.parametrize(
    "model",
    [
        XGBRegressor(n_estimators=2, random_state=0),
        XGBClassifier(n_estimators=2, random_state=0),
        SGDClassifier(class_weight="balanced", random_state=0),
        make_pipeline(make_column_transformer((StandardScaler(), [0]), n_jobs=2), GaussianNB()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_fitting_changes_no_parameter(model):
    fitted = oocml.Incremental(model, epochs=1).fit(X, y).estimator_
    assert repr(fitted.get_params()) == repr(model.get_params())


def test_a_clone_of_a_fitted_booster_starts_afresh():
    fitted = oocml.Incremental(XGBRegressor(n_estimators=3)).fit(X, y).estimator_
    assert clone(fitted).fit(X, y + 1000).predict(X).mean() == pytest.approx(1001, abs=0.1)


def test_a_plot_of_different_models_draws_every_candidate():
    grid = [{"m": [GaussianNB()]}, {"m": [SGDClassifier()], "m__alpha": [10, 100, 1000]}]
    search = oocml.GridSearchCV(Pipeline([("m", GaussianNB())]), grid, cv=2, epochs=1).fit(X, y)
    ax = search.plot()
    assert ax.get_yticklabels()[0].get_text() == "m=GaussianNB()"
    assert_allclose(ax.lines[0].get_xdata(orig=False), search.summary()["mean"])


def test_calls_that_overlap_keep_and_restore_the_blas_limit():
    def limits():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    began, first_ended, seen = threading.Barrier(2), threading.Event(), []

    def fit(waits):
        class Overlapping(TrainingMean):
            def partial_fit(self, X, y):
                began.wait(60)
                assert not waits or first_ended.wait(60)
                seen.append(limits())
                return super().partial_fit(X, y)

        oocml.Incremental(Overlapping(), epochs=1).fit(*numbered(10))
        first_ended.set()

    before = limits()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit, [False, True]))
        assert (seen, limits()) == ([{1}, {1}], before)
