"""A pipeline that walks forward over a polars table, against memory and after a kill."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, TargetEncoder

import oocml
from oocml.engine.resuming import checkpoints


def visits(n=9000):
    """In no order of time."""
    rng = np.random.default_rng(0)
    shop, price = rng.integers(40, size=n), rng.normal(size=n)
    return pl.DataFrame(
        {
            "id": np.arange(n),
            "day": np.datetime64("2024-01-01") + rng.integers(120, size=n).astype("m8[D]"),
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


@pytest.mark.slow
def test_calibrated_trees_by_the_clock_from_polars_resume_after_a_kill(tmp_path):
    wanted = forecast_sales()
    code = f"from {__name__} import *; forecast_sales({str(tmp_path)!r}, 20)"
    killed = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL
    resumed = forecast_sales(tmp_path)
    assert_array_equal(resumed["test_score"], wanted["test_score"])
    assert 0 < resumed.passes < wanted.passes


@pytest.mark.slow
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
