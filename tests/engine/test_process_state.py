"""A run leaves the process's warning filters as they were, and keeps to its limit on threads."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from distributed import Client

import oocml
from oocml.warning_filters import caught_warnings
from tests.doubles import blobs, scaled_sgd


def state():
    return list(warnings.filters), warnings.showwarning, warnings._showwarnmsg_impl


def test_threads_that_overlap_catch_their_own_warnings_alone():
    entered, may_leave = threading.Barrier(2), threading.Event()

    def second():
        with caught_warnings() as caught:
            entered.wait()
            may_leave.wait()
            warnings.warn("second", stacklevel=1)
        return caught

    with warnings.catch_warnings(record=True) as shown, ThreadPoolExecutor(1) as pool:
        before = state()
        with caught_warnings() as caught:
            other = pool.submit(second)
            entered.wait()
            warnings.warn("first", stacklevel=1)
        warnings.warn("shown", stacklevel=1)
        may_leave.set()
        assert [*map(str, caught + other.result())] == ["first", "second"]
        assert state() == before
    assert [str(each.message) for each in shown] == ["shown"]


@pytest.mark.slow
def test_warnings_work_after_a_dask_worker_with_four_threads():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with Client(processes=False, protocol="tcp://", n_workers=1, threads_per_worker=4, **options):
        before = state()
        with joblib.parallel_config(backend="dask"):
            oocml.cross_val_score_ooc(scaled_sgd(), *blobs(2000), cv=8, epochs=2)
        assert state() == before


@pytest.mark.parametrize(("options", "expected"), [({}, 1), ({"n_jobs": 2}, 2)])
def test_openmps_limit_holds_unless_n_jobs_is_given(options, expected, monkeypatch):
    lightgbm = pytest.importorskip("lightgbm")
    train, predict, counts = lightgbm.train, lightgbm.Booster.predict, set()

    def noting_train(settings, *args, **more):
        counts.add(settings["num_threads"])
        return train(settings, *args, **more)

    def noting_predict(*args, num_threads, **more):
        counts.add(num_threads)
        return predict(*args, num_threads=num_threads, **more)

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(lightgbm, "train", noting_train)
    monkeypatch.setattr(lightgbm.Booster, "predict", noting_predict)
    model = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1)
    oocml.cross_val_score_ooc(model, *blobs(200), cv=2, **options)
    assert counts == {expected, 0}  # 0 follows OpenMP's limit
