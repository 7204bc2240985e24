"""The models that reach an optimum, in folds and searches and at the other entry points."""

import joblib
import numpy as np
import pytest
from sklearn import model_selection
from sklearn.linear_model import (
    GammaRegressor,
    LogisticRegression,
    LogisticRegressionCV,
    PoissonRegressor,
    TweedieRegressor,
)
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from tests.doubles import Failing, Recording
from tests.learners.test_optimum import (
    amounts,
    labels,
    loader_of,
    streamed,
    table,
    weights_for,
    words,
)

X = table(0)
y = labels(X)
GRID = {"logisticregression__C": [0.001, 0.1]}
LOG_LOSS = {"scoring": "neg_log_loss", "cv": 3}


def scaled(**options):
    return make_pipeline(StandardScaler(), LogisticRegression(**{"tol": 1e-6, **options}))


def test_cross_validation_gives_the_scores_in_memory():
    model, params = (
        scaled(class_weight="balanced"),
        {"logisticregression__sample_weight": weights_for(y)},
    )
    ours = oocml.cross_val_score_ooc(
        model, loader_of(X, y, times=1, n_folds=6), params=params, **LOG_LOSS
    )
    theirs = model_selection.cross_val_score(model, X, y, params=params, **LOG_LOSS)
    assert ours == pytest.approx(theirs, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("n_candidates", [1, 8])
def test_the_features_are_read_at_most_eight_times(n_candidates):
    features = Recording(table(0, n=40_000, width=20).astype(np.float32))
    loader = oocml.DataLoader((features, labels(features.array)), 1000, memory="1.5MB")
    grid = {"logisticregression__C": np.logspace(-4, 1, n_candidates)}
    oocml.GridSearchCV(scaled(tol=1e-4), grid, refit=False).fit(loader)
    assert features.rows_read < 8.1 * 40_000


def test_sorted_and_shuffled_rows_give_one_model():
    classes = labels(X, 3)
    order = np.argsort(classes, kind="stable")
    shuffled, in_order = (
        streamed(scaled(), X, classes),
        streamed(scaled(), X[order], classes[order]),
    )
    assert in_order[-1].coef_ == pytest.approx(shuffled[-1].coef_, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("features", [X, words(0)], ids=["dense", "wide"])
def test_a_fold_knows_nothing_of_its_test_rows(features):
    def first_model(features, classes):
        model = LogisticRegression(class_weight="balanced")
        loader = oocml.DataLoader((features, classes), 100, memory="150kB")
        return oocml.cross_validate_ooc(model, loader, cv=KFold(3), return_estimator=True)[
            "estimator"
        ][0]

    classes, n_test = labels(features), features.shape[0] // 3
    changed, other_classes = features.copy(), classes.copy()
    changed[:n_test] *= -7
    other_classes[: n_test - 1] = 0
    before, after = first_model(features, classes), first_model(changed, other_classes)
    assert after.coef_ == pytest.approx(before.coef_, abs=1e-10)


@pytest.mark.slow
def test_threads_and_worker_processes_change_nothing():
    def scores(**options):
        return oocml.cross_val_score_ooc(
            scaled(), loader_of(X, y, times=1, n_folds=6), **LOG_LOSS, **options
        )

    alone = scores(n_jobs=1)
    assert np.array_equal(scores(n_jobs=3), alone)
    with joblib.parallel_config(backend="loky"):
        assert scores(n_jobs=2) == pytest.approx(alone, abs=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [3, 4])
def test_a_class_that_a_fold_lacks_gets_no_probability(n_classes):
    classes = np.where(np.arange(len(X)) < 50, "a", np.array([*"bcd"])[labels(X, n_classes - 1)])
    options = {"cv": KFold(3), "method": "predict_proba"}
    with pytest.warns(UserWarning, match="lacks 'a'"):
        ours = oocml.cross_val_predict_ooc(
            scaled(), loader_of(X, classes, times=1, n_folds=6), **options
        )
    theirs = scaled().fit(X[500:], classes[500:]).predict_proba(X[:500])
    assert ours[:500] == pytest.approx(np.insert(theirs, 0, 0, axis=1), abs=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("save_after_every_buffer")
def test_a_search_resumes_from_its_checkpoint(tmp_path):
    class Interrupted(Failing):
        def __getitem__(self, rows):
            self.at = 700 if is_first_run and self.rows_read > 3.2 * len(X) else None
            return super().__getitem__(rows)

    search = oocml.GridSearchCV(scaled(), GRID, checkpoint=tmp_path / "search", **LOG_LOSS)
    is_first_run, features = True, Interrupted(X, None)
    with pytest.raises(ZeroDivisionError):
        search.fit(oocml.DataLoader((features, y), 200, memory="300kB"))
    is_first_run = False
    search.fit(oocml.DataLoader((features, y), 200, memory="300kB"))
    theirs = model_selection.GridSearchCV(scaled(), GRID, **LOG_LOSS).fit(X, y)
    expected = theirs.cv_results_["mean_test_score"]
    assert search.cv_results_["mean_test_score"] == pytest.approx(expected, abs=1e-6)
    assert search.best_estimator_[-1].coef_ == pytest.approx(
        theirs.best_estimator_[-1].coef_, abs=1e-4
    )


@pytest.mark.slow
def test_candidates_wait_when_their_solvers_do_not_fit_together(monkeypatch):
    def run():
        features = Recording(X)
        loader = oocml.DataLoader((features, y), 200, memory="300kB")
        search = oocml.GridSearchCV(scaled(), GRID, refit=False, **LOG_LOSS).fit(loader)
        return search.cv_results_["mean_test_score"], features.rows_read

    together, rows_read = run()
    monkeypatch.setattr("oocml.learners.models.optimum.problem._VECTORS", 10**12)
    in_turns, more_rows = run()
    assert in_turns == pytest.approx(together, abs=1e-8)
    assert more_rows > rows_read


@pytest.mark.slow
def test_nested_cross_validation():
    loader = oocml.ObsView((X, y))
    ours = oocml.cross_val_score_ooc(
        oocml.GridSearchCV(scaled(), GRID, **LOG_LOSS), loader, **LOG_LOSS
    )
    search = model_selection.GridSearchCV(scaled(), GRID, **LOG_LOSS)
    theirs = model_selection.cross_val_score(search, X, y, **LOG_LOSS)
    assert ours == pytest.approx(theirs, abs=1e-6)
    inner = LogisticRegressionCV(
        Cs=[0.001, 0.1], l1_ratios=[0], tol=1e-7, use_legacy_attributes=False, **LOG_LOSS
    )
    model = make_pipeline(StandardScaler(), inner)
    theirs = model_selection.cross_val_score(model, X, y, **LOG_LOSS)
    assert oocml.cross_val_score_ooc(model, loader, **LOG_LOSS) == pytest.approx(theirs, abs=1e-6)


def test_a_learning_curve_ends_at_the_cross_validated_score():
    model, counts = PoissonRegressor(tol=1e-8), amounts(X)
    curve = oocml.learning_curve_ooc(model, X, counts, train_sizes=[0.2, 1.0], cv=3)
    theirs = model_selection.cross_val_score(model, X, counts, cv=3)
    assert curve[2][-1] == pytest.approx(theirs, abs=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "model",
    [
        GammaRegressor(tol=1e-8),
        TweedieRegressor(power=1.5, tol=1e-8),
        LogisticRegressionCV(Cs=[0.1], cv=2, scoring="neg_log_loss", tol=1e-8),
    ],
    ids=repr,
)
def test_the_default_score_is_the_models_own(model):
    theirs = model_selection.cross_val_score(model, X, y + 1, cv=2)
    assert oocml.cross_val_score_ooc(model, X, y + 1, cv=2) == pytest.approx(theirs, abs=1e-6)


def test_explain_names_the_method():
    assert "optimum" in str(oocml.explain(scaled(), X, y))
