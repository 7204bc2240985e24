"""WebDataset shards: tar files in which `a.jpg` and `a.cls` are two fields of the sample `a`."""

from __future__ import annotations

import io
import json
import tarfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oocml.sources.base import Source
from oocml.sources.batches import Rows, gather
from oocml.sources.filesystem.files import DataFile
from oocml.sources.filesystem.spans import read_into
from oocml.sources.items import Items
from oocml.sources.tables.roles import find_name

Decode: TypeAlias = Callable[[str, bytes], Any]


def _label(data: bytes) -> int | str:
    text = data.decode().strip()
    return int(text) if text.removeprefix("-").isdecimal() else text


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "npy": lambda data: np.lib.format.read_array(io.BytesIO(data), allow_pickle=False),
    "json": json.loads,
    **dict.fromkeys(("txt", "text"), lambda data: data.decode("utf-8-sig")),
    **dict.fromkeys(("cls", "cls2", "class", "label", "index", "id"), _label),
}


class _Shard:
    """The offset and size of each field of each sample; -1 where a sample lacks the field."""

    def __init__(self, file: DataFile) -> None:
        samples: dict[str, dict[str, tuple[int, int]]] = {}
        with file.guarded(), io.BufferedReader(file.open()) as stream:  # type: ignore[type-var]
            try:
                archive: Any = tarfile.open(fileobj=stream, mode="r:")  # noqa: SIM115
                while member := archive.next():
                    archive.members.clear()
                    self._note(file, member, samples)
            except tarfile.TarError as error:
                raise file.corrupt(error, f"at byte {stream.tell():,}") from error
            stream.seek(archive.offset)  # tarfile mistakes a truncated or bad header for the end
            if stream.read(1024) != bytes(1024):
                raise file.corrupt("no header and no end mark", f"at byte {archive.offset:,}")
        self.n_samples = len(samples)
        self.places: dict[str, NDArray[np.int64]] = {}
        self.lacking: dict[str, str] = {}
        for field in dict.fromkeys(field for sample in samples.values() for field in sample):
            self.places[field] = np.array([each.get(field, (-1, -1)) for each in samples.values()])
            self.lacking[field] = next((key for key in samples if field not in samples[key]), "")
        self.first_key = next(iter(samples), "")

    @staticmethod
    def _note(file: DataFile, member: tarfile.TarInfo, samples: dict[str, dict[str, Any]]) -> None:
        folder, slash, name = member.name.rpartition("/")
        stem, _, field = name.partition(".")
        if member.isdir() or not (stem and field):
            return
        sample = samples.setdefault(folder + slash + stem, {})
        if field.lower() in sample or not member.isreg() or member.issparse():
            raise ValueError(
                f"Each member of a shard is a plain file with a name of its own, but "
                f"{member.name!r} in {file} is a link or a repeat. Pack it with tar "
                "--dereference --hard-dereference."
            )
        sample[field.lower()] = member.offset_data, member.size


def open_shards(
    files: Sequence[DataFile], roles: Mapping[str, Any], decode: Decode | None
) -> dict[str, Source]:
    """Open a source for each role, or for each field if no role is given."""
    if decode is not None and not callable(decode):
        raise TypeError(f"decode is a function of a field's name and its bytes; got {decode!r}.")
    shards = [(file, shard) for file in files if (shard := _Shard(file)).n_samples]
    known = list(dict.fromkeys(field for _, shard in shards for field in shard.places))
    if not known:
        raise ValueError(f"{files[0]} holds no samples: files named like a.jpg and a.cls.")
    fields = {role: find_name(name, known, role, files[0]) for role, name in roles.items()}
    left = [field for field in known if field not in fields.values()]
    if not roles:
        fields = dict(zip(known, known, strict=True))
    elif "X" not in roles:
        if len(left) != 1:
            raise ValueError(
                f'Name the features with X="...". The fields of {files[0]} are {known}.'
            )
        fields = {"X": left[0], **fields}
    for field in fields.values():
        for file, shard in shards:
            if key := shard.lacking.get(field, shard.first_key):
                raise ValueError(
                    f"Every sample needs each field that is read, but {key!r} in {file} has no "
                    f"{field!r}. Add it, or name the fields to read with X= and y=."
                )
    return {role: ShardField(_Members(shards, field, decode)) for role, field in fields.items()}


class _Members:
    def __init__(
        self, shards: Sequence[tuple[DataFile, _Shard]], field: str, decode: Decode | None
    ) -> None:
        self.files, self.field, self.decode = [file for file, _ in shards], field, decode
        self.places = [shard.places[field] for _, shard in shards]
        self.edges = np.cumsum([0, *map(len, self.places)])

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __getitems__(self, rows: list[int]) -> list[Any]:
        reads = [partial(self._read, number) for number in range(len(self.files))]
        return list(gather(reads, self.edges, np.array(rows)))

    def _read(self, number: int, rows: Rows) -> list[Any]:
        file, values = self.files[number], []
        with file.guarded(), file.open() as stream:
            for offset, size in self.places[number][rows].tolist():
                data = np.empty(size, np.uint8)
                read_into(stream, offset, data, file)
                try:
                    values.append(self._decoded(data.tobytes()))
                except Exception as error:
                    error.add_note(f"Raised by the {self.field} at byte {offset:,} of {file}.")
                    raise
        return values

    def _decoded(self, data: bytes) -> Any:
        value = None if self.decode is None else self.decode(self.field, data)
        if value is None:
            return _DECODERS.get(self.field.rpartition(".")[2], bytes)(data)
        return value


class ShardField(Items):
    @property
    def identity(self) -> Hashable:
        return tuple(file.identity for file in self.container.files), self.container.field

    @property
    def origin(self) -> dict[str, Any]:
        decode = self.container.decode
        return {
            "files": [file.origin for file in self.container.files],
            "field": self.container.field,
            "decode": decode and getattr(decode, "__qualname__", type(decode).__qualname__),
        }

    def __repr__(self) -> str:
        files = self.container.files
        more = f" and {len(files) - 1:,} more" * (len(files) > 1)
        return f"{files[0].name}{more}:{self.container.field}"
