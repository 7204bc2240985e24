"""Grid, randomized and halving searches, alone and nested."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import loguniform
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.svm import SVC

import oocml
from oocml.evaluation.search import base
from tests.doubles import Failing, Recording, Witness, blobs, numbered, scaled_sgd

ALPHA = "sgdclassifier__alpha"


def fold_scores(search, metric="score"):
    results = search.cv_results_
    return np.column_stack([results[f"split{n}_test_{metric}"] for n in range(search.n_splits_)])


def small_loader(n=3000, **options):
    return oocml.DataLoader(blobs(n, sort=True), 100, memory="400kB", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scoring", "refit"),
    [(None, True), (["f1", "roc_auc"], "f1"), (["f1", "roc_auc"], False), ("f1", lambda _: 2)],
)
def test_results_and_attributes_equal_scikit_learns(scoring, refit):
    X, y = blobs()
    model = Pipeline([("scale", StandardScaler()), ("model", GaussianNB())])
    grid = [
        {"scale": [StandardScaler(), PCA(2), "passthrough"], "model": [GaussianNB()]},
        {"model": [BernoulliNB()], "model__binarize": [0, 0.5, 0.5]},
    ]
    options = {"scoring": scoring, "refit": refit, "cv": 3, "return_train_score": True}
    ours = oocml.GridSearchCV(model, grid, **options).fit(oocml.DataLoader((X, y), 3000))
    theirs = model_selection.GridSearchCV(model, grid, **options).fit(X, y)
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, wanted in theirs.cv_results_.items():
        if key.startswith("param"):
            assert repr(ours.cv_results_[key]) == repr(wanted)
        elif not key.endswith("_time"):
            assert_allclose(ours.cv_results_[key], wanted, atol=1e-7)
    assert {name for name in vars(theirs) if name.endswith("_")} == {
        name for name in vars(ours) if name.endswith("_")
    } - {"epochs_", "passes_", "accelerated_", "steps_"}
    if refit:
        ours = pickle.loads(pickle.dumps(ours)) if refit is True else ours
        assert ours.best_index_ == theirs.best_index_
        assert ours.score(oocml.DataLoader((X, y))) == pytest.approx(theirs.score(X, y))
        assert_array_equal(ours.predict(oocml.ObsView(X)), theirs.predict(X))
        assert is_classifier(ours)
    else:
        with pytest.raises(AttributeError, match="refit=False"):
            ours.predict(X)


@pytest.mark.slow
def test_a_candidate_scores_as_in_its_own_run_and_the_refit_is_its_own_fit():
    loader, model = small_loader(), scaled_sgd()
    search = oocml.GridSearchCV(model, {ALPHA: [1e-4, 1e-2, 1]}, cv=3, epochs=2).fit(loader)
    for params, scores in zip(search.cv_results_["params"], fold_scores(search), strict=True):
        alone = clone(model).set_params(**params)
        assert_array_equal(
            scores, oocml.cross_val_score_ooc(alone, loader, cv=3, epochs=2, n_jobs=1)
        )
    best = oocml.Incremental(clone(model).set_params(**search.best_params_), epochs=2).fit(loader)
    assert_array_equal(search.best_estimator_[-1].coef_, best.estimator_[-1].coef_)


@pytest.mark.slow
def test_fifty_candidates_read_and_transform_as_often_as_one():
    def cost(n_candidates):
        X, y = blobs()
        transformed = []
        count = FunctionTransformer(lambda X: transformed.append(len(X)) or X)
        model = make_pipeline(StandardScaler(), count, SGDClassifier())
        loader = oocml.DataLoader((source := Recording(X), y), memory="1MB", batch_size=1000)
        grid = {ALPHA: np.logspace(-4, 0, n_candidates)}
        oocml.GridSearchCV(model, grid, cv=2, epochs=1).fit(loader)
        assert max(map(len, source.reads)) * X[0].nbytes <= 200_000
        return source.rows_read, sum(transformed)

    assert cost(50) == cost(1)


def test_unseeded_folds_are_drawn_once():
    cv = model_selection.KFold(3, shuffle=True)
    search = oocml.GridSearchCV(
        GaussianNB(), {"var_smoothing": [1e-9] * 4}, cv=cv, random_state=None
    )
    assert len(np.unique(fold_scores(search.fit(*blobs())), axis=0)) == 1


def test_a_randomized_search_draws_scikit_learns_candidates():
    space = {"var_smoothing": loguniform(1e-3, 10), "priors": [None, [0.1, 0.9]]}
    ours, theirs = (
        module.RandomizedSearchCV(GaussianNB(), space, n_iter=4, random_state=7).fit(*blobs())
        for module in (oocml, model_selection)
    )
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert ours.best_params_ == theirs.best_params_


class Fragile(SGDClassifier):
    def partial_fit(self, X, y, classes=None):
        if self.alpha > 1 and getattr(self, "t_", 0) > 300:
            raise ArithmeticError("too strong")
        return super().partial_fit(X, y, classes)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [oocml.GridSearchCV, oocml.HalvingGridSearchCV])
def test_failures_are_recorded_and_the_rest_go_on(kind):
    models = [
        Fragile(alpha=2),
        SGDClassifier(alpha=-1),
        SVC(kernel="precomputed"),
        Fragile(alpha=0.01),
    ]
    search = kind(Pipeline([("m", SGDClassifier())]), {"m": models}, cv=2, epochs=1)
    with pytest.warns(FitFailedWarning, match="6 of"):
        search.fit(small_loader())
    errors = search.cv_results_["error"][:4]
    assert [e and e.split(":")[0] for e in errors] == [
        "ArithmeticError",
        "InvalidParameterError",
        "ValueError",
        None,
    ]
    assert search.best_params_["m"] is models[3]
    with pytest.raises(ValueError, match=r"(?s)All the 4 fits failed.*too strong"):
        kind(Fragile(), {"alpha": [2, 3]}, cv=2, epochs=1).fit(small_loader())
    with pytest.raises(ArithmeticError):
        kind(Fragile(), {"alpha": [0.1, 3]}, error_score="raise", epochs=1).fit(small_loader())


def test_a_read_error_is_never_a_score():
    X, y = blobs()
    with pytest.raises(ZeroDivisionError):
        oocml.GridSearchCV(SGDClassifier(), {"alpha": [1, 2]}).fit(Failing(X, 1000), y)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"sgdclassifier__alpah": [1]}, {}, f"Did you mean '{ALPHA}'"),
        ({"alpha": [1]}, {}, f"Did you mean '{ALPHA}'"),
        ({ALPHA: [-1, -2]}, {}, "'alpha' parameter"),
        ({ALPHA: [1]}, {"scoring": ["f1", "recall"]}, "refit names the one"),
        ({"sgdclassifier__loss": ["hinge"]}, {"scoring": "neg_log_loss"}, "predict_proba"),
        ([], {}, "at least one candidate"),
    ],
)
def test_what_cannot_work_is_refused_before_reading(grid, options, message):
    X, y = blobs()
    with pytest.raises(ValueError, match=message):
        oocml.GridSearchCV(scaled_sgd(), grid, **options).fit(source := Recording(X), y)
    assert not source.reads


@pytest.mark.slow
@pytest.mark.parametrize("kind", [oocml.GridSearchCV, oocml.HalvingGridSearchCV])
def test_models_that_crowd_memory_run_in_groups_with_the_same_result(kind, monkeypatch):
    class Large(SGDClassifier):
        def partial_fit(self, X, y, classes=None):
            self.ballast_ = np.zeros(15_000)
            return super().partial_fit(X, y, classes)

    search = kind(Large(), {"alpha": np.logspace(-3, 0, 4)}, cv=2, epochs=1, refit=False)
    together = clone(search).fit(small_loader())
    monkeypatch.setattr(base, "LEAST_MODEL_BYTES", 0)
    grouped = search.fit(small_loader())
    assert_array_equal(fold_scores(grouped), fold_scores(together))
    assert grouped.passes_ >= together.passes_ + 4


@pytest.mark.slow
def test_survivors_keep_training_and_end_as_in_a_full_run():
    X, y = blobs(5400, sort=True)
    loader = oocml.DataLoader((source := Recording(X), y), 100, memory="400kB")
    grid, options = {ALPHA: np.logspace(-5, 3, 9)}, {"cv": 2, "epochs": 1, "refit": False}
    halving = oocml.HalvingGridSearchCV(scaled_sgd(), grid, **options).fit(loader)
    assert (halving.n_candidates_, halving.n_resources_) == ([9, 3, 1], [300, 900, 2700])
    assert source.rows_read < 5400 * (1 + 1.5 + 3)  # statistics, training, three scorings
    results = halving.cv_results_
    best_three = np.argsort(-results["mean_test_score"][:9], kind="stable")[:3]
    assert set(results["candidate"][9:12]) == set(best_three)
    full = oocml.GridSearchCV(scaled_sgd(), grid, **options).fit(loader)
    assert halving.best_index_ == 12
    assert_array_equal(fold_scores(halving)[12], fold_scores(full)[results["candidate"][12]])


@pytest.mark.slow
def test_brackets_share_passes():
    X, y = blobs(1800)
    loader = oocml.DataLoader((X, y), 100)
    search = oocml.HyperbandSearchCV(
        SGDClassifier(), {"alpha": loguniform(1e-4, 1)}, cv=2, epochs=1, min_resources=100
    ).fit(loader)
    results = search.cv_results_
    assert np.bincount(results["bracket"][results["iter"] == 0]).tolist() == [9, 5, 3]
    assert search.passes_ == 3 * 2 + 1
    assert search.best_score_ == results["mean_test_score"][results["n_resources"] == 900].max()
    few = oocml.HyperbandSearchCV(SGDClassifier(), {"alpha": [0.1, 1]}, cv=2, epochs=1).fit(loader)
    assert len(few.summary()) == 8


@pytest.mark.parametrize(
    "scoring", [None, "f1", lambda model, X, y: np.mean(model.predict(X) == y)]
)
@pytest.mark.parametrize("inside_pipeline", [False, True])
@pytest.mark.slow
def test_nested_cross_validation_equals_scikit_learns(scoring, inside_pipeline):
    X, y = blobs(900)

    def nested(module):
        search = module.GridSearchCV(
            BernoulliNB(), {"binarize": [0.3, 0.5, 3]}, cv=3, scoring=scoring
        )
        return make_pipeline(MinMaxScaler(), search) if inside_pipeline else search

    ours = oocml.cross_validate_ooc(
        nested(oocml), oocml.DataLoader((X, y), 200), cv=3, return_estimator=True
    )
    theirs = model_selection.cross_validate(
        nested(model_selection), X, y, cv=3, return_estimator=True
    )
    assert_allclose(ours["test_score"], theirs["test_score"])
    for found, wanted in zip(ours["estimator"], theirs["estimator"], strict=True):
        found, wanted = (each[-1] if inside_pipeline else each for each in (found, wanted))
        assert_allclose(fold_scores(found), fold_scores(wanted))
    assert callable(scoring) or ours.passes == 4 + inside_pipeline


def test_an_inner_search_never_sees_the_outer_test_rows():
    seen = []

    def note(model, X, y):
        seen.append(set(model.seen_) | set(y))
        return 0.0

    search = oocml.GridSearchCV(Witness(), {"random_state": [0]}, cv=2, scoring=note, epochs=1)
    oocml.cross_validate_ooc(search, *numbered(100), cv=2, scoring="r2")
    assert seen == [set(range(50, 100))] * 2 + [set(range(50))] * 2


@pytest.mark.slow
def test_scikit_learns_halving_arguments():
    options = {"cv": 2, "epochs": 1, "min_resources": 300, "refit": False}
    search = oocml.HalvingGridSearchCV(SGDClassifier(), {"alpha": np.logspace(-4, 0, 9)}, **options)
    assert search.fit(small_loader(1800)).n_candidates_ == [9, 3]
    assert search.set_params(aggressive_elimination=True).fit(small_loader(1800)).n_candidates_ == [
        9,
        1,
    ]
    with pytest.raises(ValueError, match="or else rows trained"):
        search.set_params(resource="max_iter").fit(small_loader(1800))


@pytest.mark.numba
@pytest.mark.parametrize("accelerate", [True, "auto"])
def test_a_search_and_explain_tell_the_path(accelerate):
    grid, options = (
        {"sgdclassifier": [SGDClassifier(), GaussianNB()]},
        {"cv": 2, "accelerate": accelerate},
    )
    search = oocml.GridSearchCV(scaled_sgd(), grid, epochs=1, **options).fit(small_loader())
    assert search.accelerated_.tolist() == [accelerate is True, False]
    assert oocml.explain(scaled_sgd(), small_loader(), **options).accelerated is (
        accelerate is True
    )
