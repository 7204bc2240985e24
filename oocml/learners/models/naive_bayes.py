"""`GaussianNB`, with the smoothing that its `fit` would add."""

from __future__ import annotations

from typing import Any

import numpy as np

from oocml.learners.base import FitContext
from oocml.learners.models.epochs import Trainer, Training
from oocml.sources.batches import Batch, to_numpy
from oocml.statistics.moments import Moments


class GaussianTraining(Training):
    def make_trainer(self, model: Any, context: FitContext) -> Trainer:
        return GaussianTrainer(model, context)


class GaussianTrainer(Trainer):
    """Smooths by the variance of all rows so far.

    `partial_fit` adds a share of one batch's variance and later subtracts that of another. On heavy
    tails this leaves negative variances, so it is called without smoothing.
    """

    def __init__(self, model: Any, context: FitContext) -> None:
        super().__init__(model, context)
        self.moments = Moments()
        self.unsmoothed = model.var_ - model.epsilon_ if hasattr(model, "var_") else None

    def learn(self, X: Batch, y: Any, params: dict[str, Any]) -> None:
        model, smoothing = self.model, self.model.var_smoothing
        if self.unsmoothed is not None:
            model.var_ = self.unsmoothed
        # A value that is not allowed stays, for scikit-learn to refuse.
        model.var_smoothing = min(smoothing, 0)
        try:
            super().learn(X, y, params)
        finally:
            model.var_smoothing = smoothing
        self.moments.add_matrix(to_numpy(X).astype(np.float64, copy=False))
        model.epsilon_ = model.var_.dtype.type(smoothing * self.moments.variance.max())
        self.unsmoothed, model.var_ = model.var_, model.var_ + model.epsilon_
