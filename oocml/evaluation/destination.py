"""Where predictions go: to memory, or to the file named by `out`."""

from __future__ import annotations

import csv
import json
import os
import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from oocml.atomic import written_atomically
from oocml.engine.dataset import Dataset
from oocml.engine.spill import check_scratch, scratch_folder
from oocml.scoring.predictions import NAME, Predictions
from oocml.sources.base import Source, scan
from oocml.sources.batches import Batch, is_pandas
from oocml.sources.record import Record
from oocml.sources.tables.writers import write_hdf5, write_npy, write_parquet
from oocml.splitting.clock import Clock, has_clock
from oocml.views.named_columns import named_column

Out: TypeAlias = str | os.PathLike[str] | None
Keep: TypeAlias = Hashable | Sequence[Hashable] | None

_SUFFIXES = (".npy", ".h5", ".hdf5", ".parquet", ".csv")
_FORMULA = r"^(?=[=+\-@\t\r])"  # where a spreadsheet would begin to calculate


def kept_columns(source: Source, keep: Keep, time: Source | None) -> dict[str, Source] | None:
    if keep is None:
        return None
    names: Any = keep if pd.api.types.is_list_like(keep) else [keep]
    kept: dict[str, Source] = {}
    for name in names:
        if name == "time" and has_clock(source, time):
            kept |= Clock(source, time).columns()
        else:
            found, column = named_column(source, name, "keep")
            kept[str(found)] = column
    for name in kept:
        if name == "fold" or name.startswith(NAME):
            raise ValueError(
                f"The predictions have columns named fold and {NAME}, so {name!r} cannot be kept "
                "beside them. Rename it with view.map."
            )
    return kept


def deliver(
    predict: Callable[[Predictions], None],
    data: Dataset,
    out: Out,
    kept: Mapping[str, Source] | None = None,
) -> Any:
    """Have `predict` fill in the predictions; return them, or the path that they were saved to."""
    if out is None:
        predict(predictions := Predictions(data.n))
        if kept is None:
            return predictions.in_memory()
        batches = scan(_joined(kept, predictions))
        return pd.concat([_as_table(b, predictions.labels) for _, b in batches], ignore_index=True)
    path = _checked(out, data, kept)
    check_scratch(data.loader.scratch, data.n, "the predictions")
    with tempfile.TemporaryDirectory(
        prefix="oocml-predictions-", dir=scratch_folder(data.loader.scratch)
    ) as folder:
        predict(predictions := Predictions(data.n, Path(folder)))
        with written_atomically(path) as temporary:
            _write(temporary, path.suffix.lower(), predictions, kept or {})
    return path


def _joined(kept: Mapping[str, Source], predictions: Predictions) -> Source:
    view = predictions.view()
    return Record({**kept, **{name: view[name]._source for name in predictions.columns}})


def _write(path: Path, suffix: str, predictions: Predictions, kept: Mapping[str, Source]) -> None:
    source, labels = _joined(kept, predictions), predictions.labels
    if suffix == ".npy":
        if NAME not in predictions.columns:
            raise ValueError("A .npy file holds one array, not one for each output. Use .h5.")
        source = predictions.view(fixed_width=True)[NAME]._source
    batches = (batch for _, batch in scan(source))
    notes = {} if labels is None else {"classes": json.dumps(labels, default=str)}
    if suffix == ".npy":
        write_npy(path, source, batches)
    elif suffix != ".csv":
        (write_parquet if suffix == ".parquet" else write_hdf5)(path, source, batches, notes)
    else:
        with path.open("w", encoding="utf-8-sig", newline="") as file:  # as Excel reads it
            for number, batch in enumerate(batches):
                table = _as_text(_as_table(batch, labels))
                table.to_csv(file, header=not number, index=False, quoting=csv.QUOTE_NONNUMERIC)


def _as_table(batch: Batch, labels: list[Any] | None) -> pd.DataFrame:
    """With a column for each class or output."""
    columns = {}
    for name, values in batch.items():
        if not name.startswith(NAME) or values.ndim == 1:
            columns[name] = values.array if is_pandas(values) else values
            continue
        table = values.reshape(len(values), -1)
        own = labels if name == NAME or labels is None else labels[int(name.rpartition("_")[2])]
        own = own if own and len(own) == table.shape[1] else range(table.shape[1])
        columns |= {f"{name}_{label}": each for label, each in zip(own, table.T, strict=True)}
    return pd.DataFrame(columns)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """An apostrophe before any text that a spreadsheet would take for a formula."""
    for name, column in table.select_dtypes(["object", "string", "category"]).items():
        table[name] = column.astype(object).replace(_FORMULA, "'", regex=True)
    return table.set_axis(
        table.columns.to_series().astype(object).replace(_FORMULA, "'", regex=True), axis=1
    )


def _checked(out: str | os.PathLike[str], data: Dataset, kept: Any) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"out must end in one of {', '.join(_SUFFIXES)}; got {str(path)!r}.")
    if kept and path.suffix.lower() == ".npy":
        raise ValueError("A .npy file holds one array, so it cannot keep columns. Use .parquet.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r} for out. Create it.")
    sources = [node for root in (data.whole, *data.given.values()) for node in root.walk()]
    if any(repr(str(path.absolute())) in repr(source.origin) for source in sources):
        raise ValueError(f"out would replace {str(path)!r}, which is being read. Name a new file.")
    return path
