"""The two protocols of the engine, as the author of a new learner or statistic meets them."""

import pickle
import threading
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Step
from oocml.engine.statistic import Statistic
from oocml.evaluation.running.run import Run
from oocml.learners.base import Fit
from oocml.learners.plan import Way
from oocml.learners.registry import BY_CLASS
from oocml.learners.steps.transform import Steps
from oocml.scoring.scoring import Tallies
from oocml.splitting.rowsets import from_indices
from oocml.statistics.columns import Accepts
from oocml.statistics.moments import Covariance, Extremes, Moments
from oocml.statistics.samples import Sample
from tests.doubles import Recording, Witness, blobs, numbered, scaled_sgd


def merged(make, X, weights, cuts):
    """From shards that are merged in pairs first, as several workers would."""
    total, rows = make(), np.arange(X.shape[0])
    for some in np.array_split(
        np.array([0, *sorted(cuts), len(rows)]).repeat(2)[1:-1].reshape(-1, 2), 2
    ):
        half = make()
        for start, stop in some:
            shard = make()
            shard.add(FoldBatch(rows[start:stop], X[start:stop], None, {"w": weights[start:stop]}))
            half.merge(shard)
        before = pickle.dumps(half)
        total.merge(half)
        assert pickle.dumps(half) == before
    total.compact()
    return total


cuts = st.sets(st.integers(1, 199), min_size=1, max_size=8)


@pytest.mark.slow
@given(st.integers(0, 100), cuts, st.booleans())
def test_merged_statistics_equal_numpys(seed, cuts, is_sparse):
    rng = np.random.default_rng(seed)
    X, weights = (
        rng.normal(size=(200, 3)) * (rng.random((200, 3)) < 0.6),
        rng.integers(3, size=200) / 4,
    )
    X += [0, 0, 0 if is_sparse else 1e9]
    table = sparse.csr_array(X) if is_sparse else X
    wanted = np.cov(X.T, aweights=weights, ddof=0)
    moments, covariance, extremes = (
        merged(partial(kind, Accepts(), "w"), table, weights, cuts)
        for kind in (Moments, Covariance, Extremes)
    )
    assert_allclose(moments.mean, np.average(X, axis=0, weights=weights), 1e-14, 1e-14)
    assert_allclose(moments.variance, wanted.diagonal(), atol=1e-6)
    assert_allclose(covariance.squares / covariance.count, wanted, atol=1e-6)
    assert_array_equal([extremes.least, extremes.most], [X.min(axis=0), X.max(axis=0)])


@given(cuts)
def test_a_sample_does_not_depend_on_the_shards(cuts):
    make, X = partial(Sample, 0, 2000, frozenset()), numbered(200)[0]
    samples = [merged(make, X, np.ones(200), each).batch.rows for each in (cuts, {100})]
    assert_array_equal(*samples)
    assert 20 < len(samples[0]) < 60


def threads_that_call(owner, name, monkeypatch):
    """Each of the first two calls waits for the other, so they must be on two threads."""
    original, both, threads = getattr(owner, name), threading.Barrier(2), set()

    def call(*arguments):
        if len(threads) < 2:
            threads.add(threading.get_ident())
            both.wait(60)
        return original(*arguments)

    monkeypatch.setattr(owner, name, call)
    return threads


def test_a_lone_scaler_and_a_lone_models_scoring_use_all_threads(monkeypatch):
    loader = oocml.DataLoader(blobs(120_000, 2))
    scaling, scoring = (threads_that_call(each, "add", monkeypatch) for each in (Moments, Tallies))
    model = make_pipeline(StandardScaler(), GaussianNB())
    score = oocml.Incremental(model, n_jobs=2, accelerate=False).fit(loader).score(loader)
    assert (len(scaling), len(scoring)) == (2, 2)
    assert oocml.Incremental(model, n_jobs=1, accelerate=False).fit(loader).score(loader) == score


@pytest.mark.numba
def test_candidates_that_ask_for_one_statistic_share_it(monkeypatch):
    sizes, add = [], Statistic.consume
    counting = lambda self, batch: sizes.append(len(batch.rows)) or add(self, batch)  # noqa: E731
    monkeypatch.setattr(Covariance, "consume", counting)
    model = Pipeline([("pca", PCA()), ("bayes", GaussianNB())])
    options = {"cv": 4, "refit": False, "accelerate": True}
    oocml.GridSearchCV(model, {"pca__n_components": [1, 2, 3]}, **options).fit(*blobs(1000))
    assert sum(sizes) == 1000


class EvenRows(TransformerMixin, BaseEstimator):
    """Trains on the even rows alone, with y negated."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X


class KeepEven(Step):
    name = "even rows"

    def apply(self, batch):
        kept = batch.take(np.flatnonzero(batch.rows % 2 == 0))
        return FoldBatch(kept.rows, kept.X, -kept.y, kept.fields)


class EvenRowsFit(Fit):
    way = Way.STATELESS

    @property
    def steps(self):
        return Steps((*self.before.training, KeepEven()), self.before.prediction)


def test_a_step_may_change_the_training_rows_alone(monkeypatch):
    monkeypatch.setitem(BY_CLASS, EvenRows, EvenRowsFit)
    X, y = numbered(100)
    loader = oocml.DataLoader({"X": X, "y": y, "sample_weight": y + 1}, 7, shuffle=False)
    model, cv = make_pipeline(EvenRows(), Witness()), oocml.Holdout(test_size=20, shuffle=False)
    result = oocml.cross_validate_ooc(model, loader, cv=cv, epochs=2, return_estimator=True)
    witness = result["estimator"][0][-1]
    assert_array_equal(witness.seen_, np.tile(np.arange(0, 80, 2), 2))
    assert_array_equal(np.concatenate(witness.weights_), witness.seen_ + 1)
    assert result["test_score"] == 1


@pytest.mark.parametrize("order", [np.sort, np.asarray])
@pytest.mark.parametrize(
    "cv", [3, model_selection.TimeSeriesSplit(3), model_selection.ShuffleSplit(2, random_state=0)]
)
def test_any_learner_can_split_its_fold(cv, order):
    (X, y), rows = blobs(300), order(np.random.default_rng(0).permutation(300)[:200])
    run, training = Run(X, y, None, None, {}), [(0, from_indices(300, rows))]
    (context,) = run.plan([run.review(SGDClassifier())], training=training).contexts
    wanted = model_selection.check_cv(cv, y, classifier=True).split(X[rows], y[rows])
    for (fold, held), (train, test) in zip(
        context.fold.split(cv, stratify=True), wanted, strict=True
    ):
        assert_array_equal(fold.rows.indices(), rows[train])
        assert_array_equal(held.indices(), rows[test])
        assert sorted(np.concatenate([part.indices() for part in fold.parts])) == sorted(
            rows[train]
        )


def test_asking_what_a_learner_wants_does_no_work():
    X, y = blobs(100)
    run = Run(X := Recording(X), y, None, None, {"callbacks": [oocml.callbacks.EarlyStopping()]})
    (context,) = run.plan([run.review(scaled_sgd())]).contexts
    fit = context.start(scaled_sgd())
    assert (fit.wants(), fit.fits) == ([], {})
    fit.advance()
    assert len(fit.wants()) == 1
    assert (fit.wants(), list(fit.fits), X.reads) == (fit.wants(), ["standardscaler"], [])
