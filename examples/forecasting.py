"""Forecasting three stations with gaps, by walk-forward validation. Needs the torch extra."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn

import oocml

SIZE, HORIZON = 24, 6


def write_readings(path: Path, n_days: int) -> None:
    """Hourly loads that follow the day and the weekend. Each station has outages of its own."""
    rng, parts = np.random.default_rng(0), []
    times = pd.date_range("2024-03-01", periods=24 * n_days, freq="h", tz="Europe/Oslo")
    weekend = np.asarray(times.day_of_week >= 5, float)
    for number, station in enumerate(["north", "harbour", "airport"]):
        day = 60 * np.sin(2 * np.pi * (np.asarray(times.hour) + 3 * number) / 24)
        drift = pd.Series(rng.normal(0, 40, len(times))).ewm(alpha=0.1).mean().to_numpy()
        load = 1000 + 50 * number + day - 80 * weekend + drift + rng.normal(0, 5, len(times))
        part = pd.DataFrame({"time": times, "station": station, "load": load, "weekend": weekend})
        outages = rng.integers(len(times) - 30, size=(n_days // 20, 1)) + np.arange(30)
        parts.append(part.drop(index=np.unique(outages)))
    pd.concat(parts).to_parquet(path, index=False)


class SameHourYesterday(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.horizon_ = y.shape[1]
        return self

    def predict(self, X):
        return X[:, : self.horizon_, 0]


class Recurrent(nn.Module):
    def __init__(self, n_channels: int = 3, hidden: int = 24) -> None:
        super().__init__()
        self.gru = nn.GRU(n_channels, hidden, batch_first=True)
        self.head = nn.Linear(hidden, HORIZON)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        return self.head(self.gru(windows)[1][0])


def flatten(windows: np.ndarray) -> np.ndarray:
    return windows.reshape(len(windows), -1)


def models() -> dict[str, BaseEstimator]:
    gru = make_pipeline(oocml.ChannelScaler(), oocml.torch.TorchRegressor(Recurrent, lr=0.01))
    return {
        "naive": oocml.Subsampled(SameHourYesterday(), n_rows=10),  # it learns nothing from rows
        "ridge": make_pipeline(oocml.ChannelScaler(), FunctionTransformer(flatten), Ridge()),
        "gru": TransformedTargetRegressor(gru, transformer=StandardScaler()),
    }


def main(folder: Path, n_days: int = 180, epochs: int = 10) -> tuple[pd.DataFrame, pd.DataFrame]:
    write_readings(folder / "readings.parquet", n_days)
    windows = oocml.sliding_window(
        oocml.open(folder / "readings.parquet"),
        SIZE,
        horizon=HORIZON,
        target="load",
        series="station",
        time="time",
        known="weekend",
    )
    options = {"cv": oocml.WalkForward(3, test_size="7D"), "epochs": epochs}
    summary = oocml.compare_ooc(
        models(), windows, scoring="neg_mean_absolute_error", **options
    ).summary()
    print(summary.round(2))

    best, out = models()[summary.index[0]], folder / "forecasts.csv"
    oocml.cross_val_predict_ooc(best, windows, keep="time", out=out, **options)
    forecasts = pd.read_csv(out).query("fold >= 0")
    print(forecasts[["series", "time_0", "prediction_0", "time_5", "prediction_5"]].tail(3))
    return summary, forecasts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
