"""Where predictions go: to memory, or to the file named by `out`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from oocml.engine.dataset import Dataset
from oocml.engine.spill import check_scratch, scratch_folder
from oocml.scoring.predictions import NAME, Predictions
from oocml.views.saving import save

Out: TypeAlias = str | os.PathLike[str] | None

_SUFFIXES = (".npy", ".h5", ".hdf5", ".parquet")


def deliver(predict: Callable[[Predictions], None], data: Dataset, out: Out) -> Any:
    """Have `predict` fill in the predictions; return them, or the path that they were saved to."""
    if out is None:
        predict(predictions := Predictions(data.n))
        return predictions.in_memory()
    path = _checked(out, data)
    check_scratch(data.loader.scratch, data.n, "the predictions")
    with tempfile.TemporaryDirectory(
        prefix="oocml-predictions-", dir=scratch_folder(data.loader.scratch)
    ) as folder:
        predict(predictions := Predictions(data.n, Path(folder)))
        if path.suffix != ".npy":
            return save(predictions.view(), path)
        if NAME not in predictions.columns:
            raise ValueError("A .npy file holds one array, not one for each output. Use .h5.")
        return save(predictions.view(fixed_width=True)[NAME], path)


def _checked(out: str | os.PathLike[str], data: Dataset) -> Path:
    path = Path(out).expanduser()
    if path.suffix not in _SUFFIXES:
        raise ValueError(f"out must end in one of {', '.join(_SUFFIXES)}; got {str(path)!r}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r} for out. Create it.")
    sources = [node for root in (data.whole, *data.given.values()) for node in root.walk()]
    if any(repr(str(path.absolute())) in repr(source.origin) for source in sources):
        raise ValueError(f"out would replace {str(path)!r}, which is being read. Name a new file.")
    return path
