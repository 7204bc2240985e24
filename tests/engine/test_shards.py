"""Passes dealt out by shards, on workers that run in this process but share nothing with it."""

import itertools
import tracemalloc
from collections import Counter
from contextlib import contextmanager
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib.parallel import SequentialBackend
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFECV, SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    LogisticRegression,
    Ridge,
    RidgeClassifier,
    RidgeClassifierCV,
    RidgeCV,
)
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)

import oocml
from oocml.engine.workers import backends, worker
from oocml.evaluation.running import run
from oocml.loading.loader import budget_of
from oocml.loading.plan import Plan
from oocml.sources.arrays.sliced import Sliced
from oocml.splitting import population
from tests.doubles import blobs, scaled_sgd, write_hdf5
from tests.scoring.test_scoring import problem, scorers_that_apply

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be mixed well")


class InProcess(backends.Workers):
    def __init__(self, count):
        super().__init__(SequentialBackend(), count, None)
        self.sent, self.tasks, self.n_running, self.most_running = [], [], 0, 0

    def send(self, data):
        self.sent.append(data)
        return data

    def submit(self, place, function, arguments):
        self.tasks.append(arguments[0])
        self.n_running += 1
        self.most_running = max(self.most_running, self.n_running)
        return partial(self.finish, function, arguments)

    def finish(self, function, arguments):
        self.n_running -= 1
        return function(*arguments)


@pytest.fixture
def on_workers(monkeypatch):
    def start(count):
        workers = InProcess(count)
        monkeypatch.setattr(run, "configured_workers", lambda *_: workers)
        return workers

    yield start
    worker._kept.clear()


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    X, y = blobs(6000, 4)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(
        gaps=np.where(random.random(6000) < 0.1, np.nan, X[:, 0] ** 2),
        kind=random.choice(list("uvwxyz"), 6000),
        words=[
            f"w{a} w{b} v{c}"
            for a, b, c in zip(*random.integers(50, size=(2, 6000)), y, strict=True)
        ],
        y=y,
    )
    frame.to_parquet(path := tmp_path_factory.mktemp("shards") / "t.parquet", row_group_size=700)
    return oocml.open(path, y="y")


def after_columns(*steps, encoder=None, numbers=None):
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median"), numbers or StandardScaler()),
            ["a", "gaps"],
        ),
        (encoder or OneHotEncoder(sparse_output=False), ["kind"]),
    )
    return make_pipeline(columns, *steps)


MODELS = {
    "solver": after_columns(LogisticRegression()),
    "cross-products": after_columns(PCA(3), RidgeClassifier(), numbers=RobustScaler()),
    "encoder": after_columns(SelectKBest(k=2), RidgeClassifier(), encoder=TargetEncoder(cv=2)),
    "sample": after_columns(GaussianNB(), numbers=QuantileTransformer(n_quantiles=9, subsample=99)),
    "features": after_columns(RFECV(RidgeClassifier(), cv=2), numbers=PowerTransformer()),
    "text": make_pipeline(make_column_transformer((TfidfVectorizer(), "words")), RidgeClassifier()),
    "calibrated": after_columns(CalibratedClassifierCV(RidgeClassifier(), cv=2)),
    "stacked": after_columns(StackingClassifier([("nb", GaussianNB())], cv=2)),
    "boosted": after_columns(HistGradientBoostingClassifier(max_iter=3)),
    "forest": after_columns(RandomForestClassifier(3, max_samples=200)),
    "neighbours": after_columns(KMeans(3, max_iter=2), KNeighborsClassifier()),
    "subsampled": after_columns(oocml.Subsampled(KNeighborsClassifier(), n_rows=200)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_results_equal_the_local_ones_to_the_last_bit(table, on_workers, name):
    loader = oocml.DataLoader(table, memory="400kB")

    def results():
        options = {"cv": oocml.KFold(3, shuffle=True), "scoring": ["roc_auc", "f1"], "epochs": 1}
        found = oocml.cross_validate_ooc(MODELS[name], loader, return_estimator=True, **options)
        model, X = found["estimator"][0], table["X"].head(50)
        response = getattr(model, "decision_function", None) or model.predict_proba
        return found["test_roc_auc"], found["test_f1"], response(X), found.passes

    wanted = results()
    workers = on_workers(2 + len(name) % 2 * 9)
    assert_equal(results(), wanted)
    assert {task.shard for task in workers.tasks} >= {0, 1, 2}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel", "regression", "clusters"])
def test_every_scorer_gives_the_local_score(on_workers, kind):
    model, X, y = problem(kind)
    loader = oocml.DataLoader((X, y), 16, memory="20kB")
    scoring, _ = scorers_that_apply(oocml.Incremental(model, epochs=1).fit(loader).estimator_, X, y)

    def scores():
        options = {"cv": oocml.KFold(2, shuffle=True), "scoring": scoring, "epochs": 1}
        found = oocml.cross_validate_ooc(model, loader, **options)
        return {name: found[f"test_{name}"] for name in scoring}

    wanted = scores()
    workers = on_workers(2)
    assert_equal(scores(), wanted)
    assert np.isfinite(list(wanted.values())).sum() > 8
    assert {task.shard for task in workers.tasks} >= {0, 1}


def search_results(accelerate, shuffle):
    view = oocml.ObsView(blobs(3000, dtype=np.float32))[np.random.default_rng(0).permutation(3000)]
    loader = oocml.DataLoader(view, memory="200kB", shuffle=shuffle)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    grid = {"logisticregression__C": [0.001, 1, 10]}
    search = oocml.GridSearchCV(model, grid, cv=3, scoring="neg_log_loss", accelerate=accelerate)
    search.fit(loader)
    return search.cv_results_["mean_test_score"], search.predict_proba(loader)


local_search_results = cache(search_results)


@pytest.mark.numba
@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 3, 40])
@pytest.mark.parametrize("shuffle", [None, False])
def test_any_number_of_workers_gives_one_search(on_workers, accelerate, count, shuffle):
    wanted = local_search_results(accelerate, shuffle)
    on_workers(count)
    assert_equal(search_results(accelerate, shuffle), wanted)


