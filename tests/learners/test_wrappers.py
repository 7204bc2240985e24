"""Meta-estimators, `TargetEncoder` and the selectors, against scikit-learn in memory."""

import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, ensemble, feature_selection, model_selection
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Discriminant
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier, SGDClassifier
from sklearn.metrics import balanced_accuracy_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, KFold, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler, TargetEncoder

import oocml
from oocml.sklearn_private.versions import IS_1_8
from tests.doubles import Recording, blobs

N = 4000
X, CODES = blobs(N, 8, classes=3)
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(X).add_prefix("x")
TOWNS = TABLE.assign(
    town=np.where(RANDOM.random(N) < 0.1, None, (CODES * RANDOM.integers(30, size=N)).astype(str)),
    shop=np.where(RANDOM.random(N) < 0.1, np.nan, RANDOM.integers(900, size=N)),
).astype({"town": "category"})
COUNTS = sparse.csr_array(RANDOM.poisson(0.05 + 0.02 * CODES[:, None] * (np.arange(90) < 9)))
TARGETS = {
    "binary": np.where(CODES == 1, "yes", "no"),
    "classes": np.array([7, 3, 5])[CODES],
    "labels": np.c_[CODES == 0, CODES > 0, X[:, 0] > 3].astype(int),
    "amount": 1000 + np.exp(X[:, 0] / 3) + CODES + RANDOM.random(N),
    "amounts": np.c_[X[:, 0] + CODES, 100 * X[:, 1] + CODES],
}
SEEDED = KFold(3, shuffle=True, random_state=0)
BOOSTED = ensemble.HistGradientBoostingClassifier(max_iter=3, random_state=0)
INNER_FOLDS = {"cv": 3, "random_state": 0} if IS_1_8 else {"cv": SEEDED}  # of TargetEncoder
CLASSIFIERS = [
    ("a", Discriminant()),
    ("b", "drop"),
    ("c", make_pipeline(StandardScaler(), Discriminant("lsqr", shrinkage=0.5))),
]
REGRESSORS = [("a", Ridge(1e4)), ("b", Lasso(0.1, tol=1e-12))]


def encoded(last, **options):
    columns = (TargetEncoder(**INNER_FOLDS, **options), ["town", "shop"]), ("passthrough", ["x0"])
    return make_pipeline(make_column_transformer(*columns), last)


CASES = [
    (
        TransformedTargetRegressor(Lasso(0.1, tol=1e-12), transformer=StandardScaler()),
        TABLE,
        "amounts",
    ),
    (TransformedTargetRegressor(func=np.log, inverse_func=np.exp), X, "amount"),
    (
        make_pipeline(
            StandardScaler(),
            TransformedTargetRegressor(Ridge(), transformer=QuantileTransformer(n_quantiles=9)),
        ),
        X,
        "amount",
    ),
    (TransformedTargetRegressor(encoded(Ridge()), transformer=StandardScaler()), TOWNS, "amount"),
    (CalibratedClassifierCV(RidgeClassifier(), cv=3), TABLE, "binary"),
    (CalibratedClassifierCV(Discriminant(), method="isotonic", ensemble=False), X, "classes"),
    (CalibratedClassifierCV(Discriminant(), method="temperature", cv=2), X, "binary"),
    (CalibratedClassifierCV(Discriminant(), cv=2), X, "classes"),
    (CalibratedClassifierCV(BOOSTED, method="isotonic", cv=2), X, "binary"),
    (
        CalibratedClassifierCV(FrozenEstimator(GaussianNB().fit(X[:50], TARGETS["binary"][:50]))),
        X,
        "binary",
    ),
    (FixedThresholdClassifier(Discriminant(), threshold=0.2), TABLE, "binary"),
    (TunedThresholdClassifierCV(RidgeClassifier(), cv=3, thresholds=9), TABLE, "binary"),
    (
        TunedThresholdClassifierCV(
            Discriminant(), cv=0.3, refit=False, thresholds=9, random_state=0
        ),
        X,
        "binary",
    ),
    (ensemble.VotingClassifier(CLASSIFIERS, voting="soft", weights=[1, 1, 3]), TABLE, "classes"),
    (ensemble.VotingRegressor(REGRESSORS), X, "amount"),
    (make_pipeline(ensemble.VotingRegressor(REGRESSORS), Ridge()), X, "amount"),
    (ensemble.StackingClassifier(CLASSIFIERS, RidgeClassifier(), cv=3), TABLE, "binary"),
    (
        ensemble.StackingClassifier(CLASSIFIERS, RidgeClassifier(), cv=SEEDED, passthrough=True),
        X,
        "classes",
    ),
    (make_pipeline(StandardScaler(), ensemble.StackingRegressor(REGRESSORS, cv=2)), X, "amount"),
    (OneVsRestClassifier(RidgeClassifier()), TABLE, "classes"),
    (OneVsRestClassifier(Discriminant()), X, "binary"),
    (OneVsRestClassifier(make_pipeline(StandardScaler(), Discriminant())), X, "labels"),
    (MultiOutputClassifier(CalibratedClassifierCV(RidgeClassifier(), cv=2)), X, "labels"),
    (make_pipeline(StandardScaler(), MultiOutputRegressor(Ridge(100))), TABLE, "amounts"),
    (encoded(RidgeClassifier()), TOWNS, "binary"),
    (encoded(RidgeClassifier(), smooth=3).set_output(transform="pandas"), TOWNS, "classes"),
    (encoded(CalibratedClassifierCV(RidgeClassifier(), cv=2)), TOWNS, "binary"),
    (make_pipeline(TargetEncoder(**INNER_FOLDS), Ridge()), X.round(), "amount"),
    (make_pipeline(feature_selection.SelectKBest(k=3), Discriminant()), TABLE, "classes"),
    (
        make_pipeline(
            feature_selection.SelectKBest(feature_selection.chi2, k=20), Ridge(tol=1e-12)
        ),
        COUNTS,
        "labels",
    ),
    (
        make_pipeline(
            feature_selection.SelectPercentile(feature_selection.f_regression, percentile=40),
            Ridge(),
        ),
        X,
        "amount",
    ),
    (
        make_pipeline(
            feature_selection.SelectFromModel(Lasso(0.1, tol=1e-12), max_features=2), Ridge()
        ),
        TABLE,
        "amount",
    ),
]
each_case = pytest.mark.parametrize(
    ("model", "X", "target"), CASES, ids=[re.sub(r"\W+", "-", repr(case[0]))[:60] for case in CASES]
)
FOLD = [(np.arange(3000), np.arange(3000, N))]


