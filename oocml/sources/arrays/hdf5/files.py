"""Opening an HDF5 file for one read, wherever it lies."""

from __future__ import annotations

import gc
import io
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import h5py

from oocml.sources.filesystem.files import DataFile, is_fault_of_file


class _GcPause:
    """A context manager that turns automatic garbage collection off while any thread is in it.

    h5py holds its global lock while it waits for fsspec's I/O thread. If a collection began in
    that thread and freed any h5py object, it would wait for the lock, and both would hang.
    """

    def __init__(self) -> None:
        self.lock, self.depth, self.was_enabled = threading.Lock(), 0, False

    def __enter__(self) -> None:
        with self.lock:
            if not self.depth:
                self.was_enabled = gc.isenabled()
                gc.disable()
            self.depth += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.depth -= 1
            if self.was_enabled and not self.depth:
                gc.enable()
        if self.was_enabled and self.depth:  # overlapping reads may keep it off for a whole pass
            gc.collect(1)


_gc_pause = _GcPause()


@contextmanager
def open_hdf5(file: DataFile) -> Iterator[h5py.File]:
    with file.guarded(), ExitStack() as stack:
        where: Any = str(file)
        if not file.is_local:
            stack.enter_context(_gc_pause)
            file.start(1)  # wait for any collection that has begun in the I/O thread
            where = stack.enter_context(buffered(file, 64 << 10))
        try:
            yield stack.enter_context(_with_any_locking(where))
        except (OSError, RuntimeError) as error:
            if "unable to lock" in str(error).lower() or "already open" in str(error):
                raise type(error)(
                    f"HDF5 cannot open {file}: {error}. Close it in the program that writes it."
                ) from error
            if is_fault_of_file(error):
                raise file.corrupt(error) from error
            raise


def flushed(file: DataFile) -> DataFile:
    """Flush this process's writes now, so no read changes the file, and return its version."""
    if file.is_local:
        with suppress(OSError), _with_any_locking(str(file)) as root:  # open_hdf5 explains errors
            if root.mode != "r":
                for dataset in h5py.h5f.get_obj_ids(root.id, h5py.h5f.OBJ_DATASET):
                    dataset.flush()
                root.flush()
                return file.now()
    return file


def _with_any_locking(where: Any) -> h5py.File:
    """Open a file with each `locking` in turn, since it must match that of any open handle."""
    # Each read takes a chunk once, so a chunk cache would only add a copy.
    opener = partial(h5py.File, where, "r", rdcc_nbytes=0)
    for locking in (None, False, True):
        try:
            return opener(locking=locking)
        except OSError as error:
            if "flag values don't match" not in str(error):
                raise
    return opener(locking="best-effort")


def buffered(file: DataFile, size: int) -> Any:
    stream: Any = file.open()
    return stream if file.is_local else io.BufferedReader(stream, size)
