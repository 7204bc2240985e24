"""Searches over torch models that are resumed, or nested and run on processes."""

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from torch import nn

import oocml
from oocml.callbacks import Callback, EarlyStopping


class Interrupt(Callback):
    at = None  # on the class, so that the search's settings stay the same

    def on_batch_end(self, state):
        if (state.candidate, state.batch) == Interrupt.at:
            raise KeyboardInterrupt


def forecaster(hidden=8):
    return nn.Sequential(nn.Flatten(), nn.Linear(12, hidden), nn.Dropout(0.2), nn.Linear(hidden, 1))


@pytest.mark.slow
@pytest.mark.usefixtures("save_after_every_buffer")
def test_windows_with_torch_in_a_resumed_search(tmp_path, monkeypatch):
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
    for at in [(1, 10), (0, 40), (None, 60)]:
        monkeypatch.setattr(Interrupt, "at", at)
        with pytest.raises(KeyboardInterrupt):
            outcome(checkpoint=tmp_path / "saved")
    monkeypatch.setattr(Interrupt, "at", None)
    assert_equal(outcome(n_jobs=1), wanted)
    assert search.passes_ < passes


@pytest.mark.slow
def test_a_nested_halving_search_on_processes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4)).astype(np.float32)
    search = oocml.HalvingGridSearchCV(
        oocml.torch.TorchClassifier(device="cpu"), {"lr": [1e-4, 1e-2, 1e-1]}, cv=2, epochs=1
    )
    loader = oocml.DataLoader((X, X[:, 0] > 0), 50)
    wanted = oocml.cross_val_score_ooc(search, loader, cv=2)
    with joblib.parallel_config(backend="loky", n_jobs=2):
        assert_array_equal(oocml.cross_val_score_ooc(search, loader, cv=2), wanted)
