"""Searches that are killed, interrupted or changed, and run again."""

import errno
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import oocml
from oocml import tags
from oocml.engine.resuming import checkpoints, snapshots
from oocml.evaluation.running.trial import Trial
from tests.doubles import blobs, write_hdf5

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be mixed well")


def make_search(folder, **options):
    model = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), SGDClassifier())
    grid = {"sgdclassifier__alpha": [1e-3, 1e-2, 1e-1]}
    usual = {"cv": 2, "epochs": 2, "scoring": ["f1", "roc_auc"], "refit": "f1"}
    return oocml.HalvingGridSearchCV(model, grid, checkpoint=folder, **{**usual, **options})


def make_loader(path, **options):
    usual = {"batch_size": 100, "memory": "200kB"}
    return oocml.DataLoader(oocml.open(path, X="X", y="y"), **{**usual, **options})


def outcome(search):
    results = {k: v for k, v in search.cv_results_.items() if "time" not in k and "param" not in k}
    return results, search.best_estimator_[-1].coef_


@pytest.fixture
def path(tmp_path):
    X, y = blobs(1200, sort=True)
    return write_hdf5(tmp_path / "data.h5", X=X, y=y)


def die_and_resume(path):
    """In a process of its own, which forks so that twenty runs need not each import everything."""
    checkpoints.INTERVAL_SECONDS = 0
    dump, saves = snapshots.dump, []

    def counting(value, file, *args, **options):
        dump(value, file, *args, **options)
        if not options.get("tagged"):  # the learners come last
            return
        saves.append(file.tell())
        if len(saves) == fatal:
            if in_mid_write:
                file.truncate(file.tell() // 2)
            else:
                file.flush()
                Path(file.name).replace(Path(file.name).parents[1] / "state")
            os.kill(os.getpid(), signal.SIGKILL)

    def in_child(folder):
        if not (pid := os.fork()):
            saves.clear()
            search = make_search(folder).fit(make_loader(path))
            Path(folder, "result").write_bytes(pickle.dumps((outcome(search), len(saves))))
            os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    snapshots.dump, fatal, in_mid_write = counting, None, False
    assert in_child("whole") == 0
    wanted, total = pickle.loads(Path("whole/result").read_bytes())
    points = np.sort(np.random.default_rng(0).permutation(total)[:20] + 1)
    assert len(points) == 20
    for step in np.diff(points, prepend=0):  # each run resumes the one that was killed before it
        fatal = step + in_mid_write  # a save that was cut is made again
        in_mid_write = not in_mid_write
        assert in_child("killed") == -signal.SIGKILL
    # Each run has repeated a little, so some saves are left. Had one started again, many would be.
    fatal = 9
    assert any(in_child("killed") == 0 for _ in range(3))
    assert_equal(pickle.loads(Path("killed/result").read_bytes())[0], wanted)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a fork that is safe")
def test_killed_at_twenty_points_it_resumes_to_the_same_result(path, tmp_path):
    program = f"from {__name__} import *; die_and_resume({str(path)!r})"
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", program], cwd=tmp_path, env=env, check=True
    )


SCRIPT = """
import os, sys, oocml
from sklearn.linear_model import SGDClassifier
from tests.doubles import blobs

class Mine(SGDClassifier):
    def partial_fit(self, X, y, classes=None):
        if sys.argv[1] == "stop" and getattr(self, "t_", 0) > 300:
            raise KeyboardInterrupt
        return super().partial_fit(X, y, classes)

view = oocml.ObsView(blobs(600)).map(lambda X: X / 2 if "a" in {"a", "b"} else X, on="X")
search = oocml.GridSearchCV(Mine(), {"alpha": [0.1, 1]}, cv=2, epochs=3, checkpoint="saved",
    scoring=lambda model, X, y: (model.predict(X) == y).mean(), random_state=None)
search.fit(oocml.DataLoader(view))
assert type(search.best_estimator_) is Mine
print(search.passes_)
"""


@pytest.mark.slow
def test_a_script_with_its_own_classes_and_no_seed_resumes_after_ctrl_c(tmp_path):
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", SCRIPT, word], cwd=tmp_path, env=env, capture_output=True
        )
        for word in ("stop", "go")
    )
    assert b"KeyboardInterrupt" in first.stderr
    assert second.stdout.split() == [b"9"], second.stderr.decode()  # of 10


def test_a_finished_search_is_not_run_again(path, tmp_path):
    first = make_search(tmp_path / "saved").fit(make_loader(path))
    second = make_search(tmp_path / "saved", n_jobs=1).fit(make_loader(path, num_workers=2))
    assert_equal(outcome(second), outcome(first))
    assert_equal(outcome(make_search(None).fit(make_loader(path))), outcome(first))
    assert second.passes_ == 0