def responses(model, X):
    methods = ["predict_proba", "decision_function"] if is_classifier(model) else ["predict"]
    found = [getattr(model, name)(X) for name in methods if hasattr(model, name)]
    return np.concatenate(
        [np.ravel(each) for each in (*found, getattr(model, "best_threshold_", 0))]
    )


def fit(model, X, y, **options):
    loader = oocml.DataLoader((X, y), memory="160kB")
    return oocml.cross_validate_ooc(model, loader, cv=FOLD, return_estimator=True, **options)


_FITTED = {}


def fit_once(model, X, target):
    """Two tests look at each case's result. The fit must not warn."""
    if id(model) not in _FITTED:
        with warnings.catch_warnings(action="error", category=UserWarning):
            warnings.filterwarnings("ignore", ".*strictly inverse")
            _FITTED[id(model)] = fit(model, X, TARGETS[target])
    return _FITTED[id(model)]


def test_temperature_scaling_does_not_depend_on_the_labels_values():
    model = CalibratedClassifierCV(GaussianNB(), method="temperature")
    (ours,) = fit(model, X, 5 * CODES + 3)["estimator"]
    theirs = model.fit(X[:3000], CODES[:3000])
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)
    assert ours.predict(X).tolist() == (5 * theirs.predict(X) + 3).tolist()


@pytest.mark.slow
@each_case
def test_it_equals_scikit_learn(model, X, target):
    y, result = TARGETS[target], fit_once(model, X, target)
    expected = model_selection.cross_validate(model, X, y, cv=FOLD, return_estimator=True)
    (ours,), (theirs,) = result["estimator"], expected["estimator"]
    assert b"oocml" not in pickle.dumps(ours)
    assert vars(ours).keys() == vars(theirs).keys()
    assert_allclose(responses(ours, X), responses(theirs, X), atol=1e-6)
    assert_allclose(result["test_score"], expected["test_score"], atol=1e-6)
    assert set(result.steps["fit"]) <= {"exact", "frozen", "in memory", "binned"}


@pytest.mark.slow
@each_case
def test_nothing_fitted_has_seen_the_test_rows(model, X, target):
    y, other = TARGETS[target], np.r_[:3000, [17] * 1000]
    changed = X.iloc[other] if hasattr(X, "iloc") else X[other]
    first, second = fit_once(model, X, target), fit(model, changed, y[np.r_[:3000, 500:1500]])
    assert_allclose(*(responses(each["estimator"][0], X) for each in (first, second)), atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(RidgeClassifier(), cv=2),
        ensemble.StackingClassifier([("a", RidgeClassifier())], RidgeClassifier(), cv=2),
    ],
)
def test_weights_reach_every_member(model):
    y, weights = TARGETS["binary"], 0.2 + CODES**2
    ours = oocml.Incremental(model).fit(X, y, sample_weight=weights).estimator_
    assert_allclose(
        responses(ours, X), responses(clone(model).fit(X, y, sample_weight=weights), X), atol=1e-6
    )


def test_weights_reach_the_scorer_of_a_threshold():
    y, weights = TARGETS["binary"], 1 + 9.0 * (X[:, 0] > 3)
    model = TunedThresholdClassifierCV(RidgeClassifier(), cv=2, thresholds=9)
    ours = oocml.Incremental(model).fit(X, y, sample_weight=weights).estimator_
    with config_context(enable_metadata_routing=True):
        model.estimator.set_fit_request(sample_weight=True)
        model.scoring = make_scorer(balanced_accuracy_score).set_score_request(sample_weight=True)
        assert ours.best_score_ == pytest.approx(model.fit(X, y, sample_weight=weights).best_score_)


