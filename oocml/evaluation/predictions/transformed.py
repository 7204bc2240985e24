"""The file that `transform(out=...)` writes."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from oocml.atomic import written_atomically
from oocml.engine.dataset import Dataset
from oocml.engine.progress import Progress
from oocml.evaluation.predictions.destination import Destination, Out, check_not_in_use
from oocml.evaluation.predictions.kept import Keep
from oocml.loading.loader import DataLoader, with_data
from oocml.sources.base import Source
from oocml.sources.batches import (
    Batch,
    Rows,
    is_frame,
    is_sparse,
    keys,
    n_rows,
    names,
    to_numpy,
)
from oocml.sources.inputs import FileId
from oocml.sources.record import ROLES, Record
from oocml.sources.tables.columns import check_distinct
from oocml.sources.tables.to_arrow import named_leaves
from oocml.sources.tables.writers import WRITERS, npy_offset, reopening, write_npy
from oocml.views.mapped import Mapped, MappedWithRows, pick

# Transformed rows look like any other data, so the file says what wrote it, and in which version.
_MARK, _VERSION = "oocml.transformed", "1"
_NPY_OFFSET = 832  # the mark of a .npy file, where NumPy's own values begin at 128


class TransformedFile(Destination):
    """Writes the transformed X, with the other fields of the data and the kept columns."""

    @classmethod
    def of(cls, X: Any, out: Out, keep: Keep, escape_formulas: bool | None) -> Self | None:
        if out is None and keep is not None:
            raise ValueError(
                f"transform keeps columns only in a file; got keep={keep!r} and no out. Name a "
                'file, as in out="features.parquet".'
            )
        return None if out is None else cls(X, out, keep, escape_formulas)

    def _check_replaceable(self, path: Path) -> None:
        if not _is_transformed(path):
            raise ValueError(
                f"out replaces only a file that transform wrote, but {path} does not show that it "
                "is one. Name a new file, or remove that one if it is not needed."
            )

    def write(
        self,
        transform: Callable[[Batch, Rows], Batch],
        data: Dataset,
        kept: Mapping[str, Source],
        trained_on: frozenset[FileId],
        progress: Progress,
    ) -> Path:
        assert self.path is not None
        check_not_in_use(self.path, data, trained_on)
        others = {} if self.suffix == ".npy" else _other_fields(data)
        for name in sorted(kept.keys() & {"X", *others}):
            raise ValueError(
                f"The file has a field {name!r} already, so no column of that name can be kept. "
                "Leave it out of keep, or rename it with view.map."
            )
        transform_X = partial(_transformed, transform, data)
        fields = Record({**kept, "X": data.source(["X"]), **others})
        output = MappedWithRows(fields, transform_X, "X")
        with (
            closing(_batches(output, data, progress)) as batches,
            written_atomically(self.path) as temporary,
        ):
            if self.suffix == ".npy":
                X = pick(output, "X")
                checked = reopening((batch["X"] for batch in batches), X, self.suffix)
                write_npy(temporary, X, checked, _NPY_OFFSET)
            elif self.suffix in WRITERS:
                checked = reopening(batches, output, self.suffix)
                WRITERS[self.suffix](temporary, output, checked, {_MARK: _VERSION})
            else:
                self._write_csv(temporary, map(_as_columns, batches))
        return self.path


def _keys_inside(data: Dataset) -> dict[str, Hashable]:
    """The keys of the loader's own fields beside X, by their names in the file."""
    if not data.keys:
        return {}
    structure, roles = data.in_loader.structure, {key: role for role, key in data.keys.items()}
    pairs = zip(names(structure), keys(structure), strict=True)
    found = {roles.get(key, str(name)): key for name, key in pairs}
    return {name: key for name, key in found.items() if name != "X" and name not in data.given}


def _other_fields(data: Dataset) -> dict[str, Source]:
    """The roles but X, and any field of the data that has no role."""
    roles = {role: data.field(role) for role in ROLES[1:] if role in data}
    return roles | {name: pick(data.in_loader, key) for name, key in _keys_inside(data).items()}


def _transformed(
    transform: Callable[[Batch, Rows], Batch], data: Dataset, batch: Batch, rows: Rows
) -> Batch:
    return transform(data.unpack(batch, rows, ["X"]).X, rows)


def _batches(output: Mapped, data: Dataset, progress: Progress) -> Generator[Batch, None, None]:
    """The output, transformed in the loader's batches. Its map would get whole buffers instead."""
    like, fields = data.loader, {name: pick(output.base, name) for name in keys(output.structure)}
    # The fields of a torch Dataset or of a map come together, so they are taken from one read.
    inside = {} if like.collate_fn else {n: k for n, k in _keys_inside(data).items() if n in fields}
    to_read = {name: source for name, source in fields.items() if name not in inside}
    if inside:
        to_read["X"] = Record({"": data.in_loader})
    loader = DataLoader(
        to_read,
        with_data(like, output, resize=True).batch_size,
        num_workers=like.num_workers,
        worker_kind=like.worker_kind,
        memory=like.memory,
        scratch=like.scratch,
    )
    progress.begin("transforming", data.n)
    start = 0
    for batch in loader:
        rows = np.arange(start, start := start + n_rows(batch))
        batch |= {name: batch["X"][""][key] for name, key in inside.items()}
        batch["X"] = output.fn(batch["X"], rows)
        yield {name: batch[name] for name in fields}
        progress.reach(start)


def _as_columns(batch: Batch) -> pd.DataFrame:
    """The batch as a table, in which an array of rows becomes the columns X_0, X_1 and so on."""
    tables = []
    for name, leaf in named_leaves(batch):
        if is_sparse(leaf):
            raise TypeError(f"A CSV file cannot hold sparse rows, as in {name!r}. Use .h5.")
        if isinstance(leaf, pd.Series):
            leaf = leaf.to_frame(name)
        elif not is_frame(leaf):
            values = to_numpy(leaf)
            leaf = pd.DataFrame(values.reshape(len(values), -1))
            leaf = (
                leaf.set_axis([name], axis=1) if values.ndim == 1 else leaf.add_prefix(f"{name}_")
            )
        tables.append(leaf.reset_index(drop=True))
    table = pd.concat(tables, axis=1)
    check_distinct([str(name) for name in table], "the file", "Rename or drop one with view.map")
    return table


def _is_transformed(path: Path) -> bool:
    """Whether the file bears the mark, for which a CSV file has no place."""
    with suppress(OSError, ValueError):
        match path.suffix.lower():
            case ".npy":
                return npy_offset(path) == _NPY_OFFSET
            case ".parquet":
                return _MARK.encode() in (pq.read_schema(path).metadata or {})
            case ".h5" | ".hdf5":
                with h5py.File(path) as file:
                    return _MARK in file.attrs
    return False
