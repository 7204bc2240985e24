"""A parameter or a version that oocml does not know is never assumed to be harmless."""

import inspect

import lightgbm
import numpy as np
import pytest
import sklearn
import xgboost
from numpy.testing import assert_allclose
from sklearn import calibration, ensemble, linear_model
from sklearn.base import clone
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, SGDRegressor
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import all_estimators

import oocml
from oocml.learners import parameters, registry, verification
from tests.doubles import blobs

X, y = blobs(2000)
BOOSTERS = [
    xgboost.XGBClassifier,
    xgboost.XGBRegressor,
    lightgbm.LGBMClassifier,
    lightgbm.LGBMRegressor,
]
REGISTERED = [
    *(kind for kind in registry.BY_CLASS if str(kind).startswith("<class 'sklearn.")),
    linear_model.Lasso,
    *BOOSTERS,
]
WITH_PARTIAL_FIT = [kind for _, kind in all_estimators() if hasattr(kind, "partial_fit")]
# The manual lists these as not covered.
NOT_COVERED = {
    "ExtraTreesClassifier": {"oob_score"},
    "ExtraTreesRegressor": {"oob_score"},
    "LinearDiscriminantAnalysis": {"covariance_estimator"},
    "LinearSVC": {"loss", "multi_class"},
    "MiniBatchDictionaryLearning": {"callback"},
    "QuantileRegressor": {"solver_options"},
    "RandomForestClassifier": {"oob_score"},
    "RandomForestRegressor": {"oob_score"},
    "RidgeCV": {"store_cv_results"},
    "RidgeClassifierCV": {"cv", "scoring", "store_cv_results"},
}


def fit(model, memory="10MB", **options):
    loader = oocml.DataLoader((X, y), memory=memory)
    return oocml.Incremental(model, **options).fit(loader)


def test_each_parameter_of_the_installed_versions_is_understood_or_listed():
    for kind in {*REGISTERED, *WITH_PARTIAL_FIT} - {HashingVectorizer}:  # that one learns nothing
        names = kind().get_params() if kind in BOOSTERS else inspect.signature(kind).parameters
        unlisted = set(names) - parameters.understood_by(kind)
        assert unlisted == NOT_COVERED.get(kind.__name__, set()), kind


def with_new_parameter(kind, monkeypatch):
    """As if a later version of the class could negate X before it fits."""
    own_init, own_fit = kind.__init__, kind.fit

    def init(self, negate=False, **options):
        own_init(self, **options)
        self.negate = negate

    def negated_fit(self, X, y=None):
        return own_fit(self, -X if self.negate else X, y)

    new = inspect.Parameter("negate", inspect.Parameter.KEYWORD_ONLY, default=False)
    signature = inspect.signature(own_init)
    init.__signature__ = signature.replace(parameters=[*signature.parameters.values(), new])
    monkeypatch.setattr(kind, "__init__", init)
    monkeypatch.setattr(kind, "fit", negated_fit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "way", "attribute"),
    [
        (Ridge, "exact", "coef_"),
        (LogisticRegression, "optimum", "coef_"),
        (GaussianNB, "epochs", "theta_"),
        (StandardScaler, "exact", "mean_"),
    ],
)
def test_a_new_parameter_gets_the_estimators_own_fit_or_a_refusal(
    kind, way, attribute, monkeypatch
):
    with_new_parameter(kind, monkeypatch)
    assert fit(kind(), "100kB").steps_["fit"].tolist() == [way]
    fitted = fit(kind(negate=True))
    assert fitted.steps_["fit"].tolist() == ["in memory"]
    expected = getattr(kind(negate=True).fit(X, y), attribute)
    assert_allclose(getattr(fitted.estimator_, attribute), expected)
    with pytest.raises(ValueError, match="no streamed fit with negate=True"):
        fit(kind(negate=True), "100kB")


class Tilted(Ridge):
    def __init__(self, alpha=1.0, tilt=0):
        super().__init__(alpha)
        self.tilt = tilt

    def _set_intercept(self, *arguments):
        super()._set_intercept(*arguments)
        self.intercept_ += self.tilt


def test_the_parameter_of_a_subclass_is_unknown_too():
    model = make_pipeline(StandardScaler(), Tilted(tilt=5))
    assert_allclose(fit(model).predict(X), clone(model).fit(X, y).predict(X))


def test_a_boosting_library_gets_its_other_keywords():
    model = lightgbm.LGBMRegressor(n_estimators=2, extra_trees=True, random_state=0, verbose=-1)
    fitted = fit(model)
    assert fitted.steps_["fit"].tolist() == ["binned"]
    assert_allclose(fitted.predict(X), model.fit(X, y).predict(X))


