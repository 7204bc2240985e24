"""The three boosting libraries, against their own fits in memory."""

import pickle

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier as Classifier
from sklearn.ensemble import HistGradientBoostingRegressor as Regressor
from sklearn.metrics import brier_score_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBClassifier

import oocml
from oocml.callbacks import EarlyStopping, History
from tests.doubles import Recording, blobs, our_threads

LIBRARIES = {
    "histogram": (Classifier(max_iter=9, random_state=0), "max_iter"),
    "lightgbm": (LGBMClassifier(n_estimators=9, verbose=-1, random_state=0), "n_estimators"),
    "xgboost": (XGBClassifier(n_estimators=9, random_state=0), "n_estimators"),
}
each_library = pytest.mark.parametrize(("model", "rounds"), LIBRARIES.values(), ids=LIBRARIES)


def orders(n=12_000):
    rng = np.random.default_rng(0)
    X, y = blobs(n, 4, classes=3)
    X[rng.random(X.shape) < 0.1] = np.nan
    town = np.where(rng.random(n) < 0.1, None, rng.choice(list("abcde"), n))
    town[-40:] = "late"
    table = pd.DataFrame(X).add_prefix("x").assign(town=pd.Categorical(town))
    return table, np.where(town == "b", 2, y), rng.random(n)


def respond(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def fit(model, X, y, memory="200kB", **params):
    return (
        oocml.Incremental(model).fit(oocml.DataLoader((X, y), memory=memory), **params).estimator_
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "weighted"),
    [
        (Classifier(), False),
        (Classifier(class_weight="balanced", max_features=0.5, max_bins=8), True),
        (Classifier(scoring="accuracy", n_iter_no_change=1, tol=0.1), False),
        (Classifier(early_stopping=False, interaction_cst=[[0, 1]]), False),
        (Regressor(monotonic_cst={"x0": 1, "x1": -1}, validation_fraction=None), False),
        (Regressor(loss="quantile", quantile=0.7, max_bins=8), True),
    ],
    ids=repr,
)
def test_histogram_boosting_equals_its_fit(model, weighted):
    X, y, weights = orders()
    model = clone(model).set_params(max_iter=4, random_state=1)
    params = {"sample_weight": weights} if weighted else {}
    ours = fit(model, X, y, **params)
    model.fit(X, y, **params)
    assert vars(ours).keys() == vars(model).keys()
    assert b"oocml" not in pickle.dumps(ours)
    assert_array_equal(respond(ours, X), respond(model, X))
    assert_array_equal(ours.validation_score_, model.validation_score_)


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
def test_histogram_boosting_draws_the_same_sample_for_its_bins(weighted, tmp_path):
    X, y = blobs(300_000, 5, dtype=np.float32)
    model, cv = (
        Classifier(max_iter=2, random_state=0),
        model_selection.ShuffleSplit(1, random_state=0),
    )
    params = {"sample_weight": 1 + X[:, 0] ** 2} if weighted else {}
    loader = oocml.DataLoader((X, y), memory="1MB", scratch=tmp_path)
    ours = oocml.cross_validate_ooc(model, loader, cv=cv, params=params, return_estimator=True)
    theirs = model_selection.cross_validate(
        model, X, y, cv=cv, params=params, return_estimator=True
    )
    assert_array_equal(*(each["estimator"][0].predict_proba(X) for each in (ours, theirs)))
    assert not list(tmp_path.iterdir())


def test_too_many_categories_get_scikit_learns_error():
    X = np.arange(3000.0)[:, None] // 3
    with pytest.raises(ValueError, match="cardinality"):
        fit(Classifier(categorical_features=[0]), X, np.arange(3000) % 2)


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(class_weight="balanced", subsample=0.5, subsample_freq=1),
        LGBMClassifier(class_weight={"b": 3}),
        LGBMRegressor(objective="poisson", max_bin=15),
    ],
    ids=repr,
)
@pytest.mark.parametrize("form", ["frame", "array", "sparse"])
def test_lightgbm_equals_its_fit(model, form):
    X, y, weights = orders(4000)
    y = np.array(list("abc"))[y] if is_classifier(model) else y
    if form != "frame":
        X = X.iloc[:, :4].to_numpy(np.float32)
        X = sparse.csr_array(np.where(X > 3, X, 0)) if form == "sparse" else X
    model = clone(model).set_params(n_estimators=5, verbose=-1, random_state=0, n_jobs=1)
    ours = pickle.loads(pickle.dumps(fit(model, X, y, sample_weight=weights)))
    assert ours.get_params() == model.get_params()
    model.fit(X, y, sample_weight=weights)
    if form == "frame":  # new rows are matched by label, not by code
        X = X.assign(town=X["town"].cat.reorder_categories(X["town"].cat.categories[::-1]))
        assert_array_equal(ours.feature_names_in_, X.columns)
    assert_allclose(respond(ours, X), respond(model, X), atol=1e-9)
    assert_array_equal(ours.predict(X[:5]), model.predict(X[:5]))
    assert_array_equal(ours.feature_importances_, model.feature_importances_)


