"""Estimators without a streamed fit: in memory, forests, `Subsampled`, and the refusals."""

import pickle
import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, model_selection
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import NMF, PCA, KernelPCA
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.mixture import BayesianGaussianMixture
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import Binarizer, OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import all_estimators, get_tags
from xgboost import XGBClassifier

import oocml
from oocml.sklearn_private.versions import IS_BEFORE_1_10
from tests.doubles import Recording, blobs

X, y = blobs(600, 6)
SHUFFLED = model_selection.ShuffleSplit(2, random_state=0)


def forest(kind=ensemble.RandomForestClassifier, **options):
    return kind(**{"n_estimators": 6, "random_state": 0, **options})


def built_with_defaults():
    for _, kind in all_estimators(["classifier", "regressor"]):
        with suppress(TypeError), warnings.catch_warnings(action="ignore"):
            model = kind()
            # Their default of no estimator cannot be fitted.
            if kind is not SelfTrainingClassifier and "Chain" not in kind.__name__:
                yield model


def data_for(model, n):
    X, y = blobs(n, 4)
    X, tags = np.abs(X).round(), get_tags(model)
    X = np.minimum(X, 3) if tags.input_tags.categorical else X
    y = y if is_classifier(model) else 1 + y + X[:, 0]
    if not tags.target_tags.single_output:
        y = np.c_[y, y[::-1]]
    return X if tags.input_tags.two_d_array else X[:, 0], y


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [*built_with_defaults()], ids=lambda model: type(model).__name__)
def test_every_estimator_runs_or_is_refused_before_a_long_pass(model):
    if "max_leaf_nodes" in model.get_params() and "bootstrap" in model.get_params():
        model.set_params(n_estimators=4)  # a forest runs beyond the budget, tree by tree
    X, y = data_for(model, 200)
    try:
        model_selection.cross_val_score(model, X, y, cv=2, error_score="raise")
    except (ValueError, TypeError) as error:  # its defaults do not suit this data in memory either
        with pytest.raises(type(error)):
            oocml.cross_validate_ooc(model, X, y, cv=2)
        return
    assert np.isfinite(oocml.cross_val_score_ooc(model, X, y, cv=2, epochs=2)).all()
    X, y = data_for(model, 8000)
    loader = oocml.DataLoader((X := Recording(X), y), memory="100kB")
    try:
        outcome = oocml.cross_val_score_ooc(model, loader, cv=2, epochs=1)
    except ValueError as refusal:
        outcome = str(refusal)
    if isinstance(outcome, str):
        assert "must fit in memory" in outcome
        assert X.rows_read <= 100
    else:
        assert np.isfinite(outcome).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        forest(),
        KNeighborsClassifier(metric="canberra"),
        BayesianGaussianMixture(n_components=2, random_state=0),
        model_selection.GridSearchCV(SVC(), {"C": [0.1, 1]}, cv=2),
        make_pipeline(KNNImputer(), KernelPCA(3, random_state=0), SVC()),
        make_pipeline(
            LocallyLinearEmbedding(eigen_solver="dense"), DecisionTreeClassifier(random_state=0)
        ),
        make_pipeline(
            Binarizer(threshold=3),
            make_union(
                make_column_transformer(
                    (NMF(2, random_state=0, tol=0.1), [0, 1, 2]), remainder="passthrough"
                )
            ),
            forest(ensemble.RandomForestRegressor, max_features=1),
        ),
    ],
    ids=lambda model: re.sub(r"\W+", "-", repr(model))[:50],
)
def test_the_in_memory_way_equals_scikit_learn(model):
    options = {"cv": SHUFFLED, "return_train_score": True}
    ours = oocml.cross_validate_ooc(model, oocml.DataLoader((X, y), 1000), **options)
    theirs = model_selection.cross_validate(model, X, y, **options)
    assert "in memory" in set(ours.steps["fit"])
    for key in ("test_score", "train_score"):
        assert_allclose(ours[key], theirs[key], rtol=1e-12)


