"""The fallback for transformers that have no streamed fit: a fit on a sample."""

from __future__ import annotations

import inspect
import time
from collections.abc import Iterator, Mapping, Sequence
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
from oocml.scoring.scorers import takes
from oocml.sources.batches import Batch, duplicate, take, to_numpy
from oocml.statistics.samples import Sample


def sample_of(context: FitContext) -> Summary[Sample]:
    """As many training rows as the fold's allowance holds."""
    fold, fields = context.fold, context.fields
    make = partial(Sample, fold.seed_for("sample"), fold.allowance, fields - {"X"})
    return context.summarize(make, fields, in_parts=False)


class Sampled(Fit):
    method = "sampled"
    seconds = 0.0

    def __init__(self, estimator: Any, context: FitContext) -> None:
        super().__init__(estimator, context)
        self.params, self.waiting = context.params, [sample_of(context)]

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        name = type(estimator).__name__
        if any(isinstance(each, TargetEncoder) for each in with_nested(estimator)):
            raise _needs_cross_fitting(estimator)
        for key in params:
            if not takes(estimator.fit, key):
                raise ValueError(f"{name}.fit does not take {key}. Leave it out.")
        yield (
            f"{name} has no streamed fit, so it is fitted on a random sample of the training rows: "
            "as many as fill a tenth of memory, shared among the folds. Raise memory for a larger "
            "sample, or see oocml.register_streaming_fit."
        )

    def proceed(self) -> Sequence[Learner]:
        (summary,), began = self.waiting, time.perf_counter()
        assert isinstance(summary, Summary)
        sample = summary.result.batch  # which others may share
        transformer, X = self.estimator, duplicate(sample.X)
        y = None if sample.y is None else sample.y.copy()
        params = params_of(self.params, sample.fields)
        if y is not None and _may_cross_fit(transformer):
            in_fit = transformer.fit_transform(X, y, **params)
            if not _alike(in_fit, transformer.transform(duplicate(sample.X))):
                raise _needs_cross_fitting(transformer)
        else:
            transformer.fit(X, y, **params)
        self.seconds = summary.seconds + time.perf_counter() - began
        return ()

    def time_spent(self) -> float:
        return self.seconds


def _may_cross_fit(transformer: Any) -> bool:
    """Whether it needs y and has a `fit_transform` of its own."""
    own = getattr(type(transformer), "fit_transform", TransformerMixin.fit_transform)
    y = inspect.signature(own).parameters.get("y")
    needs_y = get_tags(transformer).target_tags.required or (y and y.default is y.empty)
    return bool(needs_y) and own.__qualname__ != TransformerMixin.fit_transform.__qualname__


def _alike(first: Batch, second: Batch) -> bool:
    first, second = (to_numpy(take(X, slice(256))) for X in (first, second))
    return first.dtype.kind != "f" or np.allclose(first, second, atol=1e-5, equal_nan=True)


def _needs_cross_fitting(estimator: Any) -> TypeError:
    return TypeError(
        f"{type(estimator).__name__} encodes training rows by a cross-fitting of its own, which a "
        "stream cannot repeat; without it the model would learn from leaked targets. Use "
        "OneHotEncoder(max_categories=...), or fit it on other data and wrap it in FrozenEstimator."
    )
