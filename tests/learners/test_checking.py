"""`check_streaming_fit` passes oocml's own fits, and finds the usual mistakes in a user's."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model, preprocessing
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import oocml
from oocml.learners.registry import BY_CLASS

X, y = make_classification(120, 4, n_informative=3, n_redundant=0, n_classes=3, random_state=0)
FRAME, LABELS = pd.DataFrame(X).add_prefix("x"), pd.Series(np.array(["a", "bb", "c"])[y])


@pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (linear_model.Ridge(), (X.astype(np.float32), X[:, 0] + y)),
        (linear_model.Lasso(0.01), (sparse.csr_array(X), y + 0.5)),
        (LinearDiscriminantAnalysis(), (FRAME, LABELS)),
        (linear_model.LogisticRegression(), (FRAME, LABELS)),
        (linear_model.PoissonRegressor(), (X, y)),
        (make_pipeline(preprocessing.MinMaxScaler(), linear_model.RidgeClassifier()), (X, y)),
        (preprocessing.StandardScaler(), (FRAME,)),
        (preprocessing.RobustScaler(), (X,)),
        (preprocessing.OneHotEncoder(), (LABELS.to_frame(),)),
        (SimpleImputer(), (np.where(X > 1, np.nan, X),)),
        (PCA(2), (X,)),
        (SelectKBest(k=2), (X, y)),
        (TfidfVectorizer(), ([f"w{a:.0f} w{b:.0f}" for a, b in X[:, :2]],)),
    ],
    ids=lambda each: "" if isinstance(each, tuple) else type(each).__name__,
)
@pytest.mark.slow
def test_oocmls_own_fits_pass(estimator, data):
    assert oocml.check_streaming_fit(estimator, *data) is None


class Centre(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None, sample_weight=None):
        self.mean_ = np.average(X, axis=0, weights=sample_weight)
        return self

    def transform(self, X):
        return X - self.mean_


class Sums:
    def __init__(self, centre):
        self.centre, self.total, self.count = centre, 0, 0

    def update(self, X, y):
        self.total, self.count = self.total + X.sum(axis=0), self.count + len(X)

    def finish(self):
        self.centre.mean_ = self.total / self.count


class MergedSums(Sums):
    def merge(self, other):
        self.total, self.count = self.total + other.total, self.count + other.count


class WrongFormula(Sums):
    def finish(self):
        self.centre.mean_ = self.total / (self.count - 1)


class SetsNothing(Sums):
    def finish(self): ...


class MeanOfMeans(Sums):
    def update(self, X, y):
        self.total, self.count = self.total + X.mean(axis=0), self.count + 1


class ForgetsCount(Sums):
    def merge(self, other):
        self.total = self.total + other.total


class ExpectsOrder(MergedSums):
    def update(self, X, y):
        super().update(X, y)
        self.label = y[0]

    def merge(self, other):
        if other.label >= self.label:
            super().merge(other)


class ChangesOther(Sums):
    def merge(self, other):
        other.total += self.total
        self.total, self.count = other.total, self.count + other.count


class HoldsGenerator(Sums):
    def update(self, X, y):
        super().update(X, y)
        self.rows = (row for row in X)


class LosesState(Sums):
    def __getstate__(self):
        return {**vars(self), "total": 0}


class IgnoresWeights(MergedSums):
    def update(self, X, y, sample_weight=None):
        super().update(X, y)


@pytest.fixture(autouse=True)
def _own_registry():
    with mock.patch.dict(BY_CLASS):
        yield


@pytest.mark.parametrize("fit_class", [Sums, MergedSums])
def test_a_right_fit_passes_also_where_its_attributes_are_rounding_alone(fit_class):
    oocml.register_streaming_fit(Centre)(fit_class)
    assert oocml.check_streaming_fit(Centre(), X, y) is None
    assert oocml.check_streaming_fit(Centre(), X - X.mean(axis=0)) is None


@pytest.mark.parametrize(
    ("fit_class", "message"),
    [
        (WrongFormula, r"in one batch: mean_ differs by up to 0\.00\d+, and .* is allowed"),
        (SetsNothing, "in one batch: it raises AttributeError.*mean_"),
        (MeanOfMeans, "in batches of 16 rows: mean_ differs by up to"),
        (ForgetsCount, "in batches of 16 rows: mean_ differs by up to"),
        (ExpectsOrder, "merged in another order: mean_ differs by up to"),
        (ChangesOther, "changing `other`: mean_ differs by up to"),
        (HoldsGenerator, "pickled between batches and resumed: .*cannot pickle 'generator'"),
        (LosesState, "pickled between batches and resumed: mean_ differs by up to"),
        (IgnoresWeights, "with sample_weight: mean_ differs by up to"),
    ],
)
def test_a_mistake_is_named(fit_class, message):
    oocml.register_streaming_fit(Centre)(fit_class)
    with pytest.raises(AssertionError, match=message):
        oocml.check_streaming_fit(Centre(), X, y)


def test_a_tolerance_admits_a_fit_that_is_near():
    oocml.register_streaming_fit(Centre)(WrongFormula)
    assert oocml.check_streaming_fit(Centre(), X, tolerance=0.02) is None


def test_a_classifier_must_set_its_classes():
    class First(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.classes_ = np.unique(y)
            return self

        def predict(self, X):
            return np.zeros(len(X), int)

    oocml.register_streaming_fit(First)(Sums)
    with pytest.raises(AssertionError, match="no attribute 'classes_'"):
        oocml.check_streaming_fit(First(), X, y)


@pytest.mark.parametrize("estimator", [SVC(), make_pipeline(Centre(), linear_model.Ridge())])
def test_an_estimator_that_is_not_streamed_does_not_pass(estimator):
    with pytest.raises(AssertionError, match="(SVC|Centre) has no streamed fit"):
        oocml.check_streaming_fit(estimator, X, y)


def test_too_few_rows_are_refused():
    with pytest.raises(ValueError, match="at least 20 rows; got 5"):
        oocml.check_streaming_fit(linear_model.Ridge(), X[:5], y[:5])


def test_a_wrong_column_is_found_beside_one_of_timestamps():
    class Centre(TransformerMixin, BaseEstimator):
        def fit(self, X, y=None):
            self.mean_ = X.mean(axis=0)
            return self

        def transform(self, X):
            return X - self.mean_

    @oocml.register_streaming_fit(Centre)
    class FirstColumnAlone:
        def __init__(self, centre):
            self.centre, self.seen = centre, []

        def update(self, X, y):
            self.seen += X[:, 0].tolist()

        def finish(self):
            self.centre.mean_ = np.array([np.mean(self.seen), 0])

    rows = np.random.default_rng(0).normal([1.7e9, 5], [1e8, 1], size=(50, 2))
    with pytest.raises(AssertionError, match="transform differs by up to 5"):
        oocml.check_streaming_fit(Centre(), rows)
