import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import SGDRegressor
from sklearn.model_selection import GroupKFold, ShuffleSplit, TimeSeriesSplit

import oocml
from oocml import DataLoader, ObsView, sliding_window
from tests.containers import TABLE, fields
from tests.doubles import Recording, TrainingMean, Witness


@pytest.mark.slow
@given(st.integers(1, 9), st.integers(1, 12), st.integers(0, 3), st.booleans())
def test_windows_equal_a_hand_written_loop(size, stride, horizon, shuffle):
    rows = np.arange(1200).reshape(600, 2)[::-1]
    starts = range(0, 600 - size - horizon + 1, stride)
    view = sliding_window(
        ObsView(Recording(rows[::-1]))[::-1], size, stride=stride, horizon=horizon
    )
    batches = list(DataLoader(view, 7, shuffle=shuffle, memory=8000, num_workers=2))
    X = np.concatenate([batch.X if horizon else batch for batch in batches])
    order = np.argsort(-X[:, 0, 0]) if shuffle else slice(None)
    np.testing.assert_array_equal(X[order], [rows[s : s + size] for s in starts])
    if horizon:
        y = np.concatenate([batch.y for batch in batches])[order]
        np.testing.assert_array_equal(y, [rows[s + size : s + size + horizon] for s in starts])


def test_windows_over_every_container(kind, container):
    if kind in ("csr_matrix", "coo_array", "sparse_tensor", "nested"):
        with pytest.raises(TypeError, match="dense"):
            sliding_window(container, 3).load()
        return
    for field in fields(sliding_window(container, 3, stride=2)[[4, 0]].load()):
        found = [[int(float(np.ravel(row)[0])) for row in window] for window in field]
        assert found == [[8, 9, 10], [0, 1, 2]]


def test_counts_and_starts():
    rows = np.arange(20)
    assert len(sliding_window(rows, 5)) == 16
    assert sliding_window(rows, 5, stride=3).load()[:, 0].tolist() == [0, 3, 6, 9, 12, 15]
    X, y = sliding_window(rows, 6, stride=6, horizon=1).load()
    assert X[:, [0, -1]].tolist() == [[0, 5], [6, 11], [12, 17]]
    assert y.tolist() == [[6], [12], [18]]


def test_targets():
    frame = pd.DataFrame(TABLE, columns=list("abc"))
    for data, target in (
        (TABLE, 1),
        (frame, "b"),
        (frame, 1),
        ({"X": TABLE, "b": TABLE[:, 1]}, "b"),
    ):
        view = sliding_window(data, 4, horizon=2, target=target)
        assert view[1].y.tolist() == view["y"][1].tolist() == [10, 12]
    assert sliding_window(frame, 4, horizon=1, target=["a", "c"]).spec.y.shape == (1, 2)
    with pytest.raises(KeyError, match="'a', 'b', 'c'"):
        sliding_window(frame, 4, horizon=1, target="z")
    with pytest.raises(IndexError, match="target=3"):
        sliding_window(TABLE, 4, horizon=1, target=3)
    with pytest.raises(ValueError, match="104 rows, but the data has 103"):
        sliding_window(TABLE, 100, horizon=4)


