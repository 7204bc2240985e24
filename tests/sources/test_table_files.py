import datetime
import decimal
import os
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import oocml
from oocml.sources.spec import spec_of
from oocml.sources.tables import parquet
from tests.sources.test_text_files import plain


def write_stream(table, path, size):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, size)


WRITERS = {
    "parquet": lambda table, path, size: pq.write_table(table, path, size),
    "no statistics": lambda t, path, size: pq.write_table(t, path, size, write_statistics=False),
    "feather": lambda table, path, size: feather.write_feather(table, path, chunksize=size),
    "stream": write_stream,
}


@pytest.fixture(params=WRITERS)
def write(request, tmp_path):
    def write(columns, name="data", size=2):
        WRITERS[request.param](pa.table(columns), tmp_path / name, size)
        return tmp_path / name

    return write


def test_every_batch_has_the_types_of_the_whole_table(write):
    day = datetime.datetime(2024, 1, 2)
    columns = {
        "whole": pa.array([1, 2, 3], pa.int8()),
        "gaps": pa.array([1, 2, None], pa.int32()),
        "large": [2**62 + 1, 2, None],
        "flag": [True, False, None],
        "text": [None, None, "x"],
        "kind": pa.array(["b", "a", "b"]).dictionary_encode(),
        "day": [day.date(), None, day.date()],
        "zoned": pa.array([day] * 3, pa.timestamp("ms", "UTC")),
        "money": [decimal.Decimal("1.25")] * 3,
        "nested": [{"a": 1}, None, {"a": 2}],
        "nothing": [None] * 3,
    }
    view = oocml.open(write(columns))
    expected = pa.table(columns).to_pydict() | {"day": [day, None, day]}
    assert plain(view.load()) == expected
    assert [str(dtype) for dtype in view.spec.dtype[:4]] == ["int8", "float64", "Int64", "boolean"]
    for rows in ([], [0], [2], [2, 0, 2, -1]):
        assert spec_of(view[rows].load()) == view.spec
        assert plain(view[rows].load()) == {k: [v[r] for r in rows] for k, v in expected.items()}


def test_lists_of_one_length_are_arrays(write):
    images = np.arange(24, dtype="f4").reshape(4, 2, 3)
    columns = {
        "image": pa.array(images.tolist(), pa.list_(pa.list_(pa.float32()))),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(images),
        "tokens": [[1, 2], [3, 4], [5], [6, 7, 8]],
        "label": [0, 1, 0, 1],
    }
    path = write(columns)
    for name in ("image", "tensor"):
        np.testing.assert_array_equal(oocml.open(path, X=name)[1:].load(), images[1:], strict=True)
    assert [each.tolist() for each in oocml.open(path, X="tokens").load()] == columns["tokens"]
    path = write({name: columns[name] for name in ("image", "label")}, "two")
    assert oocml.open(path, y="label").spec.X.shape == (2, 3)


def test_roles(write):
    frame = pd.DataFrame({"a": [1.0, 2], "b": [3, 4], "Label": ["u", "v"], "w": [1, 2]})
    path = write(frame.set_axis(pd.Index([7, 9], name="key")))
    X, y, weight = oocml.open(path, sample_weight=-2, y="label").load()
    assert (list(X), y.tolist(), weight.tolist()) == (["a", "b"], ["u", "v"], [1, 2])
    assert plain(oocml.open(path, X=["key", "a"]).load()) == {"key": [7, 9], "a": [1, 2]}
    assert oocml.open(path)["b"].load().tolist() == [3, 4]
    with pytest.raises(KeyError, match="no column 'c' for X.*'a', 'b'"):
        oocml.open(path, X=["a", "c"])


def test_one_schema_across_files(write, tmp_path):
    write({"n": [3.5], "text": ["x"], "late": [1], "odd": ["a"]}, "part-10")
    write({"text": [None, None], "n": [1, 2], "odd": [1, 2]}, "part-2")
    write({"n": pa.array([], pa.int64())}, "part-3")
    (tmp_path / "_SUCCESS").touch()
    for path in (tmp_path, tmp_path / "part-*", [tmp_path / "part-2", tmp_path / "part-10"]):
        found = plain(oocml.open(path, X=["n", "text", "late"]).load())
        assert found == {"n": [1, 2, 3.5], "text": [None, None, "x"], "late": [None, None, 1]}
    with pytest.raises(ValueError, match="'odd' is large_string in .*part-10 and int64"):
        oocml.open(tmp_path).load()


def test_hive_partitions(tmp_path):
    columns = {"n": [1, 2, 3], "year": [9, 10, None], "zip": ["01", "02", "03"], "at": ["a/b"] * 3}
    pq.write_to_dataset(pa.table(columns), tmp_path, ["year", "zip", "at"])
    (tmp_path / "README.md").write_text("notes")
    for path in (tmp_path, tmp_path / "year=*", tmp_path / "**" / "*.parquet"):
        assert plain(oocml.open(path).load()) == columns
    assert oocml.open(tmp_path, y="zip")["y"].load().tolist() == columns["zip"]


