"""Candidates that differ only in their number of trees, against separate fits in memory."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.ensemble import HistGradientBoostingClassifier as Histogram
from sklearn.ensemble._hist_gradient_boosting.grower import TreeGrower
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRFClassifier

import oocml
from tests.doubles import blobs

X, y = blobs(400, 4)
OPTIONS = {"cv": 2, "scoring": "neg_log_loss"}
LIGHT = {"verbose": -1, "random_state": 0, "n_jobs": 1}


def count_name(model):
    return "max_iter" if isinstance(model, Histogram) else "n_estimators"


@pytest.fixture
def grown(monkeypatch):
    """A list that gets an entry for each tree of any library."""
    trees = []

    def counting(owner, name):
        own = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: trees.append(1) or own(*a, **k))

    counting(lightgbm.Booster, "update")
    counting(xgboost.Booster, "update")
    counting(TreeGrower, "grow")
    counting(DecisionTreeClassifier, "_fit")
    return trees


def assert_same_scores(model, grid, X=X, y=y):
    ours = oocml.GridSearchCV(model, grid, refit=False, **OPTIONS).fit(X, y)
    theirs = model_selection.GridSearchCV(model, grid, refit=False, **OPTIONS).fit(X, y)
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)), rtol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(subsample=0.7, subsample_freq=1, **LIGHT),
        *(
            pytest.param(model, marks=pytest.mark.slow)
            for model in (
                XGBClassifier(colsample_bytree=0.5, subsample=0.7, random_state=0),
                Histogram(max_features=0.5, random_state=0),
                Histogram(early_stopping=True, n_iter_no_change=2, tol=9, random_state=0),
                ExtraTreesClassifier(random_state=np.random.RandomState(0)),
                RandomForestClassifier(max_samples=0.5, random_state=0),
            )
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_only_the_largest_is_fitted(model, grown):
    model = make_pipeline(StandardScaler(), model)
    name = f"{model.steps[-1][0]}__{count_name(model[-1])}"
    oocml.cross_val_score_ooc(clone(model).set_params(**{name: 6}), X, y, **OPTIONS)
    alone = len(grown)
    ours = oocml.GridSearchCV(model, {name: [1, 6, 3]}, refit=False, **OPTIONS).fit(X, y)
    assert len(grown) == 2 * alone > 0
    theirs = model_selection.GridSearchCV(model, {name: [1, 6, 3]}, refit=False, **OPTIONS)
    expected = theirs.fit(X, y).cv_results_["mean_test_score"]
    assert_allclose(ours.cv_results_["mean_test_score"], expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(boosting_type="dart", drop_rate=0.9, skip_drop=0, **LIGHT),
        LGBMClassifier(num_iterations=4, **LIGHT),
        LGBMClassifier(boosting_type="rf", subsample=0.5, subsample_freq=1, **LIGHT),
        XGBClassifier(booster="dart", rate_drop=0.9, random_state=0),
        XGBRFClassifier(random_state=0),
    ],
    ids=["dart", "alias", "forest", "XGBoost's dart", "XGBoost's forest"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_models_that_are_no_plain_sum_of_rounds(model):
    assert_same_scores(model, {"n_estimators": [2, 5]})


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [LGBMClassifier(**LIGHT), XGBClassifier(enable_categorical=True), Histogram(random_state=0)],
    ids=lambda model: type(model).__name__,
)
def test_a_model_from_a_larger_one_is_the_model_of_its_own_fit(model):
    X, y = blobs(400, 2, classes=3)
    X = pd.DataFrame(X).add_prefix("x").assign(c=pd.Categorical(np.array(list("abc"))[y // 2]))
    models = {str(n): clone(model).set_params(**{count_name(model): n}) for n in (2, 5)}
    seen = []

    def keep(fitted, X, y):
        seen.append(pickle.loads(pickle.dumps(fitted._estimator)))
        return 0

    fold = [(np.arange(400), np.arange(9))]
    grid = {count_name(model): [2, 5]}
    oocml.GridSearchCV(model, grid, cv=fold, scoring=keep, refit=False).fit(X, y)
    new = X.assign(c=X["c"].cat.reorder_categories(["b", "a"]))
    for ours, own in zip(seen, models.values(), strict=True):
        assert ours.get_params()[count_name(model)] == own.get_params()[count_name(model)]
        assert_allclose(ours.predict_proba(new), own.fit(X, y).predict_proba(new), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "classes", "scoring"),
    [
        (LGBMClassifier(**LIGHT), 2, ["neg_log_loss", "accuracy", "roc_auc"]),
        (LGBMClassifier(**LIGHT), 9, ["neg_log_loss", "accuracy"]),
        (LGBMClassifier(sigmoid=2, **LIGHT), 2, ["neg_log_loss"]),
        (LGBMRegressor(objective="poisson", **LIGHT), 9, ["r2"]),
        (LGBMRegressor(min_child_samples=999, **LIGHT), 9, ["r2"]),
        (LGBMRegressor(linear_tree=True, **LIGHT), 9, ["r2"]),
        (Histogram(), 2, ["neg_log_loss", "accuracy", "roc_auc"]),
        (Histogram(), 9, ["neg_log_loss"]),
        (LGBMRegressor(**LIGHT), 2, {"leaves": lambda m, X, y: m.predict(X, pred_leaf=True).sum()}),
    ],
    ids=lambda each: type(each).__name__,
)
def test_no_score_depends_on_the_other_counts_even_in_its_last_bit(model, classes, scoring):
    X, y = blobs(400, 4, classes=classes)
    name, options = count_name(model), {"cv": [(range(0, 400, 2), range(1, 400, 2))]}
    search = oocml.GridSearchCV(model, {name: [3, 5]}, scoring=scoring, refit=False, **options)
    together = search.fit(X, y).cv_results_
    alone = search.set_params(param_grid={name: [3]}).fit(X, y).cv_results_
    for metric in scoring:
        assert together[f"mean_test_{metric}"][0] == alone[f"mean_test_{metric}"][0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning", "ignore:One or more")
def test_smaller_candidates_outlive_the_failure_of_the_largest(monkeypatch):
    train = lightgbm.train

    def fails(settings, dataset=None, n_rounds=1, **options):
        if n_rounds == 9:
            raise MemoryError
        return train(settings, dataset, n_rounds, **options)

    monkeypatch.setattr(lightgbm, "train", fails)
    model, grid = LGBMClassifier(**LIGHT), {"n_estimators": [2, 9, 4]}
    scores = oocml.GridSearchCV(model, grid, **OPTIONS).fit(X, y).cv_results_["mean_test_score"]
    own = model_selection.validation_curve(
        model, X, y, param_name="n_estimators", param_range=[2, 4], **OPTIONS
    )
    assert_allclose(scores, np.insert(own[1].mean(axis=1), 1, np.nan))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "goes_on"),
    [
        (LGBMClassifier(**LIGHT), True),
        (LGBMClassifier(colsample_bytree=0.5, **LIGHT), False),
        (XGBClassifier(random_state=0), True),
        (XGBClassifier(subsample=0.5, random_state=0), False),
        (Histogram(random_state=0), True),
        (Histogram(early_stopping=True, n_iter_no_change=2, tol=9, random_state=0), True),
        (Histogram(max_features=0.5, random_state=0), False),
        (RandomForestClassifier(random_state=np.random.RandomState(0)), True),
    ],
    ids=lambda each: type(each).__name__,
)
def test_halving_goes_on_from_its_trees_where_that_changes_no_score(model, goes_on, grown):
    name, grid = count_name(model), {"max_depth": [1, 2, 3]}
    search = oocml.HalvingGridSearchCV(
        model, grid, resource=name, max_resources=6, refit=False, **OPTIONS
    ).fit(X, y)
    assert search.n_resources_ == [2, 6]
    stand_ins = 8 * isinstance(model, LGBMClassifier)
    later = 0 if getattr(model, "tol", 0) == 9 else 4 if goes_on else 6
    assert len(grown) - stand_ins == 2 * (3 * 2 + later)
    last = clone(model).set_params(**search.cv_results_["params"][-1])
    own = oocml.cross_val_score_ooc(last, X, y, **OPTIONS)
    ours = [search.cv_results_[f"split{n}_test_score"][-1] for n in range(2)]
    assert_allclose(ours, own, rtol=1e-12)


@pytest.mark.slow
def test_a_resumed_search_has_the_same_scores(tmp_path, monkeypatch):
    def search(**options):
        grid = {"n_estimators": [3, 6], "max_depth": [1, 2]}
        found = oocml.HalvingGridSearchCV(LGBMClassifier(**LIGHT), grid, **OPTIONS, **options)
        return found.fit(X, y).cv_results_["mean_test_score"]

    expected, train, calls = search(), lightgbm.train, []

    def interrupted(*arguments, **options):
        calls.append(1)
        if len(calls) in (3, 7):
            raise KeyboardInterrupt
        return train(*arguments, **options)

    monkeypatch.setattr(lightgbm, "train", interrupted)
    monkeypatch.setattr(oocml.engine.resuming.checkpoints, "INTERVAL_SECONDS", 0)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            search(checkpoint=tmp_path)
    assert_array_equal(search(checkpoint=tmp_path), expected)
