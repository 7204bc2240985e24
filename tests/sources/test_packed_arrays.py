"""Arrays whose attributes say what their stored values mean."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import oocml

PACKED = {"scale_factor": 0.5, "add_offset": 10}


def write(path, form, values, attributes):
    """The last of the values is the storage's fill value."""
    if form == "nc":
        with h5py.File(path, "w") as file:
            file.create_dataset("t", data=values, fillvalue=values[-1]).attrs.update(attributes)
    else:
        zarr.create_array(
            path, data=values, fill_value=values[-1], attributes=attributes, zarr_format=form
        )
    return path


@pytest.mark.parametrize(
    ("form", "attributes", "last", "expected"),
    [
        ("nc", {**PACKED, "_FillValue": np.int16([-9])}, np.int16(-9), np.float64([11, np.nan])),
        ("nc", {"scale_factor": np.float32(2)}, np.int16(-32767), np.float32([4, -65534])),
        ("nc", {"add_offset": np.int32([300])}, np.uint8(4), np.float64([302, 304])),
        ("nc", {"missing_value": [-0.1, 2]}, np.float32(-0.1), np.float32([np.nan, np.nan])),
        ("nc", {}, np.float32(9.96921e36), np.float32([2, np.nan])),
        ("nc", {"_Unsigned": np.bytes_("true")}, np.int8(-1), np.uint8([2, 255])),
        ("nc", {"_FillValue": np.nan, "scale_factor": 1.0}, np.float32(3), np.float32([2, 3])),
        ("nc", {}, np.int32(-2147483647), np.int32([2, -2147483647])),
        (2, {**PACKED, "_ARRAY_DIMENSIONS": ["t"]}, np.int16(-9), np.float64([11, np.nan])),
        (3, {"_FillValue": "AAAAAAAAIsA="}, np.float32(-9), np.float32([2, np.nan])),
    ],
)
def test_values_are_unpacked(tmp_path, form, attributes, last, expected):
    path = write(tmp_path / "a", form, stored := np.array([2, last], last.dtype), attributes)
    assert_array_equal(oocml.open(path).load(), expected, strict=True)
    assert_array_equal(oocml.open(path, mask_and_scale=False).load(), stored, strict=True)
    if form == "nc":
        with h5py.File(path) as file:
            assert_array_equal(oocml.ObsView(file["t"]).load(), expected, strict=True)
    else:
        assert_array_equal(oocml.ObsView(zarr.open(path)).load(), expected, strict=True)


def test_each_file_has_its_own_packing(tmp_path):
    write(tmp_path / "1.nc", "nc", np.int16([2, 4]), PACKED)
    write(tmp_path / "2.nc", "nc", np.uint8([30, 50]), {"scale_factor": np.float32(0.1)})
    write(tmp_path / "3.nc", "nc", np.float32([7, 8]), {})
    (batch,) = oocml.DataLoader(oocml.open(tmp_path), 6)
    assert_allclose(batch, [11, 12, 3, 5, 7, 8], rtol=1e-7)


def test_a_fill_value_does_not_round_large_integers(tmp_path):
    path = write(tmp_path / "a.nc", "nc", np.int64([2**53 + 1, -1]), {"_FillValue": -1})
    with pytest.raises(ValueError, match="round.*mask_and_scale=False"):
        oocml.open(path).load()


def test_the_categories_of_old_anndata_files(tmp_path):
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        file["X"], file["var/_index"], file["obs/kind"] = np.eye(3), [0, 1, 2], np.int8([1, -1, 0])
        file["obs/__categories/kind"] = ["B", "T"]
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    group["X"], group["obs/kind"] = np.eye(3), np.int8([1, -1, 0])
    group["obs/kind"].attrs["categories"] = "__categories/kind"
    group.create_array("obs/__categories/kind", shape=2, dtype=str)[:] = ["B", "T"]
    for name, roles in (("a.h5ad", {}), ("a.zarr", {"X": "X"})):
        _, y = oocml.open(tmp_path / name, y="obs/kind", **roles).load()
        assert y.tolist() == ["T", None, "B"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_a_chunk_that_does_not_fit_in_memory_is_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("gzip", "lzf"):
            shape = (500_000, 1000)
            dataset = file.create_dataset(name, shape, "f8", chunks=shape, compression=name)
            dataset.id.write_direct_chunk((0, 0), b"never decoded")
    program = """
import resource, sys, oocml
views = [oocml.open(sys.argv[1], X=name) for name in ("gzip", "lzf")]
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
for view in views:
    try:
        view.head()
    except MemoryError as error:
        print(error)
"""
    command = [sys.executable, "-c", program, tmp_path / "a.h5"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.count("have the shape (500000, 1000) and take 4 GB") == 2
