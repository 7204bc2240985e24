"""Promises that must hold when features meet."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, TargetEncoder

import oocml
from oocml.callbacks import Callback, EarlyStopping
from oocml.engine.resuming import checkpoints


class Interrupt(Callback):
    at = None  # on the class, so that the search's settings stay the same

    def on_batch_end(self, state):
        if (state.candidate, state.batch) == Interrupt.at:
            raise KeyboardInterrupt


def forecaster(hidden=8):
    layers = pytest.importorskip("torch").nn
    return layers.Sequential(
        layers.Flatten(), layers.Linear(12, hidden), layers.Dropout(0.2), layers.Linear(hidden, 1)
    )


def test_windows_with_torch_in_a_resumed_search(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    np.save(tmp_path / "series.npy", np.sin(np.arange(3000) / 7)[:, None])
    windows = oocml.sliding_window(oocml.open(tmp_path / "series.npy"), 12, horizon=1, target=0)
    loader = oocml.DataLoader(windows, 64, memory="300kB")
    search = oocml.GridSearchCV(
        oocml.torch.TorchRegressor(forecaster, lr=0.01, device="cpu"),
        {"module__hidden": [4, 16]},
        cv=oocml.TimeSeriesSplit(2),
        epochs=2,
        callbacks=[EarlyStopping(), Interrupt()],
    )

    def outcome(**params):
        results = search.set_params(**params).fit(loader).cv_results_
        return [results[f"split{n}_test_score"] for n in range(2)], search.predict(loader)

    wanted, passes = outcome(), search.passes_
    assert search.best_score_ > 0.8
    monkeypatch.setattr(checkpoints, "INTERVAL_SECONDS", 0)
    for at in [(1, 10), (0, 40), (None, 60)]:
        monkeypatch.setattr(Interrupt, "at", at)
        with pytest.raises(KeyboardInterrupt):
            outcome(checkpoint=tmp_path / "saved")
    monkeypatch.setattr(Interrupt, "at", None)
    assert_equal(outcome(n_jobs=1), wanted)
    assert search.passes_ < passes


def test_a_nested_halving_search_on_processes():
    pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4)).astype(np.float32)
    search = oocml.HalvingGridSearchCV(
        oocml.torch.TorchClassifier(device="cpu"), {"lr": [1e-4, 1e-2, 1e-1]}, cv=2, epochs=1
    )
    loader = oocml.DataLoader((X, X[:, 0] > 0), 50)
    wanted = oocml.cross_val_score_ooc(search, loader, cv=2)
    with joblib.parallel_config(backend="loky", n_jobs=2):
        assert_array_equal(oocml.cross_val_score_ooc(search, loader, cv=2), wanted)


def visits(n=9000):
    """In no order of time."""
    rng = np.random.default_rng(0)
    shop, price = rng.integers(40, size=n), rng.normal(size=n)
    return pl.DataFrame(
        {
            "id": np.arange(n),
            "day": np.datetime64("2024-01-01") + rng.integers(120, size=n),
            "shop": [f"s{each}" for each in shop],
            "price": price,
            "sold": np.sin(shop) + price + rng.normal(size=n) > 0,
        }
    )


def calibrated_trees(encoder, cv=2):
    columns = make_column_transformer((encoder, ["shop"]), ("passthrough", ["price"]))
    trees = HistGradientBoostingClassifier(max_iter=5)
    return make_pipeline(columns, CalibratedClassifierCV(trees, cv=cv))


def forecast_sales(checkpoint=None, fatal_save=None, encoder=None):
    encoder = encoder or TargetEncoder(cv=2, target_type="binary")
    saves, save = itertools.count(1), checkpoints.Checkpoint.save

    def save_and_die(self, learner):
        save(self, learner)
        if next(saves) == fatal_save:
            os.kill(os.getpid(), signal.SIGKILL)

    if fatal_save:
        checkpoints.INTERVAL_SECONDS, checkpoints.Checkpoint.save = 0, save_and_die
    loader = oocml.DataLoader(visits().lazy(), memory="400kB")
    options = {"cv": oocml.WalkForward(2, test_size="20D"), "scoring": "neg_log_loss"}
    return oocml.cross_validate_ooc(
        calibrated_trees(encoder), loader, "sold", time="day", checkpoint=checkpoint, **options
    )


def test_calibrated_trees_by_the_clock_from_polars_resume_after_a_kill(tmp_path):
    wanted = forecast_sales()
    code = f"from tests.splitting.test_walk_forward_runs import *; forecast_sales({str(tmp_path)!r}, 20)"
    killed = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL
    resumed = forecast_sales(tmp_path)
    assert_array_equal(resumed["test_score"], wanted["test_score"])
    assert 0 < resumed.passes < wanted.passes


def test_calibrated_trees_by_the_clock_score_as_in_memory():
    wanted = forecast_sales(encoder=OrdinalEncoder())
    table = visits().to_pandas().sort_values("day", kind="stable")
    days = (table["day"].max() - table["day"]).dt.days.to_numpy()
    folds = [
        (np.flatnonzero(days >= end), np.flatnonzero((days < end) & (days >= end - 20)))
        for end in (40, 20)
    ]
    model = calibrated_trees(OrdinalEncoder(), TimeSeriesSplit(2))
    in_memory = cross_val_score(model, table, table["sold"], cv=folds, scoring="neg_log_loss")
    assert_allclose(wanted["test_score"], in_memory, atol=0.01)
