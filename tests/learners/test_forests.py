"""Forests whose rows do not fit in memory, against scikit-learn and against recounted nodes."""

import pickle
import re
import shutil
import tracemalloc
import weakref

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import xlogy
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    IsolationForest,
    RandomForestClassifier,
    RandomForestRegressor,
    VotingClassifier,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

import oocml
from oocml.engine.resuming import checkpoints
from oocml.learners.models.forests import parts, room
from oocml.learners.models.forests.tree import PartitionedTree
from oocml.sklearn_private.versions import FORESTS_DRAW_BY_WEIGHT, IS_BEFORE_1_10
from oocml.sources.staging import scratch

N, MEMORY = 2400, "100kB"


def table(n=N, classes=3):
    """Rows that are sorted by label."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n, 8))
    amount = np.exp(X[:, 0] * X[:, 1] / 4 + X[:, 2] / 2 + random.normal(size=n) / 9)
    order = amount.argsort()
    return X[order], np.arange(n) * classes // n, amount[order]


X, y, AMOUNT = table()
HALVES = [(np.arange(0, N, 2), np.arange(1, N, 2))]


def forest(kind=RandomForestClassifier, n_estimators=2, **options):
    return kind(n_estimators, **{"random_state": 0, **options})


def loader(X=X, y=y, memory=MEMORY, **options):
    return oocml.DataLoader((X, y), memory=memory, **options)


def fit(model, X=X, y=y, way="partitioned", **params):
    fitted = oocml.Incremental(model).fit(loader(X, y), **params)
    assert fitted.steps_["fit"].tolist() == [way]
    return fitted.estimator_


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    """So few rows would otherwise all be in the sample for a top tree."""
    monkeypatch.setattr(parts, "_LEAST_SAMPLE_BYTES", 0)


@pytest.fixture
def grown(monkeypatch):
    """A list that gets an entry for each partitioned tree."""
    trees, own = [], PartitionedTree.fit
    monkeypatch.setattr(PartitionedTree, "fit", lambda *args: trees.append(1) or own(*args))
    return trees


def weights_of_trees(model, y, weights):
    """Each tree's weight for each row, by scikit-learn's rules and `estimators_samples_`."""
    weights, by_class = np.ones(len(y)) if weights is None else weights, model.class_weight
    if isinstance(by_class, dict):
        weights = weights * compute_sample_weight(by_class, y)
    elif by_class == "balanced_subsample" and not model.bootstrap:
        weights = weights * compute_sample_weight("balanced", y)
    for drawn in model.estimators_samples_:
        own = np.bincount(drawn, minlength=len(y))
        own = own * (1 if model.bootstrap and FORESTS_DRAW_BY_WEIGHT else weights)
        if by_class == "balanced_subsample" and model.bootstrap:
            own = own * compute_sample_weight("balanced", y, indices=drawn)
        yield own


def assert_nodes_describe_their_rows(model, X, y, weights=None):
    importances, paths = [], model.decision_path(X)
    trees = zip(model.estimators_, weights_of_trees(model, y, weights), strict=True)
    for number, (estimator, own) in enumerate(trees):
        tree, reached = estimator.tree_, paths[0][:, slice(*paths[1][number : number + 2])].T
        weight, impurities = reached @ own, []
        assert_array_equal(tree.n_node_samples, reached @ (own > 0).astype(int))
        assert_allclose(tree.weighted_n_node_samples, weight)
        for output, column in enumerate(y.reshape(len(y), -1).T):
            wide = column[:, None] == np.unique(column) if is_classifier(model) else column[:, None]
            value = reached @ (own[:, None] * wide) / weight[:, None]
            assert_allclose(tree.value[:, output, : wide.shape[1]], value, atol=1e-9)
            if is_classifier(model):
                gini, entropy = value * (1 - value), -xlogy(value, value) / np.log(2)
                impurities.append((gini if model.criterion == "gini" else entropy).sum(axis=1))
            else:
                f = (lambda a: xlogy(a, a)) if model.criterion == "poisson" else np.square
                impurities.append(reached @ (own * f(column)) / weight - f(value[:, 0]))
        assert_allclose(tree.impurity, np.mean(impurities, axis=0), atol=1e-9)
        assert tree.max_depth == reached.sum(axis=0).max() - 1
        splits, total = tree.children_left >= 0, weight * np.mean(impurities, axis=0)
        assert_array_equal(tree.children_left[splits], np.flatnonzero(splits) + 1)
        gain = (total - total[tree.children_left] - total[tree.children_right])[splits]
        importances.append(np.bincount(tree.feature[splits], gain, X.shape[1]) / gain.sum())
    assert_allclose(model.feature_importances_, np.mean(importances, axis=0), atol=1e-9)


def test_a_forest_on_sorted_rows_is_plain_and_has_full_trees():
    model = fit(forest(n_estimators=1))
    assert b"oocml" not in pickle.dumps(model)
    assert model.get_params() == forest(n_estimators=1).get_params()
    assert_nodes_describe_their_rows(model, X, y)
    (drawn,) = model.estimators_samples_
    assert_array_equal(model.predict(X[drawn]), y[drawn])
    assert_array_equal([drawn], forest(n_estimators=1, max_depth=1).fit(X, y).estimators_samples_)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "form"),
    [
        (forest(criterion="entropy", class_weight={0: 3, 1: 1, 2: 0.5}), "weighted gaps"),
        (forest(class_weight="balanced_subsample"), "sparse"),
        (forest(max_samples=0.9), "frame outputs"),
        (forest(ExtraTreesClassifier, class_weight="balanced_subsample"), "gaps"),
        (forest(RandomForestRegressor, criterion="poisson", min_samples_leaf=3), ""),
        (forest(ExtraTreesRegressor, max_depth=9), "weighted sparse outputs"),
    ],
)
def test_every_node_describes_the_rows_that_reach_it(model, form):
    features = np.where(X > 1, np.nan, X) if "gaps" in form else X
    features = sparse.csr_array(X * (abs(X) > 0.5)) if "sparse" in form else features
    features = pd.DataFrame(X).add_prefix("x") if "frame" in form else features
    target = np.r_[[2] * 600, y[600:]] if is_classifier(model) else AMOUNT
    target = np.c_[target, y % 2] if "outputs" in form else target
    weights = np.arange(N) % 4 / 2 if "weighted" in form else None
    model = fit(clone(model).set_params(n_estimators=1), features, target, sample_weight=weights)
    assert_nodes_describe_their_rows(model, features, target, weights)


@pytest.mark.slow
@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 150},
        {"min_samples_leaf": 0.01},
        {"min_samples_split": 0.3},
        {"min_weight_fraction_leaf": 0.07},
        {"min_impurity_decrease": 0.004},
        {"ccp_alpha": 0.004},
    ],
    ids=str,
)
def test_limits_hold_for_the_whole_tree(limit):
    model = forest(max_features=None, **limit)
    ours, theirs = fit(model), clone(model).fit(X, y)
    assert_nodes_describe_their_rows(ours, X, y)
    for tree in (each.tree_ for each in ours.estimators_):
        splits, total = tree.children_left >= 0, tree.weighted_n_node_samples * tree.impurity
        gains = (total - total[tree.children_left] - total[tree.children_right])[splits] / N
        least = model.min_samples_leaf
        assert tree.max_depth <= (model.max_depth or N)
        assert tree.n_node_samples.min() >= (least if least >= 1 else least * N)
        assert tree.n_node_samples[splits].min() >= model.min_samples_split % 1 * N
        assert tree.weighted_n_node_samples.min() >= model.min_weight_fraction_leaf * N
        assert gains.min() >= model.min_impurity_decrease - 1e-12
    ours, theirs = (sum(tree.get_n_leaves() for tree in each) for each in (ours, theirs))
    assert ours == pytest.approx(theirs, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_rare_classes_and_rare_rows_among_duplicates_get_their_leaves(container):
    features, labels = np.zeros((20_000, 2)), np.arange(20_000) % 2
    features[:10_000, 0], labels[:10_000] = np.arange(1, 10_001), 0
    labels[[77, 5000]], features[-1, 1] = 2, 5
    model = forest(n_estimators=1, bootstrap=False, max_features=None)
    ours = fit(model, container(features), labels)
    assert_allclose(
        ours.predict_proba(features), model.fit(features, labels).predict_proba(features)
    )


@pytest.mark.slow
def test_trees_draw_from_the_rows_in_the_splitters_order():
    train = np.random.default_rng(0).integers(N, size=N)
    options = {"cv": [(train, np.arange(9))], "return_estimator": True}
    (model,) = oocml.cross_validate_ooc(forest(max_depth=5), loader(), **options)["estimator"]
    assert_nodes_describe_their_rows(model, X[train], y[train])


@pytest.mark.slow
def test_the_first_split_is_scikit_learns_if_the_sample_holds_all_rows(monkeypatch):
    monkeypatch.undo()
    for ours, theirs in zip(fit(forest()), forest().fit(X, y), strict=True):
        assert ours.tree_.threshold[0] == theirs.tree_.threshold[0]


@pytest.mark.slow
def test_the_score_is_that_of_scikit_learn():
    model = forest(n_estimators=9, min_samples_leaf=3)
    ours = oocml.cross_validate_ooc(model, loader(), cv=HALVES, scoring="roc_auc_ovr")
    theirs = model_selection.cross_val_score(model, X, y, cv=HALVES, scoring="roc_auc_ovr")
    assert_allclose(ours["test_score"], theirs, atol=0.015)
    assert ours.steps.equals(oocml.explain(model, loader(), cv=HALVES).steps.drop(columns="passes"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "target", "method", "scoring"),
    [
        (RandomForestClassifier, np.array(list("abc"))[y], "predict_proba", "accuracy"),
        (ExtraTreesClassifier, np.c_[y == 1, y == 2], "predict", "roc_auc"),
        (RandomForestRegressor, np.c_[-1e9 * AMOUNT, AMOUNT, 0 * y], "predict", None),
    ],
)
def test_dropped_trees_predict_as_kept_ones(kind, target, method, scoring, monkeypatch):
    model = make_pipeline(StandardScaler(), forest(kind, max_depth=2))
    cv = model_selection.KFold(2, shuffle=True, random_state=0)
    options = {"cv": cv, "scoring": scoring, "return_train_score": True}
    kept = oocml.cross_validate_ooc(model, loader(y=target), return_estimator=True, **options)
    monkeypatch.setattr(room, "available_bytes", lambda: 0)  # so no tree can be kept
    dropped = oocml.cross_validate_ooc(model, loader(y=target), **options)
    for side in ("test_score", "train_score"):
        assert_allclose(dropped[side], kept[side], rtol=1e-9)
    found = oocml.cross_val_predict_ooc(model, loader(y=target), cv=cv, method=method)
    for own, (_, test) in zip(kept["estimator"], cv.split(X), strict=True):
        assert_allclose(1.0 * found[test], 1.0 * getattr(own, method)(X[test]), rtol=1e-9)


@pytest.mark.slow
def test_a_forest_is_kept_for_other_code_that_predicts_with_it():
    class Contrary(RandomForestClassifier):
        def predict(self, X):
            return 2 - super().predict(X)

    def score(model, scoring=None):
        return oocml.cross_val_score_ooc(model, loader(), cv=HALVES, scoring=scoring)

    model = forest(max_depth=3)
    assert score(forest(Contrary, max_depth=3)) < 0.4 < (expected := score(model))
    assert score(model, lambda own, X, y: np.mean(own.predict(X) == y)) == expected
    models = {"alone": model, "inside": VotingClassifier([("forest", model)])}
    for result in oocml.compare_ooc(models, loader(), cv=HALVES).values():
        assert result["test_score"] == expected


@pytest.mark.slow
def test_memory_and_scratch_do_not_grow_with_the_trees(monkeypatch):
    files, own, peaks = weakref.WeakSet(), scratch.ScratchFile._write, []

    def write(file, data):
        files.add(file)
        peaks[-1] = max(peaks[-1], sum(each.nbytes for each in files))
        own(file, data)

    monkeypatch.setattr(scratch.ScratchFile, "_write", write)
    noise, traced = np.random.default_rng(0).integers(20, size=N), []
    for n_trees in (1, 4):
        peaks.append(0)
        tracemalloc.start()
        model = forest(n_estimators=n_trees, max_depth=4)
        oocml.cross_val_score_ooc(model, loader(y=noise), cv=HALVES, n_jobs=1)
        traced.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 0 < peaks[1] < 1.3 * peaks[0]
    assert traced[1] < 1.3 * traced[0]


def test_too_little_scratch_is_found_before_the_rows_are_read(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=N * 8 * 4)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match="forest's rows .* take about .* scratch="):
        oocml.explain(forest(), loader())


@pytest.mark.slow
def test_a_forest_that_the_machine_cannot_hold_stops_at_its_first_tree(monkeypatch, grown):
    assert 1e6 < room.available_bytes() < np.inf
    monkeypatch.setattr(room, "available_bytes", lambda: 30_000)
    model = oocml.Incremental(forest(n_estimators=3), n_jobs=1)
    with pytest.raises(MemoryError, match="first tree takes") as refusal:
        model.fit(loader())
    assert len(grown) == 1
    least = int(re.search(r"min_samples_leaf=(\d+)", str(refusal.value))[1])
    assert model.set_params(estimator__min_samples_leaf=least).fit(loader()).score(X, y) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("keeps", [False, True])
def test_threads_workers_and_a_resume_change_nothing(keeps, tmp_path, monkeypatch, capsys):
    monkeypatch.undo()  # other processes would not get the smaller samples

    def run(**options):
        model = forest(RandomForestRegressor, 4, max_depth=3)
        result = oocml.cross_validate_ooc(
            model, loader(y=AMOUNT), cv=HALVES, return_estimator=keeps, **options
        )
        return result["test_score"].tolist()

    expected, own, grown = run(n_jobs=1), PartitionedTree.fit, []
    assert keeps or run(n_jobs=2) == expected
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    with joblib.parallel_config(backend="loky", n_jobs=2):
        assert run(checkpoint=tmp_path / "workers") == expected

    def interrupted(*args):
        grown.append(1)
        if len(grown) == 3:
            raise KeyboardInterrupt
        return own(*args)

    monkeypatch.setattr(PartitionedTree, "fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "here", n_jobs=1)
    assert run(checkpoint=tmp_path / "here", progress=True) == expected
    assert len(grown) == 5
    assert re.search(r"trees:.*[34]/4", capsys.readouterr().err)


@pytest.mark.slow
@pytest.mark.parametrize("scoring", ["neg_mean_squared_error", lambda m, X, y: m.predict(X).std()])
def test_searches_grow_each_tree_once(scoring, grown):
    model = forest(RandomForestRegressor, max_depth=1)
    data, options = loader(y=AMOUNT), {"cv": HALVES, "scoring": scoring}

    def assert_separate_fits_agree(search, n_trees, counts):
        assert len(grown) == n_trees
        results = search.cv_results_
        for params, count, score in zip(
            results["params"], counts, results["mean_test_score"], strict=True
        ):
            alone = clone(model).set_params(**{**params, "n_estimators": count})
            assert oocml.cross_val_score_ooc(alone, data, **options) == score
        grown.clear()

    search = oocml.GridSearchCV(model, {"n_estimators": [1, 4, 2]}, refit=False, **options)
    assert_separate_fits_agree(search.fit(data), 4, [1, 4, 2])
    search = oocml.HalvingGridSearchCV(
        model, {"max_depth": [1, 2]}, factor=2, resource="n_estimators", max_resources=4, **options
    )
    assert_separate_fits_agree(search.set_params(refit=False).fit(data), 6, [2, 2, 4])


@pytest.mark.parametrize(
    "option", [{"max_leaf_nodes": 9}, {"criterion": "absolute_error"}, {"oob_score": True}], ids=str
)
def test_an_option_that_is_not_covered_is_named(option):
    with pytest.raises(ValueError, match=f"no streamed fit with {next(iter(option))}="):
        fit(forest(RandomForestRegressor, **option))


@pytest.mark.slow
def test_an_option_that_is_not_covered_takes_the_next_way():
    model = forest(max_leaf_nodes=9, max_samples=100)
    assert_array_equal(fit(model, way="sampled").apply(X), model.fit(X, y).apply(X))


@pytest.mark.slow
def test_sparse_rows_that_prove_too_large_are_partitioned():
    features = sparse.csr_array(X * (np.arange(N) > 1100)[:, None])
    steps = oocml.explain(forest(), loader(features)).steps
    assert steps["fit"].tolist() == ["in memory or partitioned"]
    assert_nodes_describe_their_rows(fit(forest(max_depth=3), features), features, y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.r_[X[:-1], np.inf + X[:1]]}, "infinity"),
        ({"y": np.r_[AMOUNT[:-1], np.nan]}, "NaN|missing"),
        ({"y": np.r_[AMOUNT[:-1], -1]}, "never negative"),
        ({"sample_weight": np.r_[AMOUNT[:-1], -1]}, "negative"),
    ],
)
def test_a_bad_last_row_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        fit(forest(RandomForestRegressor, criterion="poisson", max_depth=1), **changes)


@pytest.mark.slow
@pytest.mark.skipif(IS_BEFORE_1_10, reason="forests take categories from scikit-learn 1.10 on")
@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier])
def test_categories(kind):
    frame = pd.DataFrame(X).add_prefix("x").assign(level=[f"level {n // 99}" for n in range(N)])
    model = fit(forest(kind, 1, categorical_features=["level"]), frame, y % 2)
    assert_nodes_describe_their_rows(model, frame, y % 2)


@pytest.mark.parametrize(
    ("options", "form"),
    [
        ({}, ""),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ({"contamination": 0.03, "max_features": 0.5, "max_samples": 0.1}, "gaps"),
                ({"bootstrap": True, "random_state": np.random.RandomState(0)}, "weighted"),
                ({"contamination": 0.1, "max_samples": 99}, "sparse"),
            ]
        ),
    ],
)
def test_an_isolation_forest_equals_its_fit(options, form):
    features = {"gaps": np.where(X > 2, np.nan, X), "sparse": sparse.csr_array(X)}.get(form, X)
    params = {"sample_weight": AMOUNT} if form == "weighted" else {}
    model = IsolationForest(**{"n_estimators": 4, "random_state": 0, **options})
    ours = oocml.Incremental(model).fit(oocml.DataLoader(features, memory=MEMORY), **params)
    assert ours.steps_["fit"].tolist() == ["sampled"]
    ours, theirs = ours.estimator_, clone(model).fit(features, **params)
    assert_allclose(
        ours.decision_function(features), theirs.decision_function(features), atol=1e-12
    )
    assert_array_equal(ours.estimators_samples_, theirs.estimators_samples_)
