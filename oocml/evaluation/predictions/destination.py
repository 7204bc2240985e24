"""Where predictions go: to memory, or to the file named by `out`."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from oocml.arguments import check_choice
from oocml.atomic import check_writable, written_atomically
from oocml.engine.dataset import Dataset
from oocml.evaluation.predictions.kept import Keep, as_names
from oocml.loading.loader import DataLoader
from oocml.scoring.predictions import NAME, Predictions
from oocml.sources.base import Source, scan
from oocml.sources.batches import Batch, is_pandas
from oocml.sources.containers import as_source
from oocml.sources.inputs import FileId, check_not_read, files_behind
from oocml.sources.libraries import has_known_order, is_query
from oocml.sources.record import Record
from oocml.sources.spec import abridge
from oocml.sources.staging.scratch import check_room, scratch_folder, temporary_folder
from oocml.sources.tables.writers import WRITERS, npy_offset, write_npy

Out: TypeAlias = str | os.PathLike[str] | None

_SUFFIXES = (".npy", ".h5", ".hdf5", ".parquet", ".csv")
_NPY_OFFSET = 704  # marks a .npy file as predictions, where NumPy's own values begin at 128
# Matches text that a spreadsheet would run as a formula. A signed number is not one.
_FORMULA = re.compile(r"(?![+-][0-9.,]*([eE][+-]?[0-9]+)?%?\Z)[=+\-@\t\r]")


class Destination:
    """Delivers predictions to memory or a file, and refuses early what cannot be written."""

    def __init__(self, X: Any, out: Out, keep: Keep, escape_formulas: bool | None) -> None:
        check_choice("escape_formulas", escape_formulas, (None, True, False))
        self.path = None if out is None else Path(out).expanduser()
        self.suffix = self.path.suffix.lower() if self.path else None
        self.escape_formulas, self.is_table = escape_formulas, keep is not None
        keeps_any = bool(as_names(keep))
        if self.path is not None:
            if self.suffix not in _SUFFIXES:
                raise ValueError(f"out must end in one of {', '.join(_SUFFIXES)}; got {out!r}.")
            if keeps_any and self.suffix == ".npy":
                raise ValueError(
                    "A .npy file holds one array, so it cannot keep columns. Use .parquet."
                )
            check_writable(self.path, "out")
            if self.path.exists() and self.path.stat().st_size:
                self._check_replaceable(self.path)
        is_unordered = is_query(X) and not has_known_order(X)
        if not keeps_any and (
            is_unordered or (isinstance(X, DataLoader) and as_source(X).is_query)
        ):
            raise ValueError(
                "The rows of a lazy frame, a DuckDB relation or a Dask frame may come in any "
                "order, so predictions alone cannot be matched with them; got a "
                f"{type(X).__name__} and no keep. Keep a column that tells the rows apart, as in "
                'keep="id". Or predict on oocml.from_batches(query), and take the rows from that '
                "same view."
            )

    def _check_replaceable(self, path: Path) -> None:
        _check_holds_predictions(path)

    def check_labels(self, classes: Iterable[Any]) -> None:
        """Refuse labels that could not be written, given the classes of each output."""
        for labels in classes if self._refuses_formulas else ():
            _refuse_formulas(pd.DataFrame({NAME: np.ravel(labels)}))

    @property
    def _refuses_formulas(self) -> bool:
        return self.suffix == ".csv" and self.escape_formulas is None

    def deliver(
        self,
        predict: Callable[[Predictions], None],
        data: Dataset,
        kept: Mapping[str, Source],
        trained_on: frozenset[FileId] = frozenset(),
    ) -> Any:
        """Have `predict` fill in the predictions; return them, or the path of their file."""
        if self.path is None:
            predict(predictions := Predictions(data.n))
            if not self.is_table:
                return predictions.in_memory()
            tables = [_as_table(b, predictions.labels) for _, b in scan(_joined(kept, predictions))]
            return pd.concat(tables, ignore_index=True)
        check_not_in_use(self.path, data, trained_on)
        check_room(scratch := scratch_folder(data.loader.scratch), data.n, "the predictions")
        with temporary_folder(scratch) as folder:
            self._check_kept(kept, folder / "kept")
            predict(predictions := Predictions(data.n, folder))
            with written_atomically(self.path) as temporary:
                self._write(temporary, predictions, kept)
        return self.path

    def _check_kept(self, kept: Mapping[str, Source], trial: Path) -> None:
        """Write the kept columns once now, so that a long run does not fail on one at its end."""
        if not kept:
            return
        source = Record(dict(kept))
        batches = (batch for _, batch in scan(source))
        if self.suffix in WRITERS:
            WRITERS[self.suffix](trial, source, batches)
            trial.unlink()
        elif self._refuses_formulas:
            for batch in batches:
                _refuse_formulas(_as_table(batch, None))

    def _write(self, path: Path, predictions: Predictions, kept: Mapping[str, Source]) -> None:
        labels = predictions.labels
        # Where a format cannot mark text as missing, it is empty and its fold is -1.
        joined = _joined(kept, predictions, fixed_width=self.suffix in (".npy", ".h5", ".hdf5"))
        source: Source = joined
        if self.suffix == ".npy":
            if NAME not in predictions.columns:
                raise ValueError("A .npy file holds one array, not one for each output. Use .h5.")
            source = joined.fields[NAME]
        batches = (batch for _, batch in scan(source))
        notes = {} if labels is None else {"classes": json.dumps(labels, default=str)}
        if self.suffix == ".npy":
            write_npy(path, source, batches, _NPY_OFFSET)
        elif self.suffix in WRITERS:
            WRITERS[self.suffix](path, source, batches, notes)
        else:
            self._write_csv(path, (_as_table(batch, labels) for batch in batches))

    def _write_csv(self, path: Path, tables: Iterable[pd.DataFrame]) -> None:
        with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the BOM
            for number, table in enumerate(tables):
                if self._refuses_formulas:
                    _refuse_formulas(table)
                (_escaped(table) if self.escape_formulas else table).to_csv(
                    file, header=not number, index=False, quoting=csv.QUOTE_NONNUMERIC
                )


def check_not_in_use(path: Path, data: Dataset, trained_on: frozenset[FileId]) -> None:
    check_not_read(path, files_behind([data.whole, *data.given.values()]) | trained_on, "out")


def _joined(
    kept: Mapping[str, Source], predictions: Predictions, *, fixed_width: bool = False
) -> Record:
    view = predictions.view(fixed_width=fixed_width)
    return Record({**kept, **{name: as_source(view[name]) for name in predictions.columns}})


def _as_table(batch: Batch, labels: list[Any] | None) -> pd.DataFrame:
    """The batch as a DataFrame, with a column of predictions for each class or output."""
    columns = {}
    for name, values in batch.items():
        if not name.startswith(NAME) or values.ndim == 1:
            columns[name] = values.array if is_pandas(values) else values
            continue
        table = values.reshape(len(values), -1)
        own = labels if name == NAME or labels is None else labels[int(name.rpartition("_")[2])]
        if not own or len(own) != table.shape[1] or isinstance(own[0], list):
            own = list(range(table.shape[1]))
        columns |= {f"{name}_{label}": each for label, each in zip(own, table.T, strict=True)}
    return pd.DataFrame(columns)


def _may_be_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OU"


def _is_formula(value: Any) -> bool:
    return isinstance(value, str) and _FORMULA.match(value) is not None


def _refuse_formulas(table: pd.DataFrame) -> None:
    for name, column in table.items():
        for text in (name, *(column.tolist() if _may_be_text(column) else ())):
            if _is_formula(text):
                raise ValueError(
                    f"A spreadsheet would run {text!r:.40} in the column {name!r} as a formula. "
                    "Pass escape_formulas=True to put an apostrophe before such text, or "
                    "escape_formulas=False to write it as it is, as a join needs."
                )


def _escaped(table: pd.DataFrame) -> pd.DataFrame:
    def escape(value: Any) -> Any:
        return f"'{value}" if _is_formula(value) else value

    for name, column in table.items():
        if _may_be_text(column):
            table[name] = pd.Series(map(escape, column.tolist()), dtype=object)
    return table.rename(columns=escape)


def _check_holds_predictions(path: Path) -> None:
    """Refuse to replace a file that does not look like one that `out` wrote."""
    try:
        problem = _other_contents(path)
    except (OSError, ValueError, csv.Error) as error:
        problem = f"cannot be read ({error})"
    if problem:
        raise ValueError(
            f"out replaces only a file of predictions that is not being read, but {path} "
            f"{problem}. Name a new file, or remove that one if it is not needed."
        )


def _other_contents(path: Path) -> str | None:
    """Describe what the file holds, unless that is predictions."""
    if path.suffix.lower() == ".npy":
        return None if npy_offset(path) == _NPY_OFFSET else "holds some other array"
    names = _names_in(path)
    last = [name for name in names if name != "fold"][-1:]
    # Names such as "prediction_yes" are written only in sets, one for each class.
    is_lone = sum(map(_is_prediction, names)) == 1
    if not names or (last == [NAME] or (last and _is_prediction(last[0]) and not is_lone)):
        return None
    return f"holds {abridge([repr(name) for name in names], 5)}"


def _is_prediction(name: str) -> bool:
    return name == NAME or name.startswith(f"{NAME}_")


def _names_in(path: Path) -> list[str]:
    """The file's columns or datasets, ordered so that the last tells if it holds predictions."""
    match path.suffix.lower():
        case ".parquet":
            return list(pq.read_schema(path).names)
        case ".csv":
            with path.open(encoding="utf-8-sig", errors="replace", newline="") as text:
                return next(csv.reader(text), None) or [""]
    with h5py.File(path) as file:
        # HDF5 keeps no order. A kept column has one axis, so a matrix or a group is other data.
        is_other = {name: getattr(file.get(name), "ndim", 0) != 1 for name in file}
    return sorted(is_other, key=lambda name: 1 if _is_prediction(name) else 2 * is_other[name])
