"""What the releases stored still opens, and gives what it gave then. Public API only."""

import json
import pickle
import sys
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import oocml
from oocml.callbacks import History
from tests.released import RELEASES, cases, move_cache_entry, needs, of_each_release, unpacked

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
LIBRARIES_OF_VIEWS = {
    "frame": ["pandas"],
    "categories": ["pandas"],
    "timed windows": ["pandas"],
    "sparse": ["scipy"],
    "zarr": ["zarr"],
}
each_release = pytest.mark.parametrize("release", RELEASES)


def each_stored(kind):
    return pytest.mark.parametrize(("release", "name"), of_each_release(kind))


@pytest.fixture(scope="module")
def folders():
    with ExitStack() as stack:
        yield {release: stack.enter_context(unpacked(release)) for release in RELEASES}


@pytest.fixture
def folder(folders, release):
    return folders[release]


@pytest.fixture
def answers(folder):
    return json.loads((folder / "answers.json").read_text())


class RecordedDraws:
    """A distribution's draws as they were on the release's processor, whose last bit may differ."""

    def __init__(self, distribution, recorded):
        self.distribution, self.recorded = distribution, np.array(recorded, float)

    def rvs(self, random_state):
        drawn = self.distribution.rvs(random_state=random_state)
        return next(iter(self.recorded[np.isclose(self.recorded, drawn, 1e-14, 0)]), drawn)


def repeat_draws(folder, monkeypatch):
    ((name, distribution),) = cases.ANY_ALPHA.items()
    recorded = unpickle(folder, "search hyperband").cv_results_[f"param_{name}"]
    monkeypatch.setitem(cases.ANY_ALPHA, name, RecordedDraws(distribution, recorded))


def needs_the_same_libraries(release, name):
    """A checkpoint is refused under another version of the estimator's library."""
    needs(release, "numpy", "scipy", "pandas", *{name} & {"torch"})
    needs(release, "sklearn", *{name} & {"xgboost", "lightgbm"}, exactly=True)


def unpickle(folder, name):
    return pickle.loads((folder / f"pickles/{name}.pickle").read_bytes())


def assert_close(found, wanted, name):
    tolerance = 1e-4 if name.startswith(("torch", "xgboost")) else 1e-9  # those use float32
    if name == "sampled":  # finished folds keep a sample's scores, where now all rows fit in memory
        tolerance = 1e-3
    if name in ("bayes", "merged") and "refit" not in wanted:  # smoothed by their last batch
        tolerance = 1e-3
    assert found.keys() == wanted.keys()
    for key in wanted:
        assert_allclose(found[key], wanted[key], rtol=tolerance, atol=tolerance, err_msg=key)


@cache
def fresh_search(name, folder):
    return cases.search(name).fit(cases.search_data(name, folder))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning", "ignore:.*sample")
@each_stored("finished")
def test_a_checkpoint_resumes_and_keeps_its_finished_folds(
    release, name, folder, folders, answers, monkeypatch
):
    # The script that wrote it had imported this class, so the checkpoint looks for it there.
    monkeypatch.setattr(sys.modules["__main__"], "History", History, raising=False)
    name, stop = name.split("/")
    needs_the_same_libraries(release, name)
    repeat_draws(folder, monkeypatch)
    search = cases.search(name, folder / f"checkpoints/{name}/{stop}")
    results = search.fit(data := cases.search_data(name, folder)).cv_results_
    fresh = fresh_search(name, folders[RELEASES[-1]])
    assert_close(cases.scores_of(results), cases.scores_of(fresh.cv_results_), name)
    for key in ("params", "iter", "n_resources", "error"):
        assert_equal(results.get(key), fresh.cv_results_.get(key))
    assert search.best_index_ == fresh.best_index_
    X = data.data["X"][:20].load()
    method = "predict_proba" if hasattr(search, "predict_proba") else "decision_function"
    assert_close(*({"refit": getattr(each, method)(X)} for each in (search, fresh)), name)

    # A fold that was fitted again would have taken another time.
    finished = answers["finished"][f"{name}/{stop}"]
    assert bool(finished) == stop.startswith(("late", "refit", "finished"))
    for row, times in finished.items():
        mean, std = (results[key][int(row)] for key in ("mean_fit_time", "std_fit_time"))
        if len(times) == search.n_splits_:
            assert mean == pytest.approx(np.mean(times), abs=1e-12)
        else:  # one fold of two
            assert abs(times[0] - mean) == pytest.approx(std, abs=1e-12)
    if stop == "finished":
        assert search.passes_ == 0


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["unfinished", "finished"])
@each_stored("runs")
def test_the_checkpoint_of_another_run_resumes(release, name, stop, folder, answers):
    needs_the_same_libraries(release, name)
    found = cases.run(name, folder, folder / f"checkpoints/{name}/{stop}")
    assert_allclose(found, answers["runs"][name], atol=1e-8)


