"""The addresses in old pickles still lead to their classes."""

import inspect
import pickle
import sys
from importlib import import_module

import pytest

from oocml import moved
from oocml.sources.arrays.sliced import Sliced
from oocml.sources.tables import table
from tests.released import stored


def unpickled(module, name):
    return pickle.loads(f"c{module}\n{name}\n.".encode())


@pytest.mark.parametrize(
    ("module", "names"),
    [*stored("9944892", "pickled").items(), *stored("5c49ed6", "pickled").items()],
)
def test_what_the_release_could_pickle_is_found(module, names):
    if "torch" in module:
        pytest.importorskip("torch")
    for name in names:
        renamed = moved.MOVED.get(f"{module}:{name}", name).rpartition(":")[2]
        assert unpickled(module, name).__name__ == renamed


def test_each_row_serves_a_pickle():
    pickled = stored("9944892", "pickled") | stored("5c49ed6", "pickled")
    addresses = {f"{module}:{name}" for module, names in pickled.items() for name in names}
    assert moved.MOVED.keys() <= {*pickled, *addresses}


def test_a_module_with_old_names_is_otherwise_ordinary():
    assert "class TableColumns" in table.__loader__.get_source(table.__name__)
    assert inspect.getsourcefile(table) == table.__file__


def test_unknown_names_are_still_errors():
    with pytest.raises(ModuleNotFoundError):
        import_module("oocml.sources.slice")
    for module in ("oocml.sources.sliced", "oocml.sources.tables.table"):
        assert not hasattr(import_module(module), "Nothing")


def test_a_file_of_a_folder_that_is_gone(monkeypatch):
    monkeypatch.setitem(moved.MOVED, "oocml.gone.inner", "oocml.sources.arrays.sliced")
    try:
        assert unpickled("oocml.gone.inner", "Sliced") is Sliced
    finally:
        del sys.modules["oocml.gone.inner"], sys.modules["oocml.gone"], sys.modules["oocml"].gone
