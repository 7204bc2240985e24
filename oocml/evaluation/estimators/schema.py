"""What a fitted model remembers of its columns, so that new data reaches it in the same types."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types as dtypes

from oocml.engine.dataset import Dataset
from oocml.loading.loader import DataLoader, with_data
from oocml.sources.arrays.svmlight import Numbering, numbering_of
from oocml.sources.base import Source, load, scan
from oocml.sources.batches import is_frame
from oocml.sources.containers import as_source
from oocml.sources.inputs import FileId, files_behind
from oocml.sources.libraries import check_aligned, is_foreign
from oocml.sources.record import ROLES
from oocml.sources.spec import Field, find_key
from oocml.sources.tables.table import TableColumns
from oocml.sources.tables.text import training_types as names
from oocml.sources.tables.text.parser import TextParser
from oocml.sources.tables.text.training_types import TrainingTypes, family, type_name
from oocml.views.categories import Categorized
from oocml.views.columns import WithoutRoles, columns_of, features, without
from oocml.views.mapped import Mapped, role_key
from oocml.views.named_columns import split_named
from oocml.views.rereading import reread
from oocml.views.view import ObsView

_SAMPLE_ROWS = 256
_OBJECTS = {
    "string": names.TEXT,
    "boolean": names.TRUTH,
    "integer": "int64",
    "floating": "float64",
    "mixed-integer-float": "float64",
}


@dataclass
class Schema:
    stored: TrainingTypes  # the types of the columns in the training files
    given: dict[Hashable, str]  # the types of X's columns, as the model got them
    categories: dict[Hashable, pd.CategoricalDtype]
    was_mapped: bool  # whether a map was applied, so that `stored` and `given` may differ
    named: dict[str, str] | None = None  # the columns that were taken out of X, by role
    numbering: Numbering | None = None  # how svmlight files number their columns
    files: frozenset[FileId] = frozenset()  # the training files, which `out` must not replace

    @classmethod
    def of(cls, data: Dataset) -> Schema | None:
        """The schema of training data; None if it has no columns and comes from no file."""
        X, stored = data.full.field("X"), TrainingTypes()
        sources = [X, data.field("y")] if "y" in data else [X]
        for leaf in (leaf for source in sources for leaf in source.walk()):
            if isinstance(leaf, TableColumns):
                if isinstance(parser := leaf.table.parser, TextParser):
                    stored = replace(parser.as_read(), types=stored.types)
                columns = leaf.form.columns.items()
                stored.types |= {name: kind for name, each in columns if (kind := type_name(each))}
        given = _types(X)
        categories = {
            name: dtype
            for name, dtype in _dtypes(X).items()
            if isinstance(dtype, pd.CategoricalDtype) and name in given
        }
        named = next((node.named for node in X.walk() if isinstance(node, WithoutRoles)), None)
        files = files_behind([data.full.whole, *data.given.values()])
        numbering = numbering_of([X])
        if not (stored.types or given or named or files or numbering):
            return None
        return cls(stored, given, categories, _is_mapped(X), named, numbering, files)

    def conform(self, data: Any) -> Any:
        """Give new data the columns and types of training. A loader or a DataFrame stays one."""
        original = as_source(data)
        source = self.reread(original)
        source = without(source, self.named or {})
        if is_frame(data) and source is not original:
            data = data.drop(columns=list(set(columns_of(original)) - set(columns_of(source))))
            source = original = as_source(data)
        X, key = features(source)
        if casts := self._casts(X):
            if is_frame(data):
                return _cast(casts, data)
            source = Mapped(source, partial(_cast, casts), key)
        if source is original and not is_foreign(data):  # foreign data is not staged twice
            return data
        return _like(data, source)

    def conform_scored(self, data: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
        """Conform X, y and the weights. If y is None, it is the column that was y in training."""
        check_aligned([data, y, weights])
        original = as_source(data)
        source = self.reread(original)
        label = (self.named or {}).get("y")
        if y is None and label and role_key(source, "y") is None and label in columns_of(source):
            y = label
        elif isinstance(y, ObsView):
            y = ObsView(reread(as_source(y), self.stored))
        source, given = split_named(source, {"y": y, "sample_weight": weights})
        return self.conform(_like(data, source)), given["y"], given["sample_weight"]

    def reread(self, source: Source) -> Source:
        return reread(source, self._reading(_is_mapped(source)), self.numbering)

    def _reading(self, is_mapped: bool) -> TrainingTypes:
        """The types to read with. After a map, stored types apply only if training had one too."""
        given = {name: kind for name, kind in self.given.items() if isinstance(name, str)}
        if not is_mapped:
            return replace(self.stored, types=self.stored.types | given)
        return self.stored if self.was_mapped else replace(self.stored, types={})

    def _casts(self, X: Source) -> dict[Hashable, Any]:
        """The dtypes to cast columns to. Text in place of numbers, or the like, is refused."""
        casts, found = {}, _dtypes(X) if self.given else {}
        for name, kind in _types(X).items() if found else ():
            trained, known = self.given.get(name), self.categories.get(name)
            if trained and family(kind) != family(trained):
                _refuse_values(X, name, trained, kind)
                if family(trained) == names.TEXT and X.spec.columns:
                    casts[name] = object if known is None else known
            elif known is not None and X.spec.columns:
                is_plain = not isinstance(found[name], pd.CategoricalDtype)
                own = Categorized(X, [name]).dtypes[name] if is_plain else found[name]
                merged = _extended(known.categories, own.categories)
                if is_plain or not merged.equals(own.categories):
                    casts[name] = pd.CategoricalDtype(merged, known.ordered)
        return casts


def _extended(known: pd.Index, found: pd.Index) -> pd.Index:
    """A model may use the codes, so the known categories keep theirs and new ones follow."""
    new = found.difference(known, sort=False)
    if known.dtype.kind in "iu" and (new == new.astype(known.dtype)).all():
        new = new.astype(known.dtype)  # integers are read as floats where some are missing
    return known.append(new) if len(new) else known


def _like(data: Any, source: Source) -> DataLoader | ObsView:
    """The source in a view, or in a loader with the settings of `data`."""
    if not isinstance(data, DataLoader):
        return ObsView(source)
    # Batches are sized anew, since the source had no layout while its types were in doubt.
    return data if source is as_source(data) else with_data(data, source, resize=True)


def _is_mapped(source: Source) -> bool:
    """Whether a map may change X. No map is called, since it may fail on the unconformed types."""
    return any(
        node.on is None or node.on not in [find_key(node.structure, role) for role in ROLES[1:]]
        for node in source.walk()
        if isinstance(node, Mapped)
    )


def _dtypes(X: Source) -> dict[Hashable, Any]:
    """The dtype of each column of a DataFrame, or of the single column that X is."""
    spec = X.spec
    if not isinstance(spec, Field):
        return {}
    if spec.columns is not None:
        return dict(zip(spec.columns, spec.dtype, strict=True))
    leaf = X.leaves()[0]
    if spec.shape == () and isinstance(leaf, TableColumns) and isinstance(leaf.form.names, str):
        return {leaf.form.names: spec.dtype}
    return {}


def _column(batch: Any, name: Hashable) -> pd.Series:
    return batch[name] if is_frame(batch) else pd.Series(batch)


def _types(X: Source) -> dict[Hashable, str]:
    """The type of each column for which that can be told."""
    found, sample = {}, None
    for name, dtype in _dtypes(X).items():
        if dtypes.is_object_dtype(dtype):
            sample = load(X, np.arange(min(len(X), _SAMPLE_ROWS))) if sample is None else sample
            found[name] = _OBJECTS.get(dtypes.infer_dtype(_column(sample, name).dropna()))
        else:
            found[name] = _dtype_name(dtype)
    return {name: kind for name, kind in found.items() if kind}


def _dtype_name(dtype: Any) -> str | None:
    if isinstance(dtype, pd.CategoricalDtype):
        is_text = dtype.categories.inferred_type == "string"
        return names.CATEGORIES if is_text else _dtype_name(dtype.categories.dtype)
    if dtype.kind == "M":
        return names.ZONED_DATES if getattr(dtype, "tz", None) else names.DATES
    if dtype.kind in "iuf":
        return str(getattr(dtype, "numpy_dtype", dtype).name)
    if dtype.kind == "b":
        return names.TRUTH
    return names.TEXT if dtypes.is_string_dtype(dtype) and dtype.name != "object" else None


def _refuse_values(X: Source, name: Hashable, trained: str, kind: str) -> None:
    """Raise unless the column is all missing, in which case its type says nothing."""
    for _, batch in scan(X):
        if len(values := _column(batch, name).dropna()):
            raise ValueError(
                f"The model was fitted with {family(trained)} in the column {name!r}, but in {X!r} "
                f"it holds {family(kind)}, such as {values.tolist()[0]!r:.40}. Convert the column, "
                "with view.map or with dtype= for a text file, or fit the model again."
            )


def _cast(casts: dict[Hashable, Any], frame: pd.DataFrame) -> pd.DataFrame:
    # By way of objects, since pandas ignores a cast that only reorders categories.
    return frame.astype(dict.fromkeys(casts, object)).astype(casts)
