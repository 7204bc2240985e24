"""`StandardScaler`, `MinMaxScaler` and `MaxAbsScaler`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

from oocml.engine.batch import FoldBatch, float_values
from oocml.engine.learner import Learner, Step
from oocml.learners.base import FitContext, Gathering, PerRow, PlanContext, Summarizing, params_of
from oocml.learners.compiled.choice import allows_kernel
from oocml.learners.compiled.scaling import LazyScaler, ShiftedMoments
from oocml.learners.estimators import check_partial_fit_params, is_native
from oocml.learners.plan import FitPlan
from oocml.learners.steps.transform import Transform
from oocml.statistics.columns import Accepts
from oocml.statistics.moments import Extremes, Moments
from oocml.warning_filters import caught_warnings

_EPSILON = np.finfo(float).eps


class _ByPartialFit(Gathering):
    def consume(self, batch: FoldBatch) -> None:
        with np.errstate(all="ignore"):
            self.estimator.partial_fit(batch.X, **params_of(self.params, batch.fields))


class SharedMoments(Learner):
    """Gives the moments of X from a pass that another step makes anyway."""

    result: Moments | None = None  # stays None if that step turns out to make no such pass


def imputer_gives_moments(imputer: Any, scaler: Any) -> bool:
    """Whether the imputer's fit finds the moments of its output, and the scaler can use them."""
    is_plain = type(imputer) is SimpleImputer and not imputer.add_indicator
    return is_plain and imputer.strategy in ("mean", "median") and type(scaler) is StandardScaler


class Scaling(Summarizing):
    """Fits a scaler in the first of three ways that applies.

    1. On small data, by its own `partial_fit`. The result then equals a hand-written loop to the
       last bit, which matters because SGD amplifies any difference.
    2. From moments that a neighbouring step gathers anyway: least squares after it, or an imputer
       before it. This saves a pass. A scaler before least squares skips the first way.
    3. From a statistic of its own, which uses every core.
    """

    def __init__(
        self, estimator: Any, context: FitContext, shared: SharedMoments | None = None
    ) -> None:
        super().__init__(estimator, context)
        run, may_compile = context.fold.run, type(estimator) is StandardScaler and not shared
        self.is_compiled = may_compile and allows_kernel(run.data, run.accelerate)
        if shared:
            self.waiting = [shared]
        elif not (run.shares_sums and is_native(estimator)):
            self.waiting = [_ByPartialFit(clone(estimator), context)]

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        check_partial_fit_params(estimator, context.params)
        return FitPlan(estimator, cls.way)

    @cached_property
    def step(self) -> Step:
        return (LazyScaler if self.is_compiled else Transform)(self.estimator)

    def proceed(self) -> Sequence[Learner]:
        done = self.waiting[0] if self.waiting else None
        if isinstance(done, _ByPartialFit):
            self.seconds, scaler = done.seconds, done.estimator
            found = [getattr(scaler, name, None) for name in ("mean_", "scale_")]
            # A column that is missing throughout one batch leaves NaN in all later results.
            if not any(values is not None and np.isnan(values).any() for values in found):
                self.estimator = scaler
                return ()
        moments = done.result if isinstance(done, SharedMoments) else None
        last = self.before.training[-1] if self.before.training else None
        if isinstance(last, Transform) and last.rows == self.context.fold.rows:
            moments = moments or last.moments
        if moments and isinstance(self.estimator, StandardScaler) and not self.context.params:
            _set_standard_scaler(self.estimator, moments)
            return ()
        return super().proceed()

    def statistic(self) -> partial[Any]:
        scaler, weights = self.estimator, self.context.params.get("sample_weight")
        dense = f"{scaler!r} takes dense X. Use StandardScaler(with_mean=False) or MaxAbsScaler."
        accepts = Accepts(sparse_error=None if get_tags(scaler).input_tags.sparse else dense)
        if not isinstance(scaler, StandardScaler):
            return partial(Extremes, accepts)
        kind = ShiftedMoments if self.is_compiled else Moments
        return partial(kind, accepts, weights.field if isinstance(weights, PerRow) else None)

    def finish(self, statistic: Any) -> None:
        if isinstance(statistic, Moments):
            _set_standard_scaler(self.estimator, statistic)
            return
        with caught_warnings():  # about missing values and lost feature names
            names = getattr(self.estimator.fit(statistic.example), "feature_names_in_", None)
            self.estimator.fit(np.stack([statistic.least, statistic.most]))
        self.estimator.n_samples_seen_ = self.context.fold.rows.size
        if names is not None:
            self.estimator.feature_names_in_ = names


def _set_standard_scaler(scaler: StandardScaler, moments: Moments) -> None:
    example, values = moments.example, float_values(moments.example)
    # scikit-learn checks a DataFrame column by column, which is slow if it is wide.
    names = None if values is None else example.columns
    is_plain = names is not None and names.is_unique and names.inferred_type == "string"
    with np.errstate(all="ignore"):  # this fit only sets the names and creates the attributes
        scaler.fit(values if is_plain else example)
    if is_plain:
        scaler.feature_names_in_ = example.columns.to_numpy(object)
    count = moments.count
    scaler.n_samples_seen_ = count[0] if (count == count[0]).all() else count
    if scaler.mean_ is not None:
        scaler.mean_ = np.where(count, moments.mean, np.nan)
    if scaler.var_ is not None:
        scaler.var_ = variance = moments.variance
        noise = count * _EPSILON * variance + (count * moments.mean * _EPSILON) ** 2
        scaler.scale_ = np.where(variance <= noise, 1.0, np.sqrt(variance))
