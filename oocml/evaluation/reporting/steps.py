"""The table that says how each step is fitted."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from oocml.learners.base import StepReport


def steps_table(reports: Iterable[Sequence[Any]]) -> pd.DataFrame:
    """A step that folds fitted in different ways has a row for each."""
    table = pd.DataFrame(list(reports), columns=StepReport._fields)
    table = table.groupby(["step", "estimator", "fit"], sort=False, as_index=False).max()
    return table if table["bytes_per_row"].any() else table.drop(columns="bytes_per_row")


def in_words(steps: pd.DataFrame | None) -> list[str]:
    if steps is None or steps.empty:
        return []
    ways = "; ".join(f"{row.estimator}: {row.fit}" for row in steps.itertuples())
    return [f"Fitted as follows. {ways}.", *held_per_row(steps)]


def held_per_row(steps: pd.DataFrame) -> list[str]:
    return [
        f"{row.estimator} holds about {row.bytes_per_row:,} bytes for each training row, beside "
        "the budget."
        for row in steps.itertuples()
        if getattr(row, "bytes_per_row", 0)
    ]