@pytest.mark.parametrize(
    "steps",
    [
        [RidgeCV()],
        [RidgeClassifierCV()],
        [LinearDiscriminantAnalysis()],
        [LinearDiscriminantAnalysis(), GaussianNB()],
    ],
    ids=str,
)
def test_a_model_too_wide_for_its_matrices_comes_back_fitted(on_workers, steps):
    X, y = np.random.default_rng(0).normal(size=(30, 3000)), np.arange(30) % 3
    model = make_pipeline(StandardScaler(), *steps)
    on_workers(2)
    found = oocml.cross_val_score_ooc(model, X, y, cv=3)
    assert_allclose(found, cross_val_score(model, X, y, cv=3), atol=1e-10)


@pytest.mark.slow
def test_modes_that_spill_on_a_worker_are_merged(on_workers):
    X = np.random.default_rng(0).integers(10**9, size=(60_000, 3)).astype(float)
    X[::9000], X[1] = 7, np.nan
    on_workers(2)
    imputer = oocml.Incremental(SimpleImputer(strategy="most_frequent"))
    assert imputer.fit(oocml.DataLoader(X, memory="1MB")).estimator_.statistics_.tolist() == [7] * 3


@pytest.mark.slow
def test_the_data_and_the_steps_are_sent_once_and_few_summaries_wait(on_workers):
    X, y = blobs(40_000)
    wide = FunctionTransformer(np.dot, kw_args={"b": np.random.default_rng(0).random((8, 8))})
    workers, loader = on_workers(2), oocml.DataLoader((X, y), memory="200kB")
    cv = oocml.KFold(3, shuffle=True)
    result = oocml.cross_validate_ooc(make_pipeline(wide, LogisticRegression()), loader, cv=cv)
    n_shards = len({task.shard for task in workers.tasks})
    assert result.passes > 3
    assert sum(X[0].tobytes() in each for each in workers.sent) == 1
    assert sum(len(each) > len(X) for each in workers.sent) == 1  # the folds have a byte a row
    assert len({task.names[1] for task in workers.tasks}) <= 2  # for training, and for scoring
    assert workers.most_running == 2 * workers.tasks_ahead < n_shards


def test_a_candidate_that_fails_in_one_shard_fails_alone(on_workers):
    X, y = blobs(3000)
    X[2000, 0] = np.nan
    model = make_pipeline(SimpleImputer(), RidgeClassifier())
    search = oocml.GridSearchCV(model, {"simpleimputer": [SimpleImputer(), "passthrough"]}, cv=2)
    on_workers(2)
    with pytest.warns(UserWarning, match="non-finite"), pytest.warns(FitFailedWarning):
        search.fit(oocml.DataLoader((X, y), memory="200kB"))
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True]
    assert "row 2000" in search.cv_results_["error"][1]


