"""svmlight files, read with scikit-learn's parser. Each is scanned once when it is opened."""

from __future__ import annotations

import io
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oocml.sources.arrays.csr import Csr
from oocml.sources.arrays.sliced import Sliced
from oocml.sources.base import Source
from oocml.sources.filesystem.compression import decompressed
from oocml.sources.filesystem.files import DataFile
from oocml.sources.filesystem.spans import Fill
from oocml.sources.memory import InMemory
from oocml.sources.staging.copies import OwnCopy

_BLOCK_BYTES = 2 << 20
_ENTRY = np.dtype([("data", np.float64), ("indices", np.int32)])


def _blocks(file: DataFile, *, query_id: bool = False) -> Generator[Any, None, None]:
    """Yield X, y and optionally the query ids for each block of lines. Indices are not shifted."""
    from sklearn.datasets import load_svmlight_file  # slow to import

    with decompressed(file) as stream:
        n_lines, rest = 0, stream.read(3).removeprefix(b"\xef\xbb\xbf")
        while text := rest + (more := stream.read(_BLOCK_BYTES)):
            text, _, rest = text.rpartition(b"\n") if more else (text, b"", b"")
            try:
                yield load_svmlight_file(io.BytesIO(text), zero_based=True, query_id=query_id)
            except ValueError as error:
                raise ValueError(
                    f"A line of svmlight is a number, then index:value pairs with rising indices, "
                    f"but {file} has another at or after line {n_lines + 1:,} ({error})."
                ) from None
            n_lines += text.count(b"\n") + 1


@dataclass
class _Survey:
    lengths: NDArray[Any]
    labels: NDArray[Any]
    queries: NDArray[Any]
    indices: list[int]  # the least and the greatest of each block

    @classmethod
    def of(cls, file: DataFile, *, with_queries: bool) -> _Survey:
        pieces, indices = [(np.arange(0), np.zeros(0), np.arange(0))], []
        for X, y, *queries in _blocks(file, query_id=with_queries):
            pieces.append((np.diff(X.indptr), y, queries[0] if queries else np.arange(0)))
            indices += [int(X.indices.min()), int(X.indices.max())] if X.nnz else []
        lengths, labels, ids = map(np.concatenate, zip(*pieces, strict=True))
        if with_queries and len(ids) != len(labels):
            raise ValueError(f"For groups, every line of {file} needs a qid. Leave groups out.")
        return cls(lengths, labels, ids, indices)


def open_svmlight(
    files: Sequence[DataFile], roles: Mapping[str, Any], options: Mapping[str, Any]
) -> list[dict[str, Source]]:
    """Open the fields of each file. All files get the same width and the same first index."""
    if wrong := roles.items() - {("X", "X"), ("y", "y"), ("groups", "qid")}:
        raise ValueError(
            f'An svmlight file gives X and y, and with groups="qid" its queries; got {dict(wrong)}.'
        )
    surveys = [_Survey.of(file, with_queries="groups" in roles) for file in files]
    indices = [index for survey in surveys for index in survey.indices] or [0]
    least, greatest = min(indices), max(indices)
    zero_based = options.get("zero_based", "auto")
    first = int(least > 0 if zero_based == "auto" else not zero_based)
    width = options.get("n_features") or greatest + 1 - first
    if not first <= least <= greatest < width + first:
        raise ValueError(
            f"The indices run from {least} to {greatest:,}, which {width:,} features "
            f"from {first} on cannot hold. Correct n_features or zero_based."
        )
    opened = []
    for file, survey in zip(files, surveys, strict=True):
        indptr = np.r_[0, survey.lengths.cumsum()]
        X = Svmlight((Entries(file, int(indptr[-1]), first),), InMemory(indptr), width, file.name)
        X.indices = (min(survey.indices), max(survey.indices)) if survey.indices else ()
        X.guessed_first, X.guessed_width = zero_based == "auto", not options.get("n_features")
        groups = {"groups": InMemory(survey.queries)} if "groups" in roles else {}
        opened.append({"X": X, "y": InMemory(survey.labels), **groups})
    return opened


