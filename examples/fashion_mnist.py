"""A linear model on Fashion-MNIST, sorted by label and seven times the memory budget.

The data is by Xiao, Rasul and Vollgraf (2017). Install Debian's dataset-fashion-mnist, or name
the folder that holds its four .gz files:  python examples/fashion_mnist.py [FOLDER]
"""

import gzip
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml

FOLDER = "/usr/share/datasets/fashion-mnist"
STANDARD_SPLIT = [(range(60_000), range(60_000, 70_000))]


def _read(path: Path, header_bytes: int) -> np.ndarray:
    if not path.exists():
        sys.exit(f"{path} is missing. Install dataset-fashion-mnist, or name the data's folder.")
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


@contextmanager
def sorted_by_label(folder: str = FOLDER) -> Iterator[oocml.ObsView]:
    """A temporary float32 HDF5 file: the training images by label, then the test images."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "fashion.h5")
        with h5py.File(path, "w") as file:
            X = file.create_dataset("X", (70_000, 784), np.float32)
            y = file.create_dataset("y", (70_000,), np.uint8)
            for part, start in (("train", 0), ("t10k", 60_000)):
                images = _read(Path(folder, f"{part}-images-idx3-ubyte.gz"), 16).reshape(-1, 784)
                labels = _read(Path(folder, f"{part}-labels-idx1-ubyte.gz"), 8)
                for rows in np.array_split(np.argsort(labels, kind="stable"), 20):
                    X[start : start + len(rows)] = images[rows] / 255
                    y[start : start + len(rows)] = labels[rows]
                    start += len(rows)
        yield oocml.open(path, X="X", y="y")


def accuracy(data: oocml.ObsView, shuffle: bool | None = None) -> float:
    loader = oocml.DataLoader(data, memory="32MB", shuffle=shuffle)
    model = make_pipeline(StandardScaler(), SGDClassifier(loss="hinge"))
    return oocml.cross_val_score_ooc(model, loader, cv=STANDARD_SPLIT, epochs=5)[0]


if __name__ == "__main__":
    with sorted_by_label(*sys.argv[1:]) as data:
        print(f"accuracy, striped shuffle: {accuracy(data):.3f}")
        print(f"accuracy, file order:      {accuracy(data, shuffle=False):.3f}")
