"""Metadata reaches the fits, scorers and splitters that scikit-learn would give it to."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context, model_selection
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import BaggingRegressor, HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import (
    LassoCV,
    LogisticRegressionCV,
    Ridge,
    RidgeClassifier,
    SGDClassifier,
    SGDRegressor,
)
from sklearn.metrics import fbeta_score, get_scorer, make_scorer, mean_absolute_error, r2_score
from sklearn.model_selection import GroupKFold, KFold, TunedThresholdClassifierCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import all_estimators

import oocml
from oocml.callbacks import EarlyStopping
from oocml.learners.registry import BY_CLASS

RANDOM = np.random.default_rng(0)
N = 240
X = pd.DataFrame(RANDOM.normal(size=(N, 3)) * [1, 5, 0.2], columns=["a", "b", "c"])
PRICE = (X["a"] + X["b"] / 5 + RANDOM.normal(size=N)).to_numpy()
FRAUD = (PRICE > 1).astype(int)
AMOUNT, W = RANDOM.lognormal(3, 1, N), RANDOM.lognormal(0, 1.5, N)
USER = RANDOM.integers(12, size=N)
TABLE = X.assign(price=PRICE, fraud=FRAUD, amount=AMOUNT, w=W, user=USER)
SHUFFLED = KFold(3, shuffle=True, random_state=1)


def profit(y, flagged, amount):
    assert isinstance(amount, np.ndarray)
    return amount[(y == 1) & (flagged == 1)].sum() - 5 * flagged.sum()


def requesting(metric, **requests):
    with config_context(enable_metadata_routing=True):
        return make_scorer(metric).set_score_request(**requests)


def in_memory(model, y, features=X, **options):
    with config_context(enable_metadata_routing=True):
        return model_selection.cross_val_score(model, features, y, error_score="raise", **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metadata")
    TABLE.to_parquet(folder / "t.parquet", row_group_size=70)
    TABLE.to_csv(folder / "t.csv", index=False)
    return folder


@pytest.fixture
def open_with(folder):
    def open_with(y, kind="parquet", **roles):
        view = oocml.open(folder / f"t.{kind}", X=list(X), y=y, **roles)
        return oocml.DataLoader(view, 50)

    return open_with


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


def test_a_scorer_gets_a_column_that_is_not_in_X(open_with):
    model, options = RidgeClassifier(), {"cv": SHUFFLED, "params": {"amount": "amount"}}
    ours = oocml.cross_validate_ooc(
        model, open_with("fraud"), scoring=make_scorer(profit), **options
    )
    scorer = requesting(profit, amount=True)
    theirs = in_memory(model, FRAUD, cv=SHUFFLED, scoring=scorer, params={"amount": AMOUNT})
    assert_allclose(ours["test_score"], theirs)
    assert ours.passes == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csv", "frame", "values", "callable"])
def test_other_ways_to_a_scorers_metadata(kind, open_with):
    features, given, scoring = X, "amount", make_scorer(profit)
    data = open_with("fraud", "csv")
    if kind == "frame":  # a column of X stays a feature
        data = (features := X.assign(amount=AMOUNT), FRAUD)
    elif kind == "values":
        data, given = (X, FRAUD), AMOUNT
    elif kind == "callable":
        scoring = lambda model, X, y, amount: profit(y, model.predict(X), amount)  # noqa: E731
    model, options = RidgeClassifier(), {"cv": SHUFFLED}
    ours = oocml.cross_val_score_ooc(
        model, data, scoring=scoring, params={"amount": given}, **options
    )
    options |= {"scoring": requesting(profit, amount=True), "params": {"amount": AMOUNT}}
    assert_allclose(ours, in_memory(model, FRAUD, features, **options))


@pytest.mark.slow
def test_it_takes_the_passes_of_a_named_scorer_and_explain_says_so(open_with):
    model, data = make_pipeline(StandardScaler(), RidgeClassifier()), open_with("fraud")
    options = {
        "scoring": {"f1": "f1", "money": make_scorer(profit)},
        "params": {"amount": "amount"},
    }
    named = oocml.cross_validate_ooc(model, data, scoring="f1")
    result = oocml.cross_validate_ooc(model, data, **options)
    assert result.passes == named.passes == oocml.explain(model, data, **options).passes
    assert result["test_f1"].tolist() == named["test_score"].tolist()


@pytest.mark.slow
def test_segments(open_with):
    model, options = RidgeClassifier(), {"params": {"amount": "amount"}, "cv": SHUFFLED}
    result = oocml.cross_validate_ooc(
        model, open_with("fraud"), scoring=make_scorer(profit), by="user", **options
    )
    flagged = model_selection.cross_val_predict(model, X, FRAUD, cv=SHUFFLED)
    users = [user == USER for user in range(12)]
    wanted = [profit(FRAUD[own], flagged[own], AMOUNT[own]) for own in users]
    assert_allclose(result.segments["test_score"], wanted)


@pytest.mark.slow
def test_segments_follow_requests_for_weights(routing, open_with):
    weights = {False: np.ones(N), "amount": AMOUNT}
    scoring = {str(each): requesting(r2_score, sample_weight=each) for each in weights}
    data, options = open_with("price", sample_weight="w"), {"scoring": scoring, "by": "user"}
    result = oocml.cross_validate_ooc(Ridge(), data, params={"amount": "amount"}, **options)
    model, users = weighted(Ridge(), True), [user == USER for user in range(12)]
    predicted = model_selection.cross_val_predict(model, X, PRICE, params={"sample_weight": W})
    for request, each in weights.items():
        wanted = [r2_score(PRICE[own], predicted[own], sample_weight=each[own]) for own in users]
        assert_allclose(result.segments[f"test_{request}"], wanted)


@pytest.mark.slow
def test_searches_alone_and_nested(open_with):
    options = {"scoring": requesting(profit, amount=True), "cv": 2}
    grid, data = {"class_weight": [None, {1: 9}]}, open_with("fraud")
    ours = oocml.GridSearchCV(RidgeClassifier(), grid, **options)
    theirs = model_selection.GridSearchCV(RidgeClassifier(), grid, **options)
    nested = oocml.cross_val_score_ooc(ours, data, cv=2, params={"amount": "amount"})
    wanted = in_memory(theirs, FRAUD, params={"amount": AMOUNT}, **options)
    assert_allclose(nested, wanted)
    ours.fit(data, amount="amount")
    with config_context(enable_metadata_routing=True):
        theirs.fit(X, FRAUD, amount=AMOUNT)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    wanted = profit(FRAUD, theirs.predict(X), AMOUNT)
    assert ours.score(data, amount="amount") == pytest.approx(wanted)
    with pytest.raises(TypeError, match="takes no other"):
        ours.score(data, amount="amount", other=1)


@pytest.mark.slow
@pytest.mark.parametrize("enabled", [False, True])
def test_a_threshold_is_tuned_for_money(enabled, open_with):
    scorer = requesting(profit, amount=True)
    tuned = TunedThresholdClassifierCV(RidgeClassifier(), scoring=scorer, cv=3, thresholds=15)
    model = make_pipeline(StandardScaler(), tuned)
    with config_context(enable_metadata_routing=enabled):
        ours = oocml.Incremental(model).fit(open_with("fraud"), amount="amount").estimator_[-1]
    with config_context(enable_metadata_routing=True):
        theirs = clone(model).fit(X, FRAUD, amount=AMOUNT)[-1]
    assert ours.best_threshold_ == pytest.approx(theirs.best_threshold_)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)


@pytest.mark.slow
@pytest.mark.parametrize(
    "classifier", [SGDClassifier(), HistGradientBoostingClassifier(max_iter=2)]
)
def test_early_stopping_watches_money(open_with, classifier):
    amounts = []

    def watched(y, flagged, amount):
        amounts.append(amount)
        return profit(y, flagged, amount)

    callbacks = [EarlyStopping(scoring=make_scorer(watched), validation_fraction=0.25)]
    model = oocml.Incremental(classifier, epochs=2, callbacks=callbacks)
    model.fit(open_with("fraud"), amount="amount")
    assert len(amounts[0]) == pytest.approx(N / 4, abs=1)
    assert np.isin(amounts[0], AMOUNT).all()


@pytest.mark.slow
def test_lightgbm_starts_from_a_column(open_with):
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMRegressor(n_estimators=3, min_child_samples=5, verbose=-1, n_jobs=1)
    ours = oocml.cross_val_score_ooc(model, open_with("price"), cv=2, params={"init_score": "w"})
    theirs = model_selection.cross_val_score(model, X, PRICE, cv=2, params={"init_score": W})
    assert_allclose(ours, theirs)


@pytest.mark.slow
def test_groups_and_constants_reach_a_metric_that_needs_them(open_with):
    def worst_user(y, predicted, groups, power):
        return (pd.Series(abs(y - predicted) ** power).groupby(groups).mean()).max()

    scorer, cv = requesting(worst_user, groups=True, power=True), GroupKFold(2)
    data = open_with("price", groups="user")
    ours = oocml.cross_val_score_ooc(Ridge(), data, cv=cv, scoring=scorer, params={"power": 3})
    params = {"groups": USER, "power": 3}
    assert_allclose(ours, in_memory(Ridge(), PRICE, cv=cv, scoring=scorer, params=params))


def weighted(estimator, request):
    return estimator.set_fit_request(sample_weight=request)


def scaled(scaler, model):
    return make_pipeline(weighted(StandardScaler(), scaler), weighted(Ridge(alpha=50), model))


MODELS = {
    "all": lambda: scaled(True, True),
    "the scaler alone": lambda: scaled(True, False),
    "aliases": lambda: scaled("amount", "sample_weight"),
    "a branch": lambda: make_pipeline(
        make_column_transformer((weighted(StandardScaler(), "amount"), ["a", "b"])),
        weighted(Ridge(alpha=50), True),
    ),
    "inner folds": lambda: weighted(LassoCV(cv=3, alphas=5, tol=1e-10), "amount"),
    "not the target's transformer": lambda: TransformedTargetRegressor(
        weighted(Ridge(alpha=50), "amount"), transformer=weighted(StandardScaler(), True)
    ),
    "a forest": lambda: weighted(RandomForestRegressor(2, max_depth=2, random_state=0), "amount"),
    "in memory": lambda: weighted(
        BaggingRegressor(weighted(Ridge(), "amount"), 2, bootstrap=False, random_state=0), False
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_requests_for_weights_are_followed(name, routing, open_with):
    model = MODELS[name]()
    scoring = {
        "plain": requesting(r2_score, sample_weight=False),
        "weighted": requesting(r2_score, sample_weight=True),
        "by amount": requesting(mean_absolute_error, sample_weight="amount"),
    }
    if name == "in memory":  # its own fit takes the name sample_weight for itself
        del scoring["weighted"]
    params = {"amount": AMOUNT} | ({"sample_weight": W} if "weighted" in scoring else {})
    data = open_with("price", sample_weight="w" if "weighted" in scoring else None)
    ours = oocml.cross_validate_ooc(model, data, scoring=scoring, params={"amount": "amount"}, cv=3)
    theirs = model_selection.cross_validate(model, X, PRICE, scoring=scoring, params=params, cv=3)
    for key in scoring:
        assert_allclose(ours[f"test_{key}"], theirs[f"test_{key}"], rtol=1e-6)


@pytest.mark.slow
def test_an_alias_alone_weights_a_scaler_and_the_default_score(routing):
    model = scaled("w", False)
    model[-1].set_score_request(sample_weight="amount")
    params = {"w": W, "amount": AMOUNT}
    ours = oocml.cross_validate_ooc(model, X, PRICE, params=params)
    scorer = requesting(r2_score, sample_weight="amount")
    assert_allclose(ours["test_score"], in_memory(model, PRICE, params=params, scoring=scorer))
    assert ours.passes == oocml.explain(model, X, PRICE, params=params).passes


@pytest.mark.slow
@pytest.mark.parametrize("inner", [True, False])
def test_calibration_takes_weights_by_an_alias(inner, routing):
    model = weighted(CalibratedClassifierCV(weighted(RidgeClassifier(), inner), cv=2), "w")
    ours = oocml.Incremental(model).fit(X, FRAUD, w=W).predict_proba(X)
    theirs = make_pipeline(model).fit(X, FRAUD, w=W).predict_proba(X)
    assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.slow
def test_splitters_request_groups_by_an_alias(routing, open_with):
    outer = GroupKFold(3).set_split_request(groups="user")
    inner = GroupKFold(2).set_split_request(groups="shop")
    model, shops = LassoCV(cv=inner, alphas=9, tol=1e-10), np.arange(N) // 50
    params = {"user": "user", "shop": shops}
    ours = oocml.cross_val_score_ooc(model, open_with("price"), cv=outer, params=params)
    assert_allclose(ours, in_memory(model, PRICE, cv=outer, params={**params, "user": USER}))


@pytest.mark.slow
def test_an_option_of_a_metric_is_routed(routing):
    options = {"scoring": requesting(fbeta_score, beta=True), "params": {"beta": 3}, "cv": 2}
    ours = oocml.cross_val_score_ooc(RidgeClassifier(), X, FRAUD, **options)
    assert_allclose(ours, in_memory(RidgeClassifier(), FRAUD, **options))


@pytest.mark.slow
def test_without_requests_the_weights_go_to_the_model_and_the_scores():
    options = {"params": {"sample_weight": W}, "cv": 2, "epochs": 1}
    wanted = oocml.cross_val_score_ooc(SGDClassifier(), X, FRAUD, **options)
    with config_context(enable_metadata_routing=True):
        for model in (SGDClassifier(), weighted(SGDClassifier(), True)):
            assert oocml.cross_val_score_ooc(model, X, FRAUD, **options).tolist() == wanted.tolist()


class Offset(RegressorMixin, BaseEstimator):
    def fit(self, X, y, amount=0, groups=None):
        assert groups is None
        self.mean_ = np.mean(y - amount)
        return self

    def predict(self, X):
        return np.full(len(X), self.mean_)


@pytest.mark.slow
def test_a_fit_that_names_a_scorers_metadata_gets_it_too(open_with):
    scorer = make_scorer(lambda y, predicted, amount: predicted[0])
    model, cv = make_pipeline(StandardScaler(), Offset()), GroupKFold(2)
    ours = oocml.cross_val_score_ooc(
        model, open_with("price", groups="user"), cv=cv, scoring=scorer, params={"amount": "amount"}
    )
    assert_allclose(ours, [(PRICE - AMOUNT)[train].mean() for train, _ in cv.split(X, None, USER)])


class Shifting(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X, amount=0):
        return X + amount


@pytest.mark.parametrize(
    ("model", "scoring", "params", "message"),
    [
        (RidgeClassifier(), make_scorer(profit), {}, "needs amount, but does not get it"),
        (RidgeClassifier(), make_scorer(profit), {"amount": "amonut"}, "no column 'amonut'"),
        (RidgeClassifier(), "f1", {"amount": "amount"}, "takes no amount"),
        (make_pipeline(RidgeClassifier()), "f1", {"amount": "amount"}, "step__parameter"),
        (
            TunedThresholdClassifierCV(RidgeClassifier(), scoring=make_scorer(profit)),
            "f1",
            {},
            "needs amount",
        ),
    ],
)
def test_metadata_that_is_missing_or_unused_is_refused(model, scoring, params, message):
    with pytest.raises((ValueError, KeyError), match=message):
        oocml.explain(model, TABLE, "fraud", scoring=scoring, params=params)


def test_every_compared_model_must_take_a_fit_parameter():
    with pytest.raises(ValueError, match="Ridge takes no amount"):
        oocml.compare_ooc({"a": Offset(), "b": Ridge()}, X, PRICE, params={"amount": AMOUNT})


def test_requests_that_cannot_be_followed_are_refused(routing):
    shifting = make_pipeline(Shifting().set_transform_request(amount=True), Ridge())
    unweighted = requesting(r2_score, sample_weight=False)
    for model, name, message in [
        (shifting, "amount", "requests 'amount' for transform"),
        (MultiOutputRegressor(weighted(SGDRegressor(), "amount")), "amount", "for fit alone"),
        (Offset().set_fit_request(amount=False), "amount", "requests amount"),
        (make_pipeline(KNeighborsRegressor()), "sample_weight", "requests sample_weight"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            oocml.explain(model, X, PRICE, params={name: AMOUNT}, scoring=unweighted)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_no_streamed_fit_ignores_a_parameter():
    ignoring = []
    for name, kind in all_estimators():
        try:
            step = kind() if kind in BY_CLASS or hasattr(kind, "partial_fit") else None
        except TypeError:  # it needs members, which are what gets the parameter
            continue
        if step is None:
            continue
        model = Pipeline([("it", step)] + [("last", Ridge())] * (not hasattr(step, "predict")))
        try:
            oocml.explain(model, X.abs(), FRAUD, params={"it__amount": AMOUNT}, scoring="r2", cv=2)
            ignoring.append(name)
        except (ValueError, TypeError):
            pass
    assert ignoring == []


@pytest.mark.slow
def test_a_checkpoint_knows_a_scorers_constants(tmp_path):
    scorer = make_scorer(lambda y, predicted, cost: cost * predicted.sum())
    options = {"scoring": scorer, "cv": 2, "checkpoint": tmp_path}
    oocml.cross_val_score_ooc(Ridge(), X, PRICE, params={"cost": 1}, **options)
    with pytest.raises(ValueError, match="the fit parameters"):
        oocml.cross_val_score_ooc(Ridge(), X, PRICE, params={"cost": 2}, **options)


def test_nullable_ids_are_not_rounded():
    def n_sessions(y, predicted, session):
        return len(np.unique(session))

    table = X.assign(price=PRICE, session=pd.array(10**18 + np.arange(N) // 4, "Int64"))
    model = make_pipeline(make_column_transformer(("passthrough", ["a"])), Ridge())
    options = {"cv": 2, "scoring": make_scorer(n_sessions), "params": {"session": "session"}}
    assert oocml.cross_val_score_ooc(model, table, "price", **options).tolist() == [30, 30]
    table.loc[N - 1, "session"] = pd.NA
    with pytest.raises(ValueError, match="would round the large integers in 'session'"):
        oocml.cross_val_score_ooc(model, table, "price", **options)
    result = oocml.cross_validate_ooc(model, table, "price", by="session")
    assert {*result.segments.index.dropna()} == {*table["session"].dropna()}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("name", ["sample_weight", "amount", None])
@pytest.mark.parametrize("for_scorer", [False, True])
def test_logistic_regression_cv_follows_requests(scoring, class_weight, name, for_scorer):
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer(scoring).set_score_request(sample_weight=for_scorer)
        model = LogisticRegressionCV(
            Cs=2, cv=2, tol=1e-9, class_weight=class_weight, scoring=scorer
        )
        model.set_fit_request(sample_weight="amount" if name == "amount" else True)
        outer = get_scorer("accuracy").set_score_request(sample_weight=False)
        params = {name: W} if name else {}
        options = {"cv": 2, "scoring": outer, "params": params, "return_estimator": True}
        expected = model_selection.cross_validate(model, X, FRAUD, **options)["estimator"][0]
        found = oocml.cross_validate_ooc(model, X, FRAUD, **options)["estimator"][0]
    assert_allclose(found.coef_, expected.coef_, atol=1e-3)
    assert_allclose(*(as_array(each.scores_) for each in (found, expected)), atol=1e-4)


def as_array(scores):
    return scores[1] if isinstance(scores, dict) else scores
