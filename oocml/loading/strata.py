"""Which values of y the shuffle must spread over an epoch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.loading.mixing import Strata
from oocml.sources.base import Source, load, scan
from oocml.sources.batches import Batch, Rows, is_record, to_numpy
from oocml.views.mapped import pick, role_key

_TAIL_LEVELS = 12
_MOST_CLASSES = 1 << 16


def strata_of(source: Source) -> Strata | None:
    """The classes or the tails of y, where no model says which it holds.

    There are none unless y is one value for each row that can be read without the other fields.
    """
    if (key := role_key(source, "y")) is None:
        return None
    y = pick(source, key)
    is_apart = not set(map(id, source.leaves())) <= set(map(id, y.leaves()))
    if not is_apart or is_record(y.spec) or set(y.spec.shape) - {1}:
        return None
    return _classes_of(y) or tails_of(y)


def _classes_of(y: Source) -> Strata | None:
    """The distinct values of y, if they are text or whole numbers and few enough to be classes."""
    import pandas as pd

    def flat(batch: Batch) -> NDArray[Any]:
        values = to_numpy(batch).reshape(-1)
        return values.astype(float if values.dtype.kind in "biuf" else object)

    classes = pd.Index([])
    for _, batch in scan(y):
        values = flat(batch)
        if values.dtype == float and (values > np.floor(values)).any():
            return None
        try:
            found = pd.Index(values).unique()
        except TypeError:  # objects such as lists are no labels
            return None
        classes = classes.append(found).unique() if len(classes) else found
        if len(classes) > _MOST_CLASSES:
            return None

    def codes_of(rows: Rows) -> Rows:
        # A value that is not found, as a missing one may be, gets code 0.
        codes: Rows = 1 + classes.get_indexer(flat(load(y, rows)))[:, None]
        return codes

    return Strata(codes_of, np.zeros(len(classes) + 1))


def tails_of(y: Source) -> Strata | None:
    """Group the outliers of y: 4 to 8 standard deviations from the mean, 8 to 16, and so on.

    A tail matters if it holds a twentieth of its output's variance. Only numbers have tails.
    """
    from sklearn.preprocessing import StandardScaler

    spec, scaler = y.spec, StandardScaler()
    if is_record(spec) or None in spec.shape or getattr(spec.dtype, "kind", "O") not in "biuf":
        return None
    n_outputs = math.prod(size or 1 for size in spec.shape)
    for rows, batch in scan(y):
        table = to_numpy(batch).reshape(len(rows), -1).astype(float)
        scaler.partial_fit(np.nan_to_num(table, posinf=0, neginf=0))

    def codes_of(rows: Rows) -> Rows:
        table = to_numpy(load(y, rows)).reshape(len(rows), -1)
        distance = (table - scaler.mean_) / scaler.scale_
        level = (np.frexp(distance)[1] - 2).clip(0, _TAIL_LEVELS - 1)
        first = 2 * _TAIL_LEVELS * np.arange(n_outputs)
        codes: Rows = first + 2 * level + (distance < 0)
        return codes

    least_rows = len(y) / 20 / (1.5 * 2.0 ** np.arange(1, _TAIL_LEVELS + 1)) ** 2
    least_rows[0] = np.inf
    return Strata(codes_of, np.tile(least_rows.repeat(2), n_outputs))