def test_a_trillion_rows():
    X, y = (Recording(np.broadcast_to(np.float32(1), shape)) for shape in ((10**12, 4), (10**12,)))
    loader = DataLoader(sliding_window((X, y), 100), 64, shuffle=True, memory="8MB")[5:-5]
    assert (loader.n_obs, len(loader)) == (10**12 - 109, -(-(10**12 - 109) // 64))
    assert X.reads == y.reads == []
    tracemalloc.start()
    batch = next(iter(loader))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert batch[0].shape == (64, 100, 4)
    assert peak < 8e6


def test_overlapping_windows_are_read_and_held_once():
    X = Recording(np.zeros((50_000, 4)))
    view = sliding_window(X, 200, horizon=1, target=0).flatten()
    assert view.spec.X.shape == (800,)
    X.reads.clear()
    tracemalloc.start()
    count = sum(len(batch.y) for batch in DataLoader(view, 100, memory="20MB"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 49_800
    assert len(X.reads) < 10
    assert X.rows_read < 52_000
    assert peak < 10e6  # of 320 MB of windows


@pytest.mark.parametrize("ids", [list("aaaabbbbbc"), list("ababababbc")])
def test_no_window_spans_two_series(ids):
    frame = pd.DataFrame({"row": range(10), "id": ids})
    expected = [
        rows[start : start + 3]
        for rows in frame.groupby("id").row.agg(list)
        for start in range(len(rows) - 2)
    ]
    expected.sort(key=lambda window: window[-1])
    assert sliding_window(frame, 3, series="id").load()[:, :, 0].tolist() == expected
    assert sliding_window(np.arange(10), 3, series=ids).load().tolist() == expected


def forecasts(rows, **options):
    return sliding_window(rows, 50, horizon=20, **options)


def splits(view, cv, **options):
    result = oocml.cross_validate_ooc(
        TrainingMean(), view, cv=cv, scoring=lambda *_: 0, epochs=1, return_indices=True, **options
    )
    return zip(result["indices"]["train"], result["indices"]["test"], strict=True)


ROWS = np.arange(2000)


@pytest.mark.slow
@pytest.mark.parametrize(
    "view",
    [
        forecasts(ROWS),
        forecasts(ROWS, stride=7)[::-1][3:].flatten().map(lambda X: X, on="X"),
        forecasts(ROWS, series=ROWS % 3),
        oocml.concat([forecasts(ObsView(ROWS)[:1200]), forecasts(ObsView(ROWS)[1000:])]),
        ObsView((sliding_window(ROWS, 70), ROWS[69:])),
    ],
    ids=["plain", "sliced_and_mapped", "series", "overlapping_parts", "y_apart"],
)
@pytest.mark.parametrize(
    "cv", [oocml.TimeSeriesSplit(3), TimeSeriesSplit(2, gap=5), 4, ShuffleSplit(2, test_size=3)]
)
def test_purging_drops_exactly_the_windows_that_share_a_row(view, cv):
    behind = np.column_stack(view.load())
    for (kept, test), (train, _) in zip(
        splits(view, cv), splits(view, cv, purge=False), strict=True
    ):
        clean = ~np.isin(behind[train], behind[test]).any(axis=1)
        assert sorted(kept) == sorted(train[clean])


def test_a_shuffled_k_fold_of_a_random_walk_is_refused():
    walk = np.random.default_rng(0).normal(size=2000).cumsum() / 50
    view = sliding_window(walk, 50, horizon=1)
    cv = oocml.KFold(shuffle=True)
    with pytest.raises(ValueError, match="TimeSeriesSplit"):
        oocml.cross_val_score_ooc(SGDRegressor(), view, cv=cv)
    assert oocml.cross_val_score_ooc(SGDRegressor(), view, cv=cv, purge=False, epochs=5).min() > 0.8


@pytest.mark.parametrize("series", [ROWS // 1000, ROWS // 250 % 2])
@pytest.mark.parametrize(
    "cv", [oocml.TimeSeriesSplit(), TimeSeriesSplit(), oocml.Holdout(shuffle=False)]
)
def test_forward_splits_over_stacked_series_are_refused(series, cv):
    view = forecasts(ROWS, series=series)
    with pytest.raises(ValueError, match="time order"):
        splits(view, cv)
    groups = series[view.load().X[:, 0]]
    assert len(list(splits(view, GroupKFold(2), groups=groups))) == 2


TIMES = np.arange(1000.0)


def three_series(how):
    """Windows whose values are their times."""
    if how == "concat":
        return oocml.concat([sliding_window(TIMES + 0, 24, horizon=1) for _ in range(3)])
    return sliding_window(np.tile(TIMES, 3), 24, horizon=1, series=np.arange(3).repeat(1000))


@pytest.mark.parametrize("how", ["concat", "series"])
def test_a_forward_split_needs_windows_in_time_order(how):
    stacked = three_series(how)
    with pytest.raises(ValueError, match="lie one after another"):
        splits(stacked, oocml.TimeSeriesSplit(3))
    times = stacked["y"].load()[:, 0]
    order = np.argsort(times, kind="stable")
    for train, test in splits(stacked[order], oocml.TimeSeriesSplit(3)):
        assert times[order[train]].max() <= times[order[test]].min()
    assert len(list(splits(stacked[:900], oocml.TimeSeriesSplit(3)))) == 3


@pytest.mark.parametrize("how", ["concat", "series"])
def test_early_stopping_holds_out_the_tail_of_each_series(how):
    stopping = oocml.callbacks.EarlyStopping()
    model = oocml.Incremental(Witness(), epochs=1, callbacks=[stopping]).fit(three_series(how))
    # A tenth of 976 windows starts at 878, and the 24 before it share rows with those.
    assert np.array_equal(np.sort(model.estimator_.seen_), np.arange(854).repeat(3))
