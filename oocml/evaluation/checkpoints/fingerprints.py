"""What a run's result depends on, in a form that is the same in every process."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from oocml.engine.dataset import Dataset
from oocml.evaluation.checkpoints.version_2 import attributes_in_version_2
from oocml.learners.steps.direct import Direct
from oocml.learners.steps.transform import Transform
from oocml.loading.loader import budget_of
from oocml.sources.base import blocks, load, scan
from oocml.sources.batches import is_pandas, is_sparse, is_tensor
from oocml.splitting.rowsets import Fold
from oocml.splitting.splitters import Holdout
from oocml.tags import tag_of
from oocml.views.mapped import Mapped
from oocml.views.selection import Selected

DEEPEST = 40
_HOMES_IN_VERSION_1 = {
    "_drop_column": "oocml.views.windows",
    "flatten": "oocml.views.view",
    "pad_collate": "oocml.loading.collation",
}
_LIBRARIES = {
    "builtins",
    "numpy",
    "oocml",
    "pandas",
    "scipy",
    "sklearn",
    "torch",
    "xgboost",
    "lightgbm",
}


def digest(value: Any, version: int) -> str:
    found = hashlib.sha256()
    for piece in _pieces(value, (), version):
        found.update(len(piece).to_bytes(8) + piece)
    return f"sha256:{found.hexdigest()}"


def _pieces(value: Any, within: tuple[int, ...], version: int) -> Iterator[bytes]:
    """Yield the bytes to hash. Unlike a pickle, they hold no address, file name or set order."""
    yield tag_of(type(value)).encode()
    if is_plain(value):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif id(value) not in within and len(within) < DEEPEST:
        for part in parts_of(value, version):
            yield from _pieces(part, (*within, id(value)), version)


def is_plain(value: Any) -> bool:
    """Whether the value's `repr` describes it completely."""
    return isinstance(value, str | bytes | int | float | range | np.generic | np.dtype | None)


def parts_of(value: Any, version: int) -> Any:
    if isinstance(value, list | tuple | Iterator):
        return value
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, set | frozenset):
        return sorted(digest(each, version) for each in value)
    if isinstance(value, np.ndarray):
        return [value.shape, repr(value.tolist())] if _all_plain(value) else value.flat
    if is_pandas(value):
        return [(name, column.to_numpy()) for name, column in pd.DataFrame(value).items()]
    if is_sparse(value):
        return [value.shape, (rows := value.tocsr()).data, rows.indices, rows.indptr]
    if is_tensor(value):
        return [value.detach().cpu().to_dense().double().numpy()]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, type):  # a user's class may be edited between two runs
        own = [base for base in value.__mro__ if not _is_from_library(base)]
        methods = [each for base in own for each in vars(base).values()]
        return [tag_of(value), [m.__code__ for m in methods if isinstance(m, FunctionType)]]
    if isinstance(value, FunctionType):
        if version > 1 and str(value.__module__).startswith("oocml."):
            return [tag_of(value)]
        if value.__module__ == "oocml.stored":
            return [_HOMES_IN_VERSION_1.get(value.__name__), value.__name__]
        if _is_from_library(value):
            return [value.__module__, value.__qualname__]
        closed = [cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closed]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if version > 2 and isinstance(value, Transform):  # the step of a lazily transformed view
        return [value.transformer]
    if isinstance(value, Transform | Direct):
        return [(type(value),), attributes_in_version_2(value), None, None]
    if version < 3 and isinstance(value, Holdout) and value.shuffle == "auto":
        value = copy.copy(value)
        value.shuffle = True  # the default when these versions were written
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    try:
        reduced = value.__reduce_ex__(2)
    except Exception:  # for a lock or an open file, only the type is hashed
        return []
    return [reduced] if isinstance(reduced, str) else reduced[1:]


def _is_from_library(value: Any) -> bool:
    return str(value.__module__).partition(".")[0] in _LIBRARIES


def _is_filled(cell: Any) -> bool:
    try:
        return cell.cell_contents is not cell
    except ValueError:
        return False


def _all_plain(values: Any) -> bool:
    return set(map(type, values.flat)) <= {str, int, float, type(None)}


def of_data(data: Dataset, version: int) -> dict[str, Any]:
    """Fingerprint the data. A file counts by its size and time, and other data is read once."""
    roots = [data.in_loader, *(data.given[name] for name in sorted(data.given))]
    nodes = [node for root in roots for node in root.walk()]
    leaves = [leaf for root in roots for leaf in root.leaves()]
    views = [
        node.index if isinstance(node, Selected) else node.fn
        for node in nodes
        if isinstance(node, Selected | Mapped)
    ]
    first_rows = [load(root, np.arange(min(data.n, 16))) for root in roots]
    loader = data.loader
    return {
        "the data files": [leaf.origin for leaf in leaves if leaf.origin],
        "the data": digest(
            [[(b for _, b in scan(leaf)) for leaf in leaves if not leaf.origin], first_rows],
            version,
        ),
        "the view of the data": digest([[*map(repr, roots)], sorted(data.given), views], version),
        "n_obs": data.n,
        "batch_size": loader.batch_size,
        "memory": budget_of(loader).memory,
        "shuffle": loader.shuffle is not False,
        "drop_last": loader.drop_last,
        "collate_fn": digest(loader.collate_fn, version),
        "the loader's random_state": loader.random_state,
    }


def functions_in(data: Dataset) -> list[Any]:
    """The user's functions that the data's rows go through."""
    nodes = (node for root in (data.in_loader, *data.given.values()) for node in root.walk())
    return [data.loader.collate_fn, *(node.fn for node in nodes if isinstance(node, Mapped))]


def of_folds(folds: Sequence[Fold], version: int) -> str:
    counts = (side.count(rows) for fold in folds for side in fold for rows in blocks(side.n))
    return digest(counts, version)
