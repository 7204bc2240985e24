"""How the columns of a model's training data were read, and reading new text in the same way."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from oocml.sources.tables.columns import Column, is_number
from oocml.sources.tables.text.cells import Evidence
from oocml.sources.tables.text.conventions import Conventions

TEXT, CATEGORIES, TRUTH = "text", "categories", "true or false"
DATES, ZONED_DATES, NUMBERS = "dates without a time zone", "dates with a time zone", "numbers"
_WITHOUT_VALUES = {
    TRUTH: (pa.bool_(), "truth"),
    DATES: (pa.timestamp("us"), "day first"),
    ZONED_DATES: (pa.timestamp("us", "UTC"), "day first"),
}


def type_name(column: Column) -> str | None:
    """One of this module's type names, or a numeric column's dtype. It is None for other types."""
    kind = column.type
    if kind == pa.large_string():
        return TEXT if column.categories is None else CATEGORIES
    if pa.types.is_timestamp(kind):
        return DATES if kind.tz is None else ZONED_DATES
    if pa.types.is_integer(kind) and column.has_missing and not column.is_large:
        return "float64"
    if is_number(kind):
        return str(np.dtype(kind.to_pandas_dtype()).name)
    return TRUTH if kind == pa.bool_() else None


def family(name: str | None) -> str | None:
    """The family of a type name. A model can take any type of the family that it was fitted on."""
    if name in (None, TEXT, DATES, ZONED_DATES):
        return name
    return TEXT if name == CATEGORIES else NUMBERS


@dataclass
class TrainingTypes:
    """How a model's training text was read, as plain values that pickle and fit in a cache key."""

    types: dict[str, str] = field(default_factory=dict)  # as `type_name` gives them
    digits: dict[str, int] = field(default_factory=dict)  # the width of codes with leading zeros
    dayfirst: dict[str, bool] = field(default_factory=dict)  # for columns where the order mattered
    decimal: str | None = None
    na_values: list[str] = field(default_factory=list)

    def decide(self, name: str, seen: Evidence, conventions: Conventions) -> tuple[Column, str]:
        """Choose a column's type to match the training data, or raise if its cells cannot."""
        trained = self.types.get(name)
        if family(trained) == TEXT:
            how = f"{self.digits[name]} digits" if name in self.digits else "text"
            return conventions.decide(name, seen, "str")[0], how
        if trained in _WITHOUT_VALUES and not seen.n_present:
            kind, how = _WITHOUT_VALUES[trained]
            return Column(kind, has_missing=True), how
        if name in self.dayfirst and conventions.proven_orders <= set(self.dayfirst.values()):
            conventions = replace(conventions, proven_orders={self.dayfirst[name]})
        if trained is None:
            return conventions.decide(name, seen)
        column, how = conventions.decide(name, replace(seen, facts=seen.facts | {"unpadded"}))
        if family(found := type_name(column)) != family(trained):
            raise ValueError(
                f"The model was fitted with {family(trained)} in the column {name!r}, but now it "
                f"holds {found}{f', such as {seen.word}' if seen.word else ''}. If a word marks a "
                "missing value, open the file with na_values=; otherwise correct the column, or "
                "fit the model again."
            )
        if trained.startswith("float") and is_number(column.type):
            column = replace(column, type=pa.from_numpy_dtype(np.dtype(trained)))
        return column, how
