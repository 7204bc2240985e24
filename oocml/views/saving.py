"""`save`: from a view to a file."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from oocml.arguments import check_choice
from oocml.atomic import check_writable, written_atomically
from oocml.sources.base import Source, load, scan
from oocml.sources.batches import Batch, concat, n_rows, nbytes, take
from oocml.sources.containers import as_source
from oocml.sources.inputs import check_not_read, files_behind
from oocml.sources.staging.scratch import unnamed_file

_HELD_BYTES = 32 << 20  # a bucket of this size is shuffled in memory
_MOST_BUCKETS = 64


def save(view: Any, path: str | os.PathLike[str], *, shuffle: bool = False) -> Path:
    """Stream a view to a file, which appears only once it is whole. Returns its path.

    >>> path = save({"X": np.eye(3), "y": np.array(["a", "b", "a"])}, "train.parquet")
    >>> oocml.open(path, y="y")[1]
    Batch(X=array([0., 1., 0.]), y='b')

    Parameters
    ----------
    view
        A view, or any container that `ObsView` takes.
    path
        Its suffix chooses the format. `.h5` and `.hdf5` get a dataset for each field, and
        `.parquet` a column for each field or column. `.npy` holds one array. Parquet alone holds
        categories, time zones and missing text, and HDF5 alone sparse rows. A column that would
        not open as it was is refused, and so is a file that the view reads.
    shuffle
        Write the rows in a uniformly random order, the same each time. While it runs, this takes
        as much disk again beside `path`.
    """
    from oocml.sources.tables.writers import WRITERS, reopening

    check_choice("shuffle", shuffle, (False, True))
    path = Path(path).expanduser()
    if (suffix := path.suffix.lower()) not in WRITERS:
        raise ValueError(f"save writes {', '.join(WRITERS)} files; got {path.name!r}. Rename it.")
    check_writable(path, "save")
    source = as_source(view)
    check_not_read(path, files_behind([source]), "save")
    batches = reopening(_batches(source), source, suffix)
    if shuffle and len(source):
        size = len(source) * source.layout.batch_bytes
        batches = _shuffled(batches, size, np.random.default_rng(0), path.parent)
    with written_atomically(path) as temporary:
        WRITERS[suffix](temporary, source, batches)
    return path


def _batches(source: Source) -> Iterator[Batch]:
    if not len(source):  # a writer needs the types even of an empty view
        yield load(source, np.arange(0))
    for _, batch in scan(source):
        yield batch


def _shuffled(
    batches: Iterable[Batch], size: int, rng: np.random.Generator, folder: Path
) -> Iterator[Batch]:
    """Send the rows to random buckets on disk, until a bucket is small enough to shuffle whole."""
    if size <= _HELD_BYTES:
        whole = concat(list(batches))
        order = rng.permutation(n_rows(whole))
        for rows in np.array_split(order, min(len(order), 1 + 8 * size // _HELD_BYTES)):
            yield take(whole, rows)
        return
    n_buckets = min(_MOST_BUCKETS, -(-5 * size // (4 * _HELD_BYTES)))
    counts, sizes = [0] * n_buckets, [0] * n_buckets
    with ExitStack() as stack:
        buckets = [stack.enter_context(unnamed_file(folder)) for _ in range(n_buckets)]
        for batch in batches:
            chosen = rng.integers(n_buckets, size=n_rows(batch))
            for number in np.unique(chosen).tolist():
                share = take(batch, np.flatnonzero(chosen == number))
                pickle.dump(share, buckets[number], pickle.HIGHEST_PROTOCOL)
                counts[number] += n_rows(share)
                sizes[number] += nbytes(share)
        for bucket, count, bucket_size in zip(buckets, counts, sizes, strict=True):
            if count:
                yield from _shuffled(_read_bucket(bucket), bucket_size * (count > 1), rng, folder)
            bucket.close()


def _read_bucket(bucket: IO[bytes]) -> Iterator[Batch]:
    """Read a bucket's pieces back, joined into batches of a few megabytes."""
    end = bucket.tell()
    bucket.seek(0)
    while (start := bucket.tell()) < end:
        shares = []
        while bucket.tell() < min(end, start + _HELD_BYTES // 8):
            shares.append(pickle.load(bucket))
        yield concat(shares)
