"""The cross-products of some features, cut from those of all, so that they need no pass."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from oocml.engine.learner import Learner, Step
from oocml.learners.base import FitContext
from oocml.learners.models.exact.least_squares import Factored, LeastSquares
from oocml.learners.models.exact.products import FoldProducts
from oocml.learners.steps.subsets import FeatureSubset
from oocml.learners.steps.transform import Steps
from oocml.sources.batches import Batch
from oocml.splitting.rowsets import RowSet
from oocml.statistics.columns import as_matrix
from oocml.statistics.cross_products import TargetCoding


def fold_products(context: FitContext, coding: TargetCoding, cv: Any) -> FoldProducts:
    steps = context.before.training
    if steps and isinstance(subset := steps[-1], FeatureSubset):
        return _SubsetProducts(context, coding, cv, subset)
    return FoldProducts.shared(context, coding, cv)


class _SubsetProducts(FoldProducts):
    """Shares the accumulators of all features, which lie before any scaler of those."""

    def __init__(
        self, context: FitContext, coding: TargetCoding, cv: Any, subset: FeatureSubset
    ) -> None:
        before, scaler = Steps(*(steps[:-1] for steps in context.before)).without_scaler()
        whole = FoldProducts.shared(replace(context, before=before), coding, cv)
        vars(self).update(vars(whole))
        self.whole, self.scaler, self.subset = whole, scaler, subset

    @cached_property
    def factoring(self) -> Learner:
        return self.whole.factoring

    def example(self, scaler: Step | None) -> Batch:
        X = self.subset(self.whole.example(self.scaler))
        return X if scaler is None else scaler(X)

    def problem(self, rows: RowSet) -> LeastSquares:
        return self._cut(self.whole.problem(rows))

    def factored(self, rows: RowSet) -> LeastSquares:
        return self._cut(self.whole.factored(rows))

    def _cut(self, problem: LeastSquares) -> LeastSquares:
        if affine := self.scaler and self.scaler.affine():
            dtype = as_matrix(self.whole.example(self.scaler)).dtype
            problem = problem.scaled(np.asarray(affine[0], dtype), affine[1])
        features = list(self.subset.positions)
        kept = np.r_[features, problem.n_features : len(problem.mean)]
        if isinstance(problem, Factored):
            problem = replace(problem, root=problem.root[:, kept])
        scatter = problem.scatter[np.ix_(kept, features)]
        return replace(problem, mean=problem.mean[kept], scatter=scatter)
