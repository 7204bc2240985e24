import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oocml
from oocml import ObsView
from oocml.sources.spec import departure, spec_of
from tests.containers import IDS, MATRIX, TABLE, N, Pairs, fields, id_of, ids
from tests.doubles import Recording


def indexers(n):
    return st.one_of(
        st.slices(n),
        st.lists(st.integers(-n, n - 1) if n else st.nothing(), max_size=30 if n else 0),
        st.lists(st.booleans(), min_size=n, max_size=n).map(lambda mask: np.array(mask, bool)),
    )


@pytest.mark.slow
@settings(max_examples=12)
@given(data=st.data())
def test_slicing_follows_numpy_and_keeps_the_spec(container, data):
    view, expected = ObsView(container), IDS
    spec = view.spec
    for _ in range(3):
        key = data.draw(indexers(len(expected)))
        view, expected = view[key], expected[key]
        batch = view.load()
        assert len(view) == view.n_obs == view.shape[0] == len(expected)
        assert ids(batch) == expected.tolist()
        assert view.spec == spec
        assert not len(expected) or departure(spec, spec_of(batch)) is None


def test_batches_keep_their_containers(kind, container):
    batch = ObsView(container)[[7, 2, 7, -1]].load()
    assert ids(batch) == [7, 2, 7, N - 1]
    assert [type(field) for field in fields(batch)] == MATRIX[kind][1]


def test_single_observations(container):
    view = ObsView(container)
    assert [id_of(view[3]), id_of(view[np.int32(-1)]), id_of(view[::-2][1])] == [3, N - 1, N - 3]
    assert [id_of(each) for each in view[10:14]] == [10, 11, 12, 13]


def test_map_filter_and_concat(container):
    view = ObsView(container)
    assert ids(view[5:].map(lambda batch: np.array(ids(batch)) * 2)[[3, 0]].load()) == [16, 10]
    assert ids(view.filter(lambda batch: np.array(ids(batch)) % 50 == 0).load()) == [0, 50, 100]
    joined = oocml.concat([view[90:], view[:0], view[[4, 1]]])
    assert ids(joined[[14, 0, 13, 0]].load()) == [1, 90, 4, 90]
    assert id_of(joined[-1]) == 1
    assert joined.spec == view.spec


def test_views_pickle(container):
    assert ids(pickle.loads(pickle.dumps(ObsView(container)[[9, 2]])).load()) == [9, 2]


def test_making_slicing_and_showing_read_nothing():
    X, y = Recording(TABLE), Recording(IDS)
    view = oocml.concat([ObsView((X, y))[::2], (X, y)]).map(np.sqrt, on="X")[[5, 1]].flatten()
    loader = oocml.DataLoader(oocml.sliding_window(view, 2))[:1]
    text = repr(loader) + repr(view["y"]) + str(view.shape) + str(ObsView(X).spec)
    assert "sliding_window(concat([" in text
    assert len(repr(loader)) < 250
    assert X.reads == y.reads == []


def test_a_view_of_a_view_is_one_level_deep():
    view = ObsView(TABLE)[1:][::-1][[3, 4]][1:]
    assert view._source.base.data is TABLE


def test_changing_the_index_array_does_not_change_the_view():
    index = np.array([1, -1])
    view = ObsView(IDS)[index]
    assert index.tolist() == [1, -1]
    index[:] = 0
    assert view.load().tolist() == [1, N - 1]


@pytest.mark.parametrize(
    "derive",
    [
        lambda view: view[::-1],
        lambda view: view.map(np.negative, on="X")[3:],
        lambda view: oocml.concat([view[:9], view.flatten()]),
        lambda view: oocml.sliding_window(view, 3),
        lambda view: oocml.sliding_window(view, 3, horizon=1, target="y"),
        lambda view: view.filter(lambda y: y > 3, on="y"),
        oocml.oversample,
    ],
)
def test_a_field_is_read_alone(derive):
    X = Recording(TABLE)
    view = derive(ObsView({"X": X, "y": IDS % 5}))
    X.reads.clear()
    y = np.asarray(view["y"])
    assert X.reads == []
    whole = view.load()
    np.testing.assert_array_equal(y, whole["y"] if isinstance(whole, dict) else whole.y)


def test_fields_of_datasets_and_frames():
    assert np.asarray(ObsView(Pairs())[4:6]["y"]).tolist() == [4, 5]
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}, index=[9, 9, 0])
    assert ObsView(frame)[1:]["b"].load().tolist() == [5, 6]
    assert ObsView(frame).map(lambda b: b * 2, on="b").load().to_dict("list")["b"] == [8, 10, 12]
    assert frame["b"].tolist() == [4, 5, 6]