def test_only_the_columns_needed_are_read(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": np.arange(9999.0), "b": np.ones(9999), "y": range(9999)}), path)
    with path.open("r+b") as file:
        file.write(b"PAR1\x15" + b"\xff" * 100)
    view = oocml.open(path, y="y")
    assert (view["y"][-1], view["X"]["b"][-1]) == (9998, 1)
    with pytest.raises(OSError, match=r"a\.parquet is truncated or corrupt in row group 0"):
        view.load()


def test_a_giant_row_group_is_decoded_once_when_read_in_order(tmp_path, monkeypatch):
    values = np.arange(1_000_000.0)
    pq.write_table(pa.table({"a": values}), tmp_path / "a.parquet")
    opened, stream = [], parquet.Parquet.stream
    monkeypatch.setattr(parquet.Parquet, "stream", lambda *a: opened.append(1) or stream(*a))
    view = oocml.open(tmp_path / "a.parquet", X="a", scratch=tmp_path)
    np.testing.assert_array_equal(
        np.concatenate(list(oocml.DataLoader(view, memory="4MB"))), values
    )
    assert (len(opened), len(list(tmp_path.iterdir()))) == (1, 1)


def test_truncated_and_changed_files(write):
    path = write({"a": np.arange(5000)}, "a.bin", 1000)
    view = oocml.open(path)
    assert pickle.loads(pickle.dumps(view[5:]))[0]["a"] == 5
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(OSError, match=r"a\.bin is truncated"):
        len(oocml.open(path))
    with pytest.raises(OSError, match=r"a\.bin was changed"):
        view.load()


def test_paths_that_cannot_be_opened(tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"a": [1]}).to_pickle(tmp_path / "a.pkl")
    (tmp_path / "empty").mkdir()
    for path, message in [
        (tmp_path, "one format.*CSV, Parquet"),
        ([tmp_path / "a.csv", tmp_path / "a.parquet"], "one format"),
        (tmp_path / "empty", "has none"),
        (tmp_path / "*.h5", "No file matches"),
        (tmp_path / "a.pkl", "it is a pickle"),
        ([], "at least one path"),
        (np.ones(3), "use ObsView"),
    ]:
        with pytest.raises((ValueError, OSError, TypeError), match=message):
            oocml.open(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.csv.gz", "a.csv.zip", "a.npz"])
def test_damage_anywhere_gives_rows_or_an_error_that_names_the_file(tmp_path, name):
    frame, path = pd.DataFrame({"a": range(40), "b": "x"}), tmp_path / name
    if name == "a.npz":
        np.savez_compressed(path, X=frame["a"])
    else:
        getattr(frame, f"to_{name.split('.')[1]}")(path)
    whole, rng, messages = path.read_bytes(), np.random.default_rng(0), []
    for number in range(60):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        (path := tmp_path / f"{number}-{name}").write_bytes(damaged)
        try:
            oocml.open(path).load()
        except (OSError, ValueError) as error:
            messages.append(str(error))
    assert messages
    assert all(name in message for message in messages)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_categories_stay_categories_with_the_same_codes_in_every_batch(suffix, tmp_path):
    grades = pd.Categorical(["low", None, "high", "low"], ["low", "never", "high"], ordered=True)
    parts = [
        pd.DataFrame({"grade": grades, "town": pd.Categorical(list(towns)), "y": 0})
        for towns in ("abab", "ccca")
    ]
    for number, part in enumerate(parts):
        getattr(part, f"to_{suffix}")(tmp_path / f"{number}.{suffix}")
    view = oocml.open(tmp_path, y="y")
    wanted = pd.concat(parts, ignore_index=True).astype({"town": "category"}).drop(columns="y")
    for rows in ([7, 1], [4], []):
        pd.testing.assert_frame_equal(
            view[rows].load().X, wanted.iloc[rows], check_index_type=False
        )


def test_a_row_group_that_reports_no_bytes(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": np.arange(60)}), path, 20)
    size = pq.read_metadata(path).row_group(0).total_byte_size
    assert 64 <= size < 8192  # two bytes in Thrift's compact form, and then the number of rows
    field = bytes([0x16, 2 * size & 127 | 128, size >> 6, 0x16, 2 * 20])
    path.write_bytes(path.read_bytes().replace(field, b"\x16\x80\x00" + field[3:]))
    assert pq.read_metadata(path).row_group(0).total_byte_size == 0
    assert plain(oocml.open(path).load()) == pq.read_table(path).to_pydict()


def write_texts(frame, path):
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif path.suffix == ".feather":
        frame.to_feather(path)
    else:
        frame.to_parquet(path, row_group_size=500 if path.stem == "groups" else None)
    return oocml.open(path, X="text")


TEXT_FILES = ["a.csv", "a.jsonl", "a.parquet", "groups.parquet", "a.feather"]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("name", TEXT_FILES)
@pytest.mark.slow
def test_batches_are_sized_for_the_longest_texts(tmp_path, name, step):
    texts = [f"t{n}".ljust(10 if n < 20_000 else 10_000, "x") for n in range(21_000)][::step]
    view = write_texts(pd.DataFrame({"text": texts, "n": 0}), tmp_path / name)
    sizes = [sum(map(len, batch)) for batch in oocml.DataLoader(view, memory="32MB")]
    assert sum(sizes) == sum(map(len, texts))
    assert 250_000 < max(sizes) < 750_000  # an automatic batch is 1/64 of the memory


@pytest.mark.parametrize("name", TEXT_FILES)
def test_one_long_text_does_not_stand_for_all(tmp_path, name):
    texts = [f"t{n}".ljust(1_000_000 if n == 700 else 10, "x") for n in range(20_000)]
    view = write_texts(pd.DataFrame({"text": texts, "n": 0}), tmp_path / name)
    assert oocml.DataLoader(view, memory="32MB").batch_size > 100
