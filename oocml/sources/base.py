"""The protocol that every store of rows, and every view of one, follows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from oocml.sources.batches import Batch, Rows, observations, settle
from oocml.sources.spec import Spec, abridge
from oocml.sources.staging.store import Store

Mask: TypeAlias = NDArray[np.bool_]
Places: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Layout:
    """What a read plan must know of how the rows are stored."""

    row_bytes: int  # the size of one observation in a buffer, if its neighbours are there too
    n_chunks: int  # an upper bound on the values of `Source.place_of`
    chunk_rows: int = 1  # observations that are decoded together
    run_bytes: int = 0  # extra bytes for each run of consecutive rows, which windows need
    built_bytes: int = 0  # the size of one observation in a batch, if more than in a buffer
    direction: int = 1  # rows follow storage (1), run against it (-1), or neither (0)
    by_item: bool = False  # a row costs the same alone as in a block

    @property
    def batch_bytes(self) -> int:
        return max(self.row_bytes, self.built_bytes, 1)


class Link(NamedTuple):
    """The rows of another source that lie behind some observations."""

    source: Source
    rows: Rows
    lift: Callable[[Mask], Mask]  # turns a mask over `rows` into a mask over the observations


class Source(ABC):
    """Numbered observations. Sources are immutable, picklable and safe to read from threads."""

    is_query = False  # true if the rows were staged from a query, so their order is arbitrary

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: Rows) -> Batch:
        """Read a new batch. The rows are in range, but may come in any order and may repeat."""

    @property
    @abstractmethod
    def spec(self) -> Spec: ...

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @property
    def children(self) -> tuple[Source, ...]:
        return ()

    @property
    def has_header(self) -> bool:
        """Whether `spec` and `layout` are known without reading."""
        return all(child.has_header for child in self.children)

    @property
    def structure(self) -> Spec:
        """A value with the same fields as `spec`, for which as little as possible is read."""
        return self.spec

    @property
    def identity(self) -> Hashable:
        """A value that is equal for two sources over the same stored rows."""
        return id(self)

    @property
    def origin(self) -> dict[str, Any] | None:
        """The stored files behind a leaf, as plain values that JSON can hold, without credentials.

        It is equal in every process for as long as the files stay as they are. It is None for
        data in memory, and for a source that has `children`.
        """
        return None

    @property
    def store(self) -> Store | None:
        """The store that keeps a decoded copy of the rows, if this leaf can have one."""
        return None

    def items(self, rows: Rows) -> list[Batch]:
        """The observations one by one, as they were before any collation."""
        return observations(settle(self.read(rows)))

    def only(self, wanted: Collection[Hashable]) -> Source:
        """A source whose batches hold at least these keys, and that reads little else."""
        return self

    def with_columns(self, names: Sequence[Hashable]) -> Source:
        """The same rows and chunks, in DataFrames that hold at least these columns.

        A source that can do so reads no other columns. In a record, this applies to X.
        """
        return self

    def with_codes(self) -> Source:
        """The same rows, whose columns of text may come as categories where that is quicker."""
        return self

    def rearranging(self, replace: Callable[[Source], Source]) -> Source | None:
        """If this only picks or joins rows, the same rows of what `replace` gives for a child."""
        return None

    def place_of(self, rows: Rows) -> Places:
        """Where each row is stored: the number of its chunk, plus how far into the chunk it is."""
        return rows / self.layout.chunk_rows

    def chunk_of(self, rows: Rows) -> Rows:
        return self.place_of(rows).astype(np.int64)

    def behind(self, rows: Rows) -> Iterator[Link]:
        """The rows of other sources from which these observations are made. A leaf has none."""
        for child in self.children:
            yield Link(child, rows, lambda flags: flags)

    def stored_rows(self, rows: Rows) -> Iterator[tuple[Source, Rows]]:
        """Each leaf behind these observations, with the rows of it that they use."""
        if not self.children:
            yield self, rows
        for link in self.behind(rows):
            yield from link.source.stored_rows(link.rows)

    def walk(self) -> Iterator[Source]:
        yield self
        for child in self.children:
            yield from child.walk()

    def leaves(self) -> list[Source]:
        """The sources at the bottom, which hold the stored rows."""
        return [node for node in self.walk() if not node.children]

    def stores(self) -> list[Store]:
        return [node.store for node in self.walk() if node.store is not None]


class Derived(Source):
    """A source over `base`. Its rows, spec and storage are the base's, unless it says otherwise."""

    def __init__(self, base: Source) -> None:
        self.base = base

    def __len__(self) -> int:
        return len(self.base)

    @property
    def children(self) -> tuple[Source, ...]:
        return (self.base,)

    @property
    def spec(self) -> Spec:
        return self.base.spec

    @property
    def layout(self) -> Layout:
        return self.base.layout

    def place_of(self, rows: Rows) -> Places:
        return self.base.place_of(rows)

    def __repr__(self) -> str:
        return repr(self.base)


