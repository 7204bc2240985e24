"""The one matrix of containers that every view and loader test runs through.

Each holds the numbers 0 to n - 1 in its own way, and `ids` reads them back from every field.
"""

from collections import namedtuple

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse

import oocml
from oocml.sources.batches import is_tensor
from tests.doubles import Recording, write_hdf5

try:
    from torch import Tensor
    from torch.utils.data import Dataset
except ModuleNotFoundError:  # the tests of these containers are then skipped
    Tensor, Dataset = None, object

N = 103
Pair = namedtuple("Pair", ["left", "right"])
IDS = np.arange(N)
TABLE = np.stack([IDS, IDS * 2, IDS % 3], axis=1).astype(np.float32)


def tensor(values):
    return pytest.importorskip("torch").tensor(values)


class Pairs(Dataset):
    def __len__(self):
        return N

    def __getitem__(self, row):
        return tensor(TABLE[row]), int(row)


class Batched(Pairs):
    def __getitem__(self, row):
        raise AssertionError("__getitems__ is there to be used")

    def __getitems__(self, rows):
        return [{"a": TABLE[row], "b": str(row)} for row in rows]


def _npy(folder, name, array):
    np.save(folder / name, array)
    return folder / name


def _zarr(folder):
    array = zarr.create_array(folder / "a.zarr", shape=TABLE.shape, chunks=(8, 3), dtype="f4")
    array[:] = TABLE
    return array


def _frame(_):
    columns = {"id": IDS, "text": IDS.astype(str), "kind": pd.Categorical(IDS % 3)}
    return pd.DataFrame(columns).set_axis(IDS[::-1] % 7)


def _parquet(folder):
    _frame(folder).assign(label=IDS).to_parquet(folder / "a.parquet", row_group_size=40)
    return oocml.open(folder / "a.parquet", y="label")


def _csv(folder):
    _frame(folder).assign(label=IDS).to_csv(folder / "a.csv")
    return oocml.open(folder / "a.csv", y="label", dtype={"text": str})


GZIP = {"chunks": (8, 3), "compression": "gzip"}
# name: (how to make it in a folder, the containers of a batch's fields)
MATRIX = {
    "numpy": (lambda _: TABLE, [np.ndarray]),
    "fortran": (lambda _: np.asfortranarray(TABLE), [np.ndarray]),
    "frame": (_frame, [pd.DataFrame]),
    "series": (lambda _: pd.Series(IDS, index=IDS[::-1], name="n"), [pd.Series]),
    "csr_matrix": (lambda _: sparse.csr_matrix(TABLE), [sparse.csr_matrix]),
    "coo_array": (lambda _: sparse.coo_array(TABLE), [sparse.csr_array]),
    "tensor": (lambda _: tensor(TABLE), [Tensor]),
    "sparse_tensor": (lambda _: tensor(TABLE).to_sparse(), [Tensor]),
    "dataset": (lambda _: Pairs(), [Tensor, np.ndarray]),
    "getitems": (lambda _: Batched(), [np.ndarray, list]),
    "strings": (lambda _: [str(i) for i in IDS], [list]),
    "numbers": (lambda _: IDS.tolist(), [np.ndarray]),
    "ragged": (lambda _: [np.full(1 + i % 4, i) for i in IDS], [list]),
    "array_like": (lambda _: Recording(TABLE), [np.ndarray]),
    "pair": (lambda _: (TABLE, IDS), [np.ndarray] * 2),
    "nested": (
        lambda f: {"X": Pair(_frame(f), sparse.csr_array(TABLE)), "y": (IDS.astype(str).tolist(),)},
        [pd.DataFrame, sparse.csr_array, list],
    ),
    "npy": (lambda f: oocml.open(_npy(f, "c.npy", TABLE.astype(">f4"))), [np.ndarray]),
    "npy_fortran": (lambda f: oocml.open(_npy(f, "f.npy", np.asfortranarray(TABLE))), [np.ndarray]),
    "memmap": (lambda f: np.load(_npy(f, "m.npy", TABLE), mmap_mode="r"), [np.ndarray]),
    "hdf5": (
        lambda f: oocml.open(write_hdf5(f / "c.h5", X=TABLE, y=IDS), X="X", y="y"),
        [np.ndarray] * 2,
    ),
    "hdf5_gzip": (lambda f: oocml.open(write_hdf5(f / "z.h5", GZIP, X=TABLE)), [np.ndarray]),
    "h5py": (lambda f: h5py.File(write_hdf5(f / "d.h5", GZIP, X=TABLE))["X"], [np.ndarray]),
    "zarr": (_zarr, [np.ndarray]),
    "parquet": (_parquet, [pd.DataFrame, np.ndarray]),
    "csv": (_csv, [pd.DataFrame, np.ndarray]),
    "from_batches": (
        lambda _: oocml.from_batches((TABLE[n : n + 10], IDS[n : n + 10]) for n in range(0, N, 10)),
        [np.ndarray] * 2,
    ),
}


def fields(batch):
    if isinstance(batch, tuple | dict):
        values = batch.values() if isinstance(batch, dict) else batch
        return [leaf for value in values for leaf in fields(value)]
    return [batch]


def _first_number(value):
    if sparse.issparse(value):
        value = value.toarray()
    elif is_tensor(value):
        value = value.to_dense()
    return int(float(np.ravel(np.asarray(value, object))[0]))


def id_of(observation):
    (found,) = {_first_number(field) for field in fields(observation)}
    return found


def ids(batch):
    found = set()
    for field in fields(batch):
        if sparse.issparse(field):
            field = field.toarray()
        elif is_tensor(field):
            field = field.to_dense()
        elif isinstance(field, pd.DataFrame | pd.Series):
            field = field.to_numpy()
        found.add(tuple(map(_first_number, field)))
    (same_in_every_field,) = found
    return list(same_in_every_field)


def all_ids(batches):
    return [number for batch in batches for number in ids(batch)]
