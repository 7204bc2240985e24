"""Windows and splits by the clock."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import oocml
from oocml import WalkForward, sliding_window
from oocml.callbacks import EarlyStopping
from tests.doubles import Recording, Witness


def stations(seed=0, lengths=(90, 60, 75), order="time"):
    """`hour` repeats the time as a number, so that a window shows its own times."""
    rng = np.random.default_rng(seed)
    parts = [
        pd.DataFrame(
            {
                "station": f"s{number}",
                "hour": rng.integers(20) + rng.choice([1] * 12 + [2, 9], n).cumsum(),
                "id": number,
            }
        )
        for number, n in enumerate(lengths)
    ]
    table = pd.concat(parts, ignore_index=True)
    if order == "time":
        table = table.sort_values("hour", kind="stable")
    elif order == "mixed":  # each series in its own order, at its own pace
        table = table.iloc[np.argsort(np.argsort(rng.permutation(table["id"]), kind="stable"))]
    when = pd.Timestamp("2024-03-30", tz="Europe/Oslo") + pd.to_timedelta(table["hour"], "h")
    return table.assign(when=when).reset_index(drop=True)


def windows_of(table, size=4, horizon=2):
    return sliding_window(
        table, size, horizon=horizon, target="hour", series="station", time="when", step="1h"
    )


@pytest.mark.slow
@given(
    st.integers(0, 99),
    st.lists(st.integers(1, 90), min_size=1, max_size=4),
    st.sampled_from(["time", "stacked", "mixed"]),
    st.integers(1, 5),
    st.integers(1, 4),
    st.integers(0, 3),
)
def test_no_window_spans_a_gap_and_no_fold_trains_on_its_future(
    seed, lengths, order, size, horizon, gap
):
    table = stations(seed, [80, *lengths], order)
    windows = windows_of(table, size, horizon)
    X, y = windows.load()
    hours, known = np.c_[X[:, :, 0], y], set(zip(table["id"], table["hour"], strict=True))
    expected = {(n, h) for n, h in known if all((n, h + k) in known for k in range(size + horizon))}
    assert sorted(zip(X[:, 0, 1], hours[:, 0], strict=True)) == sorted(expected)
    assert (np.diff(hours) == 1).all()
    assert (np.diff(X[:, :, 1]) == 0).all()
    shuffled = np.random.default_rng(seed).permutation(len(y))
    try:
        folds = list(WalkForward(2, gap=f"{gap}h").split(windows[shuffled]))
    except ValueError:
        assume(False)
    for train, test in folds:
        assert y[shuffled][train].max() + gap < y[shuffled][test].min()
    assert len(np.unique(tests := np.concatenate([test for _, test in folds]))) == len(tests)


@pytest.mark.parametrize("options", [{}, {"test_size": 7, "gap": 2, "max_train_size": 11}])
def test_regular_times_in_any_order_give_the_folds_of_time_series_split(options):
    times = np.random.default_rng(0).permutation(103)
    view = oocml.ObsView({"X": Recording(times), "time": times})
    expected = model_selection.TimeSeriesSplit(4, **options).split(times)
    for ours, theirs in zip(WalkForward(4, **options).split(view), expected, strict=True):
        assert [sorted(times[side]) for side in ours] == [side.tolist() for side in theirs]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_time_role_of_a_file_serves_scikit_learn_too(suffix, tmp_path):
    table = stations(order="mixed").drop(columns="station").assign(y=lambda t: np.sin(t["hour"]))
    getattr(table, f"to_{suffix}")(path := tmp_path / f"a.{suffix}", index=False)
    loader, cv = (
        oocml.DataLoader(oocml.open(path, y="y", time="when")),
        WalkForward(3, test_size="1D"),
    )
    ours = oocml.cross_val_score_ooc(Ridge(), loader, cv=cv)
    assert_allclose(ours, oocml.cross_val_score_ooc(Ridge(), table, "y", time="when", cv=cv))
    assert_allclose(
        ours, model_selection.cross_val_score(oocml.Incremental(Ridge()), loader, table["y"], cv=cv)
    )
    kept = oocml.Incremental(Ridge()).fit(table, "y", time="when").predict(table, keep="time")
    assert_array_equal(kept["time"], table["when"])


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2024-10-20", periods=30, freq=freq, tz="Europe/Oslo").to_series()
        for freq in ("D", "12h", "MS", "YS")
    ]
    + [
        pd.date_range("2024-10-26", periods=30, freq="h", tz="Europe/Oslo").astype(str).tolist(),
        pd.date_range("2024-10-20", periods=30, tz="Europe/Oslo").tz_convert("UTC").to_series(),
        [datetime.date(2024, 1, day) for day in range(1, 31)],
        1e6 + np.arange(30) / 10,
    ],
)
def test_daylight_saving_the_calendar_and_rounding_are_no_gaps(times):
    assert len(sliding_window(np.arange(30), 3, time=times)) == 28
    fewer = oocml.ObsView(times)[np.arange(30) != 15]
    assert len(sliding_window(np.arange(29), 3, time=fewer)) == 25


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (None, "missing .* row 2"),
        ("2024-01-02", "repeats at row 2"),
        ("2024-01-01", "falls at row 2"),
        ("2024-01-03T00:00+01:00", "one zone .* row 2"),
        ("03/01/2024", "row 2 has '03/01/2024'"),
    ],
)
def test_a_faulty_time_is_named_by_its_row(value, words):
    times = np.array(["2024-01-01", "2024-01-02", value, "2024-01-04"], object)
    with pytest.raises(ValueError, match=words):
        sliding_window(np.arange(4), 2, time=times)


def test_what_has_no_clock_or_the_wrong_unit_is_refused():
    with pytest.raises(ValueError, match="needs each row's time"):
        oocml.cross_validate_ooc(Ridge(), np.eye(9), np.arange(9), cv=WalkForward())
    with pytest.raises(ValueError, match='test_size is a span such as "7D"'):
        WalkForward(test_size=7).split(windows_of(stations()))
    with pytest.raises(ValueError, match="Fold 0 .* no training rows"):
        WalkForward(test_size="7D").split(windows_of(stations()))


def test_known_columns_run_ahead_by_the_horizon():
    table = pd.DataFrame({"load": np.arange(9.0), "holiday": 100 + np.arange(9.0)})
    X, y = sliding_window(table, 3, horizon=2, target="load", known="holiday")[1]
    assert (X.T.tolist(), y.tolist()) == ([[1, 2, 3], [101, 102, 103], [103, 104, 105]], [4, 5])
    with pytest.raises(ValueError, match="holds the target"):
        sliding_window(table, 3, horizon=2, target="load", known=[0, 1])


def test_early_stopping_and_inner_folds_follow_the_clock():
    windows = windows_of(stations(order="stacked"), 1, 3).flatten()
    trained, validated = [], []

    def scorer(model, X, y):
        trained.append(model.seen_.max())  # the last hour of X, three before the last target
        validated.append(y.min())
        return 0

    callbacks = [EarlyStopping(patience=1, scoring=scorer)]
    oocml.cross_validate_ooc(
        Witness(), windows, cv=WalkForward(2), callbacks=callbacks, scoring=scorer
    )
    search = oocml.GridSearchCV(Witness(), {}, cv=2, scoring=scorer, epochs=1)
    oocml.cross_validate_ooc(search, windows, cv=WalkForward(2), scoring=lambda *_: 0)
    assert len(trained) >= 10
    assert (np.array(trained) + 3 < validated).all()


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.GroupKFold(3),
        model_selection.LeaveOneGroupOut(),
        oocml.HashKFold(2, random_state=1),
    ],
)
def test_a_group_splitter_takes_the_series(cv):
    windows = windows_of(stations()).flatten()
    ids = windows["X"].load()[:, 1]
    indices = oocml.cross_validate_ooc(Ridge(), windows, cv=cv, return_indices=True)["indices"]
    for train, test in zip(indices["train"], indices["test"], strict=True):
        assert not set(ids[train]) & set(ids[test])


@pytest.mark.parametrize("suffix", [None, "parquet", "csv"])
def test_forecasts_keep_their_series_and_target_times(suffix, tmp_path):
    windows, out = windows_of(stations()).flatten()[::-1], suffix and tmp_path / f"a.{suffix}"
    found = oocml.cross_val_predict_ooc(Ridge(), windows, cv=WalkForward(2), keep="time", out=out)
    table = getattr(pd, f"read_{suffix}")(found) if suffix else found
    X, y = windows.load()
    assert table["series"].tolist() == [f"s{number}" for number in X[:, 1]]
    for step in range(2):
        elapsed = pd.to_datetime(table[f"time_{step}"], utc=True) - pd.Timestamp(
            "2024-03-30", tz="Europe/Oslo"
        )
        assert_array_equal(elapsed / pd.Timedelta("1h"), y[:, step])


def test_channels_are_scaled_by_the_training_rows():
    windows = windows_of(stations())
    model = make_pipeline(
        oocml.ChannelScaler(), FunctionTransformer(lambda X: X.reshape(len(X), -1)), Ridge()
    )
    result = oocml.cross_validate_ooc(
        model,
        oocml.DataLoader(windows, 7),
        cv=WalkForward(2),
        return_estimator=True,
        return_indices=True,
    )
    X, y = windows[result["indices"]["train"][0]].load()
    expected, ours = StandardScaler().fit(X.reshape(-1, 2)), result["estimator"][0]
    assert_allclose(ours[0].transform(X).reshape(-1, 2), expected.transform(X.reshape(-1, 2)))
    assert_allclose(ours.predict(X), model.fit(X, y).predict(X))
    assert_allclose(oocml.ChannelScaler(axis=1).fit_transform(X.mT), ours[0].transform(X).mT)
    with pytest.raises(ValueError, match="ChannelScaler"):
        oocml.Incremental(StandardScaler()).fit(windows)
