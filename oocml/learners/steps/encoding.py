"""Encoding categories from their codes. scikit-learn is asked once what each value becomes."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.preprocessing import OneHotEncoder

from oocml.engine.batch import LazyFrame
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
        self.known = [pd.Index(each.tolist()) for each in known]
        self.last_places: dict[int, tuple[pd.Index, NDArray[Any]]] = {}
        rows = np.arange(max(map(len, known)), dtype=np.int32)[:, None]
        # Each call takes a tenth of a second for 60,000 categories, and the usual answer is known.
        is_plain = self.encoder.categories == "auto" and getattr(self.encoder, "drop", 1) is None
        is_plain = is_plain and not hasattr(self.encoder, "infrequent_categories_")
        self.ignores_unknown = is_plain and self.encoder.handle_unknown == "ignore"
        if is_plain and self.edges is not None:
            self.outputs = np.asfortranarray(rows + self.edges[:-1].astype(np.int32))
        else:
            self.outputs = np.asfortranarray(
                self._ask([np.resize(each, len(rows)) for each in known])
            )
        self.others: dict[tuple[int, bool], Any] = {}  # of an unknown value, and of a missing one

    def _ask(self, columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
        X = pd.DataFrame(
            {n: pd.Series(c, dtype=c.dtype) for n, c in zip(self.names, columns, strict=True)}
        )
        for step in (*self.imputers, self.encoder):
            X = step.transform(X)
        return np.asarray(X) if self.edges is None else ones_by_column(X, self.edges)

    def _other(self, number: int, value: Any) -> Any:
        if value is not None and self.ignores_unknown:
            return -1
        if (key := (number, value is None)) not in self.others:
            columns = list(self.examples)
            columns[number] = np.array([np.nan if value is None else value], columns[number].dtype)
            try:
                self.others[key] = self._ask(columns)[0, number]
            except ValueError:
                raise NotCovered from None
        return self.others[key]

    def _places(self, number: int, values: pd.Index) -> NDArray[Any]:
        """Where these values stand among the fitted ones, or -1. Buffers often have the same."""
        last = self.last_places.get(number)
        if last is None or last[0] is not values:
            known, is_whole = self.known[number], values.dtype.kind == "i"
            if is_whole != (known.dtype.kind == "i") or (is_whole and self.imputers):
                raise NotCovered
            last = self.last_places[number] = values, np.append(known.get_indexer(values), -1)
        return last[1]

    def __call__(self, X: Any) -> NDArray[Any] | Ones:
        if not isinstance(X, LazyFrame):
            raise NotCovered
        found = np.empty((len(X.positions), len(self.names)), self.outputs.dtype, order="F")
        for number, name in enumerate(self.names):
            if (coded := X.columns.coded(name)) is None:
                raise NotCovered
            codes = coded.codes.take(X.positions)
            places = self._places(number, coded.values).take(codes)
            self.outputs[:, number].take(places, out=found[:, number], mode="wrap")
            if places.min() < 0:
                for rows in map(np.flatnonzero, (codes < 0, (places < 0) & (codes >= 0))):
                    if len(rows):
                        value = None if codes[rows[0]] < 0 else coded.values[codes[rows[0]]]
                        found[rows, number] = self._other(number, value)
        return found if self.edges is None else Ones(found, int(self.edges[-1]))