def test_samplers_equal_imbalanced_learn_and_take_no_weights():
    imblearn = pytest.importorskip("imblearn")
    make_resampling_pipeline, SMOTE = imblearn.pipeline.make_pipeline, imblearn.over_sampling.SMOTE
    for steps in [
        (imblearn.under_sampling.RandomUnderSampler(random_state=0), forest()),
        (Binarizer(threshold=3), SMOTE(random_state=0), PCA(3), SVC()),
    ]:
        test_the_in_memory_way_equals_scikit_learn(make_resampling_pipeline(*steps))
    model = make_resampling_pipeline(StandardScaler(), SMOTE(random_state=0), LogisticRegression())
    fitted = oocml.Incremental(model).fit(X, y)
    assert fitted.steps_["fit"].tolist() == ["exact", "in memory"]
    assert_allclose(fitted.estimator_.predict_proba(X), clone(model).fit(X, y).predict_proba(X))
    with pytest.raises(ValueError, match="sample_weight cannot follow"):
        oocml.Incremental(model).fit(X, y, sample_weight=y + 1)
    with pytest.raises(TypeError, match="imblearn's Pipeline"):
        oocml.Incremental(make_pipeline(SMOTE(), SVC())).fit(X, y)


@pytest.mark.slow
def test_rows_need_fit_only_after_the_earlier_steps():
    X, y = blobs(2000, 200)
    loader, model = (
        oocml.DataLoader((X, y), memory="1MB"),
        make_pipeline(PCA(3, svd_solver="full"), SVC()),
    )
    expected = model_selection.cross_val_score(model, X, y, cv=2)
    assert_allclose(oocml.cross_val_score_ooc(model, loader, cv=2), expected)


def test_a_mixed_table_is_refused_before_its_encoder_is_fitted():
    calls = []
    table = pd.DataFrame({"town": np.arange(20_000) % 50, "x": 1.0})
    view = oocml.ObsView(table).map(lambda batch: calls.append(len(batch)) or batch)
    encode = make_column_transformer((OneHotEncoder(sparse_output=False), ["town"]))
    with pytest.raises(ValueError, match="must fit in memory"):
        oocml.cross_validate_ooc(
            make_pipeline(encode, SVC()),
            oocml.DataLoader(view, memory="4MB"),
            np.arange(20_000) % 2,
        )
    assert sum(calls) < 2000


@pytest.mark.slow
def test_each_remedy_of_a_refusal_works():
    X, y = blobs(4000)

    def score(model, memory="100kB", rows=slice(None)):
        return oocml.cross_val_score_ooc(
            model, oocml.DataLoader((X, y), memory=memory)[rows], cv=2
        ).min()

    def remedy(model, pattern):
        with pytest.raises(ValueError, match="must fit in memory") as refusal:
            score(model)
        return re.search(pattern, str(refusal.value))[1]

    assert score(SVC(), memory=remedy(SVC(), r"raise memory to (.*?B)")) > 0.7
    assert score(SVC(), rows=slice(int(remedy(SVC(), r"loader\[:([\d_]+)")))) > 0.7
    assert score(getattr(oocml, remedy(SVC(), r"oocml\.(\w+)"))(SVC())) > 0.7
    assert (
        score(getattr(ensemble, remedy(DecisionTreeClassifier(), r"or (Hist\w+)"))(max_iter=9))
        > 0.7
    )
    for model in (forest(ensemble.ExtraTreesClassifier), forest(max_samples=0.9)):
        model.set_params(max_leaf_nodes=999)  # which cannot be partitioned
        max_samples = int(remedy(model, r"max_samples=([\d_]+) or less"))
        assert score(model.set_params(bootstrap=True, max_samples=max_samples)) > 0.65
    sampled = oocml.Subsampled(SVC(), n_rows=1500)
    assert score(sampled, memory=remedy(sampled, r"raise memory to (.*?B)")) > 0.7


@pytest.mark.slow
def test_a_search_goes_on_without_a_candidate_that_is_too_large():
    grid = {"svc": [SVC(), LogisticRegression()]}
    with pytest.warns(UserWarning, match="must fit in memory|non-finite"):
        search = oocml.GridSearchCV(make_pipeline(SVC()), grid, cv=2).fit(
            oocml.DataLoader(blobs(4000), memory="100kB")
        )
    assert search.best_index_ == 1


