"""What steps and predictions make of a batch is measured on a few rows, and kept within memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

import oocml
from tests.doubles import Witness, blobs, numbered

MEMORY = 8_000_000
LARGEST = []


class Widening(TransformerMixin, BaseEstimator):
    def __init__(self, times=2000):
        self.times = times

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        LARGEST.append(X.nbytes * self.times)
        return np.tile(X, self.times)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


@pytest.fixture(autouse=True)
def _forget():
    LARGEST.clear()


@pytest.mark.slow
@pytest.mark.parametrize("drop_last", [False, True])
def test_an_automatic_batch_is_cut_for_a_step_that_widens_it(drop_last):
    loader = oocml.DataLoader(numbered(9000), memory=MEMORY, drop_last=drop_last, shuffle=False)
    model = oocml.Incremental(make_pipeline(Widening(), Witness()), epochs=1).fit(loader)
    trained = 9000 // loader.batch_size * loader.batch_size if drop_last else 9000
    assert_array_equal(model.estimator_[-1].seen_, np.arange(trained))
    assert_array_equal(model.predict(loader), np.arange(9000))
    assert model.score(loader) == 1
    assert max(LARGEST) < MEMORY / 4


def test_a_callable_scorers_predictions_are_cut_too():
    loader, model = (
        oocml.DataLoader(numbered(6000), memory=MEMORY),
        make_pipeline(Widening(), Witness()),
    )
    scores = oocml.cross_val_score_ooc(
        model, loader, cv=2, epochs=1, scoring=lambda model, X, y: np.mean(model.predict(X) == y)
    )
    assert scores.tolist() == [1, 1]
    assert max(LARGEST) < MEMORY / 4


def test_a_stated_batch_is_refused_before_it_is_made_and_the_remedy_works():
    def fit(batch_size):
        loader = oocml.DataLoader(numbered(3000), batch_size, memory=MEMORY)
        return oocml.Incremental(make_pipeline(Widening(), Witness()), epochs=1).fit(loader)

    with pytest.raises(ValueError, match=r"after Widening.*batch_size=(\d+)") as refusal:
        fit(2000)
    assert max(LARGEST) < MEMORY / 4
    remedy = int(str(refusal.value).partition("batch_size=")[2].split()[0])
    assert len(fit(remedy).estimator_[-1].batches_[0]) == remedy


def test_a_wide_candidate_does_not_change_the_batches_of_another():
    model = Pipeline([("step", Widening(1)), ("sgd", SGDClassifier(loss="log_loss"))])
    loader = oocml.DataLoader(blobs(3000, 2), memory=MEMORY)
    options = {"cv": 2, "epochs": 1, "scoring": "neg_log_loss"}
    search = oocml.GridSearchCV(model, {"step__times": [1, 1000]}, refit=False, **options)
    alone = oocml.cross_val_score_ooc(model, loader, **options)
    assert search.fit(loader).cv_results_["mean_test_score"][0] == alone.mean()


@pytest.mark.parametrize(
    "step",
    [OneHotEncoder(sparse_output=False, handle_unknown="ignore"), PolynomialFeatures(7)],
    ids=["one-hot", "polynomial"],
)
def test_cut_batches_give_the_scores_in_memory(step):
    X, y = blobs(1500, 6)
    X, model = X.round(1), make_pipeline(step, BernoulliNB())
    found = oocml.cross_val_score_ooc(model, oocml.DataLoader((X, y), memory="4MB"), cv=2)
    assert_allclose(found, cross_val_score(model, X, y, cv=2))


class Noting(GaussianNB):
    def predict_proba(self, X):
        LARGEST.append(len(X) * len(self.classes_) * 8)
        return super().predict_proba(X)


def test_predictions_of_many_classes_are_made_a_few_rows_at_a_time():
    X, y = blobs(4000, 2, classes=200)
    options = {"cv": 2, "scoring": "neg_log_loss"}
    found = oocml.cross_val_score_ooc(
        Noting(), oocml.DataLoader((X, y), 2000, memory=MEMORY), **options
    )
    assert max(LARGEST) < MEMORY / 16
    assert_allclose(found, cross_val_score(GaussianNB(), X, y, **options), 1e-6)
