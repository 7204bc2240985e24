"""Columns of a table that `dtype` turns into categories. A text file's parser does that itself."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from oocml.sources.base import Derived, Source, scan
from oocml.sources.batches import Batch, Rows, settle, with_field
from oocml.sources.record import Record
from oocml.sources.spec import Spec, spec_of
from oocml.sources.tables.roles import find_name
from oocml.views.columns import columns_of
from oocml.views.mapped import role_key

_MOST = 100_000


def check_dtype(dtype: Any) -> None:
    kinds = dtype.values() if isinstance(dtype, Mapping) else [dtype]
    if dtype is not None and not all(isinstance(k, str) and k == "category" for k in kinds):
        raise ValueError(
            'This data has its own types, so dtype can only make categories, as in {"city": '
            f'"category"}}; got {dtype!r:.80}. For other types, use view.map.'
        )


def with_categories(source: Source, dtype: Any) -> Source:
    """The source, with the columns of X that `dtype` names as categories. A string names all."""
    if not dtype:
        return source
    asked = None if isinstance(dtype, str) else list(dtype)
    if isinstance(source, Record) and (key := role_key(source, "X")) is not None:
        return Record(with_field(source.fields, key, Categorized(source.fields[key], asked)))
    return Categorized(source, asked)


class Categorized(Derived):
    """Gives every batch the sorted categories of the whole table, which one read finds."""

    def __init__(self, base: Source, asked: Sequence[Any] | None) -> None:
        super().__init__(base)
        self.asked = asked

    @cached_property
    def dtypes(self) -> dict[Hashable, Any]:
        import pandas as pd  # `import oocml` does without it

        if not (columns := columns_of(self.base)):
            raise TypeError(
                f"dtype names columns of X, so X must be a table; got {self.base.spec!r}. Name "
                "its columns in a list, or leave dtype out."
            )
        known: list[Any] = list(columns)
        asked = known if self.asked is None else self.asked
        names = [name if name in known else find_name(name, known, "dtype", "X") for name in asked]
        found: dict[Hashable, Any] = dict(self.base.read(np.arange(0))[names].items())
        found = {name: each for name, each in found.items() if each.dtype != "category"}
        for _, batch in scan(self.base.with_columns(list(found))) if found else ():
            for name, values in found.items():
                found[name] = pd.concat([values, batch[name]]).drop_duplicates()
                if len(found[name]) > _MOST:
                    raise ValueError(
                        f"A column has at most {_MOST:,} categories, but {name!r} has more. Leave "
                        "it out of dtype, and drop it or give it an encoder such as TargetEncoder."
                    )
        return {name: values.astype("category").dtype for name, values in found.items()}

    def read(self, rows: Rows) -> Batch:
        import pandas as pd

        dtypes, frame = self.dtypes, settle(self.base.read(rows)).copy(deep=False)
        for name in dtypes.keys() & frame.columns:
            codes, values = frame[name].factorize()  # only the distinct values are looked up
            places = np.append(dtypes[name].categories.get_indexer(values), -1)
            frame[name] = pd.Categorical.from_codes(places[codes], dtype=dtypes[name])
        return frame

    @property
    def has_header(self) -> bool:
        return "dtypes" in vars(self) and self.base.has_header

    @cached_property
    def spec(self) -> Spec:
        return spec_of(self.read(np.arange(0)))

    @property
    def structure(self) -> Spec:
        return self.base.structure

    def only(self, wanted: Collection[Hashable]) -> Source:
        return self._over(self.base.only(wanted))

    def with_columns(self, names: Sequence[Hashable]) -> Source:
        return self._over(self.base.with_columns(names))

    def with_codes(self) -> Source:
        return self._over(self.base.with_codes())

    def _over(self, base: Source) -> Source:
        other = Categorized(base, [name for name in self.dtypes if name in columns_of(base)])
        other.dtypes = self.dtypes
        return other

    def __repr__(self) -> str:
        return f"{self.base!r}.categories({'' if self.asked is None else list(self.asked)})"