@pytest.mark.slow
def test_a_transformer_is_refused_only_if_its_rows_do_not_fit():
    model = make_pipeline(KNNImputer(), LogisticRegression())
    for function in (oocml.cross_validate_ooc, oocml.explain):
        with pytest.raises(ValueError, match="Subsampled.KNNImputer.*register_streaming_fit"):
            function(model, oocml.DataLoader(blobs(4000), memory="200kB"))
    with warnings.catch_warnings(action="error"):
        result = oocml.cross_validate_ooc(model, X, y)
    assert result.steps["fit"][0] == oocml.explain(model, X, y).steps["fit"][0] == "in memory"


def test_out_of_fold_probabilities_keep_a_column_for_a_class_that_a_fold_lacks():
    labels, options = (
        np.r_[[-1] * 5, y[5:]],
        {"cv": model_selection.KFold(3), "method": "predict_proba"},
    )
    with warnings.catch_warnings(action="ignore"):
        ours = oocml.cross_val_predict_ooc(forest(), X, labels, **options)
        assert_array_equal(ours, model_selection.cross_val_predict(forest(), X, labels, **options))


def test_a_precomputed_kernel_is_refused():
    with pytest.raises(ValueError, match="matrix between all rows"):
        oocml.cross_validate_ooc(SVC(kernel="precomputed"), X @ X.T, y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "form"),
    [
        (forest(), "gaps"),
        (forest(min_samples_leaf=0.002, class_weight="balanced"), "weighted"),
        (forest(class_weight="balanced_subsample"), "sparse"),
        (forest(ensemble.ExtraTreesClassifier, bootstrap=True), "outputs"),
        (forest(ensemble.RandomForestRegressor), "weighted"),
        (forest(ensemble.ExtraTreesRegressor, bootstrap=True), "frame"),
    ],
)
@pytest.mark.parametrize("max_samples", [200, 0.04])
def test_a_forest_with_max_samples_equals_its_fit(model, form, max_samples):
    X, y = blobs(6000, 4, classes=3, sort=True)
    y[:3] = 7  # so rare that most trees lack it
    params = {"sample_weight": 0.5 + np.arange(6000) % 2} if form == "weighted" else {}
    X = np.where(X > 5, np.nan, X) if form == "gaps" else X
    X = {"sparse": sparse.csr_array, "frame": pd.DataFrame}.get(form, np.asarray)(X)
    y = np.c_[y, y % 2] if form == "outputs" else y
    model = clone(model).set_params(max_samples=max_samples)
    options = {
        "cv": SHUFFLED,
        "params": params,
        "return_estimator": True,
        "scoring": lambda *_, **__: 0,
    }
    result = oocml.cross_validate_ooc(model, oocml.DataLoader((X, y), memory="100kB"), **options)
    ours, theirs = (
        result["estimator"][0],
        model_selection.cross_validate(model, X, y, **options)["estimator"][0],
    )
    method = "predict_proba" if is_classifier(model) and form != "outputs" else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-12)
    assert_array_equal(ours.estimators_samples_, theirs.estimators_samples_)
    assert ours.get_params() == model.get_params()
    assert result.passes <= 2 * 3
    assert result.steps["fit"].tolist() == ["sampled"]


@pytest.mark.skipif(IS_BEFORE_1_10, reason="forests take categories from scikit-learn 1.10 on")
@pytest.mark.parametrize("as_text", [False, True])
def test_a_forest_with_categories_equals_its_fit(as_text):
    random = np.random.default_rng(0)
    levels = np.sort(random.zipf(1.5, 6000) % 40)  # the first rows show only one
    table = pd.DataFrame({"noise": random.normal(size=6000), "level": levels})
    table.loc[::9, "noise"] = np.nan
    table["level"] = table["level"].map("level {}".format) if as_text else table["level"]
    labels = (levels % 3 == 0) ^ (random.random(6000) < 0.05)
    model = ensemble.RandomForestClassifier(
        4, max_samples=0.05, categorical_features=["level"], random_state=0
    )
    fitted = oocml.Incremental(model).fit(oocml.DataLoader((table, labels), memory="100kB"))
    assert fitted.steps_["fit"].tolist() == ["sampled"]
    expected = model.fit(table, labels).predict_proba(table)
    assert_array_equal(fitted.estimator_.predict_proba(table), expected)