def test_inner_folds_share_passes_with_the_outer_ones():
    model = ensemble.StackingRegressor(REGRESSORS)
    result = oocml.cross_validate_ooc(model, source := Recording(X), TARGETS["amount"])
    assert result.passes == oocml.explain(model, X, TARGETS["amount"]).passes == 3
    assert source.rows_read < 4.1 * N  # and the first rows of each fold


@pytest.mark.slow
@pytest.mark.parametrize(
    "last", [LogisticRegression(), ensemble.HistGradientBoostingClassifier(max_iter=5)]
)
def test_an_id_tells_nothing_of_a_random_target(last):
    ids, y = (
        pd.DataFrame({"id": RANDOM.integers(N, size=N).astype(str)}),
        RANDOM.integers(2, size=N),
    )
    model = make_pipeline(make_column_transformer((TargetEncoder(), ["id"])), last)
    result = fit(model, ids, y, scoring="roc_auc")
    assert result["test_score"] == pytest.approx(0.5, abs=0.06)
    # A model that was shown its rows' own targets would be sure of them.
    assert result["estimator"][0].predict_proba(ids).std() < 0.1
    assert_array_equal(result["test_score"], fit(model, ids, y, scoring="roc_auc")["test_score"])


@pytest.mark.parametrize(
    "score", [feature_selection.f_classif, feature_selection.chi2, feature_selection.f_regression]
)
@pytest.mark.parametrize("form", [sparse.csr_array, np.asarray])
def test_a_selector_has_scikit_learns_scores(score, form):
    counts = form(np.c_[COUNTS.toarray(), np.zeros(N)])
    selector = feature_selection.SelectKBest(score, k=30)
    ours = oocml.Incremental(selector).fit(oocml.DataLoader((counts, CODES), 99)).estimator_
    with warnings.catch_warnings(action="ignore"):
        selector.fit(counts, CODES)
    assert_allclose([ours.scores_, ours.pvalues_], [selector.scores_, selector.pvalues_], atol=1e-9)
    assert_array_equal(ours.get_support(), selector.get_support())


def test_several_labels_train_by_epochs():
    y, model = TARGETS["labels"], SGDClassifier(random_state=0)
    loader = oocml.DataLoader((X, y), N, shuffle=False)
    ours = oocml.Incremental(OneVsRestClassifier(model), epochs=1).fit(loader)
    by_hand = [clone(model).partial_fit(X, column, [0, 1]).predict(X) for column in y.T]
    assert_array_equal(ours.predict(X), np.transpose(by_hand))
    assert oocml.cross_val_score_ooc(ours, X, y, scoring="f1_micro").min() > 0.5


def test_a_label_that_no_training_row_has():
    y = np.c_[TARGETS["labels"], np.arange(N) == N - 1]
    with pytest.warns(UserWarning, match="present in all|lacks"):
        (ours,) = fit(OneVsRestClassifier(Discriminant()), X, y)["estimator"]
    assert not ours.predict_proba(X)[:, -1].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    "member",
    [
        ensemble.HistGradientBoostingClassifier(max_iter=3, random_state=0),
        ensemble.RandomForestClassifier(3, max_samples=99, random_state=0),
        LogisticRegression(solver="newton-cholesky", tol=1e-10),
        GaussianNB(var_smoothing=0),
    ],
    ids=lambda member: type(member).__name__,
)
def test_members_of_any_kind_get_their_own_target(member):
    y = TARGETS["classes"].astype(str)
    model = ensemble.VotingClassifier(
        [("a", OneVsRestClassifier(member)), ("b", member)], voting="soft"
    )
    assert_allclose(
        responses(fit(model, X, y)["estimator"][0], X),
        responses(clone(model).fit(X[:3000], y[:3000]), X),
        atol=1e-6,
    )


def test_a_search_inside_scores_the_transformed_target():
    def scorer(model, X, y):
        return -np.abs(model.predict(X) - y).mean()

    def best_score(search):
        model = TransformedTargetRegressor(
            search(Ridge(), {"alpha": [1]}, scoring=scorer), transformer=StandardScaler()
        )
        return oocml.Incremental(model).fit(X, TARGETS["amount"]).estimator_.regressor_.best_score_

    assert best_score(oocml.GridSearchCV) == pytest.approx(best_score(model_selection.GridSearchCV))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (ensemble.StackingClassifier(CLASSIFIERS, cv="prefit"), "FrozenEstimator"),
        (ensemble.StackingClassifier(CLASSIFIERS, cv=oocml.TimeSeriesSplit(2)), "exactly once"),
        (FixedThresholdClassifier(Discriminant()), "two classes; y has 3"),
        (TunedThresholdClassifierCV(RidgeClassifier(), response_method="predict_proba"), "lacks"),
    ],
)
def test_what_cannot_work_is_refused_before_a_pass(model, words):
    with pytest.raises(ValueError, match=words):
        oocml.cross_validate_ooc(model, source := Recording(X), CODES)
    assert source.rows_read < 100
