"""Scalers with a `partial_fit` of their own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Step
from oocml.learners.base import FitContext, params_of
from oocml.learners.compiled.choice import compiles
from oocml.learners.compiled.scaling import Standardise, moments_of
from oocml.splitting.parts import Mergeable
from oocml.statistics.moments import Moments
from oocml.learners.models.epochs import Training
from oocml.sources.base import Mask
from oocml.sources.batches import Batch, is_frame, is_sparse, take, to_numpy

if TYPE_CHECKING:
    from oocml.learners.fold import TrainingFold

# What each running statistic is before any value has been seen.
_EMPTY = {"data_min_": np.inf, "data_max_": -np.inf}
_EXTREMES = ("data_min_", "data_max_", "max_abs_")


class Scaling(Mergeable):
    """One pass of `partial_fit`, guarded against a column that is all missing in one batch.

    Such a batch would make the column's statistics NaN for good. The scaler is given zeros there
    instead, and that column is then put back as it was.
    """

    unseen: Any = True  # the columns that have had no value yet

    def __init__(self, estimator: Any, fold: TrainingFold, place: FitContext) -> None:
        super().__init__(estimator, fold, place)
        self.compiled = (
            type(estimator) is StandardScaler
            and not place.params
            and compiles(fold.setting.data, fold.setting.accelerate)
        )

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return (*self.before, Standardise(self.estimator)) if self.compiled else super().steps

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        return Training.review(estimator, params)

    def consume(self, batch: FoldBatch) -> None:
        if self.compiled and (moments := moments_of(batch.X, self.estimator)) is not None:
            Moments.of_scaler(self.estimator).merged(moments).store_in(self.estimator)
            self.unseen = np.zeros_like(self.unseen)
            return
        params = params_of(self.params, batch.fields)
        blank = _all_missing(batch.X)
        self.unseen = self.unseen & blank
        if not blank.any():
            self.estimator.partial_fit(batch.X, **params)
            return
        before = self._per_column()
        self.estimator.partial_fit(_with_zeros(batch.X, blank), **params)
        for name, values in self._per_column().items():
            values[blank] = before[name][blank] if before else _EMPTY.get(name, 0)
            setattr(self.estimator, name, values)

    def absorb(self, other: Self) -> None:
        mine, theirs = self.estimator, other.estimator
        unseen = self.unseen & other.unseen
        if isinstance(mine, StandardScaler):
            Moments.of_scaler(mine).merged(Moments.of_scaler(theirs)).store_in(mine)
        else:  # a fit on the extremes alone gives all else
            refitted = clone(mine).fit(np.where(unseen, 0, self._extremes() + other._extremes()))
            refitted.n_samples_seen_ = mine.n_samples_seen_ + theirs.n_samples_seen_
            vars(mine).update(vars(refitted))
        self.unseen = unseen

    def _extremes(self) -> list[Any]:
        found = (values for name, values in vars(self.estimator).items() if name in _EXTREMES)
        return [np.where(self.unseen, np.nan, values) for values in found]

    def _per_column(self) -> dict[str, Any]:
        """A copy of each fitted attribute, with a value for every column."""
        return {
            name: np.array(np.broadcast_to(value, len(self.unseen)))
            for name, value in vars(self.estimator).items()
            if name.endswith("_") and not name.endswith("_in_") and value is not None
        }

    def finish(self) -> None:
        if not self.unseen.any():
            return
        for name, values in self._per_column().items():
            if name != "n_samples_seen_":
                values[self.unseen] = np.nan
                setattr(self.estimator, name, values)


def _all_missing(X: Batch) -> Mask:
    blank: Mask = np.array(pd.isna(to_numpy(take(X, slice(1)))).reshape(-1))
    if blank.any():
        columns = np.flatnonzero(blank)
        values = X.iloc[:, columns] if is_frame(X) else X.reshape(X.shape[0], -1)[:, columns]
        blank[columns] = pd.isna(to_numpy(values)).all(axis=0)
    return blank


def _with_zeros(X: Batch, columns: Mask) -> Batch:
    if is_frame(X):
        X = X.copy()
        for number in np.flatnonzero(columns):
            X.isetitem(number, X.iloc[:, number].fillna(0))
        return X
    if is_sparse(X):
        X = X.tocsr(copy=True)
        X.data[columns[X.indices]] = 0
        return X
    return np.where(columns, 0, to_numpy(X))
