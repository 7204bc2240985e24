"""A transformer's own `fit` on a sample, for training rows that do not fit in memory."""

from __future__ import annotations

import inspect
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import get_tags

from oocml.engine.learner import Learner
from oocml.engine.statistic import Summary
from oocml.learners.base import Fit, FitContext, params_of
from oocml.learners.estimators import with_nested
from oocml.learners.plan import Way
from oocml.sources.batches import Batch, duplicate, take, to_numpy
from oocml.statistics.samples import Sample

COMPARED_ROWS = slice(256)


def sample_of(context: FitContext) -> Summary[Sample]:
    """Ask for a sample of as many training rows as the fold's allowance holds."""
    fold, fields = context.fold, context.fields
    make = partial(Sample, fold.seed_for("sample"), fold.allowance, fields - {"X"})
    return context.summarize(make, fields, in_parts=False)


def sampling_warning(transformer: Any) -> str:
    return (
        f"{type(transformer).__name__} has no streamed fit and its training rows do not fit in "
        "memory, so it is fitted on a random sample: as many rows as fill a tenth of memory, "
        "shared among the folds. Raise memory, wrap it in oocml.Subsampled, or see "
        "oocml.register_streaming_fit."
    )


def check_can_be_sampled(transformer: Any) -> None:
    if any(isinstance(each, TargetEncoder) for each in with_nested(transformer)):
        raise _needs_cross_fitting(transformer)


class Sampled(Fit):
    way = Way.SAMPLED

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.params, self.waiting = context.params, [sample_of(context)]
        check_can_be_sampled(estimator)
        context.fold.run.warn(sampling_warning(estimator))

    def proceed(self) -> Sequence[Learner]:
        (summary,), began = self.waiting, time.perf_counter()
        assert isinstance(summary, Summary)
        sample = summary.result.batch  # other fits may share it, so it is copied
        transformer, X = self.estimator, duplicate(sample.X)
        y = None if sample.y is None else sample.y.copy()
        params = params_of(self.params, sample.fields)
        if y is not None and _may_cross_fit(transformer):
            in_fit = transformer.fit_transform(X, y, **params)
            if not are_alike(in_fit, transformer.transform(duplicate(sample.X)), 1e-5):
                raise _needs_cross_fitting(transformer)
        else:
            transformer.fit(X, y, **params)
        self.seconds = summary.seconds + time.perf_counter() - began
        return ()


def has_own_fit_transform(transformer: Any) -> bool:
    own = getattr(type(transformer), "fit_transform", TransformerMixin.fit_transform)
    return bool(own.__qualname__ != TransformerMixin.fit_transform.__qualname__)


def _may_cross_fit(transformer: Any) -> bool:
    """Whether it needs y and has a `fit_transform` of its own."""
    if not has_own_fit_transform(transformer):
        return False
    y = inspect.signature(transformer.fit_transform).parameters.get("y")
    return bool(get_tags(transformer).target_tags.required or (y and y.default is y.empty))


def are_alike(first: Batch, second: Batch, tolerance: float) -> bool:
    first, second = (to_numpy(take(X, COMPARED_ROWS)) for X in (first, second))
    if first.dtype.kind != "f":
        return first.dtype.kind == "O" or np.array_equal(first, second)
    return np.allclose(first, second, tolerance, tolerance, equal_nan=True)


def _needs_cross_fitting(estimator: Any) -> TypeError:
    return TypeError(
        f"{type(estimator).__name__} encodes training rows by a cross-fitting of its own, which a "
        "sample cannot repeat; without it the model would learn from leaked targets. Raise memory "
        "until the rows fit, or fit it on other data and wrap it in FrozenEstimator."
    )
