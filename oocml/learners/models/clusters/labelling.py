"""The attributes of a clusterer that describe its training rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.cluster import Birch, MiniBatchKMeans

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Reader, Request, Stage
from oocml.learners.base import PerRow
from oocml.statistics.clusters import Centres
from oocml.statistics.columns import as_matrix


def labels_its_rows(model: Any) -> bool:
    return isinstance(model, Birch | MiniBatchKMeans) and bool(model.compute_labels)


class Labelling(Reader):
    """A pass for `labels_` and `inertia_`. Distances are measured from `origin`."""

    def __init__(
        self, model: Any, request: Request, weights: Any, keeps_labels: bool, origin: Any = 0.0
    ) -> None:
        self.model, self.inertia, self.rows = model, 0.0, request.rows
        self.centres = None
        if not isinstance(model, Birch):
            self.centres = Centres(model.cluster_centers_ - origin, origin)
            self.is_used = np.zeros(model.n_clusters, bool)
        self.weights = weights.field if isinstance(weights, PerRow) else None
        self.labels = np.full(request.rows.n, -1, np.int32) if keeps_labels else None
        # At the stage of scoring, folds that stop after different numbers of passes share this one.
        self.ask(replace(request, stage=Stage.SCORING, epoch=0))

    def working_bytes(self, few_rows: FoldBatch) -> float:
        return self.centres.working_bytes(few_rows.X) if self.centres else 0

    def consume(self, batch: FoldBatch) -> None:
        if self.centres is not None:
            X, weights = self.centres.relative(as_matrix(batch.plain_X)), batch.floats(self.weights)
            squares = self.centres.squared_distances(X, labels := self.centres.nearest(X))
            self.inertia += float(squares.sum() if weights is None else squares @ weights)
            self.is_used[labels] = True
        if self.labels is not None:
            self.labels[batch.rows] = labels if self.centres else self.model.predict(batch.X)

    def set_attributes(self, model: Any) -> None:
        """Set the attributes on the caller's model, since a worker makes `self.model` a copy."""
        vars(model).pop("labels_", None)
        if self.labels is not None:
            model.labels_ = self.labels[self.rows.indices()]
        if self.centres is not None:
            model.inertia_ = self.inertia