def test_lightgbm_takes_categorical_feature():
    X, y = blobs(2000, 2)
    X[:, 0] = (y + np.arange(2000) % 3 * 2) % 5
    model, params = LIBRARIES["lightgbm"][0], {"categorical_feature": [0]}
    assert_allclose(
        respond(fit(model, X, y, **params), X), respond(clone(model).fit(X, y, **params), X)
    )


@pytest.mark.slow
@pytest.mark.parametrize("form", ["frame", "numbers", "sparse"])
@pytest.mark.parametrize(("memory", "atol"), [("10MB", 1e-6), ("40kB", 0.02)])
def test_xgboost_equals_its_fit_if_the_matrix_fits(form, memory, atol):
    X, y, _ = orders(6000)
    X = X if form == "frame" else X.iloc[:, :4]
    X = sparse.csr_matrix(X.fillna(0).to_numpy()) if form == "sparse" else X
    model = XGBClassifier(n_estimators=3, max_depth=2, enable_categorical=True)
    difference = respond(fit(model, X, y, memory), X) - respond(model.fit(X, y), X)
    assert np.abs(difference).mean() < atol


@pytest.mark.slow
@each_library
def test_candidates_that_bin_alike_share_their_passes(model, rounds):
    X, y = blobs(3000)
    model, loader = make_pipeline(StandardScaler(), model), oocml.DataLoader((X, y), memory="1MB")
    name = model.steps[-1][0]
    grid = {f"{name}__max_depth": [1, 3], f"{name}__learning_rate": [0.1, 0.5]}
    alone = oocml.cross_validate_ooc(model, loader, cv=2)
    search = oocml.GridSearchCV(model, grid, cv=2, refit=False).fit(loader)
    assert search.passes_ == alone.passes == oocml.explain(model, loader, cv=2).passes
    expected = model_selection.GridSearchCV(model, grid, cv=2).fit(X, y).cv_results_
    assert_allclose(search.cv_results_["mean_test_score"], expected["mean_test_score"], atol=0.002)
    assert search.steps_["fit"].tolist() == ["exact", "binned"]
    assert "bytes for each training row" in alone._repr_html_()
    assert "bytes for each training row" in str(oocml.explain(model, loader))


@pytest.mark.slow
@each_library
def test_candidates_that_bin_otherwise_get_their_own_matrix(model, rounds):
    X, y = blobs(2000)
    grid = {"max_bins" if rounds == "max_iter" else "max_bin": [3, 200]}
    ours = oocml.GridSearchCV(model, grid, cv=2, scoring="neg_log_loss").fit(X, y)
    theirs = model_selection.GridSearchCV(model, grid, cv=2, scoring="neg_log_loss").fit(X, y)
    assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)), atol=1e-6)


@each_library
def test_bins_come_from_the_training_rows_alone(model, rounds):
    X, y = blobs(2000)
    changed = np.r_[X[:1000], X[1000:] * 100]
    models = [
        oocml.cross_validate_ooc(
            model, each, y, cv=[(range(1000), range(1000, 2000))], return_estimator=True
        )["estimator"][0]
        for each in (X, changed)
    ]
    assert_array_equal(*(each.predict_proba(X) for each in models))


@pytest.mark.slow
@each_library
def test_halving_takes_rounds_as_its_resource(model, rounds):
    X, y = blobs(1500)
    grid, options = (
        {"learning_rate": np.logspace(-3, -0.5, 9)},
        {"cv": 2, "scoring": "neg_log_loss"},
    )
    search = oocml.HalvingGridSearchCV(model, grid, **options).fit(X, y)
    assert (search.n_candidates_, search.n_resources_) == ([9, 3, 1], [1, 3, 9])
    results = search.cv_results_
    for row in (0, 9, 12):
        paused = clone(model).set_params(
            **results["params"][row], **{rounds: results["n_resources"][row]}
        )
        expected = model_selection.cross_val_score(paused, X, y, **options).mean()
        assert results["mean_test_score"][row] == pytest.approx(expected, abs=1e-6)
    assert search.best_estimator_.get_params()[rounds] == 9
    named = search.set_params(resource=rounds, max_resources=6, min_resources=2).fit(X, y)
    assert named.n_resources_ == [2, 6]
    band = oocml.HyperbandSearchCV(model, grid, min_resources=3, **options).fit(X, y)
    assert band.n_resources_ == [3, 9]


