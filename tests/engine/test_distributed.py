"""Runs on loky's processes and on a Dask cluster of this machine, against the same runs here."""

import gc
import os
import signal
import warnings
from pathlib import Path

import dask
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_array_equal, assert_equal
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBClassifier

import oocml
from examples import mixed_table
from oocml.callbacks import Callback, EarlyStopping, History
from oocml.engine.workers import backends
from tests.doubles import blobs, scaled_sgd, write_hdf5


@pytest.fixture(scope="module")
def client():
    address = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(n_workers=2, threads_per_worker=1, **address) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def loader(tmp_path):
    X, y = blobs(6000, sort=True)
    path = write_hdf5(tmp_path / "data.h5", {"chunks": (900, 8), "compression": "gzip"}, X=X, y=y)
    return oocml.DataLoader(oocml.open(path, X="X", y="y"), 200, memory="400kB")


def scores_of(search):
    return {key: value for key, value in search.cv_results_.items() if "test" in key}


class Whereabouts(Callback):
    def on_batch_end(self, state):
        self.pid_ = os.getpid()
        warnings.warn("heard from afar", stacklevel=1)


class Odd(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Failing(SGDClassifier):
    def partial_fit(self, X, y, classes=None):
        raise Odd(1, 2)


def test_cross_validation_on_loky_equals_the_local_run(loader, monkeypatch):
    def own(model, X, y):
        return np.mean(model.predict(X) == y)

    def run():
        with pytest.warns(UserWarning, match="heard from afar"):
            return oocml.cross_validate_ooc(
                scaled_sgd(),
                loader,
                cv=3,
                scoring={"auc": "roc_auc", "own": own},
                epochs=2,
                callbacks=[Whereabouts(), EarlyStopping(), History()],
                return_estimator=True,
            )

    sizes, send = [], backends.Workers.send
    monkeypatch.setattr(
        backends.Workers, "send", lambda self, data: sizes.append(len(data)) or send(self, data)
    )
    here = run()
    boosted = oocml.cross_val_score_ooc(XGBClassifier(n_estimators=2, n_jobs=1), loader, cv=2)
    with joblib.parallel_config(backend="loky", n_jobs=2):
        there = run()
        assert_array_equal(
            oocml.cross_val_score_ooc(XGBClassifier(n_estimators=2, n_jobs=1), loader, cv=2),
            boosted,
        )
        assert len(oocml.cross_val_predict_ooc(scaled_sgd(), loader, epochs=1)) == 6000
        with pytest.raises(Odd, match="1 and 2") as caught:
            oocml.cross_validate_ooc(Failing(), loader)
    assert "in partial_fit" in str(caught.value.__cause__)
    assert_equal([there["test_auc"], there["test_own"]], [here["test_auc"], here["test_own"]])
    assert_equal(*([model[-1].coef_ for model in each["estimator"]] for each in (here, there)))
    assert os.getpid() not in {copies[0].pid_ for copies in there.callbacks}
    assert max(sizes) < 6000 * 8 * 8 / 5  # the features never travel


class KillsItsWorkerOnce(Callback):
    def __init__(self, mark):
        self.mark, self.home = mark, os.getpid()

    def on_batch_end(self, state):
        if os.getpid() != self.home and state.batch == 9 and not self.mark.exists():
            self.mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_a_search_on_dask_survives_a_killed_worker(client, loader, tmp_path):
    grid = {"sgdclassifier": [*(SGDClassifier(alpha=a) for a in (1e-3, 1e-2, 1e-1)), Failing()]}
    callbacks = [KillsItsWorkerOnce(tmp_path / "killed")]
    search = oocml.HalvingGridSearchCV(scaled_sgd(), grid, cv=3, epochs=1, callbacks=callbacks)
    wanted, coefficients = scores_of(search.fit(loader)), search.best_estimator_[-1].coef_
    with joblib.parallel_config(backend="dask"):
        search.set_params(checkpoint=tmp_path / "saved").fit(loader)
    assert (tmp_path / "killed").exists()
    assert_equal(scores_of(search), wanted)
    assert_array_equal(search.best_estimator_[-1].coef_, coefficients)
    assert search.cv_results_["error"][3] == "Odd: 1 and 2"


@pytest.mark.slow
@pytest.mark.skipif(
    not Path("/proc/self/cwd").exists(), reason="needs a path that differs by process"
)
def test_a_path_that_a_worker_cannot_see_is_named_with_the_worker(client, tmp_path, monkeypatch):
    X, y = blobs(100)
    write_hdf5(tmp_path / "private.h5", X=X, y=y)
    monkeypatch.chdir(tmp_path)
    data = oocml.open("/proc/self/cwd/private.h5", X="X", y="y")
    message = r"the worker process \d+ on .* does not: .*private.h5"
    with joblib.parallel_config(backend="dask"), pytest.raises(FileNotFoundError, match=message):
        oocml.GridSearchCV(make_pipeline(SGDClassifier()), {}).fit(data)


@pytest.mark.slow
def test_parquet_with_a_column_transformer_on_dask(client, tmp_path):
    mixed_table.write_orders(path := tmp_path / "orders.parquet", 4000)
    loader = mixed_table.loader(path, "2MB", 200)

    def run():
        options = {"cv": oocml.HashKFold(2), "scoring": "roc_auc", "epochs": 1}
        return oocml.cross_val_score_ooc(mixed_table.model(alpha=0.01), loader, **options)

    wanted = run()
    with joblib.parallel_config(backend="dask"), get_task_stream() as tasks:
        assert_array_equal(run(), wanted)
    assert tasks.data
    assert not [task["key"] for task in tasks.data if "transform" in task["key"]]
    assert wanted.min() > 0.7


def noting_reads(loader, folder, kill_at=None):
    """Each process notes the first row of what it reads. One dies, once, at the row `kill_at`."""
    home = os.getpid()

    def note(batch):
        rows = batch["rows"]
        if os.getpid() != home and len(rows) > 2:
            if kill_at in rows and not (folder / "killed").exists():
                (folder / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            with (folder / f"{os.getpid()}.rows").open("ab") as file:
                file.write(rows.tobytes())
        return batch["X"]

    X = oocml.ObsView({"X": loader.data["X"], "rows": np.arange(loader.n_obs)}).map(note)
    return oocml.DataLoader((X, loader.data["y"]), 200, memory="400kB")


@pytest.mark.slow
@pytest.mark.parametrize("model", [Ridge(), LogisticRegression()], ids=repr)
def test_each_dask_worker_reads_its_own_shards_in_every_pass(client, loader, tmp_path, model):
    client.wait_for_workers(2)
    loader, fit = noting_reads(loader, tmp_path), oocml.Incremental(model)
    wanted = fit.fit(loader).estimator_.coef_
    with joblib.parallel_config(backend="dask"):
        assert_array_equal(fit.fit(loader).estimator_.coef_, wanted)
    first, second = (set(np.fromfile(each, int)) for each in tmp_path.glob("*.rows"))
    assert not first & second
    assert len(first) + len(second) == 6000
    assert 2000 < len(first) < 4000


@pytest.mark.slow
def test_a_worker_killed_in_a_shard_changes_nothing(client, loader, tmp_path):
    loader = noting_reads(loader, tmp_path, kill_at=3000)
    fit = oocml.Incremental(make_pipeline(StandardScaler(), LogisticRegression()))
    wanted = fit.fit(loader).predict_proba(loader)
    with joblib.parallel_config(backend="dask"):
        path = fit.fit(loader).predict_proba(loader, out=tmp_path / "out.npy")
    assert (tmp_path / "killed").exists()
    assert_array_equal(np.load(path), wanted)


@pytest.mark.slow
def test_a_fit_within_a_dask_task_does_not_wait_for_its_own_thread(client, loader):
    def run():
        return cross_val_score(oocml.Incremental(Ridge()), loader, loader.data["y"], cv=2, n_jobs=2)

    with joblib.parallel_config(backend="sequential"):
        wanted = run()
    with joblib.parallel_config(backend="dask"):
        assert_array_equal(run(), wanted)


@pytest.mark.slow
def test_data_in_memory_reaches_loky_as_one_file(tmp_path):
    loader = oocml.DataLoader(blobs(20_000), memory="400kB", scratch=tmp_path)
    model = make_pipeline(FunctionTransformer(np.tanh), LogisticRegression())
    wanted = oocml.cross_val_score_ooc(model, loader, scoring="neg_log_loss")
    with joblib.parallel_config(backend="loky", n_jobs=2):
        assert_array_equal(oocml.cross_val_score_ooc(model, loader, scoring="neg_log_loss"), wanted)
    gc.collect()
    assert not list(tmp_path.iterdir())
