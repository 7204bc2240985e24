"""Reading a file that may be compressed whole."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from oocml.sources.filesystem.files import DataFile

ARCHIVE_ERRORS = EOFError, OSError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile
_ARROW_CODECS = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}


@contextmanager
def decompressed(file: DataFile) -> Iterator[Any]:
    with file.guarded(*ARCHIVE_ERRORS, place="in its compression"), ExitStack() as stack:
        stream: Any = stack.enter_context(io.BufferedReader(file.open(), 1 << 18))  # type: ignore[type-var]
        start = stream.peek(10)[:10]
        if start.startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=stream)
        elif re.match(rb"BZh\d(1AY&SY|\x17rE8P)", start):
            stream = bz2.BZ2File(stream)
        elif start.startswith(b"\xfd7zXZ"):
            stream = lzma.LZMAFile(stream)  # noqa: SIM115
        elif start.startswith(b"PK\x03\x04"):
            stream = _only_member(file, zipfile.ZipFile(stream))
        elif start[:4] in _ARROW_CODECS:
            import pyarrow as pa

            stream = pa.CompressedInputStream(stream, _ARROW_CODECS[start[:4]])
        yield stack.enter_context(stream)


def _only_member(file: DataFile, archive: zipfile.ZipFile) -> Any:
    names = [name for name in archive.namelist() if not re.search(r"(^|/)(__|\.)|/$", name)]
    if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
        raise ValueError(
            f"A zip archive must hold one text file, without a password, but {file} has "
            f"{len(names)} files or is locked. Extract it, or export a spreadsheet as CSV."
        )
    return archive.open(names[0])