@pytest.mark.slow
@each_library
@pytest.mark.parametrize("scoring", ["neg_log_loss", lambda model, X, y: model.score(X, y)])
def test_early_stopping_keeps_the_best_round(model, rounds, scoring):
    X, y = blobs(1500)
    model, history = clone(model).set_params(learning_rate=0.9, **{rounds: 200}), History()
    callbacks = [EarlyStopping(patience=2, scoring=scoring), history]
    fitted = oocml.Incremental(model, callbacks=callbacks).fit(X, y)
    best, scores = fitted.callbacks_[0].best_epoch_, history.summary()["validation_score"]
    assert (len(scores), scores.argmax() + 1) == (best + 2, best)
    assert fitted.estimator_.get_params() == model.get_params()
    stopped = oocml.Incremental(
        model.set_params(**{rounds: best}),
        callbacks=[EarlyStopping(patience=99, restore_best=False)],
    )
    assert_allclose(fitted.predict_proba(X), stopped.fit(X, y).predict_proba(X), atol=1e-6)


@each_library
def test_scratch_is_checked_before_the_first_pass(model, rounds, tmp_path, set_free_disk):
    X, y = blobs(50_000)
    set_free_disk(10)
    loader = oocml.DataLoader((X := Recording(X), y), scratch=tmp_path)
    with pytest.raises(OSError, match="the training rows of .* scratch="):
        oocml.cross_validate_ooc(make_pipeline(StandardScaler(), model), loader)
    assert X.rows_read <= 1000


@pytest.mark.slow
@each_library
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_leaves_nothing_in_scratch(model, rounds, error, tmp_path):
    class Fails(oocml.callbacks.Callback):
        def on_epoch_end(self, state):
            raise error

    def fails_late(X):
        if (X[:, 0] == 1e9).any():
            raise error
        return X

    X, y = blobs(20_000)
    X[-1] = 1e9
    loader = oocml.DataLoader((X, y), memory="200kB", scratch=tmp_path)
    with pytest.raises(error):
        oocml.Incremental(model, callbacks=[Fails()]).fit(loader)
    with pytest.raises(error):
        oocml.Incremental(make_pipeline(FunctionTransformer(fails_late), model)).fit(loader)
    assert not list(tmp_path.iterdir())
    assert not our_threads()


@pytest.mark.parametrize(
    "form",
    [np.asarray, pd.DataFrame, lambda X: pd.DataFrame(X).astype("Int64")],
    ids=["array", "frame", "nullable"],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_lightgbm_takes_large_integers_in_the_precision_that_it_does_in_memory(form):
    steps = np.random.default_rng(0).integers(2000, size=(600, 2))
    X, y = form(1_700_000_000 + steps), steps[:, 0] / 100
    model = LGBMRegressor(n_estimators=5, verbose=-1, random_state=0)
    assert_allclose(fit(model, X, y).predict(X), model.fit(X, y).predict(X), rtol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        LGBMRegressor(subsample=0.4, subsample_freq=1, verbose=-1),
        LGBMRegressor(boosting_type="rf", bagging_fraction=0.2, bagging_freq=1, verbose=-1),
        LGBMRegressor(data_sample_strategy="goss", learning_rate=1.0, verbose=-1),
        LGBMClassifier(neg_bagging_fraction=0.1, subsample_freq=1, verbose=-1),
        XGBClassifier(eval_metric=["logloss", brier_score_loss]),
        XGBClassifier(eval_metric=brier_score_loss),
    ],
    ids=["subsample", "forest", "goss", "negatives", "a name and a function", "a function"],
)
def test_options_that_a_few_stand_in_rows_cannot_take(model):
    X, y = blobs(600, 4)
    model = clone(model).set_params(n_estimators=4, random_state=0)
    ours = fit(model, X, y)
    assert ours.get_params() == model.get_params()
    assert_allclose(respond(ours, X), respond(model.fit(X, y), X), rtol=1e-5)


def test_xgboost_gets_its_categories():
    def run(model, X):
        loader = oocml.DataLoader((X, codes % 2), 50)
        return oocml.cross_val_score_ooc(model, loader, cv=2, epochs=1)

    codes = np.random.default_rng(0).integers(40, size=600)
    model = XGBClassifier(n_estimators=8, max_depth=2, enable_categorical=True, n_jobs=1)
    X = pd.DataFrame({"c": pd.Categorical(codes)})
    assert (
        run(model, X).tolist()
        == model_selection.cross_val_score(model, X, codes % 2, cv=2).tolist()
    )
    by_batch = make_pipeline(FunctionTransformer(lambda X: X.astype("category")), model)
    assert run(by_batch, pd.DataFrame({"c": codes})).tolist() == run(model, X).tolist()
    model, X = model.set_params(feature_types=["c"]), codes[:, None] * 1.0
    assert (
        run(model, X).tolist()
        == model_selection.cross_val_score(model, X, codes % 2, cv=2).tolist()
    )
