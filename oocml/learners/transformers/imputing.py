"""`SimpleImputer`."""

from __future__ import annotations

import copy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import check_array

from oocml.engine.batch import FoldBatch
from oocml.engine.frames import distinct_values
from oocml.engine.learner import Step
from oocml.engine.statistic import Statistic
from oocml.learners.base import FitContext, PlanContext, Summarizing
from oocml.learners.estimators import ByValue
from oocml.learners.plan import FitPlan
from oocml.learners.steps.transform import Transform
from oocml.learners.transformers.spread import with_quantiles
from oocml.sources.base import Mask
from oocml.sources.batches import Batch, is_sparse, take
from oocml.statistics.columns import Accepts, Matrix, checked_floats, stored_columns
from oocml.statistics.modes import Modes
from oocml.statistics.moments import Moments
from oocml.statistics.quantiles import Quantiles, Sketches

_NUMERIC = ("mean", "median")


class _SketchesAndMoments(Sketches):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.moments = Moments()

    def add_matrix(self, X: Matrix, weights: NDArray[Any] | None = None) -> None:
        super().add_matrix(X)
        self.moments.add_matrix(X)

    def merge(self, other: Self) -> None:
        super().merge(other)
        self.moments.merge(other.moments)


class _Gaps(Statistic):
    """The missing cells of each column, and what the strategy needs of the other cells."""

    example: Any = None  # a value of each column; a missing one if it has no other
    names: Any = None
    container: Any = None  # of sparse X
    n_missing: Any = 0
    n_unstored: Any = 0  # the zeros of sparse X

    def __init__(self, imputer: ByValue, kind: Any = None, *arguments: Any) -> None:
        self.estimator, self.values = imputer.value, kind and kind(*arguments)

    @property
    def uses_scratch(self) -> bool:  # type: ignore[override]
        return isinstance(self.values, Modes) and bool(self.values.buckets)

    def add(self, batch: FoldBatch) -> None:
        is_numeric, self.names = self.estimator.strategy in _NUMERIC, batch.names
        X, times = batch.plain_X if is_numeric else batch.X, None  # `times` counts repeated cells
        if not is_numeric and (distinct := distinct_values(X)):
            X, codes = distinct
            times = np.column_stack([np.bincount(each, minlength=len(X)) for each in codes.T])
        try:
            X = self._table(X)
        except ValueError:  # let scikit-learn raise its clearer error for such input
            clone(self.estimator).fit(take(batch.X, slice(1)))
            raise
        if getattr(self.values, "pivots", None) and self._marks_by_nan:
            self.values.add_matrix(X)  # the first pass has gathered everything else
            return
        missing = self._gaps(X.data if is_sparse(X) else X)
        self._add_gaps(X, missing, times)
        if isinstance(self.values, Modes):
            self._add_counts(X, missing, times)
        elif self.values is not None:
            self.values.add_matrix(X if self._marks_by_nan else _with_nan(X, missing))

    @property
    def _marks_by_nan(self) -> bool:
        marker = self.estimator.missing_values
        return marker is not None and bool(pd.isna(marker))

    def _gaps(self, values: NDArray[Any]) -> Mask:
        return _is_missing(values, self.estimator.missing_values)

    def _table(self, X: Batch) -> Matrix:
        nan = self._marks_by_nan
        if self.estimator.strategy in _NUMERIC:
            return checked_floats(X, nan=nan)
        dtype = object if isinstance(X, list) and np.asarray(X).dtype.kind == "U" else None
        return check_array(X, "csr", dtype=dtype, ensure_all_finite="allow-nan" if nan else True)

    def _add_gaps(self, X: Matrix, missing: Mask, times: Any) -> None:
        if is_sparse(X):
            self.container = type(X)
            example = np.full(X.shape[1], self.estimator.missing_values != 1, X.dtype)
            self._update(np.bincount(X.indices[missing], minlength=X.shape[1]), example)
        else:
            n_missing = (missing if times is None else missing * times).sum(axis=0)
            self._update(n_missing, X[missing.argmin(axis=0), np.arange(X.shape[1])])

    def _add_counts(self, X: Matrix, missing: Mask, times: Any) -> None:
        unstored = np.full(X.shape[1], X.shape[0] if is_sparse(X) else 0)
        for column, values in stored_columns(X):
            there = ~(self._gaps(values) if is_sparse(X) else missing[:, column])
            self.values.add(column, values[there], None if times is None else times[there, column])
            unstored[column] -= len(values) if is_sparse(X) else 0
        self.n_unstored = self.n_unstored + unstored

    def _update(self, n_missing: Any, example: Any) -> None:
        if self.example is not None:
            example = np.where(self._gaps(self.example), example, self.example)
        self.n_missing, self.example = self.n_missing + n_missing, example

    def merge(self, other: Self) -> None:
        if other.example is not None:
            self._update(other.n_missing, other.example)
            self.names, self.container = other.names, other.container
        self.n_unstored = self.n_unstored + other.n_unstored
        if self.values is not None:
            self.values.merge(other.values)

    def without_values(self) -> Self:
        gaps = copy.copy(self)
        gaps.values = None
        return gaps

    def compact(self) -> None:
        if isinstance(self.values, Modes):
            zeros = enumerate(self.n_unstored.tolist())
            self.values = self.values.best({column: (0, n) for column, n in zeros if n})


