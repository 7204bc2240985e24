"""Encoding categories from their codes. scikit-learn is asked once what each value becomes."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sklearn.preprocessing import OneHotEncoder

from oocml.engine.batch import LazyFrame
from oocml.engine.frames import FrameColumns, is_text
from oocml.learners.steps.distinct import edges_of, ones_by_column


class NotCovered(Exception):
    """scikit-learn itself must transform this batch."""


class Ones(NamedTuple):
    """One-hot rows: for each encoded column, the output column that is 1, or -1 if none is."""

    columns: NDArray[np.int32]
    width: int

    def toarray(self, dtype: Any) -> NDArray[Any]:
        array = np.zeros((len(self.columns), self.width), dtype)
        rows, slots = np.nonzero(self.columns >= 0)
        array[rows, self.columns[rows, slots]] = 1
        return array


class ValueLookup:
    """An encoder of text or integers, after any imputers of text."""

    def __init__(self, steps: Sequence[Any], names: list[Hashable]) -> None:
        self.imputers, self.encoder, self.names = steps[:-1], copy.copy(steps[-1]), names
        self.edges = edges_of(self.encoder) if type(self.encoder) is OneHotEncoder else None
        if self.edges is not None:
            self.encoder.sparse_output = True
        known = [each[~pd.isna(each)] for each in self.encoder.categories_]
        if not all(
            len(each) and pd.api.types.infer_dtype(each) in ("string", "integer") for each in known
        ):
            raise NotCovered
        self.examples = [each[:1] for each in known]
        self.known = [pa.array(each) for each in known]
        length = max(map(len, known))
        self.outputs = self._ask([np.resize(each, length) for each in known])
        self.others: dict[tuple[int, bool], Any] = {}  # of an unknown value, and of a missing one

    def _ask(self, columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
        X = pd.DataFrame(
            {n: pd.Series(c, dtype=c.dtype) for n, c in zip(self.names, columns, strict=True)}
        )
        for step in (*self.imputers, self.encoder):
            X = step.transform(X)
        return np.asarray(X) if self.edges is None else ones_by_column(X, self.edges)

    def _other(self, number: int, value: Any) -> Any:
        if (key := (number, value is None)) not in self.others:
            columns = list(self.examples)
            columns[number] = np.array([np.nan if value is None else value], columns[number].dtype)
            try:
                self.others[key] = self._ask(columns)[0, number]
            except ValueError:
                raise NotCovered from None
        return self.others[key]

    def _by_code(self, columns: FrameColumns, number: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """The output for each of a buffer's codes, and which are of values that were not fitted."""
        dtype, known = columns.frame[self.names[number]].dtype, self.known[number]
        are_integers = isinstance(dtype, np.dtype) and dtype.kind == "i" and not self.imputers
        if not (are_integers if pa.types.is_integer(known.type) else is_text(dtype)):
            raise NotCovered
        values = columns.coded(self.names[number]).values
        common = pa.int64() if are_integers else values.type
        places = pc.index_in(values.cast(common), known.cast(common)).fill_null(-1).to_numpy()
        return self.outputs[places, number], places < 0

    def __call__(self, X: Any) -> NDArray[Any] | Ones:
        if not isinstance(X, LazyFrame):
            raise NotCovered
        found = np.empty((len(X.positions), len(self.names)), self.outputs.dtype, order="F")
        for number, name in enumerate(self.names):
            outputs, is_other = X.columns.once(
                (self, number), partial(self._by_code, X.columns, number)
            )
            values, codes = X.columns.coded(name)
            codes = codes.take(X.positions)
            found[:, number] = outputs.take(codes)
            if (others := np.flatnonzero(is_other.take(codes))).size:
                is_missing = codes[others] == len(values) - 1
                for rows in filter(len, (others[is_missing], others[~is_missing])):
                    found[rows, number] = self._other(number, values[codes[rows[0]]].as_py())
        return found if self.edges is None else Ones(found, int(self.edges[-1]))
