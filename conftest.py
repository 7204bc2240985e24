"""The names and the empty folder that docstring examples run with."""

import gc
from importlib.util import find_spec

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import make_classification
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml

# `make newest` leaves out the libraries that are large or hold others back.
NEEDED_BY = {
    "torch": ["oocml/torch", "*/torch_random.py", "*/torch_threads.py", "tests/torch"],
    "numba": ["oocml/learners/compiled", "tests/learners/test_compiled.py"],
    "moto": ["tests/sources/test_remote.py"],
}
collect_ignore_glob = [
    path for name, paths in NEEDED_BY.items() if not find_spec(name) for path in paths
]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("numba") and not find_spec("numba"):
        pytest.skip("numba is not installed")


def pytest_collection_finish():
    """Spare each later garbage collection the walk through all the imported libraries."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _docstring_examples(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        doctest_namespace.update(np=np, pd=pd, h5py=h5py, oocml=oocml)
        for each in (make_classification, make_pipeline, SGDClassifier, StandardScaler):
            doctest_namespace[each.__name__] = each
