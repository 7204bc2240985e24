"""The attributes of a clusterer that describe its training rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.cluster import Birch, MiniBatchKMeans

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Reader, Request
from oocml.learners.base import PerRow


def labels_its_rows(model: Any) -> bool:
    return isinstance(model, Birch | MiniBatchKMeans) and bool(model.compute_labels)


class Labelling(Reader):
    """A pass for `labels_` and `inertia_`, which `partial_fit` sets from its last batch alone."""

    def __init__(self, model: Any, request: Request, weights: Any, *, keeps_labels: bool) -> None:
        self.model, self.inertia = model, 0.0
        self.weights = weights.field if isinstance(weights, PerRow) else None
        self.labels = np.full(request.rows.n, -1, np.int32) if keeps_labels else None
        self.rows = request.rows
        self.ask(request)

    def consume(self, batch: FoldBatch) -> None:
        X = batch.X
        if self.labels is not None:
            self.labels[batch.rows] = self.model.predict(X)
        if isinstance(self.model, MiniBatchKMeans):
            weights = batch.floats(self.weights)
            if weights is None or weights.any():
                self.inertia -= self.model.score(X, sample_weight=weights)

    def set_attributes(self, model: Any) -> None:
        """Set the attributes on the caller's model, since a worker makes `self.model` a copy."""
        vars(model).pop("labels_", None)
        if self.labels is not None:
            model.labels_ = self.labels[self.rows.indices()]
        if isinstance(model, MiniBatchKMeans):
            model.inertia_ = self.inertia
