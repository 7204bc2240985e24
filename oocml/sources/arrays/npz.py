"""NumPy's `.npz` archives."""

from __future__ import annotations

import struct
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from scipy import sparse

from oocml.sources.arrays.catalog import Catalog
from oocml.sources.arrays.csr import Csr, refuse_format
from oocml.sources.arrays.npy import Header, read_header
from oocml.sources.arrays.sliced import UNIT_BYTES, Sliced
from oocml.sources.base import Source
from oocml.sources.filesystem.compression import ARCHIVE_ERRORS
from oocml.sources.filesystem.files import DataFile
from oocml.sources.filesystem.spans import Fill
from oocml.sources.staging.copies import OwnCopy
from oocml.sources.staging.scratch import unnamed_file

_SPARSE_MEMBERS = ("data", "indices", "indptr", "format", "shape", "_is_array")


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

    @property
    def usual_X(self) -> str | None:
        """SciPy's files hold one matrix without a name, which is offered as X."""
        return "X" if {"data", "format", "shape"} <= self.members.keys() else None

    def names(self) -> list[str]:
        others = [name for name in self.members if not (self.usual_X and name in _SPARSE_MEMBERS)]
        return ["X", *others] if self.usual_X else others

    def get(self, name: str) -> Source | None:
        if name == self.usual_X:
            return self._matrix()
        return self._array(name) if name in self.members else None

    def _matrix(self) -> Source:
        with _open(self.file) as archive:
            form, shape = (np.load(archive.open(f"{name}.npy")) for name in ("format", "shape"))
        if (form := form.astype(str).item()) != "csr":
            remedy = "Write it again with scipy.sparse.save_npz(path, matrix.tocsr())."
            raise refuse_format(self.file, form, remedy)
        kind = sparse.csr_array if "_is_array" in self.members else sparse.csr_matrix
        entries = self._array("data"), self._array("indices")
        return Csr(entries, self._array("indptr"), int(shape[1]), self.file.name, kind)

    def _array(self, name: str) -> Sliced:
        member, label = self.members[name], f"{self.file.name}:{name}"
        with _open(self.file) as archive, archive.open(member) as stream:
            header = read_header(self.file, stream, label)
        if member.file_size < header.end:
            raise self.file.corrupt(f"{name!r} is shorter than its header says")
        if member.compress_type != zipfile.ZIP_STORED:
            return CompressedArray(self.file, member.filename, header, label)
        with self.file.open() as stream:  # the member's own header says where its data starts
            stream.seek(member.header_offset + 26)
            start = member.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
        return header.array(self.file, label, start)

    def __str__(self) -> str:
        return str(self.file)


class CompressedArray(Sliced):
    """A compressed member of an archive, which can be decoded only from its start."""

    def __init__(self, file: DataFile, member: str, header: Header, label: str) -> None:
        super().__init__(header.shape, header.dtype, header.shape)
        self.file, self.files, self.member = file, (file,), member
        self.inner, self.is_fortran = header.array(file, label), header.is_fortran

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
            if self.is_fortran:  # decompress first, since each row is spread over the whole array
                spool = stack.enter_context(unnamed_file(copy.path))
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