@pytest.mark.numba
@pytest.mark.slow
def test_changes_are_refused_by_name_and_nothing_is_overwritten(path, tmp_path):
    search = make_search(tmp_path / "saved").fit(loader := make_loader(path))
    before = (tmp_path / "saved/state").read_bytes()
    for params, data, name in [
        ({"epochs": 3}, loader, r"epochs \(was 2, is now 3\)"),
        ({"cv": oocml.KFold(2, shuffle=True)}, loader, "the folds"),
        ({"param_grid": {"sgdclassifier__alpha": [1, 2, 3]}}, loader, "the candidates"),
        ({"estimator__standardscaler__with_std": False}, loader, "the estimator"),
        ({"accelerate": True}, loader, "the compiled path"),
        ({"scoring": ["f1"]}, loader, "scoring"),
        ({}, make_loader(path, batch_size=50), "batch_size"),
        ({}, loader[np.r_[:600, 601, 600, 602:1200]], "the view of the data"),
    ]:
        with pytest.raises(ValueError, match=f"differ.*{name}"):
            clone(search).set_params(**params).fit(data)
    X, y = blobs(1200, sort=True)
    X[700] += 1
    with pytest.raises(ValueError, match="the data files"):
        search.fit(make_loader(write_hdf5(path, X=X, y=y)))
    assert (tmp_path / "saved/state").read_bytes() == before
    search = make_search(tmp_path / "in memory").fit(X, y)
    X[900, 3] = 0
    with pytest.raises(ValueError, match=r": the data\."):
        search.fit(X, y)


def test_what_a_function_closes_over_and_a_classs_code_are_part_of_the_run(tmp_path, monkeypatch):
    class Mine(FunctionTransformer):
        def transform(self, X):
            return super().transform(X)

    def fit(columns):
        model = make_pipeline(Mine(lambda X: X[:, columns]), SGDClassifier())
        return oocml.GridSearchCV(model, {}, cv=2, epochs=1, checkpoint=tmp_path).fit(*blobs(100))

    assert fit([0, 1]).passes_ > fit([0, 1]).passes_ == 0
    with pytest.raises(ValueError, match="the estimator"):
        fit([4, 7])
    monkeypatch.setattr(Mine, "transform", lambda self, X: -X)
    with pytest.raises(ValueError, match="the estimator"):
        fit([0, 1])


def test_two_runs_cannot_share_a_folder(path, tmp_path):
    with checkpoints.Checkpoint(tmp_path), pytest.raises(RuntimeError, match="in use"):
        make_search(tmp_path).fit(make_loader(path))


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_checkpoint_good(path, tmp_path, monkeypatch):
    dump, saves = snapshots.dump, []

    def filling(value, file, *args, **options):
        saves.append(dump(value, file, *args, **options))
        if len(saves) == 10:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(snapshots, "dump", filling)
    search = make_search(tmp_path / "saved")
    with pytest.raises(OSError, match="No space left.*is intact"):
        search.fit(make_loader(path))
    whole = make_search(None).fit(make_loader(path))
    assert_equal(outcome(search.fit(make_loader(path))), outcome(whole))
    assert search.passes_ < whole.passes_


@pytest.mark.slow
def test_foreign_newer_and_cut_files_are_refused(path, tmp_path):
    search = make_search(tmp_path).fit(make_loader(path))
    header, body = (tmp_path / "state").read_bytes().split(b"\n", 1)
    newer = json.dumps({**json.loads(header), "oocml checkpoint": 99}).encode()
    for content, message in [
        (b"my notes", "not an oocml checkpoint"),
        (newer + b"\n" + body, "has version 99"),
        (header + b"\n" + body[:100], "truncated"),
    ]:
        (tmp_path / "state").write_bytes(content)
        with pytest.raises((ValueError, OSError), match=message):
            search.fit(make_loader(path))


@pytest.mark.slow
def test_a_new_history_gets_every_record_of_a_resumed_search(path, tmp_path, interrupt_after_save):
    def records(folder):
        history = oocml.callbacks.History(every=2)
        make_search(folder, callbacks=[history]).fit(make_loader(path))
        return history.summary().drop(columns="seconds")

    with interrupt_after_save(9), pytest.raises(KeyboardInterrupt):
        records(tmp_path / "saved")
    assert len(wanted := records(None)) > 20
    assert records(tmp_path / "saved").equals(wanted)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["rename", "removal", "layout"])
def test_a_change_to_the_learners_loses_no_finished_fold(
    change, path, tmp_path, monkeypatch, request, interrupt_after_save
):
    with interrupt_after_save(7), pytest.raises(KeyboardInterrupt):
        make_search(tmp_path / "saved").fit(make_loader(path))
    saved = (tmp_path / "saved/state").read_bytes()
    header, scores, _ = saved.split(b"\n", 2)
    assert b"oocml." not in saved
    finished = [plain["fit_time"] for *_, plain in json.loads(scores)]
    assert len(finished) == 6
    if change == "layout":
        monkeypatch.setattr(checkpoints, "LAYOUT", json.loads(header)["layout"] + 1)
    else:
        request.addfinalizer(lambda: setattr(Trial, "__qualname__", "Trial"))
        request.addfinalizer(tags._by_tag.cache_clear)
        tags._by_tag.cache_clear()  # a real change comes with a new process
        Trial.__qualname__ = "Attempt"
        monkeypatch.setattr(Trial, "tag", "Trial" if change == "rename" else "Other", raising=False)
    resumed, whole = (
        make_search(each).fit(make_loader(path)) for each in (tmp_path / "saved", None)
    )
    assert_equal(outcome(resumed), outcome(whole))
    assert_equal(
        resumed.cv_results_["mean_fit_time"][:3], np.reshape(finished, (3, 2)).mean(axis=1)
    )
    assert (resumed.passes_ == whole.passes_ - 7) == (change == "rename")


def test_candidates_that_differ_in_the_last_bit_resume(tmp_path):
    X, y = blobs(300)
    for alpha in (0.1, np.nextafter(0.1, 1)):
        search = oocml.GridSearchCV(
            SGDClassifier(), {"alpha": [alpha]}, checkpoint=tmp_path, epochs=1
        )
        search.fit(X, y)
    assert search.passes_ == 0
