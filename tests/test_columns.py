"""Choosing a table's columns."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import oocml
from oocml.sources.tables import table as tables

N = 120
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "a": RNG.normal(size=N).round(3),
        "note": [f"note {n}" for n in range(N)],
        "b": np.arange(N) % 7,
        "user": np.arange(N) // 4,
    }
).assign(label=lambda frame: np.where(frame["a"] + RNG.normal(size=N) > 0, "yes", "no"))


def parquet(folder, **roles):
    FRAME.to_parquet(folder / "a.parquet", row_group_size=50)
    return oocml.open(folder / "a.parquet", **roles)


def csv(folder, **roles):
    FRAME.to_csv(folder / "a.csv", index=False)
    return oocml.open(folder / "a.csv", **roles)


def staged(folder, **roles):
    return oocml.from_batches([FRAME[:70], FRAME[70:]], **roles)


def in_memory(folder, y=None):
    return oocml.ObsView(FRAME if y is None else (FRAME.drop(columns=y), FRAME[y]))


def joined(folder, **roles):
    view = parquet(folder, **roles)
    return oocml.concat([view[:30], view[30:]])


TABLES = [parquet, csv, staged, in_memory, joined]


@pytest.mark.parametrize("make", TABLES)
def test_a_source_with_fewer_columns_has_the_same_rows_and_chunks(make, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_BYTES", 500)
    whole = make(tmp_path, y="label")[::-1]["X"]._source
    narrow, rows = whole.with_columns(["b", "a"]), np.arange(N)
    assert_frame_equal(narrow.read(rows), FRAME[["a", "b"]][::-1])
    assert narrow.layout.row_bytes < whole.layout.row_bytes
    assert narrow.place_of(rows).tolist() == whole.place_of(rows).tolist()


def test_only_the_chosen_columns_of_a_file_are_staged(tmp_path):
    narrow = parquet(tmp_path)._source.with_columns(["a", "b"])
    assert narrow.store.copy_bytes == N * 16


def test_chosen_columns_of_a_frame_are_not_copied():
    narrow = oocml.ObsView(FRAME)._source.with_columns(["a", "user"])
    assert np.shares_memory(narrow.data["user"].to_numpy(), FRAME["user"].to_numpy())


def test_views_that_cannot_all_drop_columns_keep_them(tmp_path):
    stored = parquet(tmp_path)
    view = oocml.concat([stored, stored.map(lambda frame: frame)])
    assert view._source.with_columns(["a"]).spec == view.spec
