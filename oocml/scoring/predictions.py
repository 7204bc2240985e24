"""Predictions, put back in the view's order as they arrive: in memory, or in scratch."""

from __future__ import annotations

import threading
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from oocml.scoring.fitted import Fitted
from oocml.scoring.responses import ResponseReader, Responses
from oocml.scoring.scorers import last_step
from oocml.scoring.tallies import is_per_output
from oocml.sources.batches import Batch, Rows, to_numpy
from oocml.splitting.rowsets import RowSet
from oocml.views.view import ObsView

NAME = "prediction"


def column_labels(estimator: Any, method: str, classes: Any) -> list[Any] | None:
    has_columns = method in ("predict_proba", "predict_log_proba", "decision_function")
    if not has_columns or classes is None:
        return None
    is_pairwise = getattr(last_step(estimator), "decision_function_shape", None) == "ovo"
    if method == "decision_function" and is_pairwise and len(classes) > 2:
        return [f"{first}_vs_{second}" for first, second in combinations(classes, 2)]
    return [each.tolist() for each in classes] if isinstance(classes, list) else classes.tolist()


class _Column:
    """Values of one type for every row. Text is held as codes, since its width is unknown."""

    def __init__(self, n: int, like: NDArray[Any], path: Path | None) -> None:
        self.path, self.kind = path, like.dtype.kind
        self.codes: dict[Any, int] | None = {} if self.kind in "OU" else None
        self.dtype = like.dtype if self.codes is None else np.dtype(np.int32)
        shape = (n, *like.shape[1:])
        self.array: Any = np.zeros(shape, self.dtype) if path is None else None
        if path is not None:
            open_memmap(path, "w+", self.dtype, shape)
            with path.open("r+b") as file:  # a map would crash on a full disk; this raises
                offset, size = np.load(path, mmap_mode="r").offset, path.stat().st_size
                for start in range(file.seek(offset), size, 1 << 20):
                    file.write(bytes(min(1 << 20, size - start)))

    def write(self, rows: Rows, values: NDArray[Any]) -> None:
        if self.codes is not None:
            local, labels = pd.factorize(values.reshape(-1), use_na_sentinel=False)
            known = [self.codes.setdefault(label, len(self.codes)) for label in labels.tolist()]
            values = np.array(known, np.int32)[local].reshape(values.shape)
        if not np.can_cast(values.dtype, self.dtype):
            raise TypeError(
                f"A model must predict one type, but gave {self.dtype} and then {values.dtype}."
            )
        # Mapped for one batch at a time, so that written pages do not stay resident.
        (self.array if self.path is None else np.load(self.path, mmap_mode="r+"))[rows] = values

    def stored(self) -> Any:
        return self.array if self.path is None else np.load(self.path, mmap_mode="r")

    def decode(self, values: NDArray[Any], missing: Any, fixed_width: bool) -> NDArray[Any]:
        if self.codes is not None:
            as_text = fixed_width or (self.kind == "U" and missing is None)
            values = np.array(list(self.codes), str if as_text else object)[values]
        elif missing is not None and self.kind != "f":
            values = values.astype(np.float64)
        if missing is not None:
            values[missing] = {"U": "", "O": None}.get(values.dtype.kind, np.nan)
        return values


class Predictions:
    """A prediction for each of `n` rows. With a `folder`, they are kept there and not in memory."""

    def __init__(self, n: int, folder: Path | None = None) -> None:
        self.n, self.folder = n, folder
        self.columns: dict[str, _Column] = {}
        self.labels: list[Any] | None = None  # the classes that its columns stand for
        self.n_written = 0
        self.lock = threading.Lock()

    def write(self, rows: Rows, response: Any, fold: int | None) -> None:
        per_output = is_per_output(response)
        named = (
            {f"{NAME}_{n}": r for n, r in enumerate(response)} if per_output else {NAME: response}
        )
        if fold is not None:  # count from 1, so that an untouched row reads as no fold
            named["fold"] = np.full(len(rows), fold + 1, np.int32)
        with self.lock:
            self.n_written += len(rows)
            for name, values in named.items():
                values = to_numpy(values)
                if name not in self.columns:
                    path = self.folder and self.folder / f"{name}.npy"
                    self.columns[name] = _Column(self.n, values, path)
                self.columns[name].write(rows, values)

    def view(self, *, fixed_width: bool = False) -> ObsView:
        """A field for each output's predictions and, if there were folds, one for those."""
        stored = {name: column.stored() for name, column in self.columns.items()}
        return ObsView(stored).map(partial(self._decode, fixed_width=fixed_width))

    def _decode(self, batch: Batch, fixed_width: bool = False) -> dict[str, NDArray[Any]]:
        missing = batch["fold"] == 0 if self.n_written < self.n else None
        return {
            name: values - 1
            if name == "fold"
            else self.columns[name].decode(values, missing, fixed_width)
            for name, values in batch.items()
        }

    def in_memory(self) -> Any:
        """The predictions, in the form in which the model's method would have returned them."""
        found = self._decode({name: column.array for name, column in self.columns.items()})
        found.pop("fold", None)
        return found[NAME] if NAME in found else list(found.values())


class Predicting(ResponseReader):
    """Writes each response `into` its place as it arrives, so there is nothing to merge."""

    def __init__(
        self, fitted: Fitted, method: str, rows: RowSet, into: Predictions, fold: int | None = None
    ) -> None:
        self.method, self.into, self.fold = method, into, fold
        scratch = into.folder and into.folder.parent
        super().__init__(partial(Responses, fitted, [method], None, scratch), rows, ["X"])

    def merge_batch(self, shard: int, statistic: Responses, n_rows: int) -> None:
        self.merge_shard(shard, statistic, n_rows)

    def merge_shard(self, shard: int, statistic: Responses, n_rows: int) -> None:
        for batch in statistic:
            self.into.write(batch["rows"], batch[self.method], self.fold)