def test_a_fitted_model_holds_no_subsampled():
    sampled = oocml.Subsampled(QuantileTransformer(n_quantiles=9), n_rows=99)
    last = ensemble.VotingClassifier([("svm", oocml.Subsampled(SVC(), n_rows=200))])
    model = make_pipeline(make_column_transformer((sampled, [0, 1]), remainder="passthrough"), last)
    search = oocml.GridSearchCV(model, {"votingclassifier__svm__n_rows": [200]}, cv=2).fit(X, y)
    for plain in (oocml.Incremental(model).fit(X, y).estimator_, search.best_estimator_):
        assert b"oocml" not in pickle.dumps(plain)
        assert plain[-1].estimators_[0].shape_fit_[0] == 200
        assert plain.score(X, y) > 0.6
    assert model[0].transformers[0][1] is sampled


@pytest.mark.slow
def test_a_sample_is_stratified_seeded_and_from_the_training_rows():
    X, y = np.arange(20_000.0)[:, None], np.r_[[2] * 3, [1] * 1997, [0] * 18_000]
    model, cv = (
        oocml.Subsampled(KNeighborsClassifier(), n_rows=100),
        [(range(10_000), range(10_000, 20_000))],
    )

    def drawn(**options):
        result = oocml.cross_validate_ooc(
            model, oocml.DataLoader((X, y), memory="100kB"), cv=cv, return_estimator=True, **options
        )
        return result["estimator"][0].estimator_._fit_X.ravel().astype(int)

    assert np.bincount(y[drawn()]).tolist() == [79, 20, 1]
    assert 9000 < drawn().max() < 10_000
    assert_array_equal(drawn(), drawn(n_jobs=1))
    assert not np.array_equal(drawn(), drawn(random_state=1))


def test_subsampled_works_alone_and_inside_scikit_learn():
    inner, weights = make_pipeline(StandardScaler(), SVC()), 1.0 + y
    whole = oocml.Subsampled(inner).fit(oocml.DataLoader((X, y)), sample_weight=weights)
    expected = clone(inner).fit(X, y, svc__sample_weight=weights)
    assert_allclose(whole.decision_function(oocml.DataLoader(X)), expected.decision_function(X))
    assert (whole.n_rows_, whole.score(X, y)) == (600, expected.score(X, y))
    model = make_pipeline(oocml.Subsampled(QuantileTransformer(n_quantiles=9), n_rows=99), SVC())
    assert model_selection.cross_val_score(model, X, y, scoring="roc_auc").min() > 0.7
    assert oocml.cross_val_score_ooc(model, X, y, scoring="roc_auc").min() > 0.7


@pytest.mark.parametrize("parent", [Pipeline, XGBClassifier, SGDClassifier])
def test_a_subclasss_own_fit_is_not_skipped_in_silence(parent):
    class Own(parent):
        def fit(self, X, y):
            return super().fit(X, 1 - y)

    model = Own([("m", SGDClassifier())]) if parent is Pipeline else Own()
    X, y = blobs(300)
    assert oocml.cross_val_score_ooc(model, X, y).max() < 0.5


def test_rows_that_are_dicts():
    def run(model, X):
        loader = oocml.DataLoader((X, codes % 2), 50)
        return oocml.cross_val_score_ooc(model, loader, cv=2, epochs=1)

    codes = np.random.default_rng(0).integers(40, size=600)
    rows = [{"parity": str(code % 2)} for code in codes]
    model = make_pipeline(DictVectorizer(), SGDClassifier())
    with pytest.raises(TypeError, match="dtype=object"):
        run(model, rows)
    assert run(model, np.array(rows, dtype=object)).min() == 1
