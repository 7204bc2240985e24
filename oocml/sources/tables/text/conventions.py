"""How files write numbers and dates, and the type that a column of text cells gets from that."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from oocml.sources.tables.columns import Column
from oocml.sources.tables.text import numbers
from oocml.sources.tables.text.cells import Evidence

_MARKS = {".": "real.", ",": "real,"}
_ORDERS = {True: "day first", False: "month first"}


def _proven(columns: Iterable[Evidence], options: Mapping[Any, str]) -> set[Any]:
    """The options that some column proves, by allowing that one and no other."""
    allowed = [[key for key, fact in options.items() if fact in each.facts] for each in columns]
    return {keys[0] for keys in allowed if len(keys) == 1}


def _mark_of(columns: Iterable[Evidence], sep: str) -> str | None:
    marks = _proven(columns, _MARKS)
    return ("," if sep == ";" else ".") if len(marks) > 1 else min(marks, default=None)


@dataclass
class Conventions:
    """How a file writes numbers and dates: as the user says, or else as its columns prove."""

    decimal: str | None = None
    dayfirst: bool | None = None
    sep: str = ","
    proven_orders: set[bool] = field(default_factory=set)

    def decide(self, name: str, seen: Evidence, dtype: Any = None) -> tuple[Column, str]:
        """Choose the column's type, and the way in which `convert` reads its cells."""
        column = Column(
            pa.large_string(), seen.has_missing, nbytes=seen.nbytes, density=seen.density
        )
        text = column, "text"
        if dtype == "str":
            return text
        if not seen.n_present:
            return Column(pa.float64() if dtype is None else _arrow(name, dtype, seen), True), "."
        mark = self._mark(name, seen, dtype) if dtype or "unpadded" in seen.facts else None
        is_whole = f"whole{mark}" in seen.facts
        if dtype is not None:
            if mark is None or (np.dtype(dtype).kind != "f" and not is_whole):
                raise ValueError(
                    f"dtype asks for {dtype} in the column {name!r}, but it holds "
                    f"{seen.word or 'other values'}. Add a missing value's spelling to "
                    "na_values, or choose another dtype."
                )
            return Column(
                _arrow(name, dtype, seen), seen.has_missing, "small" not in seen.facts
            ), mark
        if mark is not None and (not is_whole or "int64" in seen.facts):
            kind = pa.int64() if is_whole else pa.float64()
            return Column(kind, seen.has_missing, "small" not in seen.facts), mark
        if "truth" in seen.facts:
            return Column(pa.bool_(), seen.has_missing), "truth"
        if seen.facts & {"local", "zoned"} and (order := self._order(name, seen)):
            unit = "us" if "microseconds" in seen.facts else "ns"
            kind = pa.timestamp(unit, "UTC" if "zoned" in seen.facts else None)
            return Column(kind, seen.has_missing, nbytes=8 * seen.n_present), order
        return text

    def _mark(self, name: str, seen: Evidence, dtype: Any) -> str | None:
        marks = [mark for mark in ".," if f"real{mark}" in seen.facts]
        if not marks or not seen.facts & numbers.CURRENCIES:
            return None
        if self.decimal in marks:
            return self.decimal
        if len(marks) == 1 and (dtype or not self.decimal):
            return marks[0]
        if self.decimal:
            cell = seen.against.get(f"real{self.decimal}")
            raise ValueError(
                f"This file's numbers have {self.decimal!r} before their decimals, but those in "
                f"the column {name!r} do not{f', such as {cell}' if cell else ''}. Pass "
                f"dtype={{{name!r}: float}} for numbers, or dtype={{{name!r}: str}} for text."
            )
        if seen.sample is None or ("." in seen.sample.text and self.sep != ";"):
            return "."
        raise ValueError(
            f"Nothing tells whether the mark in {seen.sample} (column {name!r}) stands before "
            "decimals or between thousands. Pass decimal='.' or decimal=','."
        )

    def _order(self, name: str, seen: Evidence) -> str | None:
        orders = [order for order in ("day first", "month first") if order in seen.facts]
        if len(orders) < 2 or "one date" in seen.facts:
            asked = None if self.dayfirst is None else _ORDERS[self.dayfirst]
            if orders and asked and asked not in orders:
                raise ValueError(
                    f"dayfirst={self.dayfirst} does not fit the column {name!r}, whose dates can "
                    f"only be read with the {orders[0]}. Leave dayfirst out."
                )
            return orders[0] if orders else None
        if self.dayfirst is None and len(self.proven_orders) != 1:
            raise ValueError(
                f"Nothing tells whether the day or the month comes first in {seen.sample} (column "
                f"{name!r}). Pass dayfirst=True or dayfirst=False."
            )
        day_first = min(self.proven_orders) if self.dayfirst is None else self.dayfirst
        return "day first" if day_first else "month first"


def _arrow(name: str, dtype: Any, seen: Evidence) -> pa.DataType:
    if seen.has_missing and np.dtype(dtype).kind != "f":
        raise ValueError(
            f"The column {name!r} has missing values, which {dtype} cannot hold. Use a float."
        )
    return pa.from_numpy_dtype(np.dtype(dtype))


class FileGroups:
    """The evidence of a table's files, merged for files that prove the same conventions."""

    def __init__(self) -> None:
        self.seen: dict[tuple[Any, ...], dict[str, Evidence]] = {}
        self.of_file: list[int] = []  # the number of each file's group

    def add(self, columns: Mapping[str, Evidence], sep: str = ",") -> None:
        proofs = (frozenset(_proven(columns.values(), each)) for each in (_MARKS, _ORDERS))
        group = self.seen.setdefault(key := (sep, *proofs), {})
        group |= {name: group.get(name, Evidence()).then(each) for name, each in columns.items()}
        self.of_file.append(list(self.seen).index(key))

    def conventions(
        self, given: Conventions, whole: Mapping[str, Evidence], text: Collection[str]
    ) -> list[Conventions]:
        """The conventions of each group. The columns in `text` prove nothing.

        A file that proves nothing follows the options, or else the other files if they agree.
        """
        seps = [sep for sep, *_ in self.seen]
        groups = [[v for k, v in each.items() if k not in text] for each in self.seen.values()]
        marks = [_mark_of(columns, sep) for columns, sep in zip(groups, seps, strict=True)]
        marks_differ = len(set(marks) - {None}) > 1
        used = [each for name, each in whole.items() if name not in text]
        orders_differ = any(
            each.facts & {"local", "zoned"} and not each.facts & set(_ORDERS.values())
            for each in used
        )
        found = []
        for columns, sep, own in zip(groups, seps, marks, strict=True):
            if marks_differ:
                decimal = own or given.decimal
            else:  # a file with another separator comes from another program
                alike = (mark for mark, its in zip(marks, seps, strict=True) if mark and its == sep)
                decimal = given.decimal or next(alike, None)
            orders = _proven(columns if orders_differ else used, _ORDERS)
            dayfirst = None if orders_differ and len(orders) == 1 else given.dayfirst
            found.append(Conventions(decimal, dayfirst, sep, orders))
        return found
