"""Kernel approximations and random projections."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.random_projection import johnson_lindenstrauss_min_dim

from oocml.learners.base import PlanContext, Summarizing
from oocml.learners.estimators import replacing
from oocml.learners.plan import FitPlan
from oocml.learners.transformers import drawing
from oocml.learners.transformers.stateless import Peek
from oocml.sources.batches import take
from oocml.statistics.columns import Accepts
from oocml.statistics.moments import Moments
from oocml.statistics.samples import Sample


class RandomFeatures(Peek):
    """Draws from the shape of X alone. Folds may have their own seeds, so they share no output."""

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return getattr(estimator, "gamma", None) != "scale"

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        return replace(super().plan(estimator, context), passes=())

    def finish(self) -> None:
        transformer, size = self.estimator, self.size
        if (count := transformer.n_components) == "auto":
            count = int(johnson_lindenstrauss_min_dim(size.n_rows, eps=transformer.eps))
            if not 0 < count <= size.n_features:
                raise ValueError(
                    f"A projection cannot add to the {size.n_features:,} features, but eps="
                    f"{transformer.eps} asks for {count:,}. Raise eps, or set n_components."
                )
        with replacing(transformer, n_components=count):
            transformer.fit(self.X)


class ScaledRBF(Summarizing):
    """`RBFSampler(gamma="scale")`, which needs the variance of all values together."""

    def statistic(self) -> partial[Moments]:
        return partial(Moments, Accepts(nan=False))

    def finish(self, columns: Moments) -> None:
        total = columns.variance.sum() + len(columns.mean) * columns.mean.var()
        with replacing(self.estimator, gamma=1 / total if total else 1.0):
            self.estimator.fit(columns.example)


class KernelBasis(Summarizing):
    """`Nystroem`, which needs only the rows that it draws."""

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return bool(estimator.kernel != "precomputed")

    def statistic(self) -> partial[Sample]:
        fold, nystroem = self.context.fold, self.estimator
        self.positions = drawing.draw_distinct(fold, nystroem.n_components, nystroem.random_state)
        self.rows = drawing.rows_at(fold, self.positions)
        self.context = drawing.on_rows(self.context, self.rows)
        return partial(Sample, 0, sys.maxsize, frozenset())

    def finish(self, sample: Sample) -> None:
        # Its own `fit` shuffles once more, so it gets the rows in the order that undoes that.
        rows = self.rows[np.random.RandomState(0).permutation(len(self.rows)).argsort()]
        with replacing(self.estimator, random_state=0):
            self.estimator.fit(take(sample.batch.X, sample.batch.rows.searchsorted(rows)))
        self.estimator.component_indices_ = self.positions
