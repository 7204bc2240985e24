"""Whole columns in scratch, for percentiles that are weighted or too many to sketch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.engine.storage.scratch_arrays import empty_columns
from oocml.engine.storage.spill import Spill
from oocml.sources.batches import Rows
from oocml.sources.staging.scratch import Scratch
from oocml.statistics.columns import Accepts, ColumnStatistic
from oocml.statistics.moments import Extremes
from oocml.statistics.weights import checked_weights


class _WithoutWeightless(ColumnStatistic):
    """Leaves out the rows whose weight is 0."""

    def add(self, batch: FoldBatch) -> None:
        if (weights := checked_weights(batch, self.weights)) is not None and not weights.all():
            batch = batch.take(np.flatnonzero(weights))
        if len(batch.rows):
            self.add_weighted(batch)

    def add_weighted(self, batch: FoldBatch) -> None:
        super().add(batch)


class WeightedExtremes(_WithoutWeightless, Extremes):
    """The extremes of the rows that have some weight."""


class SpilledColumns(_WithoutWeightless):
    """Keeps its batches in scratch, and rearranges them into mapped columns."""

    uses_scratch = True

    def __init__(self, accepts: Accepts, weights: str | None, scratch: Scratch) -> None:
        super().__init__(accepts, weights)
        self.scratch, self.batches, self.n_rows = scratch, Spill(scratch), 0

    def add_weighted(self, batch: FoldBatch) -> None:
        self.batches.append((batch.rows, self.matrix_of(batch), batch.floats(self.weights)))
        self.n_rows += len(batch.rows)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.batches.join(other.batches)
        self.n_rows += other.n_rows

    def _vector(self, length: int, dtype: Any) -> NDArray[Any]:
        return empty_columns((length, 1), dtype, self.scratch)[:, 0]

    def matrix(self, order: Rows | None = None) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """A new copy of dense X, and of its weights. `order` lists all rows, as they should lie."""
        places = None
        if order is not None:
            places = np.empty(self.n_rows, np.intp)
            places[np.concatenate([rows for rows, _, _ in self.batches]).argsort()] = (
                order.argsort()
            )
        X = empty_columns((self.n_rows, self.batches[0][1].shape[1]), self.dtype, self.scratch)
        weights, stop = self._vector(self.n_rows, float) if self.weights else None, 0
        for _, values, own_weights in self.batches:
            span = slice(stop, stop := stop + len(values))
            rows = span if places is None else places[span]
            X[rows] = values
            if weights is not None:
                weights[rows] = own_weights
        return X, weights

    def percentiles(self, ranks: Any, method: Any) -> Iterator[NDArray[Any]]:
        """Each column's percentiles at its own `ranks`, without NaN, by one of NumPy's methods.

        With weights, the method is "inverted_cdf" unless it is "averaged_inverted_cdf".
        """
        X, weights = self.matrix()
        for column, wanted in zip(X.T, ranks, strict=False):
            if np.isnan(np.fmin.reduce(column)):
                yield np.full(len(wanted), np.nan)
            elif weights is not None:
                yield self._weighted(column, weights, wanted, method == "averaged_inverted_cdf")
            else:
                column.sort()
                present = column[: column.searchsorted(column.dtype.type(np.nan))]
                yield np.percentile(present, wanted, method=method, overwrite_input=True)

    def _weighted(self, column: Any, weights: Any, ranks: Any, averages: bool) -> NDArray[Any]:
        # As complex numbers, values and their weights are sorted together and in place.
        pairs = self._vector(len(column), complex)
        pairs.real, pairs.imag = column, weights
        pairs.sort()
        pairs = pairs[: pairs.searchsorted(complex(np.nan, 0))]
        totals = np.cumsum(pairs.imag, out=self._vector(len(pairs), float))
        places = totals.searchsorted(wanted := ranks / 100 * totals[-1])
        is_tied = averages & (totals[places] - wanted <= np.finfo(float).eps)
        next_places = np.minimum(places + is_tied, len(pairs) - 1)
        return np.asarray((pairs.real[places] + pairs.real[next_places]) / 2)

    def stored_values(self, order: Rows) -> Iterator[NDArray[Any]]:
        """The entries of each column of sparse X, with its rows in this order."""
        counts = sum(np.bincount(X.indices, minlength=X.shape[1]) for _, X, _ in self.batches)
        edges, by_row = np.r_[0, np.cumsum(counts)], order.argsort()
        pairs, ends = self._vector(edges[-1], complex), edges[:-1].copy()
        for rows, X, _ in self.batches:
            X, positions = X.tocsc(), by_row[order.searchsorted(rows, sorter=by_row)]
            places = np.arange(X.nnz) + (ends - X.indptr[:-1]).repeat(np.diff(X.indptr))
            pairs.real[places], pairs.imag[places] = positions[X.indices], X.data
            ends += np.diff(X.indptr)
        for column in np.split(pairs, edges[1:-1]):
            yield column.imag[column.real.argsort()].astype(self.dtype)


class SpilledWithWeightless(SpilledColumns):
    """Also keeps the rows whose weight is 0."""

    def add(self, batch: FoldBatch) -> None:
        checked_weights(batch, self.weights)
        self.add_weighted(batch)