class Numbering(NamedTuple):
    """The index of the first column and the number of columns, which a file does not state."""

    first: int
    width: int


class Svmlight(Csr):
    """The matrix in an svmlight file. It records which parts of its numbering were guessed."""

    entries: tuple[Entries]
    indices: tuple[int, ...]  # the least and the greatest in the file
    guessed_first: bool
    guessed_width: bool

    @property
    def numbering(self) -> Numbering:
        return Numbering(self.entries[0].first_index, self.shape[1])

    def like(self, trained: Numbering) -> Svmlight:
        """These rows, with a model's numbering in place of whatever was guessed."""
        first = trained.first if self.guessed_first else self.numbering.first
        width = trained.width if self.guessed_width else self.numbering.width
        if (first, width) == self.numbering:
            return self
        if outside := [index for index in self.indices if not first <= index < first + width]:
            raise ValueError(
                f"The model's {width:,} features have the indices from {first} on, but "
                f"{self.label} has the index {outside[0]:,}. Open the training file with the "
                "n_features and zero_based that hold for both, and fit the model again."
            )
        (old,) = self.entries
        entries = Entries(old.file, len(old), first)
        entries.scratch, entries.cache = old.scratch, old.cache
        rows = Svmlight((entries,), self.indptr, width, self.label)
        rows.indices, rows.guessed_first, rows.guessed_width = self.indices, False, False
        return rows


def numbering_of(sources: Iterable[Source]) -> Numbering | None:
    """The numbering of the svmlight files behind these sources, if they all share one."""
    found = {each.numbering for each in _files_in(sources)}
    return found.pop() if len(found) == 1 else None


def check_one_first_index(sources: Iterable[Source]) -> None:
    """Refuse to join files whose columns may be shifted against each other."""
    files = _files_in(sources)
    if len({each.numbering.first for each in files}) > 1:
        for each in files:
            if each.guessed_first and each.numbering.first:
                raise ValueError(
                    f"svmlight files that are joined must count their indices alike, but one has "
                    f"the index 0 and {each.label} does not. Open them together, as a list, or "
                    "pass zero_based= for each."
                )


def _files_in(sources: Iterable[Source]) -> list[Svmlight]:
    return [node for source in sources for node in source.walk() if isinstance(node, Svmlight)]


class Entries(Sliced):
    """The values and column indices in an svmlight file, which is parsed only from its start."""

    def __init__(self, file: DataFile, count: int, first_index: int) -> None:
        super().__init__((count,), _ENTRY, (count,))
        self.file, self.files, self.first_index = file, (file,), first_index

    @property
    def reading(self) -> dict[str, Any]:
        return {"svmlight": self.first_index}

    @property
    def prefers_copy(self) -> bool:
        return True

    def _parsed(self) -> Generator[tuple[int, NDArray[Any]], None, None]:
        start = 0
        with closing(_blocks(self.file)) as blocks:
            for X, _ in blocks:
                entries = np.empty(X.nnz, _ENTRY)
                entries["data"], entries["indices"] = X.data, X.indices - self.first_index
                yield start, entries
                start += X.nnz
        self.file.check_unchanged()

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        at, held = 0, np.empty(0, _ENTRY)

        def fill(start: int, out: NDArray[Any]) -> None:
            nonlocal at, held
            while len(out):
                while start >= at + len(held):
                    at, held = next(parsed)
                piece = held[start - at :][: len(out)]
                out[: len(piece)], out, start = piece, out[len(piece) :], start + len(piece)

        self.file.check_unchanged()
        with closing(self._parsed()) as parsed:
            yield fill

    def decode(self, unit: int, copy: OwnCopy) -> Iterator[None]:
        for start, entries in self._parsed():
            if len(entries):
                copy.write("rows", start, entries)
            yield

    def __repr__(self) -> str:
        return self.file.name
