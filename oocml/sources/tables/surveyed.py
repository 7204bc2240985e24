"""Formats that tell their length and types only when they are read through."""

from __future__ import annotations

import base64
import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from oocml.moved import renaming
from oocml.sources.spec import abridge
from oocml.sources.staging import scratch
from oocml.sources.staging.cache import CacheEntry, key_of
from oocml.sources.tables.columns import ABSENT, Column, check_width, joined
from oocml.sources.tables.density import Density
from oocml.sources.tables.parser import TableParser, Unit


@dataclass
class Survey:
    units: list[Unit] = field(default_factory=list)
    columns: dict[str, Column] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)  # errors to raise if a column is used
    notes: dict[str, Any] = field(default_factory=dict)  # format-specific facts, as plain values

    __setstate__ = renaming(parts="units")

    def add(self, columns: dict[str, Column], where: object) -> None:
        """Merge the description of one more batch of rows into the survey."""
        before = ABSENT if self.columns else None
        for name in {**self.columns, **columns}:
            known = self.columns.get(name, before)
            try:
                self.columns[name] = joined(name, known, columns.get(name, ABSENT), where)
            except ValueError as error:
                self.problems.setdefault(name, str(error))
        check_width(len(self.columns), where)

    def dumps(self) -> str:
        types = pa.schema({name: column.type for name, column in self.columns.items()})
        facts = [asdict(replace(column, type=None)) for column in self.columns.values()]
        schema = base64.b64encode(types.serialize()).decode()
        return json.dumps([self.units, schema, facts, self.problems, self.notes])

    @classmethod
    def loads(cls, text: str) -> Survey:
        units, schema, facts, problems, notes = json.loads(text)
        columns = {}
        for each, known in zip(
            pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema))), facts, strict=True
        ):
            shape, density = known["shape"] and tuple(known["shape"]), Density(*known["density"])
            columns[each.name] = Column(
                **known | {"type": each.type, "shape": shape, "density": density}
            )
        units = [Unit(file, n_rows, tuple(pieces)) for file, n_rows, pieces in units]
        return cls(units, columns, problems, notes)


class Surveyed(TableParser):
    @abstractmethod
    def _read_through(self) -> Survey: ...

    @cached_property
    def survey(self) -> Survey:
        if self.cache is None:
            return self._read_through()
        entry = CacheEntry(
            self.cache, key_of(self.files, ["survey", self.options, self.first_names])
        )
        if entry.is_whole():
            return Survey.loads((entry.path / "survey.json").read_text())
        survey, folder = self._read_through(), scratch.new_folder(self.cache)
        (folder / "survey.json").write_text(survey.dumps())
        entry.adopt(folder)
        return survey

    @property
    def names(self) -> list[str]:
        return list(self.survey.columns)

    @property
    def units(self) -> Sequence[Unit]:
        return self.survey.units

    def has_header(self) -> bool:
        return "survey" in vars(self)

    def describe(self, names: Sequence[str]) -> dict[str, Column]:
        if faulty := [name for name in names if name in self.survey.problems]:
            others = f" These columns are refused too: {abridge(faulty[1:])}." * (len(faulty) > 1)
            raise ValueError(self.survey.problems[faulty[0]] + others)
        return {name: self.survey.columns[name] for name in names}
