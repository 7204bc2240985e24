"""An import hook that keeps pickles loading when the package is rearranged.

It hands each module to `stored`, so that new pickles do not depend on the layout. Those of the
releases 9944892 and 5c49ed6 name classes by their modules, so `MOVED` says where they are now. A
key is the old address, and an old name must not be given to something else in the same module.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from oocml.stored import register_classes

# "module": "module" is for a file that is gone; each file of a folder needs its own row.
# "module:name": "module:name" is for one name, and wins over the row of its module.
MOVED = {
    "oocml.engine.spill": "oocml.engine.storage.spill",
    "oocml.evaluation.explaining": "oocml.evaluation.functions.explaining",
    "oocml.evaluation.incremental": "oocml.evaluation.estimators.incremental",
    "oocml.evaluation.results": "oocml.evaluation.reporting.results",
    "oocml.evaluation.schema": "oocml.evaluation.estimators.schema",
    "oocml.evaluation.subsampled": "oocml.evaluation.estimators.subsampled",
    "oocml.learners.torch_random": "oocml.learners.models.torch_random",
    "oocml.learners.watching": "oocml.learners.models.callbacks",
    "oocml.sources.copies": "oocml.sources.staging.copies",
    "oocml.sources.disks": "oocml.sources.filesystem.disks",
    "oocml.sources.files": "oocml.sources.filesystem.files",
    "oocml.sources.hdf5": "oocml.sources.arrays.hdf5.datasets",
    "oocml.sources.hdf5_chunks": "oocml.sources.arrays.hdf5.chunks",
    "oocml.sources.npz": "oocml.sources.arrays.npz",
    "oocml.sources.raw": "oocml.sources.arrays.raw",
    "oocml.sources.remote": "oocml.sources.filesystem.remote",
    "oocml.sources.sliced": "oocml.sources.arrays.sliced",
    "oocml.sources.tables.csv": "oocml.sources.tables.text.csv",
    "oocml.sources.tables.dialect": "oocml.sources.tables.text.dialect",
    "oocml.sources.tables.jsonl": "oocml.sources.tables.text.jsonl",
    "oocml.sources.webdataset": "oocml.sources.tables.webdataset",
    "oocml.sources.zarr": "oocml.sources.arrays.zarr",
    "oocml.learners.steps.distinct:_ByDistinctValues": "oocml.learners.steps.direct:Direct",
    "oocml.learners.tabulating:_Tabulated": "oocml.learners.steps.direct:Direct",
    "oocml.torch.objectives:Labels": "oocml.torch.objectives:Multilabel",
    "oocml.sources.tables.reader:Part": "oocml.sources.tables.parser:Unit",
    "oocml.sources.tables.spooled:_Kept": "oocml.sources.tables.spooled:_SpooledTable",
    "oocml.sources.tables.spooled:_KeptColumns": "oocml.sources.tables.spooled:_SpooledColumns",
    "oocml.sources.tables.table:Columns": "oocml.sources.tables.table:TableColumns",
    "oocml.sources.webdataset:Field": "oocml.sources.tables.webdataset:ShardField",
    "oocml.splitting.splitters:HashKFold": "oocml.splitting.hashing:HashKFold",
    "oocml.views.windows:_drop_column": "oocml.views.window_starts:_drop_column",
    "oocml.views.labels:Labels": "oocml.views.labels:Factorized",
    "oocml.views.mapped:Picked": "oocml.views.mapped:SelectedField",
}


def renaming(**new_names: str) -> Callable[[Any, dict[str, Any]], None]:
    """The `__setstate__` of a class whose attributes had other names when a release pickled it."""
    return lambda self, state: vars(self).update({new_names.get(k, k): v for k, v in state.items()})


def _find(module: str, name: str) -> Any:
    """The `__getattr__` of a module in the table."""
    if address := MOVED.get(f"{module}:{name}"):
        return resolve_name(address)
    if module in MOVED and not name.startswith("__"):
        return resolve_name(f"{MOVED[module]}:{name}")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _had_pickled_names(module: str) -> bool:
    """A folder that is gone counts too, since it must import for the sake of its old files."""
    return any(f"{old}.".startswith((f"{module}.", f"{module}:")) for old in MOVED)


class _ModuleLoader(Loader):
    """Adds the old names to a module, which is empty if its file is gone."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def exec_module(self, module: Any) -> None:
        if _had_pickled_names(module.__name__):
            module.__getattr__ = partial(_find, module.__name__)
        if self.real is not None:
            module.__loader__ = module.__spec__.loader = self.real  # tracebacks ask it for source
            self.real.exec_module(module)
            register_classes(module)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("oocml."):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None and _had_pickled_names(name):
            spec = ModuleSpec(name, None, is_package=True)
        if spec is not None:
            spec.loader = _ModuleLoader(spec.loader)
        return spec


sys.meta_path.insert(0, _Finder())
