"""Spans of time follow the calendar."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oocml
from oocml import WalkForward, sliding_window

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning", "error::FutureWarning")

ZONES = st.sampled_from([None, "Europe/Oslo", "America/New_York", "Australia/Sydney"])


def folds_of(times, n_splits=3, **options):
    folds = WalkForward(n_splits, **options).split({"X": np.zeros(len(times)), "time": times})
    return [[side.tolist() for side in fold] for fold in folds]


def where(mask):
    return np.flatnonzero(mask).tolist()


@pytest.mark.slow
@settings(max_examples=60)
@given(
    zone=ZONES,
    start=st.integers(0, 400),
    rows=st.sampled_from(["6h", "D", "B"]),
    unit=st.sampled_from(["D", "B", "h", "months"]),
    counts=st.tuples(st.integers(3, 9), st.integers(0, 3), st.integers(3, 9)),
)
def test_folds_are_those_of_a_pandas_loop(zone, start, rows, unit, counts):
    first = pd.Timestamp("2021-01-01") + pd.Timedelta(days=start)
    times = pd.date_range(first, first + pd.Timedelta(days=1300), freq=rows).tz_localize(zone)
    times = times[np.random.default_rng(start).permutation(len(times))]
    one = {
        "D": pd.DateOffset(days=1),
        "B": pd.offsets.BusinessDay(),
        "h": pd.Timedelta("24h"),
        "months": pd.DateOffset(months=1),
    }[unit]
    size, gap, longest = counts
    expected = []
    for back in (3, 2, 1):
        after = times.max() - back * size * one
        until = times.max() - (back - 1) * size * one if back > 1 else times.max()
        last = after - gap * one if gap else after
        train = (times > last - longest * one) & (times <= last)
        expected.append([where(train), where((times > after) & (times <= until))])
    spans = [
        n and (n * one if unit == "months" else f"{n * (24 if unit == 'h' else 1)}{unit}")
        for n in counts
    ]
    assert folds_of(times, test_size=spans[0], gap=spans[1], max_train_size=spans[2]) == expected


@pytest.mark.slow
@settings(max_examples=60)
@given(
    zone=ZONES,
    start=st.integers(0, 400),
    rows=st.sampled_from(["D", "W", "MS", "ME", "BMS", "BME"]),
    span=st.sampled_from(["MS M", "ME M", "BME M", "QS Q", "QE-NOV Q-NOV", "YS Y", "YE-JUN Y-JUN"]),
    count=st.integers(1, 2),
)
def test_months_quarters_and_years_are_pandas_periods(zone, start, rows, span, count):
    first, (span, period) = pd.Timestamp("2010-01-01") + pd.Timedelta(days=start), span.split()
    times = pd.date_range(first, first + pd.Timedelta(days=4400), freq=rows)
    periods = times.to_period(period).asi8
    back = periods.max() - periods
    expected = [
        [where((back > n * count) & (back <= n * count + 2)), where(back // count == n - 1)]
        for n in (3, 2, 1)
    ]
    spans = {"test_size": f"{count}{span}", "gap": f"1{span}", "max_train_size": f"2{span}"}
    assert folds_of(times.tz_localize(zone), **spans) == expected


@pytest.mark.parametrize("rows", ["MS", "ME", "BME"])
@pytest.mark.parametrize("month", ["1MS", pd.DateOffset(months=1)])
def test_a_month_is_one_of_monthly_rows(rows, month):
    times = pd.date_range("2023-01-01", periods=14, freq=rows)
    expected = [[[*range(n - 1)], [n]] for n in range(10, 14)]
    assert folds_of(times, 4, test_size=month, gap=month) == expected
    assert folds_of(times, 1, gap=month) == [[[*range(6)], [*range(7, 14)]]]


@pytest.mark.parametrize("week", ["7D", "1W", "7 days", pd.Timedelta(days=7), pd.offsets.Day(7)])
@pytest.mark.parametrize("stored", ["Europe/Oslo", "UTC"])
def test_a_week_has_seven_of_the_zones_days(week, stored):
    times = pd.date_range("2024-02-01", "2024-04-03", tz="Europe/Oslo").tz_convert(stored)
    assert [len(test) for _, test in folds_of(times, test_size=week)] == [7, 7, 7]


@pytest.mark.parametrize("span", ["7", "7.5", 7, "-1D", "-1MS", "soon", pd.DateOffset(month=1)])
def test_a_span_needs_a_unit_and_a_direction(span):
    with pytest.raises(ValueError, match="gap is a span such as"):
        folds_of(pd.date_range("2024", periods=90), gap=span)


@pytest.mark.parametrize("rows", ["B", "BME", "BMS", "2MS", "2ME", "QE", "BYE", "28D"])
@pytest.mark.parametrize("is_given", [False, True])
def test_only_a_missing_row_is_a_gap(rows, is_given):
    times, step = pd.date_range("2000", periods=60, freq=rows), rows if is_given else None
    assert len(sliding_window(np.arange(60), 3, time=times, step=step)) == 58
    assert len(sliding_window(np.arange(59), 3, time=times.delete(27), step=step)) == 55


def test_losing_most_windows_needs_a_step():
    times = pd.bdate_range("2024", periods=200).delete(slice(None, None, 20))
    with pytest.raises(ValueError, match="leaves 50 of 176.*step="):
        sliding_window(np.arange(190), 15, time=times)
    assert len(sliding_window(np.arange(190), 15, time=times, step="2B")) == 176
    assert len(sliding_window(np.arange(190), 15, time=times, step="1B")) == 50


MONTHS = pd.date_range("2000", periods=24, freq="MS")


@pytest.mark.parametrize(
    "times",
    [
        pd.Series(MONTHS.date, dtype=pd.ArrowDtype(pa.date32())),
        pd.Series(MONTHS.tz_localize("Asia/Tokyo"), dtype="timestamp[us, tz=Asia/Tokyo][pyarrow]"),
        pd.Series(MONTHS, dtype="category"),
        *(MONTHS.strftime(form).tolist() for form in ("%Y-%m", "%Y/%m/%d", "%Y.%m.%d %H:%M")),
    ],
)
def test_forms_of_times(times):
    assert folds_of(times, 1, test_size="1QS") == [[[*range(21)], [21, 22, 23]]]
    assert len(sliding_window(np.arange(24), 3, time=times)) == 22


def test_a_week_of_zoned_midnights_in_a_text_file_has_seven_days(tmp_path):
    days = pd.date_range(end="2024-04-03", periods=120, tz="Europe/Oslo")
    pd.DataFrame({"day": days, "x": 1.0}).to_csv(path := tmp_path / "days.csv", index=False)
    folds = oocml.WalkForward(3, test_size="7D").split(oocml.open(path, time="day"))
    assert [len(test) for _, test in folds] == [7, 7, 7]
