"""NumPy's `.npz` archives."""

from __future__ import annotations

import struct
import tempfile
import zipfile
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from oocml.sources.arrays.catalog import Catalog
from oocml.sources.arrays.npy import Header, read_header
from oocml.sources.arrays.sliced import UNIT_BYTES, Sliced
from oocml.sources.filesystem.compression import ARCHIVE_ERRORS
from oocml.sources.filesystem.files import DataFile
from oocml.sources.filesystem.spans import Fill
from oocml.sources.staging.copies import OwnCopy


@contextmanager
def _open(file: DataFile) -> Iterator[zipfile.ZipFile]:
    with file.guarded(*ARCHIVE_ERRORS), file.open() as stream, zipfile.ZipFile(stream) as archive:
        yield archive


class Npz(Catalog):
    def __init__(self, file: DataFile) -> None:
        self.file = file
        with _open(file) as archive:
            found = [each for each in archive.infolist() if each.filename.endswith(".npy")]
        self.members = {each.filename.removesuffix(".npy"): each for each in found}

    def names(self) -> list[str]:
        if {"indices", "indptr", "format"} <= self.members.keys():
            raise ValueError(
                f"{self.file} holds one sparse matrix, which is not read in parts. Load it with "
                "scipy.sparse.load_npz, and pass that."
            )
        return list(self.members)

    def get(self, name: str) -> Sliced | None:
        if name not in self.members:
            return None
        member, label = self.members[name], f"{self.file.name}:{name}"
        with _open(self.file) as archive, archive.open(member) as stream:
            header = read_header(self.file, stream, label)
        if member.file_size < header.end:
            raise self.file.corrupt(f"{name!r} is shorter than its header says")
        if member.compress_type != zipfile.ZIP_STORED:
            return CompressedArray(self.file, member.filename, header, label)
        with self.file.open() as stream:  # its own header's lengths differ from the directory's
            stream.seek(member.header_offset + 26)
            start = member.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
        return header.array(self.file, label, start)

    def __str__(self) -> str:
        return str(self.file)


class CompressedArray(Sliced):
    """One chunk, which can be decoded bit by bit but only from its start."""

    def __init__(self, file: DataFile, member: str, header: Header, label: str) -> None:
        super().__init__(header.shape, header.dtype, header.shape)
        self.file, self.files, self.member = file, (file,), member
        self.inner, self.is_fortran = header.array(file, label), header.is_fortran

    @property
    def identity(self) -> Hashable:
        return self.file.identity, self.member

    @property
    def reading(self) -> dict[str, Any]:
        return {"member": self.member}

    @contextmanager
    def _stream(self) -> Iterator[Any]:
        with _open(self.file) as archive, archive.open(self.member) as stream:
            yield stream

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        with self._stream() as stream:
            yield self.inner.filler(stream)

    def decode(self, unit: int, copy: OwnCopy) -> Iterator[None]:
        step = max(1, 4 * UNIT_BYTES // self.layout.row_bytes)
        with ExitStack() as stack:
            stream = stack.enter_context(self._stream())
            if self.is_fortran:  # each row would take a pass through the whole
                spool = stack.enter_context(tempfile.TemporaryFile(dir=copy.path))
                while spool.write(stream.read(UNIT_BYTES)):
                    yield
                stream = spool
            for start in range(0, len(self), step):
                values = np.empty((min(step, len(self) - start), *self.shape[1:]), self.dtype)
                self.inner.filler(stream)(start, values)
                copy.write("rows", start, values)
                yield

    def __repr__(self) -> str:
        return repr(self.inner)