@pytest.mark.slow
@pytest.mark.parametrize("resumed_on_workers", [True, False])
@pytest.mark.parametrize("model", [RidgeClassifier(), scaled_sgd()[-1]], ids=["shards", "epochs"])
@pytest.mark.usefixtures("save_after_every_buffer")
def test_a_checkpoint_is_saved_within_a_pass(
    on_workers, monkeypatch, tmp_path, model, resumed_on_workers
):
    X, y = blobs(8000)
    data = oocml.open(write_hdf5(tmp_path / "data.h5", X=X, y=y), X="X", y="y")
    loader, fit = oocml.DataLoader(data, 150, memory="200kB"), oocml.Incremental(model, epochs=1)
    wanted = fit.fit(loader).estimator_.coef_
    whole = on_workers(1)
    assert_array_equal(fit.fit(loader, checkpoint=tmp_path / "whole").estimator_.coef_, wanted)

    workers, numbers = on_workers(1), itertools.count()

    def finish(function, arguments):
        if next(numbers) == len(whole.tasks) // 2:
            raise KeyboardInterrupt
        return function(*arguments)

    workers.finish = finish
    with pytest.raises(KeyboardInterrupt):
        fit.fit(loader, checkpoint=tmp_path / "cut")
    rest = on_workers(1)
    if not resumed_on_workers:
        monkeypatch.setattr(run, "configured_workers", lambda *_: None)
    assert_array_equal(fit.fit(loader, checkpoint=tmp_path / "cut").estimator_.coef_, wanted)
    assert len(rest.tasks) <= len(whole.tasks) - len(whole.tasks) // 2 < len(whole.tasks) - 2


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 4000), st.integers(1, 900), st.integers(20_000, 300_000), st.integers(0, 50))
def test_shards_divide_the_rows_and_cut_no_chunk(tmp_path_factory, n, chunk, memory, start):
    path = tmp_path_factory.mktemp("plan") / "data.h5"
    options = {"chunks": (min(n, chunk), 4), "compression": "gzip"}
    view = oocml.open(write_hdf5(path, options, X=np.zeros((n, 4))))[min(start, n - 1) :]
    plan = Plan(view._source, budget_of(oocml.DataLoader(view, memory=memory)))
    shards = [
        np.concatenate([load.rows for load in plan.in_storage_order(number)])
        for number in range(plan.n_shards(in_view_order=False))
    ]
    assert_array_equal(np.concatenate(shards), np.arange(len(view)))
    chunks = Counter(each for rows in shards for each in set((rows + min(start, n - 1)) // chunk))
    assert max(chunks.values()) == 1


SPLITTERS = {
    "KFold": (oocml.KFold(3), {}),
    "HashKFold": (oocml.HashKFold(3), {}),
    "groups": (oocml.HashKFold(3), {"groups": "ids"}),
    "WalkForward": (oocml.WalkForward(3), {"time": "ids"}),
}


def ordered_rows(n):
    """They are computed, so that the data itself takes no memory."""

    def make(rows):
        X = np.sin(rows[:, None] * np.array([1.0, 2.3]))
        return {"X": X, "y": (X[:, 0] + np.cos(rows * 7.0) > 0).astype(int), "ids": rows // 2}

    rows = oocml.ObsView(Numbers((n,), np.dtype(int)))
    return {name: rows.map(lambda r, name=name: make(r)[name]) for name in ("X", "y", "ids")}


class Numbers(Sliced):
    @contextmanager
    def opened(self):
        def fill(start, out):
            out[:] = np.arange(start, start + len(out))

        yield fill


def scores_by(name, model, n, **options):
    fields, (cv, roles) = ordered_rows(n), SPLITTERS[name]
    loader = oocml.DataLoader((fields["X"], fields["y"]), memory="4MB")
    roles = {role: fields[field] for role, field in roles.items()}
    return oocml.cross_val_score_ooc(model, loader, cv=cv, **roles, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", SPLITTERS)
@pytest.mark.parametrize(
    "model", [RidgeClassifier(class_weight="balanced"), scaled_sgd()], ids=["exact", "epochs"]
)
def test_holding_nothing_for_each_row_changes_no_score(monkeypatch, name, model):
    wanted = scores_by(name, model, 70_000, epochs=1)
    monkeypatch.setattr(population, "MOST_HELD_ROWS", 0)
    assert_array_equal(scores_by(name, model, 70_000, epochs=1), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("name", SPLITTERS)
def test_the_caller_holds_nothing_for_each_row(monkeypatch, name):
    def peak(n):
        tracemalloc.start()
        with pytest.raises(KeyboardInterrupt):
            scores_by(name, LogisticRegression(), n)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(population, "MOST_HELD_ROWS", 0)
    monkeypatch.setattr(run, "configured_workers", lambda *_: InProcess(2))
    monkeypatch.setattr(InProcess, "finish", stop)
    peak(1000)  # imports
    assert peak(5_000_000) - peak(1_000_000) < 4_000_000 / 8  # less than a bit for each row


def test_walk_forward_over_several_blocks_of_sorted_times():
    times = np.arange(200_000) // 7
    X, y = blobs(200_000, 2)
    size = len(np.unique(times)) // 4
    edges = [times[-1] - steps * size for steps in (3, 2, 1, 0)]
    folds = [
        (np.flatnonzero(times <= start), np.flatnonzero((times > start) & (times <= stop)))
        for start, stop in itertools.pairwise(edges)
    ]
    assert_equal(list(oocml.WalkForward(3).split(oocml.ObsView({"X": X, "time": times}))), folds)
    scores = oocml.cross_val_score_ooc(Ridge(), X, y, time=times, cv=oocml.WalkForward(3))
    assert_allclose(scores, cross_val_score(Ridge(), X, y, cv=folds))