@pytest.mark.slow
@each_stored("views")
def test_a_pickled_view_gives_its_rows(release, name, folder, answers):
    needs(release, *LIBRARIES_OF_VIEWS.get(name, []), exactly=name == "zarr")
    view = unpickle(folder, name)
    assert_equal(cases.rows_of(view), answers["views"][name])
    assert view[::-1].spec == view.spec
    assert_equal(cases.rows_of(pickle.loads(pickle.dumps(view))), answers["views"][name])


@each_stored("splitters")
def test_a_pickled_splitter_gives_its_folds(name, folder, answers):
    splitter = unpickle(folder, name)
    assert type(splitter) is getattr(oocml, name)
    assert cases.folds(splitter) == answers["splitters"][name]


@pytest.mark.slow
@each_stored("models")
def test_a_pickled_model_predicts_and_can_be_fitted_again(release, name, folder, answers):
    needs(release, "scipy", "torch" if name.startswith("torch") else "sklearn")
    if name in ("subsampled", "search logistic", "search forest", "search stacked"):
        needs(release, "sklearn", exactly=True)  # later versions cannot use these pickles of theirs
    model = unpickle(folder, name)
    assert_close(cases.responses(model, folder), answers["models"][name], name)
    data = cases.search_data("sgd", folder)
    if name == "from csv":
        data = oocml.open(folder / "data/rows.csv", X=["a", "b", "city"], y="label")
    if name.startswith("torch"):
        model.partial_fit(*data.data.load())
        assert cases.responses(model) != cases.responses(unpickle(folder, name))
        return
    if name == "incremental":
        assert model.callbacks_[0].summary()["batch"].max() == 12
    elif name.startswith("search"):
        assert len(model.summary()) > 1
    score = model.score(data)
    assert model.fit(data).score(data) == pytest.approx(score, abs=1e-9)


@each_release
def test_a_pickled_result_gives_its_summary_and_folds(release, folder, answers):
    needs(release, "sklearn")
    result = unpickle(folder, "result")
    assert_allclose(result.summary(), answers["result"])
    X, y, _ = cases.numbers(600, 4)
    tests = [np.asarray(rows) for rows in result["indices"]["test"]]
    scores = [m.score(X[t], y[t]) for m, t in zip(result["estimator"], tests, strict=True)]
    assert_allclose(scores, result["test_score"])
    assert (result.epochs, len(result.callbacks)) == (1, 2)


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_pickled_comparison_gives_its_summary(release, folder, answers):
    needs(release, "pandas")
    assert unpickle(folder, "comparison").summary()["mean"].to_dict() == answers["comparison"]


@each_release
def test_a_loaders_state_gives_the_rest_of_its_epoch(folder, answers):
    loader = cases.shuffled_loader(folder)
    loader.load_state_dict(answers["position"]["state"])
    assert [batch.tolist() for batch in loader] == answers["position"]["rest"]


@each_release
@pytest.mark.parametrize("name", cases.CACHED)
def test_a_cache_gives_the_right_rows(release, name, folder, answers):
    entries, batches = answers["cached"][name]
    for entry in entries:
        move_cache_entry(folder / "cache" / entry, folder / "data" / name, release)
    for _ in range(2):  # the first may rebuild it
        assert_equal(cases.plain(list(cases.cached_loader(name, folder))), batches)


@each_release
@pytest.mark.parametrize("name", cases.SAVED)
def test_a_saved_file_opens(name, folder):
    X, y, _ = cases.numbers(600, 4)
    rows = oocml.open(folder / "data" / name, **cases.SAVED[name]).load()
    assert_equal(rows, (X[:12], y[:12]) if cases.SAVED[name] else X[:12])
