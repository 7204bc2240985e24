"""The table that says how each step is fitted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from oocml.learners.base import StepReport
from oocml.learners.models.options import AutoEpochs


def steps_table(reports: Iterable[Sequence[Any]]) -> pd.DataFrame:
    """Tabulate how each step was fitted. A step has a row for each way that some fold took."""
    rows = [StepReport(*row) for row in reports]
    table = pd.DataFrame(rows, columns=StepReport._fields).drop(columns="epochs")
    table = table.groupby(["step", "estimator", "fit"], sort=False, as_index=False).max()
    table["n_rows"] = table["n_rows"].astype("Int64").replace(0, pd.NA)
    return table.drop(columns=[n for n in ("bytes_per_row", "n_rows") if not table[n].any()])


def epochs_trained(reports: Iterable[Sequence[Any]], asked: int) -> int:
    """The most epochs that a model took under "auto", and otherwise the number asked for."""
    taken = max((StepReport(*row).epochs for row in reports), default=0)
    return (taken if isinstance(asked, AutoEpochs) else 0) or int(asked)


def in_words(steps: pd.DataFrame | None) -> list[str]:
    if steps is None or steps.empty:
        return []
    ways = "; ".join(f"{row.estimator}: {row.fit}" for row in steps.itertuples())
    samples = [
        f"The step {row.step} was fitted on a sample of {row.n_rows:,} rows."
        for row in steps.itertuples()
        if pd.notna(getattr(row, "n_rows", None))
    ]
    return [f"Fitted as follows. {ways}.", *samples, *held_per_row(steps)]


def held_per_row(steps: pd.DataFrame) -> list[str]:
    return [
        f"{row.estimator} holds about {row.bytes_per_row:,} bytes for each training row, beside "
        "the budget."
        for row in steps.itertuples()
        if getattr(row, "bytes_per_row", 0)
    ]
