"""What CSV and JSON Lines share: encodings, options, and types from the whole table."""

from __future__ import annotations

import codecs
import copy
import warnings
from abc import abstractmethod
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa

from oocml.arguments import check_choice
from oocml.sources.filesystem.files import DataFile
from oocml.sources.tables.columns import Column
from oocml.sources.tables.reader import Part
from oocml.sources.tables.roles import find_name
from oocml.sources.tables.surveyed import Survey, Surveyed
from oocml.sources.tables.text.cells import (
    WIDTHS,
    Conventions,
    Evidence,
    convert,
    kept_as_text,
    mostly_numbers,
)
from oocml.sources.tables.text.encoding import Encoding
from oocml.sources.tables.text.lines import Block
from oocml.sources.tables.text.training_types import (
    CATEGORIES,
    TEXT,
    TrainingTypes,
    family,
    type_name,
)
from oocml.sources.threads import in_threads

Arrays: TypeAlias = dict[str, pa.Array]


def _dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str) and dtype == "category":
        return dtype
    if dtype in (str, object, "str", "string", "object"):
        return "str"
    try:
        if np.dtype(dtype).kind in "iuf":
            return str(np.dtype(dtype).name)
    except TypeError:
        pass
    raise ValueError(
        f"A dtype is str, 'category' or a type of number, such as 'float32'; got {dtype!r}."
    )


