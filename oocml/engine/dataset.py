"""The data of an evaluation: a loader, and the field that plays each role."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from oocml.engine.batch import FoldBatch, with_lazy_rows
from oocml.engine.frames import with_text
from oocml.engine.metadata import Metadata, requests_of, route
from oocml.loading.collation import Uncollated
from oocml.loading.loader import DataLoader, given_batch_size, with_data, with_only_columns
from oocml.sources.base import Source, load
from oocml.sources.batches import (
    Batch,
    Rows,
    is_deferred,
    is_frame,
    is_record,
    n_rows,
    names,
    to_numpy,
)
from oocml.sources.containers import as_source
from oocml.sources.record import ROLES, Record
from oocml.sources.spec import abridge, find_key
from oocml.sources.tables.table import TableColumns
from oocml.splitting.population import Population
from oocml.splitting.series import ByRow
from oocml.views.mapped import Mapped, pick
from oocml.views.selection import Index, select


class Dataset:
    """A loader and the fields that were `given` apart from it, which override its own.

    Its `metadata` is that of the call, and the roles other than X and y.
    """

    header: Batch = None  # all of X's columns, without rows, if only some of them are read
    _full: Dataset | None = None

    def __init__(
        self, loader: DataLoader, given: Mapping[str, Any], metadata: Metadata | None = None
    ) -> None:
        if given_batch_size(loader) is None:
            raise ValueError("Models take batches, but the loader has batch_size=None. Set one.")
        if not loader.n_obs:
            raise ValueError("The data has no rows. Check the slice or filter that made it.")
        self.loader, self.n = loader, loader.n_obs
        self.keys = _find_roles(self.in_loader)
        self.given = {name: as_source(data) for name, data in given.items() if data is not None}
        for name, source in self.given.items():
            if len(source) != self.n:
                raise ValueError(
                    f"All fields must have the same length, but X has {self.n:,} rows and {name} "
                    f"has {len(source):,}. Give {name} one row for each observation."
                )
        roles = Metadata({role: role for role in ROLES[2:] if role in self})
        self.metadata = roles | (metadata or Metadata())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "population"}

    def __contains__(self, name: str) -> bool:
        return name == "X" or name in self.given or name in self.keys

    @property
    def in_loader(self) -> Source:
        """The loader's own source, without the fields that were passed apart."""
        return as_source(self.loader)

    def field(self, name: str) -> Source:
        if name in self.given:
            return self.given[name]
        return pick(self.in_loader, self.keys[name]) if self.keys else self.in_loader

    @cached_property
    def n_outputs(self) -> int:
        """The number of values of y in a row, or 0 if there is no y."""
        return math.prod(size or 1 for size in self.field("y").spec.shape) if "y" in self else 0

    @cached_property
    def text_types(self) -> dict[Hashable, Any]:
        """The dtypes of X's text columns. They may be read as categories, but models get text."""
        X = self.field("X")
        if self.loader.collate_fn or not all(isinstance(leaf, TableColumns) for leaf in X.leaves()):
            return {}
        dtypes = empty.dtypes.items() if is_frame(empty := load(X, np.arange(0))) else ()
        return {name: dtype for name, dtype in dtypes if pd.api.types.is_string_dtype(dtype)}

    @cached_property
    def population(self) -> Population:
        y, groups, time = (self.field(n) if n in self else None for n in ("y", "groups", "time"))
        return Population(self.n, y, groups, time, self.in_loader)

    def population_for(self, cv: Any) -> Population:
        """The population, with the groups that this splitter requests under another name."""
        routes = route(list(self.metadata), {}, requests_of(cv, "split"), weighted=False)
        groups = routes.pop("groups", "groups")
        if routes or groups in self.metadata.constants:
            raise ValueError(
                f"A splitter gets only groups, with a value for each row, but {cv!r:.60} requests "
                f"{', '.join(routes.values()) or groups}. Pass the folds as pairs of indices."
            )
        if groups == "groups":
            return self.population
        return replace(self.population, groups=self.field(groups))

    @cached_property
    def whole(self) -> Source:
        """All fields together. Passes are planned for these, whichever learners take part."""
        added = {n: s for n, s in self.given.items() if n not in self.keys and n not in ROLES[3:]}
        return Record({"": self.in_loader, **added}) if added else self.in_loader

    @property
    def full(self) -> Dataset:
        """The data as it was given, with all of its columns."""
        return self._full or self

    def narrow(self, header: Batch, columns: Sequence[Hashable]) -> None:
        """From now on, read and budget only these columns of X where the source can."""
        self._full, self.header = copy.copy(self), header
        self.loader = with_only_columns(self.loader, columns)
        for name in ("whole", "text_types"):
            vars(self).pop(name, None)

    def with_target(self, convert: Callable[[Any], Any]) -> Dataset:
        """The same data, with `convert` applied to y."""
        return self.with_y(Mapped(self.field("y"), convert))

    def with_y(self, y: Source) -> Dataset:
        data = copy.copy(self)
        data.given = {**self.given, "y": y}
        for name in ("population", "n_outputs"):
            vars(data).pop(name, None)
        return data

    def subset(self, index: Index) -> Dataset:
        loader = with_data(self.loader, select(self.in_loader, index))
        given = {name: select(source, index) for name, source in self.given.items()}
        return Dataset(loader, given, self.metadata)

    def source(self, fields: Collection[str]) -> Source:
        """A source that reads these fields, in batches that `unpack` takes apart."""
        sources = {name: self.given[name] for name in fields if name in self.given}
        labels = vars(self.population).get("labels")
        if "y" in fields and labels and self.field("y").spec == as_source(labels.values).spec:
            sources["y"] = Mapped(as_source(labels.codes), labels.values.take)  # y was read before
        inside = [name for name in fields if name not in sources]
        if self.loader.collate_fn is not None:
            sources[""] = Uncollated(self.in_loader)
        elif inside:
            source = self.in_loader
            source = source.with_codes() if "X" in inside and self.text_types else source
            sources[""] = source.only([self.keys[name] for name in inside]) if self.keys else source
        # Where all that is wanted was kept from an earlier pass, the rows' numbers are enough.
        return Record(sources or {"rows": ByRow(self.n, np.asarray)})

    def unpack(self, batch: Batch, rows: Rows, fields: Collection[str]) -> FoldBatch:
        inner = batch.get("")
        if self.loader.collate_fn is not None:
            inner = self._collate(inner)
        found = {
            name: batch[name] if name in batch else inner[self.keys[name]] if self.keys else inner
            for name in fields
        }
        y = to_numpy(found["y"]) if "y" in found else None
        X = found.pop("X", None)
        return FoldBatch(rows, with_text(X, self.text_types) if is_frame(X) else X, y, found)

    def with_lazy_rows(self, buffer: Batch) -> Batch:
        if self.loader.collate_fn is not None or "" not in buffer or is_deferred(buffer):
            return buffer
        X = buffer[""][self.keys["X"]] if self.keys else buffer[""]
        return with_lazy_rows(buffer, X, self.text_types)

    def _collate(self, observations: list[Any]) -> Batch:
        """Call the user's `collate_fn`, and check that it keeps the rows and their order."""
        assert self.loader.collate_fn is not None
        batch = self.loader.collate_fn(observations)
        if type(batch) is list and self.keys:  # as torch's own collate returns tuples
            batch = tuple(batch)
        intact = n_rows(batch) == len(observations) and (
            not self.keys or (is_record(batch) and len(batch) == len(observations[0]))
        )
        if intact and "y" in self.keys:
            key = self.keys["y"]
            stored = [to_numpy(observation[key]) for observation in observations]
            intact = np.array_equal(to_numpy(batch[key]).ravel(), np.concatenate(stored, axis=None))
        if not intact:
            raise ValueError(
                "For evaluation, collate_fn must keep the fields, the rows, their order and the "
                "values of y; this one does not. Let it change X alone, and use view.map for y."
            )
        return batch


def _find_roles(source: Source) -> dict[str, Hashable]:
    """The key of each role in the source's batches. It is empty if a batch is X itself."""
    structure = source.structure
    if not is_record(structure):
        return {}
    if type(structure) is tuple and len(structure) != 2:
        raise ValueError(
            f"A plain tuple must be the pair (X, y); one of {len(structure)} fields is ambiguous. "
            f"Pass a dict whose keys are among {', '.join(ROLES)}."
        )
    keys = {role: key for role in ROLES if (key := find_key(structure, role)) is not None}
    if keys and "X" not in keys:
        raise ValueError(
            f"The features must be in a field named 'X', but the fields are "
            f"{abridge([repr(name) for name in names(structure)])}. Nest them under 'X'."
        )
    return keys
