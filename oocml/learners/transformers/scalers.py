"""`StandardScaler`, `MinMaxScaler` and `MaxAbsScaler`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

from oocml.engine.batch import FoldBatch, float_values
from oocml.engine.learner import Learner, Step
from oocml.learners.base import FitContext, Gathering, PerRow, Summarizing, params_of
from oocml.learners.compiled.choice import allows_kernel, is_large
from oocml.learners.compiled.scaling import LazyScaler, ShiftedMoments
from oocml.learners.estimators import check_partial_fit_params, is_native
from oocml.learners.steps.transform import Transform
from oocml.statistics.columns import Accepts
from oocml.statistics.moments import Extremes, Moments
from oocml.warning_filters import caught_warnings

_EPSILON = np.finfo(float).eps


class _ByPartialFit(Gathering):
    def consume(self, batch: FoldBatch) -> None:
        with np.errstate(all="ignore"):
            self.estimator.partial_fit(batch.X, **params_of(self.params, batch.fields))


class Scaling(Summarizing):
    """On small data by the scaler's own `partial_fit`, so that it equals a hand-written loop to
    the last bit. SGD would amplify any difference.
    """

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        run = context.fold.run
        self.is_compiled = type(estimator) is StandardScaler and allows_kernel(
            run.data, run.accelerate
        )
        self.loop: Gathering | None = None
        if not (is_large(run.data, run.accelerate) and is_native(estimator)):
            self.loop = _ByPartialFit(clone(estimator), context)
            self.waiting = [self.loop]

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        check_partial_fit_params(estimator, params)
        yield from ()

    @classmethod
    def needs_no_pass_after(cls, previous: Any, estimator: Any) -> bool:
        is_plain = type(previous) is SimpleImputer and not previous.add_indicator
        return (
            is_plain
            and previous.strategy in ("mean", "median")
            and type(estimator) is StandardScaler
        )

    @cached_property
    def step(self) -> Step:
        return (LazyScaler if self.is_compiled else Transform)(self.estimator)

    def proceed(self) -> Sequence[Learner]:
        loop, self.loop = self.loop, None
        if loop is not None:
            self.seconds, scaler = loop.seconds, loop.estimator
            found = [getattr(scaler, name, None) for name in ("mean_", "scale_")]
            # A column that is missing throughout one batch makes partial_fit give NaN for good.
            if not any(values is not None and np.isnan(values).any() for values in found):
                self.estimator = scaler
                return ()
        before = self.before.training
        known = getattr(before[-1], "moments", None) if before else None
        if known and isinstance(self.estimator, StandardScaler) and not self.context.params:
            self.finish(known)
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
            set_standard_scaler(self.estimator, statistic)
            return
        with caught_warnings():  # of missing values, and of lost names
            names = getattr(self.estimator.fit(statistic.example), "feature_names_in_", None)
            self.estimator.fit(np.stack([statistic.least, statistic.most]))
        self.estimator.n_samples_seen_ = self.context.fold.rows.size
        if names is not None:
            self.estimator.feature_names_in_ = names


def set_standard_scaler(scaler: StandardScaler, moments: Moments) -> None:
    example, values = moments.example, float_values(moments.example)
    # scikit-learn checks a DataFrame column by column, which is slow if it is wide.
    names = None if values is None else example.columns
    is_plain = names is not None and names.is_unique and names.inferred_type == "string"
    with np.errstate(all="ignore"):  # for the names, and the attributes that its options give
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