class Imputing(Summarizing):
    """Fits on two rows that show which columns have a value and which lack one, so that
    scikit-learn settles the indicator and the empty columns. Then sets the true statistics.
    """

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.merges_parts = estimator.strategy != "most_frequent"
        self.medians = Quantiles([0.5])
        self.gaps: _Gaps | None = None  # of the first pass
        self.moments: Moments | None = None

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan = super().plan(estimator, context)
        return with_quantiles(plan) if estimator.strategy == "median" else plan

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return not callable(estimator.strategy)

    def statistic(self) -> partial[Any]:
        fold, imputer = self.context.fold, ByValue.of(clone(self.estimator))
        if self.medians.pivots:
            return partial(
                _Gaps,
                imputer,
                Sketches,
                Accepts(),
                fold.allowance,
                self.medians.pivots,
                fold.rough_size,
            )
        of_values: dict[str, tuple[Any, ...]] = {
            "mean": (Moments,),
            "median": (_SketchesAndMoments, Accepts(), fold.allowance, None, fold.rough_size),
            "most_frequent": (Modes, fold.allowance, fold.scratch),
            "constant": (),
        }
        return partial(_Gaps, imputer, *of_values[self.estimator.strategy])

    @cached_property
    def step(self) -> Step:
        step = Transform(self.estimator)
        step.moments, step.rows = self.moments, self.context.fold.rows
        return step

    def finish(self, found: _Gaps) -> partial[_Gaps] | None:
        imputer, n_rows = self.estimator, self.context.fold.rows.size
        gaps = self.gaps = self.gaps or found.without_values()
        filled, values = np.flatnonzero(gaps.n_missing < n_rows), found.values
        if imputer.strategy in _NUMERIC and self.moments is None:
            self.moments = copy.copy(getattr(values, "moments", values))
        if imputer.strategy == "median" and (values := self.medians.narrow(values)) is None:
            self.merges_parts = False  # each fold has pivots of its own
            return self.statistic()
        imputer.fit(self._stand_in(gaps, n_rows))
        if imputer.strategy in _NUMERIC:
            fills = values.mean if imputer.strategy == "mean" else values[0]
            imputer.statistics_[filled] = fills[filled]
            self._complete_moments(gaps, is_plain=len(filled) == len(fills))
        elif imputer.strategy == "most_frequent":
            for column, mode in values.items():
                imputer.statistics_[column] = mode
        return None

    def _complete_moments(self, gaps: _Gaps, *, is_plain: bool) -> None:
        """Add the filled cells to the moments, so that a scaler after the imputer needs no pass."""
        moments, imputer, self.moments = self.moments, self.estimator, None
        if moments is not None and is_plain and not imputer.add_indicator:
            moments.example = imputer.transform(self._stand_in(gaps, self.context.fold.rows.size))
            moments.update(gaps.n_missing, imputer.statistics_.astype(gaps.example.dtype), 0)
            self.moments = moments

    def _stand_in(self, gaps: _Gaps, n_rows: int) -> Batch:
        rows = np.stack([gaps.example, gaps.example])
        marker = self.estimator.missing_values
        marker = np.nan if marker is pd.NA and rows.dtype != object else marker
        if gaps.n_missing.any():
            rows[0, gaps.n_missing > 0] = marker
            rows[1, gaps.n_missing == n_rows] = marker
        if gaps.container is not None:
            return gaps.container(rows)
        if gaps.names is None:
            return rows
        return pd.DataFrame(rows, columns=gaps.names, dtype=rows.dtype)


def _is_missing(values: NDArray[Any], marker: Any) -> Mask:
    if marker is pd.NA:
        return np.asarray(pd.isna(values))
    if marker is not None and pd.isna(marker):
        return np.asarray(values != values)  # None is a value like any other here
    return np.asarray(values == marker)


def _with_nan(X: Matrix, missing: Mask) -> Matrix:
    if not is_sparse(X):
        return np.where(missing, np.nan, X)
    X = X.copy()
    X.data[missing] = np.nan
    return X
