"""An uncompressed C-ordered array at an offset in a file."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sources.files import DataFile
from oocml.sources.sliced import Fill, Sliced


class RawArray(Sliced):
    """Read by system calls: mapped pages would count as memory, and crash on a cut file."""

    def __init__(
        self, file: DataFile, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], label: str
    ) -> None:
        super().__init__(shape, dtype)
        self.file, self.offset, self.label = file, offset, label
        self.stored_dtype = dtype
        self.stride = dtype.itemsize * math.prod(shape[1:])
        file.check_holds(offset + self.stride * shape[0])

    @property
    def identity(self) -> Hashable:
        return self.file.path, self.offset

    @property
    def origin(self) -> dict[str, Any]:
        return {
            "files": [self.file.origin],
            "offset": self.offset,
            "shape": list(self.shape),
            "dtype": str(self.stored_dtype),
        }

    @contextmanager
    def opened(self) -> Iterator[Fill]:
        self.file.check_unchanged()
        with self.file.path.open("rb", buffering=0) as stream:

            def fill(start: int, out: NDArray[Any]) -> None:
                stream.seek(self.offset + start * self.stride)
                missing = out.reshape(-1).view(np.uint8).data
                while missing:
                    count = stream.readinto(missing)
                    if not count:
                        raise OSError(f"{self.file.path} was truncated while it was being read.")
                    missing = missing[count:]
                if self.stored_dtype != self.dtype:
                    out[...] = out.view(self.stored_dtype).copy()

            yield fill
        self.file.check_unchanged()

    def __repr__(self) -> str:
        return f"{self.label}{self.shape}"
