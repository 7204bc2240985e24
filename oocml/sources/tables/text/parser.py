"""What CSV and JSON Lines share: encodings, options, and types from the whole table."""

from __future__ import annotations

import codecs
import copy
from abc import abstractmethod
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa

from oocml.arguments import check_choice
from oocml.sources.filesystem.files import DataFile
from oocml.sources.tables.columns import Column
from oocml.sources.tables.parser import Unit
from oocml.sources.tables.roles import find_name
from oocml.sources.tables.surveyed import Survey, Surveyed
from oocml.sources.tables.text.cells import WIDTHS, Evidence, convert
from oocml.sources.tables.text.conventions import Conventions, FileGroups
from oocml.sources.tables.text.doubts import doubt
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


class TextParser(Surveyed):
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
        """The types that a fitted model expects. They are options, so they are in a cache's key."""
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
        """A parser that reads these files as a model expects. It is this one if nothing differs."""
        own = self.as_read()
        types = own.types | {
            name: kind for name, kind in trained.types.items() if name in own.types
        }
        is_alike = own == replace(trained, types=types) and not self.survey.problems
        if is_alike or "trained" in self.options:
            return self
        parser = copy.copy(self)
        del parser.survey
        parser.options = {**self.options, "trained": asdict(trained)}
        if trained.na_values:
            parser.options["na_values"] = sorted({*own.na_values, *trained.na_values})
        return parser

    def _encoding(self, number: int) -> str | None:
        """One file's encoding. A view pickled by an earlier release keeps the one found then."""
        found = self.survey.notes.get("encodings") if self.has_header() else None
        return (found and found[number]) or self.options.get("encoding")

    def _hows(self, number: int) -> Any:
        """How `convert` reads each column of one file."""
        notes = self.survey.notes
        is_shared = "how by group" not in notes
        return notes["how"] if is_shared else notes["how by group"][notes["groups"][number]]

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

    def _decide(
        self,
        survey: Survey,
        seen: Mapping[str, Evidence],
        groups: FileGroups,
        text: Collection[str] = (),
    ) -> None:
        """Choose the types of these columns of text cells. Those named in `text` stay text."""
        trained, notes = self.trained, survey.notes
        dtypes = dict.fromkeys(text, "str") | self._dtypes(list({**survey.columns, **seen}))
        known = {name: "str" for name, kind in trained.types.items() if family(kind) == TEXT}
        known |= dtypes
        given = Conventions(self.options.get("decimal"), self.options.get("dayfirst"))
        unread = {name for name, kind in known.items() if kind == "str"}
        conventions = groups.conventions(given, seen, unread)
        marks = {each.decimal or trained.decimal for each in conventions} - {None}
        conventions = [replace(c, decimal=c.decimal or trained.decimal) for c in conventions]
        is_shared = all(each == conventions[0] for each in conventions)
        by_group = list(
            zip([seen] if is_shared else groups.seen.values(), conventions, strict=False)
        )
        hows: list[dict[str, str]] = [{} for _ in by_group]
        notes |= {"how": hows[0], "digits": {}, "dayfirst": {}}
        notes["decimal"] = marks.pop() if len(marks) == 1 else None
        if not is_shared:
            notes |= {"how by group": hows, "groups": groups.of_file}
        for name, whole in seen.items():
            try:
                survey.columns[name], found = _read_as(name, whole, by_group, dtypes, trained)
            except ValueError as error:
                survey.columns[name], found = _read_as(
                    name, whole, by_group, {name: "str"}, trained
                )
                survey.problems[name] = str(error)
            for of_group, how in zip(hows, found, strict=True):
                of_group[name] = how
            if len(set(found)) == 1 and found[0].endswith("first"):
                if "one date" not in whole.facts:
                    notes["dayfirst"][name] = found[0] == "day first"
            elif found[0] == "text" and "unpadded" not in whole.facts:
                for fact in whole.facts & WIDTHS.keys():
                    notes["digits"][name] = WIDTHS[fact]
        typed = [each for name, each in seen.items() if hows[0][name] != "text" and each.n_present]
        in_use = frozenset[str]().union(*(each.markers for each in typed))
        for name, whole in seen.items():
            is_open = hows[0][name] == "text" and name not in known
            if is_open and (problem := doubt(name, whole, in_use)):
                survey.problems.setdefault(name, problem)

    @abstractmethod
    def _blocks(self, number: int) -> Generator[Block, None, None]:
        """Yield one file's text in blocks of whole records."""

    @abstractmethod
    def _values(self, number: int, block: Block, columns: Mapping[str, Column]) -> Arrays:
        """A block's columns: as text, unless the parser has already given them their type."""

    def stream(
        self, unit: Unit, columns: Mapping[str, Column], spool: Path | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        with closing(self._blocks(unit.file)) as blocks:
            # A read that may stop half-way, as one without a spool does, must hold no threads.
            yield from (in_threads if spool else map)(partial(self._typed, unit, columns), blocks)

    def _typed(self, unit: Unit, columns: Mapping[str, Column], block: Block) -> pa.RecordBatch:
        """Convert a block's wanted columns. If it has none, keep any one for the row count."""
        found = self._values(unit.file, block, columns)
        typed, hows = {}, self._hows(unit.file)
        for name, column in columns.items():
            if name in hows and name in found and found[name].type == pa.string():
                try:
                    typed[name] = convert(found[name], hows[name], column.type)
                except pa.ArrowInvalid as error:
                    raise ValueError(
                        f"The column {name!r} cannot be read as {column.type} after line "
                        f"{block.line:,} of {self.files[unit.file]} ({error}). Pass another dtype."
                    ) from None
            elif name in found:  # a float may round, as it would if parsed from text
                rounds = pa.types.is_floating(column.type) and found[name].type != column.type
                typed[name] = found[name].cast(column.type, safe=False) if rounds else found[name]
        return pa.record_batch(typed or {"": next(iter(found.values()))})


def _read_as(
    name: str,
    whole: Evidence,
    by_group: Sequence[tuple[Mapping[str, Evidence], Conventions]],
    dtypes: Mapping[str, str],
    trained: TrainingTypes,
) -> tuple[Column, list[str]]:
    """A column's type, and how it is read in each group of files that share their conventions."""

    def decide(seen: Evidence, conventions: Conventions) -> tuple[Column, str]:
        if name in dtypes:
            return conventions.decide(name, seen, dtypes[name])
        return trained.decide(name, seen, conventions)

    found = {
        number: decide(replace(seen[name], has_missing=whole.has_missing), conventions)
        for number, (seen, conventions) in enumerate(by_group)
        if name in seen and seen[name].n_present
    } or {0: decide(whole, by_group[0][1])}
    columns, hows = zip(*found.values(), strict=True)
    kinds = {"bool" if c.type == pa.bool_() else family(type_name(c)) for c in columns}
    if len(kinds) > 1:
        found = {0: by_group[0][1].decide(name, whole, "str")}
        columns, hows = zip(*found.values(), strict=True)
    column = reduce(Column.join, columns)
    return column, [found[n][1] if n in found else hows[0] for n in range(len(by_group))]