class TextReader(Surveyed):
    is_text = True

    def __init__(self, files: Sequence[DataFile], options: Mapping[str, Any]) -> None:
        super().__init__(files)
        self.options = {name: value for name, value in options.items() if value is not None}
        check_choice("decimal", options.get("decimal"), (None, ".", ","))
        check_choice("dayfirst", options.get("dayfirst"), (None, True, False))
        if (missing := options.get("na_values")) is not None:
            several = isinstance(missing, Collection) and not isinstance(missing, str)
            self.options["na_values"] = sorted(map(str, missing if several else [missing]))
        if isinstance(dtype := options.get("dtype"), Mapping):
            self.options["dtype"] = {str(name): _dtype_name(each) for name, each in dtype.items()}
        elif dtype is not None:
            self.options["dtype"] = _dtype_name(dtype)
        try:
            codecs.lookup(self.options.get("encoding", "utf-8"))
        except (LookupError, TypeError):
            raise ValueError(
                f"encoding must be one that Python knows, such as 'cp1252'; got "
                f"{options['encoding']!r}."
            ) from None

    @property
    def trained(self) -> TrainingTypes:
        """What a fitted model expects. It is among the options, which name a cache's entry."""
        return TrainingTypes(**self.options.get("trained", {}))

    @property
    def categorical(self) -> Mapping[str, bool]:
        trained = [name for name, kind in self.trained.types.items() if kind == CATEGORIES]
        asked = [name for name, kind in self._asked(self.names).items() if kind == "category"]
        return dict.fromkeys([*trained, *asked], False)

    def as_read(self) -> TrainingTypes:
        columns, notes = self.survey.columns, self.survey.notes
        return TrainingTypes(
            {name: kind for name, column in columns.items() if (kind := type_name(column))},
            notes.get("digits", {}),
            notes.get("dayfirst", {}),
            notes.get("decimal"),
            self.options.get("na_values", []),
        )

    def like(self, trained: TrainingTypes) -> Self:
        """A reader of these files for a model; this one, if it reads them as the model expects."""
        own = self.as_read()
        types = own.types | {
            name: kind for name, kind in trained.types.items() if name in own.types
        }
        is_alike = own == replace(trained, types=types) and not self.survey.problems
        if is_alike or "trained" in self.options:
            return self
        reader = copy.copy(self)
        del reader.survey
        reader.options = {**self.options, "trained": asdict(trained)}
        if trained.na_values:
            reader.options["na_values"] = sorted({*own.na_values, *trained.na_values})
        return reader

    def _encoding(self, number: int) -> Encoding:
        """That of one file: as the survey found it, or else as it was given."""
        found = self.survey.notes["encodings"][number] if self.has_header() else None
        return Encoding(found or self.options.get("encoding"))

    def _dtypes(self, names: Sequence[str]) -> dict[str, str]:
        """How to parse the columns that have a dtype. Categories are parsed as text."""
        asked = self._asked(names)
        return {name: "str" if kind == "category" else kind for name, kind in asked.items()}

    def _asked(self, names: Sequence[str]) -> dict[str, str]:
        dtype = self.options.get("dtype", {})
        if isinstance(dtype, str):
            return dict.fromkeys(names, dtype)
        return {
            find_name(name, names, "dtype", self.files[0]): each for name, each in dtype.items()
        }

    def _decide(self, survey: Survey, seen: Mapping[str, Evidence], sep: str = ",") -> None:
        """Give these columns of text cells their types."""
        conventions = Conventions(self.options.get("decimal"), self.options.get("dayfirst"), sep)
        dtypes = self._dtypes(list({**survey.columns, **seen}))
        trained, notes = self.trained, survey.notes
        known = {
            name: "str" for name, kind in trained.types.items() if family(kind) == TEXT
        } | dtypes
        conventions.learn(each for name, each in seen.items() if known.get(name) != "str")
        conventions.decimal = conventions.decimal or trained.decimal
        hows: dict[str, str] = {}
        notes |= {
            "how": hows,
            "warn": {},
            "digits": {},
            "dayfirst": {},
            "decimal": conventions.decimal,
        }
        for name, evidence in seen.items():
            try:
                survey.columns[name], hows[name] = (
                    conventions.decide(name, evidence, dtypes[name])
                    if name in dtypes
                    else trained.decide(name, evidence, conventions)
                )
            except ValueError as error:
                survey.columns[name], hows[name] = conventions.decide(name, evidence, "str")
                survey.problems[name] = str(error)
            if hows[name].endswith("first") and "one date" not in evidence.facts:
                notes["dayfirst"][name] = hows[name] == "day first"
            if hows[name] == "text" and "unpadded" not in evidence.facts:
                for fact in evidence.facts & WIDTHS.keys():
                    notes["digits"][name] = WIDTHS[fact]
            if (
                hows[name] == "text"
                and name not in known
                and (message := mostly_numbers(name, evidence))
            ):
                notes["warn"][name] = message
        typed = [each for name, each in seen.items() if hows[name] != "text" and each.n_present]
        in_use = frozenset[str]().union(*(each.markers for each in typed))
        notes["markers"] = {
            name: kept_as_text(name, each.markers & in_use)
            for name, each in seen.items()
            if hows[name] == "text" and name not in known and each.markers & in_use
        }

    @abstractmethod
    def _blocks(self, number: int, encoding: Encoding) -> Generator[Block, None, None]:
        """The whole records of one file."""

    @abstractmethod
    def _values(self, number: int, block: Block, columns: Mapping[str, Column]) -> Arrays:
        """A block's columns: as text, unless the parser has already given them their type."""

    def stream(
        self, part: Part, columns: Mapping[str, Column], spool: Path | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        with closing(self._blocks(part.file, self._encoding(part.file))) as blocks:
            # A reader that may stop half-way, as one without a spool does, must hold no threads.
            yield from (in_threads if spool else map)(partial(self._typed, part, columns), blocks)

    def _typed(self, part: Part, columns: Mapping[str, Column], block: Block) -> pa.RecordBatch:
        """Those of a block's columns that are wanted; or any one, to tell the number of rows."""
        found = self._values(part.file, block, columns)
        typed, hows = {}, self.survey.notes["how"]
        for name, column in columns.items():
            if name in hows and name in found and found[name].type == pa.string():
                try:
                    typed[name] = convert(found[name], hows[name], column.type)
                except pa.ArrowInvalid as error:
                    raise ValueError(
                        f"The column {name!r} cannot be read as {column.type} after line "
                        f"{block.line:,} of {self.files[part.file]} ({error}). Pass another dtype."
                    ) from None
            elif name in found:  # a float may round, as it would if parsed from text
                rounds = pa.types.is_floating(column.type) and found[name].type != column.type
                typed[name] = found[name].cast(column.type, safe=False) if rounds else found[name]
        return pa.record_batch(typed or {"": next(iter(found.values()))})

    def describe(self, names: Sequence[str]) -> dict[str, Column]:
        columns = super().describe(names)
        encodings = self.survey.notes["encodings"]
        if "cp1252" in encodings and "encoding" not in self.options:
            warnings.warn(
                f"{self.files[encodings.index('cp1252')]} is not Unicode, and is read as cp1252 "
                "(Windows-1252), which other old encodings resemble. If that is right, pass "
                "encoding='cp1252'; if not, name its own, as in encoding='cp1250'.",
                stacklevel=2,
            )
        for kind in ("warn", "markers"):
            notes = self.survey.notes.get(kind, {})
            if messages := [notes[name] for name in names if name in notes]:
                others = f" So it is with {len(messages) - 1:,} more columns." * (len(messages) > 1)
                warnings.warn(messages[0] + others, stacklevel=2)
        return columns
