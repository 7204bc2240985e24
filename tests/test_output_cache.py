"""A step's output is kept for later passes, which changes no result."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline

import oocml
from oocml.engine import scan
from oocml.engine.outputs import OutputCache

TERMS = np.random.default_rng(0).integers(200, size=(600, 12))
TEXTS = np.array([" ".join(f"w{term}" for term in row) for row in TERMS], object)
y = (TERMS < 100).sum(axis=1) > 6


@pytest.fixture
def tokenised(monkeypatch):
    """How many texts each call of `transform` got."""
    counts, transform = [], CountVectorizer.transform
    monkeypatch.setattr(
        CountVectorizer, "transform", lambda self, X: counts.append(len(X)) or transform(self, X)
    )
    return counts


def coefficients(data, last, **options):
    model = make_pipeline(CountVectorizer(**options), TfidfTransformer(), last)
    loader = oocml.DataLoader(data, 50)
    result = oocml.cross_validate_ooc(model, loader, cv=3, epochs=6, return_estimator=True)
    return np.array([each[-1].coef_ for each in result["estimator"]])


@pytest.mark.parametrize("last", [SGDClassifier(), LogisticRegression()], ids=repr)
def test_texts_are_transformed_once_for_each_fold_and_the_cache_changes_no_bit(
    last, tokenised, monkeypatch
):
    expected = coefficients((TEXTS, y), last)
    assert sum(tokenised) < 3.3 * len(TEXTS)
    for max_bytes in (0, 300_000):  # the latter holds some folds only
        tokenised.clear()
        monkeypatch.setattr(scan, "OutputCache", lambda data, _, n=max_bytes: OutputCache(data, n))
        np.testing.assert_array_equal(coefficients((TEXTS, y), last), expected)
        assert sum(tokenised) > 4 * len(TEXTS)


def test_the_users_own_code_runs_in_every_epoch(tokenised):
    mapped = oocml.ObsView({"X": TEXTS, "y": y}).map(lambda texts: texts, on="X")
    for data, options in ((mapped, {}), ((TEXTS, y), {"preprocessor": str.lower})):
        tokenised.clear()
        coefficients(data, SGDClassifier(), **options)
        assert sum(tokenised) > 6 * 2 * len(TEXTS)
