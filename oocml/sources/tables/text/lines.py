"""A text file as blocks of whole records in UTF-8, whatever its compression and encoding."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from oocml.sources.filesystem.compression import decompressed
from oocml.sources.filesystem.files import DataFile

MOST_RECORD_BYTES = 64 << 20


@dataclass(frozen=True)
class Block:
    data: bytes  # ends with a line break
    line: int  # the number of its first line, from 1

    def line_at(self, offset: int) -> int:
        return self.line + count_lines(self.data[:offset])


def count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)  # several times quicker than bytes.count
    ends = codes == ord("\n")
    if b"\r" in data:
        ends |= (codes == ord("\r")) & ~np.append(ends[1:], False)
    return int(np.count_nonzero(ends))


def last_line_end(block: Block, is_last: bool) -> int:
    return max(block.data.rfind(b"\n"), block.data.rfind(b"\r")) + 1


def block_bytes(n_columns: int) -> int:
    """A block is small, since parsing holds dozens of copies, but grows for a wide table."""
    return min(16 << 20, max(512 << 10, 40_000 * n_columns))


def blocks(
    file: DataFile,
    encoding: str | None,
    cut: Callable[[Block, bool], int] = last_line_end,
    *,
    skip_lines: int = 0,
    size: int,
    if_too_long: str = "Look there for a quote that is never closed.",
) -> Generator[Block, None, None]:
    """Yield a file's text in blocks. `cut` finds the end of the last whole record in a block."""
    rest, line = b"", 1
    with closing(_pieces(file, encoding, size)) as pieces:
        waiting, n_waiting = [], 0
        for piece, is_last in pieces:
            waiting.append(piece)
            n_waiting += len(piece)
            # A long row is searched again only once it has doubled, or the time would be quadratic.
            if not is_last and n_waiting < min(len(rest), MOST_RECORD_BYTES - len(rest)):
                continue
            rest, waiting, n_waiting = b"".join([rest, *waiting]), [], 0
            while line <= skip_lines and (found := re.search(rb"\r\n?|\n", rest)):
                rest, line = rest[found.end() :], line + 1
            if is_last and rest and not rest.endswith((b"\n", b"\r")):
                rest += b"\n"
            may_end = line > skip_lines and (b"\n" in rest or b"\r" in rest)
            end = cut(Block(rest, line), is_last) if may_end else 0
            if end:
                block, rest = Block(rest[:end], line), rest[end:]
                yield block
                line += count_lines(block.data)
            if len(rest) > MOST_RECORD_BYTES:
                raise ValueError(
                    f"A row has at most {MOST_RECORD_BYTES >> 20} MiB, but the one at line "
                    f"{line:,} of {file} is longer. {if_too_long}"
                )


def _pieces(
    file: DataFile, encoding: str | None, size: int
) -> Generator[tuple[bytes, bool], None, None]:
    """Yield pieces of UTF-8, each with whether it is the last. None splits a CR from its LF."""
    with decompressed(file) as stream:
        raw, is_first, line, carried = stream.read(size), True, 1, b""
        # json.detect_encoding tells UTF-8, UTF-16 and UTF-32 apart in any text, not only JSON.
        encoding = codecs.lookup(encoding or json.detect_encoding(raw)).name.removesuffix("-sig")
        decoder = codecs.getincrementaldecoder(encoding)()
        while raw:
            following, piece = stream.read(size), raw
            is_ascii = raw.isascii() and not decoder.getstate()[0]
            if encoding != "utf-8" or not (is_ascii or 0 in raw):  # zeros are refused below
                try:
                    piece = decoder.decode(raw, not following).encode()
                except UnicodeError as error:
                    raise _undecodable(file, encoding, error, line) from None
            piece = carried + (piece.removeprefix(codecs.BOM_UTF8) if is_first else piece)
            if 0 in piece:
                where = Block(piece, line).line_at(piece.index(0))
                raise ValueError(
                    f"Text has no zero bytes, but line {where:,} of {file} does. It is corrupt, "
                    "or in a format that oocml.open does not read, or needs another encoding=."
                )
            carried = b"\r" if following and piece.endswith(b"\r") else b""
            piece = piece.removesuffix(carried if following else b"\x1a")  # DOS's end of file
            yield piece, not following
            raw, is_first, line = following, False, line + count_lines(piece)


def _undecodable(file: DataFile, encoding: str, error: Any, line: int) -> ValueError:
    data, start = getattr(error, "object", b""), getattr(error, "start", 0)
    return ValueError(
        f"Line {Block(data, line).line_at(start):,} of {file} is not {encoding}: it holds "
        f"{data[max(0, start - 10) : start + 10]!r}. Name the file's encoding: Excel on Windows "
        "writes encoding='cp1252' in Western Europe and the Americas, 'cp1250' in Central Europe "
        "and 'cp1251' for Cyrillic. If only that line is damaged, correct it."
    )
