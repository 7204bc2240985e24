"""The distinct texts of a copy's columns, so that its rows can hold them as integer codes."""

from __future__ import annotations

import json
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

UNCODED = -2  # there were too many texts; -1 is a missing value, as in pandas
_MOST_BYTES = 2 << 20


class Levels:
    """A file of texts, with a JSON list on each line. It only grows, so codes stay valid."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_full = path, False
        self._known = pa.array([], pa.large_string())
        self._read: tuple[int, pd.CategoricalDtype] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type[Levels], tuple[Path]]:
        return Levels, (self.path,)

    def encode(self, columns: Sequence[pa.Array]) -> NDArray[np.int32]:
        """Return a code for each cell, adding new texts. Only the copy's owner may call this."""
        codes = np.full((len(columns[0]), len(columns)), UNCODED, np.int32)
        for number, column in enumerate(columns):
            if not self.is_full:
                local = column.dictionary_encode()
                places = pc.index_in(local.dictionary, self._including(local.dictionary))
                places = np.append(places.fill_null(UNCODED), np.int32(-1))
                codes[:, number] = places.take(local.indices.fill_null(-1))
        return codes

    def _including(self, texts: pa.Array) -> pa.Array:
        with self._lock:
            new = texts.filter(pc.invert(pc.is_in(texts, self._known)))
            self.is_full |= self._known.nbytes + new.nbytes > _MOST_BYTES
            if len(new) and not self.is_full:
                with self.path.open("r+b") as file:
                    file.seek(0, 2)
                    file.write(json.dumps(new.to_pylist()).encode() + b"\n")
                self._known = pa.concat_arrays([self._known, new])
            return self._known

    def dtype(self) -> pd.CategoricalDtype:
        """The categorical dtype that covers the codes of all rows written so far."""
        read, size = self._read, self.path.stat().st_size
        if read is None or read[0] != size:
            lines = self.path.read_bytes().split(b"\n")[:-1]
            inferred = pd.Index([""]).dtype  # objects, in pandas 2
            texts = pd.Index([text for line in lines for text in json.loads(line)], dtype=inferred)
            read = self._read = size, pd.CategoricalDtype(texts)
        return read[1]