def test_nothing_loads_by_accident():
    view = ObsView((TABLE, IDS))
    for lazy in (view, view["X"], oocml.DataLoader(view), oocml.DataLoader(view)[:3]):
        with pytest.raises(TypeError, match=r"\.load\(\).*Incremental"):
            np.asarray(lazy)
    assert np.asarray(view["y"][[2, 1], ...]).tolist() == [2, 1]


def test_views_are_datasets_for_torch():
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(ObsView((TABLE, IDS))[::-1], batch_size=50)
    assert torch.cat([y for _, y in loader]).tolist() == IDS[::-1].tolist()


def test_every_fourth_row_decodes_each_chunk_once():
    X = Recording(np.zeros((10_000, 50)), chunks=100)
    for shuffle in (False, True):
        X.reads.clear()
        list(oocml.DataLoader(ObsView(X)[3::4], shuffle=shuffle, memory="4.5MB"))
        assert sum(rows[-1] // 100 - rows[0] // 100 + 1 for rows in X.reads) == 100


def test_specs_of_items():
    assert ObsView([1, 2, 2.5])[:2].load().dtype == np.float64
    assert ObsView([np.zeros((i, 4)) for i in (1, 2)]).spec.shape == (None, 4)
    assert ObsView([[1, 2]] * 600 + [[1]])[:2].load() == [[1, 2], [1, 2]]
    assert ObsView([{"a": 1}, {"b": 2}]).load() == [{"a": 1}, {"b": 2}]


def test_a_batch_that_departs_from_the_spec_names_the_field():
    class Items:
        def __len__(self):
            return 1000

        def __getitem__(self, row):
            return {"fine": row, "image": np.zeros(3 + (row == 5))}

    with pytest.raises(ValueError, match="field 'image' is list"):
        ObsView(Items())[:10].load()
    view = ObsView((TABLE, IDS)).map(lambda X: X.astype(int) if len(X) == 2 else X, on="X")
    with pytest.raises(ValueError, match=r"field '0' is ndarray\[int64"):
        view[:2].load()
    with pytest.raises(ValueError, match="in view 1 field 'y'"):
        oocml.concat([{"X": TABLE, "y": IDS}, {"X": TABLE, "y": IDS / 2}])


def test_a_map_never_sees_rows_that_were_filtered_out():
    view = ObsView(["1", "x", "3"]).filter(lambda texts: [t.isdigit() for t in texts])
    assert view.map(lambda texts: np.array(texts).astype(int)).load().tolist() == [1, 3]


def test_balancing():
    y = np.array(["a"] * 90 + ["b"] * 10 + ["c"] * 3)
    over, under = oocml.oversample((IDS, y)).load(), oocml.undersample((IDS, y)).load()
    assert np.unique_counts(over[1]).counts.tolist() == [90] * 3
    assert set(over[0]) == set(IDS)
    assert np.unique_counts(under[1]).counts.tolist() == [3] * 3
    assert len(set(under[0])) == 9
    assert (y[under[0]] == under[1]).all()


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: ObsView((TABLE, IDS[1:])), ValueError, "0 has 103, 1 has 102"),
        (lambda: ObsView(TABLE)[[0, 103]], IndexError, "103 is out of range.*-103 to 102"),
        (lambda: ObsView(TABLE)[-104], IndexError, "-104 is out of range"),
        (lambda: ObsView(TABLE)[[True, False]], IndexError, "mask"),
        (lambda: ObsView(TABLE)[[0.5]], IndexError, "float64"),
        (lambda: ObsView(TABLE)[:, 0], IndexError, "by row alone"),
        (lambda: ObsView({"X": TABLE})["z"], KeyError, "Choose from: 'X'"),
        (lambda: ObsView(iter([1])), TypeError, "can only be iterated"),
        (lambda: ObsView("data.h5"), TypeError, "oocml.open"),
        (lambda: ObsView(TABLE).map(lambda X: X[:1]).load(), ValueError, "keep the number of rows"),
        (lambda: ObsView(TABLE).filter(lambda X: X > 0), ValueError, "one bool for each row"),
        (lambda: oocml.concat([]), ValueError, "at least one"),
    ],
)
def test_bad_input(act, error, message):
    with pytest.raises(error, match=message):
        act()
