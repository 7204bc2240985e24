"""`IncrementalPCA`, whose `fit` takes sparse rows although its `partial_fit` does not."""

from __future__ import annotations

from typing import Any

from sklearn.utils import gen_batches

from oocml.learners.base import FitContext
from oocml.learners.models.epochs import Trainer, Training
from oocml.sources.batches import Batch, is_sparse

_DENSE_CELLS = 1 << 18  # the SVD of each piece holds several copies of it


class IncrementalComponents(Training):
    def make_trainer(self, model: Any, context: FitContext) -> Trainer:
        return DensifyingTrainer(model, context)


class DensifyingTrainer(Trainer):
    """Makes a sparse batch dense in pieces, each of which has a row for every component."""

    def learn(self, X: Batch, y: Any, params: dict[str, Any]) -> None:
        model, n_rows, n_features = self.model, X.shape[0], X.shape[-1]
        # `transform` makes this many sparse rows dense. `fit` would take 5 * n_features of them.
        model.batch_size_ = model.batch_size or min(5 * n_features, _DENSE_CELLS // n_features + 1)
        if not is_sparse(X):
            super().learn(X, y, params)
            return
        least = model.n_components or n_features
        for piece in gen_batches(n_rows, max(model.batch_size_, least), min_batch_size=least):
            super().learn(X[piece].toarray(), None, params)
