"""Sources and models that tell what was done to them, and data that many tests use."""

import threading

import h5py
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


class Recording:
    """An array-like that records its slices and refuses to be converted."""

    def __init__(self, array, chunks=None):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.chunks = chunks and (chunks,)
        self.reads = []

    def __getitem__(self, rows):
        self.reads.append(range(len(self.array))[rows])
        return self.array[rows]

    def __array__(self, *args, **kwargs):
        raise AssertionError("the whole array was asked for")

    @property
    def rows_read(self):
        return sum(map(len, self.reads))


class Failing(Recording):
    def __init__(self, array, at, error=None):
        super().__init__(array)
        self.at, self.error = at, error or ZeroDivisionError("bad block")

    def __getitem__(self, rows):
        if self.at is not None and self.at in range(len(self.array))[rows]:
            raise self.error
        return super().__getitem__(rows)


class Witness(RegressorMixin, BaseEstimator):
    """Keeps the first column of every batch, and predicts it."""

    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        raise AssertionError("fit was called")

    def partial_fit(self, X, y, sample_weight=None):
        self.batches_ = [*getattr(self, "batches_", []), np.asarray(X)[:, 0].copy()]
        self.weights_ = [*getattr(self, "weights_", []), sample_weight]
        return self

    def predict(self, X):
        return np.asarray(X)[:, 0]

    @property
    def seen_(self):
        return np.concatenate(self.batches_)


class TrainingMean(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        return self.partial_fit(X, y)

    def partial_fit(self, X, y):
        self.sum_, self.n_ = getattr(self, "sum_", 0) + y.sum(), getattr(self, "n_", 0) + len(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.sum_ / self.n_)


class Echo(ClassifierMixin, BaseEstimator):
    """Takes X for its class probabilities."""

    def fit(self, X, y):
        return self.partial_fit(X, y, np.unique(y))

    def partial_fit(self, X, y, classes=None):
        self.classes_ = classes
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return self.classes_[X.argmax(axis=1)]


def blobs(n=3000, width=8, classes=2, seed=0, dtype=np.float64, sort=False):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=n)
    y = np.sort(y) if sort else y
    X = rng.normal(size=(classes, width))[y] * 0.6 + rng.normal(size=(n, width))
    return (X * np.linspace(1, 5, width) + 3).astype(dtype), y


def regions():
    """A table of three features, an id, a region that may be missing, and a label."""
    X, y = blobs(1200, 3)
    return pd.DataFrame(X, columns=list("abc")).assign(
        id=[f"no {row}" for row in range(1200)],
        region=np.array(["north", "south", None])[np.arange(1200) % 7 // 3],
        label=np.where(y, "yes", "no"),
    )


def numbered(n):
    """X whose only column is the row number, and a y."""
    return np.arange(n, dtype=float)[:, None], np.arange(n, dtype=float)


def scaled_sgd(**options):
    return make_pipeline(StandardScaler(), SGDClassifier(**{"loss": "log_loss", **options}))


def write_hdf5(path, options=None, **datasets):
    with h5py.File(path, "w") as file:
        for name, data in datasets.items():
            file.create_dataset(name, data=data, **(options or {}) if name == "X" else {})
    return path


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("oocml")]