class ReadNote(str):
    """The note that marks an error as raised by a read. The error keeps its own type."""


EPOCH: ContextVar[int] = ContextVar("epoch", default=0)  # the epoch being read, for random maps


def read_noting_rows(source: Source, rows: Rows, epoch: int = 0) -> Batch:
    """Read rows. Any error gets a note that names the rows and the source."""
    outer = EPOCH.set(epoch)
    try:
        return source.read(rows)
    except Exception as error:
        error.add_note(ReadNote(f"Raised while reading {describe_rows(rows)} of {source!r}."))
        raise
    finally:
        EPOCH.reset(outer)


def is_read_error(error: Exception) -> bool:
    return any(isinstance(note, ReadNote) for note in getattr(error, "__notes__", ()))


def load(source: Source, rows: Rows) -> Batch:
    return settle(read_noting_rows(source, rows))


def runs(rows: Rows) -> tuple[Rows, Rows]:
    """The starts and stops of the runs of neighbours in increasing rows."""
    breaks = np.flatnonzero(np.diff(rows) != 1)
    return np.r_[rows[:1], rows[breaks + 1]], np.r_[rows[breaks], rows[-1:]] + 1


def expand(starts: Rows, stops: Rows) -> Rows:
    """The rows of the ranges from `starts` to `stops`, in one array."""
    lengths = stops - starts
    rows = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    rows += np.arange(len(rows))
    return rows


def describe_rows(rows: Rows) -> str:
    """Describe rows for a message, as in 'rows 3, 10-19'."""
    starts, stops = runs(np.unique(rows))
    spans = [
        f"{start}" if stop == start + 1 else f"{start}-{stop - 1}"
        for start, stop in zip(starts[:10].tolist(), stops[:10].tolist(), strict=True)
    ]
    rest = f", … ({len(rows):,} in all)" if len(starts) > 10 else ""
    return f"{'row' if len(rows) == 1 else 'rows'} {abridge(spans)}{rest}"


def spread(n: int, count: int) -> Rows:
    """At most `count` of `n` rows, evenly spaced from the first to the last."""
    return np.linspace(0, n - 1, min(n, count)).astype(np.int64)


def blocks(n: int, size: int = 1 << 16) -> Iterator[Rows]:
    """Yield the row numbers below `n`, at most `size` at a time."""
    for start in range(0, n, size):
        yield np.arange(start, min(start + size, n))


def scan(source: Source) -> Iterator[tuple[Rows, Batch]]:
    """Read every row in order, a few megabytes at a time. It is meant for narrow fields."""
    layout = source.layout
    size = min(1 << 16, max(1, (4 << 20) // layout.batch_bytes))
    if layout.chunk_rows <= size:
        size -= size % layout.chunk_rows
    for rows in blocks(len(source), size):
        yield rows, load(source, rows)
