"""A `StandardScaler`'s moments, from the cross-products of the model after it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from oocml.engine.learner import Learner
from oocml.learners.base import Fit
from oocml.learners.models.exact.fit import FromProducts
from oocml.learners.models.exact.products import FoldProducts
from oocml.learners.transformers.scalers import SharedMoments
from oocml.sources.batches import is_sparse
from oocml.splitting.rowsets import RowSet
from oocml.statistics.moments import Moments


def gives_moments(kind: type[Fit], model: Any, scaler: Any, is_weighted: bool) -> bool:
    """Whether the model's cross-products hold the moments that the step before it needs."""
    is_weighted = is_weighted or bool(getattr(model, "class_weight", None))
    return type(scaler) is StandardScaler and issubclass(kind, FromProducts) and not is_weighted


class MomentsFromProducts(SharedMoments):
    def __init__(self, products: FoldProducts, rows: RowSet, scaler: StandardScaler) -> None:
        self.products, self.rows, self.centres = products, rows, scaler.with_mean
        self.waiting = [products.peek]

    def proceed(self) -> Sequence[Learner]:
        products, example = self.products, self.products.example(None)
        # The scaler's own statistic refuses to centre sparse X, at its first batch.
        if products.is_too_wide or (self.centres and is_sparse(example)):
            return ()
        if not products.is_done:
            return [products]
        problem, moments = products.problem(self.rows), Moments()
        d, moments.example = problem.n_features, example
        moments.update(np.full(d, problem.n_rows), problem.mean[:d], problem.scatter.diagonal()[:d])
        self.result = moments
        return ()
