"""Old addresses of modules and names still lead to them."""

import inspect
import pickle
import sys
from importlib import import_module
from pkgutil import resolve_name

import pytest

from oocml import moved
from oocml.sources.arrays.sliced import Sliced
from oocml.sources.tables import table
from tests.released import stored


def unpickled(module, name):
    return pickle.loads(f"c{module}\n{name}\n.".encode())


@pytest.mark.parametrize(("module", "names"), stored("9944892", "pickled").items())
def test_what_the_release_could_pickle_is_found(module, names):
    """Each of its modules of data, with their classes and the functions that views hold."""
    import_module(module)
    for name in names:
        renamed = moved.MOVED.get(f"{module}:{name}", name).rpartition(":")[2]
        assert unpickled(module, name).__name__ == renamed


@pytest.mark.parametrize(("old", "new"), moved.MOVED.items())
def test_each_row_leads_somewhere(old, new):
    if ":" in old:
        assert unpickled(*old.split(":")) is resolve_name(new)
    else:
        assert import_module(new).__file__
        assert not hasattr(import_module(old), "__file__")


def test_old_imports_give_the_same_objects():
    from oocml.sources import sliced
    from oocml.sources.tables.table import Columns

    assert (sliced.Sliced, Columns) == (Sliced, table.TableColumns)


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
