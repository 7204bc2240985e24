"""Training rows as one table, for a fit that has the scan to itself."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd

from oocml.engine.learner import Request, TargetStep
from oocml.engine.pulling import Passes
from oocml.sources.batches import Batch, Rows, concat, duplicate, is_frame, nbytes, take


def places_of(wanted: Rows, arrived: Rows) -> Rows:
    """Where each wanted row lies among those that arrived."""
    by_row = np.argsort(arrived, kind="stable")
    return by_row[np.searchsorted(arrived, wanted, sorter=by_row)]


def load_table(
    passes: Passes, request: Request, check: Callable[[int, int], None] = lambda *_: None
) -> dict[str, Batch]:
    """Load the fields in the splitter's order, on which a model's own shuffle or split may depend.

    `check` is told the bytes and the rows so far after each batch.
    """
    pieces, n_bytes, n_rows = [], 0, 0
    with closing(passes.batches(request)) as batches:
        for batch in batches:
            X = {"X": batch.X} if "X" in request.fields else {}
            pieces.append(duplicate({**batch.fields, **X, "": batch.rows}))
            n_bytes, n_rows = n_bytes + nbytes(pieces[-1]), n_rows + len(batch.rows)
            check(n_bytes, n_rows)
    table: dict[str, Batch] = concat(pieces)
    del pieces
    if np.array_equal(arrived := table.pop(""), wanted := request.rows.indices()):
        return table
    return dict(take(table, places_of(wanted, arrived)))


def load_targets(passes: Passes, request: Request) -> dict[str, Batch]:
    """The table of all fields but X, which is not read."""
    steps = tuple(step for step in request.steps if isinstance(step, TargetStep))
    return load_table(passes, replace(request, steps=steps, fields=request.fields - {"X"}))


def with_all_categories(
    passes: Passes, request: Request, examples: Batch, columns: Rows, most_rows: float = np.inf
) -> Batch:
    """Choose rows that hold every value of `columns`, from `examples` and the requested rows."""
    if not len(columns):
        return examples
    with closing(passes.batches(request)) as batches:
        for batch in batches:
            X = concat([examples, batch.X])
            table = X if is_frame(X) else pd.DataFrame(X)
            is_new = [~table.iloc[:, column].duplicated().to_numpy() for column in columns]
            examples = take(X, np.flatnonzero(np.any(is_new, axis=0)))
            if len(examples) > most_rows:
                break
    return examples
