import os
import pickle

import h5py
import numpy as np
import pytest

import oocml
from tests.containers import GZIP, IDS, TABLE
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
