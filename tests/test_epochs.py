"""Automatic epochs and batches train a model as its own fit does, or say that they did not."""

import warnings

import numpy as np
import pytest
from sklearn.base import clone, is_classifier, is_clusterer, is_regressor
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import adjusted_rand_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.utils import all_estimators

import oocml
from tests.doubles import blobs

X, y = load_digits(return_X_y=True)
ORDER = np.random.RandomState(0).permutation(len(y))
X, y, N = X[ORDER] / 16, y[ORDER], 300
AMOUNT = 20 * np.tanh(3 * X[:, 20] - 2 * X[:, 28]) + 10 * X[:, 10] + 50
# These need an estimator, text, or more components than a quick test can afford.
OTHERS = ("Multi", "OneVs", "Select", "Hashing", "CategoricalNB", "Latent", "MiniBatchDict")
STREAMED = [
    kind
    for name, kind in all_estimators()
    if hasattr(kind, "partial_fit") and (name == "MultinomialNB" or not name.startswith(OTHERS))
]


def quality(model, target):
    if is_classifier(model) or is_regressor(model):
        return model.score(X[N:], target[N:])
    if is_clusterer(model):
        return adjusted_rand_score(y[N:], model.predict(X[N:]))
    if hasattr(model, "transform"):
        return GaussianNB().fit(model.transform(X[:N]), y[:N]).score(model.transform(X[N:]), y[N:])
    return np.mean(model.predict(X[N:]) > 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", STREAMED, ids=lambda kind: kind.__name__)
def test_a_model_at_its_defaults_is_near_its_own_fit_or_warns(kind):
    model = kind()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    target = AMOUNT if is_regressor(model) else y
    with warnings.catch_warnings(record=True, action="always") as caught:
        streamed = oocml.Incremental(model).fit(X[:N], target[:N]).estimator_
    gap = quality(clone(model).fit(X[:N], target[:N]), target) - quality(streamed, target)
    assert gap < 0.06 or any("still improving" in str(each.message) for each in caught)


@pytest.mark.filterwarnings("error")
def test_a_model_that_has_settled_or_has_stated_epochs_gives_no_warning():
    settled = oocml.Incremental(MLPClassifier((8,), learning_rate_init=0.05)).fit(*blobs(600))
    assert settled.epochs_ == 50
    assert oocml.Incremental(MLPClassifier(), epochs=10).fit(X[:N], y[:N]).epochs_ == 10


def test_a_small_fold_of_large_data_warns():
    cv = oocml.Holdout(train_size=100, test_size=100)
    with pytest.warns(ConvergenceWarning, match="only a small part"):
        oocml.cross_val_score_ooc(SGDClassifier(), *blobs(500_000, 2), cv=cv, accelerate=False)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_automatic_epochs_follow_each_size_of_a_learning_curve():
    X = np.random.default_rng(0).normal(size=(1_000_000, 10))
    y, cv = (X[:, 0] > 0) ^ (X[:, 1] > 0), oocml.Holdout(test_size=5000, shuffle=False)
    _, _, scores = oocml.learning_curve_ooc(
        MLPClassifier(), X, y, train_sizes=[1000, 10_000], cv=cv
    )
    assert scores[0, 0] > 0.88
    assert scores[1, 0] > 0.97
