"""The distinct values of a field, and which of them each row has."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.sources.base import Source, describe_rows, scan
from oocml.sources.batches import Rows, is_pandas, to_numpy


@dataclass(frozen=True)
class Factorized:
    """A field as its distinct values, and a code for each row."""

    values: NDArray[Any]  # in order of first appearance
    codes: NDArray[np.unsignedinteger[Any]]  # places in `values`; one byte a row up to 256 values
    counts: Rows


def check_present(values: NDArray[Any], rows: Rows, role: str) -> None:
    import pandas as pd

    missing = pd.isna(values).reshape(len(values), -1).any(axis=1)
    if missing.any():
        raise ValueError(
            f"Every row needs a value for {role}, but it is missing (NaN) in "
            f"{describe_rows(rows[missing])}. Drop such rows with view.filter."
        )


def check_discrete(values: NDArray[Any]) -> None:
    if values.dtype.kind == "f" and (fractions := values[values != np.floor(values)]).size:
        raise ValueError(
            f"Class labels must be discrete, but y is continuous: it holds {fractions[0]:g}. Use a "
            "regressor, and a splitter that does not stratify."
        )


def _has_nullable_integers(column: Any) -> bool:
    return column.ndim == 1 and hasattr(column.dtype, "na_value") and column.dtype.kind in "iu"


def read_labels(
    source: Source,
    role: str = "y",
    *,
    discrete: bool = False,
    with_missing: bool = False,
    with_codes: bool = True,
) -> Factorized:
    import pandas as pd

    places: dict[Any, int] = {}
    found = []
    codes = np.zeros(len(source) if with_codes else 0, np.uint8)
    counts = np.zeros(0, np.int64)
    for rows, batch in scan(source):
        # Integers with gaps would become floats, in which large ids merge.
        may_round = with_missing and is_pandas(batch) and _has_nullable_integers(batch)
        values = batch.to_numpy(object, na_value=np.nan) if may_round else to_numpy(batch)
        if values.size != len(rows):
            raise ValueError(
                f"This needs one value of {role} for each row; got {values.shape[1:]} for each. "
                "For several outputs, split with KFold."
            )
        if not with_missing:
            check_present(values, rows, role)
        if discrete:
            check_discrete(values)
        local, distinct = pd.factorize(values.reshape(-1), use_na_sentinel=not with_missing)
        distinct = np.asarray(distinct, values.dtype)
        keys = distinct.tolist()
        for place in np.flatnonzero(pd.isna(distinct)) if with_missing else ():
            keys[place] = None  # NaN is unequal to itself
        known = np.fromiter(map(places.get, keys, repeat(-1)), np.int64)
        new = np.flatnonzero(known < 0)
        known[new] = len(places) + np.arange(len(new))
        found += [distinct[new]] if len(new) else []
        places.update(zip(map(keys.__getitem__, new.tolist()), known[new].tolist(), strict=True))
        if len(places) - 1 > np.iinfo(codes.dtype).max:
            codes = codes.astype(np.min_scalar_type(len(places) - 1))
        if with_codes:
            codes[rows[0] : rows[-1] + 1] = known[local]
        counts = np.pad(counts, (0, len(places) - len(counts)))
        counts[known] += np.bincount(local)
    return Factorized(np.concatenate(found) if found else np.zeros(0), codes, counts)
