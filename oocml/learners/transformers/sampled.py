"""The fallback for transformers that have no streamed fit: a fit on a sample."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import get_tags

from oocml.engine.batch import FoldBatch
from oocml.learners.base import Gathering, FitContext, params_of
from oocml.learners.models.options import with_nested
from oocml.scoring.scorers import takes
from oocml.sources.batches import Batch, concat, duplicate, nbytes, take, to_numpy
from oocml.splitting.subsets import random_keys

if TYPE_CHECKING:
    from oocml.learners.fold import TrainingFold


class Sample(Gathering):
    """The training rows with the lowest lots, as many as the allowance holds, in their order."""

    takes_y = True
    X: Batch = None
    y: Any = None

    def __init__(self, estimator: Any, fold: TrainingFold, place: FitContext) -> None:
        super().__init__(estimator, fold, place)
        self.seed = fold.seed_for("sample")
        self.kept: list[dict[str, Batch]] = []
        self.size, self.held = 0, 0
        self.highest = np.iinfo(np.uint64).max

    def consume(self, batch: FoldBatch) -> None:
        part = {name: batch.fields[name] for name in self.each_pass.fields}
        part.update({"X": batch.X, "rows": batch.rows, "lots": random_keys(batch.rows, self.seed)})
        if batch.y is not None and "y" in part:
            part["y"] = batch.y
        # Half the allowance, since the sample is copied when it is cut back.
        self.size = self.size or max(1, self.allowance // 2 * len(batch.rows) // nbytes(part))
        drawn = np.flatnonzero(part["lots"] <= self.highest)
        self.kept.append(take(part, drawn))
        self.held += len(drawn)
        if self.held > 1.25 * self.size:
            self._cut_back()

    def _cut_back(self) -> None:
        whole, self.kept = concat(self.kept), []
        lowest = np.argsort(whole["lots"], kind="stable")[: self.size]
        self.highest, self.held = whole["lots"][lowest[-1]], len(lowest)
        self.kept = [take(whole, lowest[np.argsort(whole["rows"][lowest], kind="stable")])]

    def finish(self) -> None:
        self._cut_back()
        self.fields = self.kept.pop()
        self.X, self.y = self.fields["X"], self.fields.get("y")


class Sampled(Sample):
    method = "sampled"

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

    def finish(self) -> None:
        super().finish()
        transformer, X = self.estimator, self.X
        params = params_of(self.params, self.fields)
        if self.y is not None and _may_cross_fit(transformer):
            in_fit = transformer.fit_transform(duplicate(X), self.y, **params)
            if not _alike(in_fit, transformer.transform(X)):
                raise _needs_cross_fitting(transformer)
        else:
            transformer.fit(X, self.y, **params)
        self.X, self.y, self.fields = None, None, {}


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
