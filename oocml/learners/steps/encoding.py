"""Imputing and encoding columns by their codes, so that each distinct value is handled once."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.preprocessing import OneHotEncoder

from oocml.engine.batch import LazyFrame
from oocml.sources.batches import Rows


class NotCovered(Exception):
    """scikit-learn itself must transform this batch."""


class Ones(NamedTuple):
    """One-hot rows: for each encoded column, the output column that is 1, or -1 if none is."""

    columns: NDArray[np.int32]
    edges: NDArray[np.int64]  # where each encoded column's output columns start

    @property
    def width(self) -> int:
        return int(self.edges[-1])

    def take(self, rows: Rows | slice) -> Ones:
        return Ones(self.columns[rows], self.edges)

    def toarray(self, dtype: Any) -> NDArray[Any]:
        array = np.zeros((len(self.columns), self.width), dtype)
        rows, slots = np.nonzero(self.columns >= 0)
        array[rows, self.columns[rows, slots]] = 1
        return array


Block: TypeAlias = NDArray[Any] | Ones  # the output of one branch


def n_entries(block: Block) -> int:
    """The most entries that a row of the block has set."""
    return int((block.columns if isinstance(block, Ones) else block).shape[1])


class ValueLookup:
    """An encoder of text or integers, after any imputers of text.

    scikit-learn is asked once what each category becomes, and batches look the answers up.
    """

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
        # Asking the encoder takes 0.1 s for 60,000 categories, and default options don't need it.
        is_plain = self.encoder.categories == "auto" and getattr(self.encoder, "drop", 1) is None
        is_plain = is_plain and not hasattr(self.encoder, "infrequent_categories_")
        self.ignores_unknown = is_plain and self.encoder.handle_unknown == "ignore"
        if is_plain and self.edges is not None:
            self.outputs = np.asfortranarray(rows + self.edges[:-1].astype(np.int32))
        else:
            self.outputs = np.asfortranarray(
                self._ask([np.resize(each, len(rows)) for each in known])
            )
        self.others: dict[tuple[int, bool], Any] = {}  # outputs for unknown and missing values

    def _ask(self, columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
        X = pd.DataFrame(
            {n: pd.Series(c, dtype=c.dtype) for n, c in zip(self.names, columns, strict=True)}
        )
        for step in (*self.imputers, self.encoder):
            X = step.transform(X)
        return np.asarray(X) if self.edges is None else _ones_by_column(X, self.edges)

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
        """Each value's position among the categories, or -1. It is kept for the next batch."""
        last = self.last_places.get(number)
        if last is None or not (last[0] is values or last[0].identical(values)):
            known, is_whole = self.known[number], values.dtype.kind == "i"
            if is_whole != (known.dtype.kind == "i") or (is_whole and self.imputers):
                raise NotCovered
            last = values, np.append(known.get_indexer(values), -1)
        self.last_places[number] = values, last[1]
        return last[1]

    def __call__(self, X: Any) -> Block:
        if not isinstance(X, LazyFrame):
            raise NotCovered
        found = np.empty((len(X.positions), len(self.names)), self.outputs.dtype, order="F")
        for number, name in enumerate(self.names):
            if (coded := X.coded(name)) is None:
                raise NotCovered
            codes = coded.codes
            places = self._places(number, coded.values).take(codes)
            self.outputs[:, number].take(places, out=found[:, number], mode="wrap")
            if places.min() < 0:
                for rows in map(np.flatnonzero, (codes < 0, (places < 0) & (codes >= 0))):
                    if len(rows):
                        value = None if codes[rows[0]] < 0 else coded.values[codes[rows[0]]]
                        found[rows, number] = self._other(number, value)
        return found if self.edges is None else Ones(found, self.edges)


def impute_text(imputer: Any, names: Sequence[Hashable], X: Any) -> NDArray[Any]:
    if not isinstance(X, LazyFrame):
        raise NotCovered
    filled = np.empty((len(X.positions), len(names)), object)
    for number, name in enumerate(names):
        if (coded := X.coded(name)) is None or coded.values.dtype.kind == "i":
            raise NotCovered
        places, codes = pd.factorize(coded.codes)
        values = np.full(len(codes), imputer.statistics_[number], object)
        values[codes >= 0] = coded.values.take(codes[codes >= 0])
        filled[:, number] = values.take(places)
    return filled


def edges_of(encoder: OneHotEncoder) -> NDArray[np.int64]:
    """Where each input column's output columns start."""
    widths = np.array([len(each) for each in encoder.categories_])
    for column, infrequent in enumerate(getattr(encoder, "infrequent_categories_", ())):
        widths[column] -= 0 if infrequent is None else len(infrequent) - 1
    if encoder.drop_idx_ is not None:
        widths -= [index is not None for index in encoder.drop_idx_]
    return np.cumsum([0, *widths])


def _ones_by_column(output: Any, edges: NDArray[np.int64]) -> NDArray[Any]:
    """For each row and input column of sparse one-hot output, where its 1 is; -1 if it has none."""
    ones = output.tocoo()
    place = np.full((output.shape[0], len(edges) - 1), -1, output.indices.dtype)
    place[ones.row, np.searchsorted(edges, ones.col, "right") - 1] = ones.col
    return place
