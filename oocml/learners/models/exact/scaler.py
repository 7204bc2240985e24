"""A `StandardScaler` from the cross-products of the model after it, with no pass of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oocml.engine.learner import Learner
from oocml.learners.base import FitContext, Summarizing
from oocml.learners.models.exact.products import FoldProducts
from oocml.learners.transformers.scalers import Scaling, set_standard_scaler
from oocml.sources.batches import is_sparse
from oocml.statistics.moments import Moments


class ScalingFromProducts(Scaling):
    def __init__(self, estimator: Any, context: FitContext, products: FoldProducts) -> None:
        Summarizing.__init__(self, estimator, context)
        self.is_compiled, self.loop = False, None
        self.products, self.waiting = products, [products.peek]

    def proceed(self) -> Sequence[Learner]:
        products, example = self.products, self.products.peek.X
        if products.is_too_wide or (self.estimator.with_mean and is_sparse(example)):
            return super().proceed()  # which refuses the latter at once
        if not products.is_done:
            return [products]
        problem, moments = products.problem(self.context.fold.rows), Moments()
        d, moments.example = problem.n_features, example
        moments.update(np.full(d, problem.n_rows), problem.mean[:d], problem.scatter.diagonal()[:d])
        set_standard_scaler(self.estimator, moments)
        return ()
