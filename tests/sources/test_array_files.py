import ctypes
import json
import os
import pickle

import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import oocml
from oocml.sources.arrays import npy, raw
from oocml.sources.filesystem import spans
from tests.containers import GZIP, IDS, TABLE, all_ids
from tests.doubles import blobs, scaled_sgd, write_hdf5


def test_roles_make_a_named_tuple_in_a_fixed_order(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", f=TABLE, label=IDS, site=IDS % 2)
    batch = oocml.open(path, groups="site", y="label")[:3].load()
    assert batch._fields == ("X", "y", "groups")
    assert pickle.loads(pickle.dumps(batch)).groups.tolist() == [0, 1, 0]


def test_a_view_of_a_file_pickles_as_its_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("big.npy", np.arange(100_000.0))
    pickles = [
        pickle.dumps(oocml.ObsView(d)[5:]) for d in (oocml.open("big.npy"), np.load("big.npy", "r"))
    ]
    monkeypatch.chdir("/")
    assert all(len(each) < 2000 and pickle.loads(each)[0] == 5 for each in pickles)


def test_a_slice_of_a_memmap_is_not_taken_for_its_parent(tmp_path):
    np.save(tmp_path / "a.npy", TABLE)
    assert oocml.ObsView(np.load(tmp_path / "a.npy", "r")[50:])[0][0] == 50


@pytest.mark.skipif(not hasattr(os, "preadv"), reason="limits that call")
def test_no_read_is_longer_than_the_system_allows(tmp_path, monkeypatch):
    def preadv(descriptor, buffers, offset, real=os.preadv):
        assert sum(map(len, buffers)) <= 100
        return real(descriptor, buffers, offset)

    assert spans.MOST_READ_BYTES < 2**31
    monkeypatch.setattr(os, "preadv", preadv)
    for module in (raw, spans):
        monkeypatch.setattr(module, "MOST_READ_BYTES", 100)
    np.save(tmp_path / "a.npy", TABLE)
    np.testing.assert_array_equal(oocml.open(tmp_path / "a.npy").load(), TABLE)


def test_hdf5_layouts_read_as_h5py_reads_them(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file["big_endian"] = TABLE.astype(">f8")
        file["bools"] = IDS % 2 == 0
        file["images"] = np.arange(103 * 6, dtype="u1").reshape(103, 2, 3)
        file.create_dataset("unwritten", (103, 2), "f4", fillvalue=7)
        file.create_dataset("holes", (103, 2), "f4", chunks=(10, 1), fillvalue=7)[20:30] = 1
        file.create_dataset("plain_chunks", data=TABLE, chunks=(50, 3))
        file.create_dataset("shuffled", data=TABLE, shuffle=True, fletcher32=True, **GZIP)
        file.create_dataset("lzf", data=TABLE, compression="lzf")
    rows = [102, 0, 25, 25, 60]
    with h5py.File(tmp_path / "a.h5") as file:
        for name, dataset in file.items():
            batch = oocml.open(tmp_path / "a.h5", X=name)[rows].load()
            np.testing.assert_array_equal(batch, dataset[:][rows], name)
            assert batch.dtype.isnative


def test_a_dataset_open_for_writing_is_read_live(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        view = oocml.ObsView(file.create_dataset("X", data=TABLE))
        file["X"][4] = -1
        assert view[4].tolist() == [-1] * 3


@pytest.mark.parametrize("options", [{}, GZIP])
def test_unflushed_writes_are_read_by_path(tmp_path, options):
    path = write_hdf5(tmp_path / "a.h5", options, X=TABLE)
    with h5py.File(path, "r+") as file:
        dataset = file["X"]
        for value in (-1, -2):
            dataset[4] = value
            (batch,) = oocml.DataLoader(oocml.open(path, cache=tmp_path / "cache"))
            np.testing.assert_array_equal(batch, dataset[:])


@pytest.mark.parametrize("locking", [False, True, "best-effort"])
def test_a_file_that_is_open_with_other_locking(tmp_path, locking):
    path = write_hdf5(tmp_path / "a.h5", GZIP, X=TABLE)
    with h5py.File(path, locking=locking) as file:
        for view in (oocml.ObsView(file["X"]), oocml.open(path)):
            np.testing.assert_array_equal(view.load(), TABLE)


@pytest.mark.parametrize("event", ["replace", "rename", "chdir"])
@pytest.mark.parametrize("kind", ["h5py", "memmap", "memmap without /proc"])
def test_a_handle_whose_path_now_names_another_file(tmp_path, monkeypatch, kind, event):
    if "/proc" in kind:
        monkeypatch.setattr(npy, "_MAPS", tmp_path / "nowhere")
    for folder, values in (("old", TABLE), ("new", -TABLE)):
        (tmp_path / folder).mkdir()
        path = tmp_path / folder / "a.npy"
        write_hdf5(path, X=values) if kind == "h5py" else np.save(path, values)
    monkeypatch.chdir(tmp_path / "old")
    handle = h5py.File("a.npy")["X"] if kind == "h5py" else np.load("a.npy", "r")
    assert oocml.ObsView(handle)._source.origin  # it is read by its path while that is right
    if event == "rename":
        (tmp_path / "old/a.npy").rename("kept")
    monkeypatch.chdir(path.parent) if event == "chdir" else path.replace("a.npy")
    np.testing.assert_array_equal(oocml.ObsView(handle).load(), TABLE)


def test_input_files_are_never_changed_or_left_open(tmp_path):
    X, y = blobs(500, 3)
    path = write_hdf5(tmp_path / "a.h5", GZIP, X=X, y=y)
    before = path.read_bytes(), path.stat().st_mtime_ns
    view = oocml.open(path, X="X", y="y")
    oocml.cross_validate_ooc(scaled_sgd(), view, epochs=1)
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    with h5py.File(path, "w") as file:
        file["X"] = X[:5]
    with pytest.raises(OSError, match="changed"):
        view.load()


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "z.h5"])
def test_truncated_files(tmp_path, name):
    path = tmp_path / name
    X = np.random.default_rng(0).random((5000, 3))
    np.save(path, X) if name == "a.npy" else write_hdf5(path, GZIP if name == "z.h5" else {}, X=X)
    view = oocml.open(path)
    for size in (path.stat().st_size // 2, 4, 0):
        os.truncate(path, size)
        with pytest.raises(OSError, match=f"{name}.*truncated"):
            oocml.open(path)
    with pytest.raises(OSError, match="truncated"):
        view[-1]


def test_a_missing_part_of_a_virtual_dataset_is_not_read_as_fill_values(tmp_path):
    layout = h5py.VirtualLayout(TABLE.shape, "f4")
    layout[:] = h5py.VirtualSource("part.h5", "X", TABLE.shape)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    with pytest.raises(FileNotFoundError, match=r"part\.h5"):
        oocml.open(tmp_path / "all.h5")
    write_hdf5(tmp_path / "part.h5", X=TABLE)
    np.testing.assert_array_equal(oocml.open(tmp_path / "all.h5").load(), TABLE)


def write_virtual(path, values, axis=0):
    """A virtual dataset with one file for each row, or for each column."""
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    for number, part in enumerate(np.moveaxis(values, axis, 0)):
        write_hdf5(path.with_name(f"{number}.h5"), X=part)
        layout[(slice(None),) * axis + (number,)] = h5py.VirtualSource(
            f"{number}.h5", "X", part.shape
        )
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("X", layout)
    return path


@pytest.fixture
def few_descriptors():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 256, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.usefixtures("few_descriptors")
@pytest.mark.slow
def test_a_virtual_dataset_of_more_files_than_may_be_open(tmp_path):
    values = np.arange(1.0, 601).reshape(300, 2)
    path = write_virtual(tmp_path / "all.h5", values)
    view = oocml.open(path)
    np.testing.assert_array_equal(view.load(), values)
    np.testing.assert_array_equal(view[::-7].load(), values[::-7])
    with h5py.File(path, "r+") as file, pytest.raises(OSError, match="ulimit -n"):
        oocml.ObsView(file["X"]).load()
    with pytest.raises(OSError, match="ulimit -n"):
        oocml.open(write_virtual(path, values.T, axis=1)).load()


def test_a_source_of_a_virtual_dataset_that_is_lost_later(tmp_path, monkeypatch):
    inner = write_virtual(tmp_path / "inner.h5", TABLE[:3])
    layout = h5py.VirtualLayout((3, 3), "f4")
    layout[:] = h5py.VirtualSource(inner.name, "X", (3, 3))
    (tmp_path / "sub").mkdir()
    with h5py.File(tmp_path / "sub/outer.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    monkeypatch.chdir(tmp_path)
    view = oocml.open("sub/outer.h5")
    np.testing.assert_array_equal(view.load(), TABLE[:3])
    monkeypatch.chdir("sub")
    with pytest.raises(FileNotFoundError, match="no longer the working directory"):
        view.load()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "1.h5").unlink()
    with pytest.raises(FileNotFoundError, match=r"1\.h5"):
        view.load()


def test_bad_input(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", a=TABLE, b=IDS, short=IDS[1:])
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(FileNotFoundError, match=r"nowhere\.h5.*Check the path"):
        oocml.open(tmp_path / "nowhere.h5")
    with pytest.raises(KeyError, match="no dataset 'X'.*'a', 'b', 'short'"):
        oocml.open(path, X="X")
    with pytest.raises(ValueError, match="Name the features.*'a', 'b'"):
        oocml.open(path)
    with pytest.raises(ValueError, match="'X' has 103, 'y' has 102"):
        oocml.open(path, X="a", y="short")
    with pytest.raises(ValueError, match="pickled"):
        oocml.open(tmp_path / "objects.npy")


@pytest.mark.slow
@given(
    st.sampled_from(["<f4", ">f8", "u1", ">i2", "?"]),
    st.tuples(st.integers(1, 40), st.integers(1, 4), st.integers(1, 3)),
    st.fixed_dictionaries(
        {
            "compression": st.sampled_from([None, "gzip"]),
            "shuffle": st.booleans(),
            "fletcher32": st.booleans(),
        }
    ),
    st.lists(st.integers(0, 39), max_size=20),
)
def test_chunks_decode_as_in_h5py(tmp_path_factory, dtype, chunks, filters, rows):
    path = tmp_path_factory.mktemp("chunks") / "a.h5"
    values = np.random.default_rng(0).integers(256, size=(30, 4, 3)).astype(dtype)
    with h5py.File(path, "w", userblock_size=512) as file:
        dataset = file.create_dataset("X", (40, 4, 3), dtype, chunks=chunks, fillvalue=1, **filters)
        dataset[:30] = values
        expected = dataset[:][rows]
    np.testing.assert_array_equal(oocml.open(path)[rows].load(), expected)


@pytest.mark.parametrize("maxshape", [(40, None), (None, 30), (None, None), (90, 90)])
@pytest.mark.parametrize("shape", [(40, 30), (20, 20)])
def test_chunks_of_a_dataset_that_can_grow(tmp_path, maxshape, shape):
    values = np.random.default_rng(0).random(shape)
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file.create_dataset("X", data=values, maxshape=maxshape, chunks=(10, 10), compression=4)
    np.testing.assert_array_equal(oocml.open(tmp_path / "a.h5").load(), values)


@pytest.mark.skipif(os.name == "nt", reason="reaches HDF5 through the libraries that h5py links")
@pytest.mark.parametrize("filters", ["shuffle", "deflate", "fletcher32", "shuffle deflate"])
@pytest.mark.parametrize("chunks", [(10, 3), (103, 2)])
def test_partial_chunks_that_were_left_unfiltered(tmp_path, filters, chunks):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk(chunks)
    for name in filters.split():
        getattr(properties, f"set_{name}")()
    dont_filter_partial_chunks, hdf5 = 2, ctypes.CDLL(h5py.h5p.__file__)
    assert hdf5.H5Pset_chunk_opts(ctypes.c_int64(properties.id), dont_filter_partial_chunks) == 0
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file.create_dataset("X", data=TABLE, dcpl=properties)
    np.testing.assert_array_equal(oocml.open(tmp_path / "a.h5").load(), TABLE)


@pytest.mark.parametrize("filters", [{"compression": "gzip"}, {"fletcher32": True}])
def test_a_corrupt_chunk_is_named(tmp_path, filters):
    path = write_hdf5(tmp_path / "a.h5", {"chunks": (8, 3), **filters}, X=TABLE)
    with h5py.File(path) as file:
        chunk = file["X"].id.get_chunk_info(2)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset + chunk.size // 2)
        file.write(b"\x55\xaa")
    assert oocml.open(path)[15][0] == 15
    with pytest.raises(OSError, match=r"a\.h5 is truncated or corrupt in .*'/X' at row 16"):
        oocml.open(path).load()


@pytest.mark.slow
def test_plugin_filters_are_loaded_in_a_worker_too(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {"chunks": (8, 3), **hdf5plugin.Zstd()}, X=TABLE)
    (batch,) = oocml.DataLoader(oocml.open(path), worker_kind="process")
    np.testing.assert_array_equal(batch, TABLE)


def test_records_are_tables(tmp_path):
    records = np.array([(1, 0.5, "é".encode()), (2, 1.5, b"b")], ">i2,>f4,S4")
    np.save(tmp_path / "a.npy", records)
    write_hdf5(tmp_path / "a.h5", t=records)
    write_hdf5(tmp_path / "b.h5", t=records, other=IDS)
    for name, options in (("a.npy", {}), ("a.h5", {}), ("b.h5", {"table": "t"})):
        X, y = oocml.open(tmp_path / name, y="f2", **options).load()
        assert (X.to_dict("list"), y.tolist()) == ({"f0": [1, 2], "f1": [0.5, 1.5]}, ["é", "b"])


@pytest.mark.parametrize("form", ["fixed", "table"])
def test_files_from_pandas_are_refused_with_a_way_out(tmp_path, form):
    pd.DataFrame({"a": [1.0], "b": ["x"]}).to_hdf(tmp_path / "a.h5", key="df", format=form)
    for roles in ({}, {"X": "df"}, {"y": "b"}, {"X": "df/block0_values"}):
        with pytest.raises(ValueError, match=r"read_hdf\(path, '/df'\).to_parquet"):
            oocml.open(tmp_path / "a.h5", **roles)


@pytest.mark.parametrize("options", [{}, {"chunks": True, "compression": "gzip"}])
def test_matlab_matrices_have_their_own_axes(tmp_path, options):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        for name, kind, array in (("X", "single", TABLE), ("y", "int64", IDS), ("s", "char", IDS)):
            stored = file.create_dataset(name, data=np.atleast_2d(array.T), **options)
            stored.attrs["MATLAB_class"] = np.bytes_(kind)
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    X, y = oocml.open(tmp_path / "a.mat", X="X", y="y")[[50, 2]].load()
    assert (X.tolist(), y.tolist()) == (TABLE[[50, 2]].tolist(), [50, 2])
    with pytest.raises(ValueError, match="char array"):
        oocml.open(tmp_path / "a.mat", X="s")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_npz(tmp_path, save, order):
    save(tmp_path / "a.npz", f=np.asarray(TABLE, ">f4", order), label=IDS.astype(str))
    view = oocml.open(tmp_path / "a.npz", y="label", cache=tmp_path)[[7, 2, 7, -1]]
    for X, y in (view.load(), *oocml.DataLoader(view)):
        assert (X.tolist(), y.tolist()) == (TABLE[[7, 2, 7, -1]].tolist(), ["7", "2", "7", "102"])
    save(tmp_path / "b.npz", X=np.array([{}], object))
    with pytest.raises(ValueError, match="pickled"):
        oocml.open(tmp_path / "b.npz")
    os.truncate(tmp_path / "a.npz", 300)
    with pytest.raises(OSError, match=r"a\.npz is truncated"):
        oocml.open(tmp_path / "a.npz")


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(tmp_path, version):
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=version)
    group.create_array("deep/f", data=TABLE, chunks=(8, 2))
    group.create_array("label", shape=(103,), chunks=(10,), dtype=str)[:] = IDS.astype(str)
    view = oocml.open(tmp_path / "a.zarr", y="label", cache=tmp_path / "cache")[[7, 2, 7, -1]]
    for X, y in (view.load(), *oocml.DataLoader(pickle.loads(pickle.dumps(view)))):
        assert (X.tolist(), y.tolist()) == (TABLE[[7, 2, 7, -1]].tolist(), ["7", "2", "7", "102"])
    assert oocml.open(tmp_path / "a.zarr/deep/f").shape == (103, 3)
    for chunk in (tmp_path / "a.zarr/deep/f").glob("**/[0-9]*"):
        if chunk.is_file():
            chunk.write_bytes(b"junk")
    with pytest.raises(OSError, match="changed"):
        view.load()
    with pytest.raises(OSError, match="deep/f is truncated or corrupt"):
        oocml.open(tmp_path / "a.zarr", X="deep/f").load()


def test_zarr_with_the_pickle_codec_is_refused(tmp_path):
    zarr.create_array(tmp_path / "a", data=IDS, zarr_format=2)
    metadata = json.loads((tmp_path / "a/.zarray").read_text()) | {"compressor": {"id": "pickle"}}
    (tmp_path / "a/.zarray").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="pickle"):
        oocml.open(tmp_path / "a")


def test_several_files_of_arrays(tmp_path):
    for number, rows in ((10, slice(50, None)), (2, slice(50))):
        write_hdf5(tmp_path / f"part-{number}.h5", X=TABLE[rows], y=IDS[rows])
    assert all_ids([oocml.open(tmp_path, y="y").load()]) == IDS.tolist()
    write_hdf5(tmp_path / "part-3.h5", X=TABLE[:, :2], y=IDS)
    with pytest.raises(ValueError, match=r"one type.*part-3\.h5"):
        oocml.open(tmp_path, y="y")
