"""Linear models on the ways beside their own: in memory, without a matrix, and on subsets."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyRegressor
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, SGDClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import oocml
from oocml.callbacks import History
from tests.doubles import blobs

X, y = blobs(3000)


@pytest.mark.parametrize(
    "model",
    [
        LinearSVC(loss="hinge", random_state=0, max_iter=100_000, C=0.01),
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
        DummyRegressor(strategy="median"),
    ],
    ids=repr,
)
def test_an_option_that_is_not_covered_gets_the_models_own_fit(model):
    model, cv = (
        make_pipeline(StandardScaler(), model),
        model_selection.ShuffleSplit(2, random_state=0),
    )
    assert "in memory" in str(oocml.explain(model, X, y, cv=cv))
    ours = oocml.cross_val_score_ooc(model, oocml.DataLoader((X, y), 100), cv=cv)
    assert_allclose(ours, model_selection.cross_val_score(model, X, y, cv=cv))


def test_rows_that_do_not_fit_are_refused_with_remedies_that_work():
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    loader = oocml.DataLoader((X, y), memory="100kB")
    with pytest.raises(ValueError, match="must fit in memory") as refusal:
        oocml.Incremental(model).fit(loader)
    memory, n_rows = re.search(r"memory to (.*?B); .*\[:([\d_]+)", str(refusal.value)).groups()
    fitted = oocml.Incremental(model).fit(oocml.DataLoader((X, y), memory=memory))
    assert_allclose(fitted.estimator_.coef_, model.fit(X, y).coef_)
    sample = np.linspace(0, len(X) - 1, int(n_rows)).astype(int)
    fitted = oocml.Incremental(model).fit(loader[sample])
    assert_allclose(fitted.estimator_.coef_, model.fit(X[sample], y[sample]).coef_)


@pytest.mark.parametrize("model", [Ridge(tol=1e-8), RidgeClassifier(tol=1e-8)], ids=repr)
def test_hashed_text_needs_no_matrix(model):
    terms = np.random.default_rng(0).integers(300, size=(400, 8))
    texts, labels = [" ".join(f"w{term}" for term in row) for row in terms], terms[:, 0] < 150
    model = make_pipeline(HashingVectorizer(n_features=2**16), model)
    ours = oocml.Incremental(model).fit(texts, labels.astype(int)).estimator_[-1]
    assert_allclose(ours.coef_, model.fit(texts, labels.astype(int))[-1].coef_, atol=1e-5)


@pytest.mark.slow
def test_halving_fits_on_growing_subsets_beside_a_model_that_pauses():
    model = Pipeline([("scale", StandardScaler()), ("model", LogisticRegression())])
    grid = [{"model__C": np.logspace(-9, 0, 8)}, {"model": [SGDClassifier(alpha=1e4)]}]
    options = {"cv": 3, "scoring": "neg_brier_score", "epochs": 1}
    grid[1]["model"][0].set_params(loss="log_loss")
    search = oocml.HalvingGridSearchCV(model, grid, **options).fit(oocml.DataLoader((X, y), 50))
    assert search.n_candidates_ == [9, 3, 1]
    assert search.n_resources_ == pytest.approx([2000 / 9, 2000 / 3, 2000], rel=0.2)
    expected = model_selection.cross_val_score(
        search.best_estimator_, X, y, cv=3, scoring="neg_brier_score"
    )
    assert search.best_score_ == pytest.approx(expected.mean(), abs=1e-4)


def test_callbacks_that_would_not_be_called_give_a_warning():
    with pytest.warns(UserWarning, match="Ridge has none"):
        oocml.cross_validate_ooc(Ridge(), X, y, callbacks=[History()])
