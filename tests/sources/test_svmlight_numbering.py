"""A fitted model reads a new svmlight file with the columns of its training file."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file
from sklearn.naive_bayes import MultinomialNB

import oocml

X = np.random.default_rng(0).poisson(1, (60, 6)).astype(float)
Y = (X[:, 2] > X[:, 3]).astype(float)
INNER = X * [0, 1, 1, 1, 1, 0]  # it lacks the first and the last column


def opened(path, X, from_zero=True, **options):
    dump_svmlight_file(X, Y, str(path), zero_based=from_zero)
    return oocml.open(path, **options)


@pytest.mark.parametrize("from_zero", [True, False])
@pytest.mark.parametrize("options", [{}, {"n_features": 6}])
def test_a_file_may_lack_the_first_and_the_last_column(tmp_path, from_zero, options):
    model = oocml.Incremental(MultinomialNB()).fit(opened(tmp_path / "a.svm", X, from_zero))
    model, expected = pickle.loads(pickle.dumps(model)), MultinomialNB().fit(X, Y)
    new = opened(tmp_path / "b.svm", INNER, from_zero, **options)
    list(loader := oocml.DataLoader(new, 16))  # its copy in scratch has the guessed columns
    assert_allclose(model.predict_proba(loader[::2]), expected.predict_proba(INNER[::2]))
    assert model.score(new) == expected.score(INNER, Y)


def test_a_given_first_index_comes_first(tmp_path):
    model = oocml.Incremental(MultinomialNB()).fit(opened(tmp_path / "a.svm", X))
    new = opened(tmp_path / "b.svm", INNER, from_zero=False, zero_based=False)
    assert_allclose(model.predict_proba(new), MultinomialNB().fit(X, Y).predict_proba(INNER))


def test_columns_that_cannot_be_matched_are_refused(tmp_path):
    inner, whole = opened(tmp_path / "a.svm", INNER, n_features=6), opened(tmp_path / "b.svm", X)
    with pytest.raises(ValueError, match="from 1 on, but b.svm has the index 0"):
        oocml.Incremental(MultinomialNB()).fit(inner).predict(whole)
    with pytest.raises(ValueError, match="count their indices alike"):
        oocml.concat([whole, inner])