@pytest.mark.skipif(not hasattr(LogisticRegression, "set_callbacks"), reason="needs 1.9")
@pytest.mark.filterwarnings("ignore:Callbacks are only supported")
def test_scikit_learns_callbacks_never_see_stand_in_rows():
    from sklearn.callback import ScoringMonitor

    first = next(iter(inspect.signature(ScoringMonitor).parameters))  # 1.10 has renamed it
    model = LogisticRegression().set_callbacks(ScoringMonitor(**{first: "accuracy"}))
    for estimator in (model, make_pipeline(StandardScaler(), model)):
        with pytest.raises(ValueError, match=r"Remove them with set_callbacks\(\)"):
            fit(estimator)


@pytest.fixture
def untested(monkeypatch):
    monkeypatch.setattr(sklearn, "__version__", "1.99.dev0")
    yield
    verification._agrees.cache_clear()


def example_of(kind):
    """With any members. The comparison has its own."""
    required = inspect.signature(kind).parameters.values()
    member = SGDRegressor() if kind is OneVsOneClassifier else Ridge()
    members = {
        each.name: member if each.name == "estimator" else []
        for each in required
        if each.default is each.empty and each.kind is not each.VAR_KEYWORD
    }
    options = {"bootstrap": True, "max_samples": 10} if hasattr(kind, "estimators_samples_") else {}
    return kind(**members, **options)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:oocml was not tested")
@pytest.mark.parametrize(
    "model",
    [
        *map(example_of, dict.fromkeys([*REGISTERED, *WITH_PARTIAL_FIT])),
        OneVsRestClassifier(linear_model.SGDClassifier()),
        *(calibration.CalibratedClassifierCV(method=each) for each in ("isotonic", "temperature")),
        ensemble.HistGradientBoostingClassifier(early_stopping=True),
        linear_model.SGDClassifier("log_loss", penalty="elasticnet", average=True),
        LogisticRegression(l1_ratio=0.9, solver="saga", class_weight="balanced"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_fit_that_still_agrees_is_kept_on_an_untested_version(model, request):
    is_model = hasattr(type(model), "predict")
    tested = registry.choose(model, is_model)
    request.getfixturevalue("untested")
    assert registry.choose(model, is_model) is tested
    assert "memory" not in tested.way


@pytest.mark.parametrize("kind", [Ridge, PoissonRegressor])
def test_a_parameter_with_a_new_meaning_is_noticed_once(kind, untested, monkeypatch):
    """At its default of 1, this change would not show."""
    own_fit, n_rows = kind.fit, []

    def changed(self, X, y, sample_weight=None):
        n_rows.append(len(y))
        if len(y) < 100:  # stand-in rows, which a streamed fit may pass
            return own_fit(self, X, y, sample_weight)
        self.alpha **= -1
        own_fit(self, X, y, sample_weight).alpha **= -1
        return self

    monkeypatch.setattr(kind, "fit", changed)
    with pytest.warns(UserWarning, match="not tested with sklearn 1.99.* other results"):
        fitted = fit(kind(alpha=0.01))
    assert_allclose(fitted.estimator_.coef_, kind(alpha=0.01).fit(X, y).coef_)
    n_rows.clear()
    fit(kind(alpha=100))
    assert n_rows == [len(y)]
    with pytest.raises(ValueError, match="must fit in memory"):
        fit(kind(), "100kB")


def test_a_fit_that_raises_on_an_untested_version_is_left_out(untested, monkeypatch):
    monkeypatch.delattr("oocml.sklearn_private.histogram.BinnedFit._bin")
    model = ensemble.HistGradientBoostingClassifier(max_iter=2, random_state=0)
    with pytest.warns(UserWarning, match="raises AttributeError"):
        fitted = fit(model)
    assert fitted.steps_["fit"].tolist() == ["in memory"]
    assert_allclose(fitted.predict_proba(X), model.fit(X, y).predict_proba(X))


@pytest.mark.numba
@pytest.mark.slow
def test_a_changed_rule_turns_the_compiled_path_off(untested, monkeypatch):
    own = SGDRegressor.partial_fit

    def changed(self, X, y, sample_weight=None):
        own(self, X, y, sample_weight).coef_ *= 0.999
        return self

    monkeypatch.setattr(SGDRegressor, "partial_fit", changed)
    loader, options = oocml.DataLoader((X, y), 100), {"cv": 2, "epochs": 1}
    with pytest.warns(UserWarning, match="fast fit of SGDRegressor"):
        fast = oocml.cross_validate_ooc(SGDRegressor(), loader, accelerate=True, **options)
    ordinary = oocml.cross_validate_ooc(SGDRegressor(), loader, accelerate=False, **options)
    assert not fast.accelerated
    assert np.array_equal(fast["test_score"], ordinary["test_score"])
