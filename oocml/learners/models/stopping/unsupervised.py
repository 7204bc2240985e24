"""Rules of the `MiniBatch` models, and of the models that train for a set number of epochs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from sklearn.base import clone
from sklearn.decomposition import MiniBatchNMF

from oocml.learners.models.options import rows_in_a_step
from oocml.learners.models.stopping.rule import EpochShape, StoppingRule
from oocml.sklearn_private import training
from oocml.sources.batches import Batch

_USUAL_STEPS = 100


class StepRule(StoppingRule):
    """Applies the model's own convergence test after each step."""

    def __init__(self, model: Any, shape: EpochShape) -> None:
        super().__init__(model, shape)
        self.step_rows = rows_in_a_step(model) or 1
        self.warns_at_limit = isinstance(model, MiniBatchNMF) and model.tol > 0

    @property
    def usual_epochs(self) -> int:
        return min(self.max_epochs, math.ceil(_USUAL_STEPS * self.step_rows / self.shape.n_rows))

    def learn(self, model: Any, X: Batch, partial_fit: Callable[[], None]) -> None:
        if self.is_met:
            partial_fit()
        else:
            self.is_met = training.step_converges(model, X, self.shape.n_rows, partial_fit)


class CentreRule(StepRule):
    def begin(self, model: Any, X: Batch, params: dict[str, Any]) -> None:
        """Find the first centres with `fit`, since `partial_fit` ignores `n_init`."""
        first = clone(model).set_params(max_iter=1, verbose=0)
        self.override(model, init=first.fit(X, **params).cluster_centers_, n_init=1)


class BoltzmannRule(StoppingRule):
    def __init__(self, model: Any, shape: EpochShape) -> None:
        super().__init__(model, shape)
        self.step_rows = model.batch_size

    @classmethod
    def limit_of(cls, model: Any) -> int:
        return max(1, int(model.n_iter))

    def finish(self, model: Any, n_epochs: int) -> None:
        """Do nothing, since a `BernoulliRBM` has no `n_iter_`."""


class TopicRule(StoppingRule):
    """With learning_method="batch", the topics change once an epoch, by the counts of all rows."""

    def __init__(self, model: Any, shape: EpochShape) -> None:
        super().__init__(model, shape)
        self.step_rows = model.batch_size if model.learning_method == "online" else 1
        self.counts: Any = 0

    def prepare(self, model: Any, n_rows: int) -> None:
        self.override(model, total_samples=self.shape.n_rows)

    def learn(self, model: Any, X: Batch, partial_fit: Callable[[], None]) -> None:
        if model.learning_method == "online":
            partial_fit()
        else:
            self.counts = self.counts + training.expected_topic_counts(model, X)

    def end_epoch(self, model: Any, validation_score: float | None) -> None:
        if model.learning_method == "batch":
            training.set_topics(model, self.counts)
            self.counts = 0

    def finish(self, model: Any, n_epochs: int) -> None:
        if model.n_batch_iter_ == 1:  # a callback has stopped it before its topics first changed
            self.end_epoch(model, None)
        super().finish(model, n_epochs)
