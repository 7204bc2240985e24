"""`KBinsDiscretizer`, `SplineTransformer` and `QuantileTransformer`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from oocml.learners.base import FitContext, PlanContext, Summarizing, weights_field
from oocml.learners.estimators import replacing
from oocml.learners.plan import FitPlan
from oocml.learners.transformers import drawing
from oocml.learners.transformers.stateless import Peek
from oocml.sklearn_private import versions
from oocml.sources.batches import Rows, is_sparse
from oocml.statistics.columns import Accepts, ColumnStatistic
from oocml.statistics.spilled_columns import SpilledColumns, SpilledWithWeightless, WeightedExtremes


class _FromColumns(Summarizing):
    """Fits a transformer from each column's extremes or percentiles, on the rows that it draws."""

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.weights = weights_field(estimator, context.params)

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        weights_field(estimator, context.params)
        return FitPlan(estimator, cls.way)

    def subsample(self, *, with_replacement: bool) -> Rows | None:
        """Keep to the rows that the estimator draws, if it does, and return them as drawn."""
        fold, size, seed = self.context.fold, self.estimator.subsample, self.estimator.random_state
        if size is None or size >= fold.rows.size:
            return None
        if with_replacement:
            drawn = drawing.draw_with_replacement(fold, size, seed, self.weights)
        else:
            drawn = drawing.draw_distinct(fold, size, seed)
        rows = drawing.rows_at(fold, drawn)
        self.context, self.weights = drawing.on_rows(self.context, rows), None
        return rows

    def gathering(self, kind: type[ColumnStatistic], *, nan: bool) -> partial[Any]:
        name = type(self.estimator).__name__
        accepts = Accepts(nan, f"{name} takes dense X. Put a step before it that makes X dense.")
        if issubclass(kind, SpilledColumns):
            return partial(kind, accepts, self.weights, self.context.fold.scratch)
        return partial(kind, accepts, self.weights)

    def finish(self, found: Any) -> None:
        if found.example is None:
            raise ValueError("Some training row needs a weight above 0. Correct sample_weight.")
        self.fit_from(found)
        validate_data(self.estimator, found.example, skip_check_array=True)

    def fit_from(self, found: Any) -> None:
        raise NotImplementedError


def _with_percentiles(columns: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Rows whose columns have these evenly spaced percentiles. Each value comes several times, so
    that no way of interpolating changes it."""
    columns = list(columns)
    shares = np.linspace(0, 1, 8 * max(map(len, columns)))
    places = (np.rint(shares * (len(each) - 1)).astype(int) for each in columns)
    return np.column_stack([each[at] for each, at in zip(columns, places, strict=True)])


class Discretizing(_FromColumns):
    order: Rows | None = None  # the rows as k-means gets them in memory

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not (estimator.strategy == "kmeans" and estimator.subsample is None)

    def statistic(self) -> partial[Any]:
        drawn, strategy = self.subsample(with_replacement=True), self.estimator.strategy
        if strategy == "kmeans":
            # Which row restarts an empty cluster depends on the order, and it may have no weight.
            self.order = self.context.fold.rows.indices() if drawn is None else drawn
            return self.gathering(SpilledWithWeightless, nan=False)
        kind = WeightedExtremes if strategy == "uniform" else SpilledColumns
        return self.gathering(kind, nan=False)

    def fit_from(self, found: Any) -> None:
        bins, weights = self.estimator, None
        if bins.strategy == "uniform":
            X = np.stack([found.least, found.most])
        elif bins.strategy == "kmeans":
            X, weights = found.matrix(self.order)
        else:
            counts = np.resize(bins.n_bins, np.shape(found.example)[1]).astype(int)
            ranks = (np.linspace(0, 100, count + 1) for count in counts)
            X = _with_percentiles(found.percentiles(ranks, versions.quantile_method(bins)))
            weights = np.ones(len(X)) if self.weights else None  # some methods refuse weights
        with replacing(bins, subsample=None, dtype=bins.dtype or found.dtype.type):
            bins.fit(X, sample_weight=weights)


class SplineKnots(_FromColumns):
    def statistic(self) -> partial[Any]:
        knots, nan = self.estimator.knots, self.estimator.handle_missing == "zeros"
        by_quantiles = isinstance(knots, str) and knots == "quantile"
        return self.gathering(SpilledColumns if by_quantiles else WeightedExtremes, nan=nan)

    def fit_from(self, found: Any) -> None:
        if isinstance(found, SpilledColumns):
            ranks = 100 * np.linspace(0, 1, self.estimator.n_knots)
            self.estimator.fit(_with_percentiles(found.percentiles(repeat(ranks), "linear")))
        else:
            self.estimator.fit(np.stack([found.least, found.most]))


class QuantileMapping(_FromColumns):
    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.head, self.n_rows = Peek(None, context), context.fold.rows.size
        self.waiting = [self.head]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        if estimator.n_quantiles > (estimator.subsample or np.inf):
            raise ValueError(
                f"n_quantiles cannot exceed subsample={estimator.subsample}; got "
                f"{estimator.n_quantiles}. Lower it, or raise subsample."
            )
        return super().plan(estimator, context)

    def statistic(self) -> partial[Any]:
        if not is_sparse(self.head.X):
            self.subsample(with_replacement=versions.QUANTILES_DRAW_WITH_REPLACEMENT)
        elif self.weights:
            raise ValueError("QuantileTransformer takes no weights on sparse X. Leave them out.")
        return partial(SpilledColumns, Accepts(), self.weights, self.context.fold.scratch)

    def fit_from(self, found: SpilledColumns) -> None:
        mapping, count = self.estimator, self.estimator.n_quantiles
        count = count if versions.QUANTILES_MAY_OUTNUMBER_ROWS else min(count, self.n_rows)
        mapping.n_quantiles_, mapping.references_ = count, np.linspace(0, 1, count)
        if is_sparse(found.example):
            quantiles = self._of_sparse(found)
        else:
            ranks = repeat(mapping.references_ * 100)
            quantiles = found.percentiles(ranks, versions.QUANTILE_METHOD)
        mapping.quantiles_ = np.column_stack(list(quantiles))

    def _of_sparse(self, found: SpilledColumns) -> Iterable[NDArray[Any]]:
        """Let scikit-learn fit one column after another, since it draws from each one's entries."""
        mapping = clone(self.estimator)
        mapping.random_state = check_random_state(mapping.random_state)
        for values in found.stored_values(self.context.fold.rows.indices()):
            entries = values, np.arange(len(values)), [0, len(values)]
            yield mapping.fit(sparse.csc_array(entries, (self.n_rows, 1))).quantiles_[:, 0]
