"""What every stopping rule has in common."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from oocml.engine.batch import FoldBatch
from oocml.sources.batches import Batch


@dataclass(frozen=True)
class EpochShape:
    n_rows: int
    is_shuffled: bool = True


class StoppingRule:
    """Does between the calls of `partial_fit` what the model's `fit` does between its steps.

    The base class only counts: it is never met, so training takes `max_epochs`. A rule is given the
    model in each call, since a callback may replace it.
    """

    step_rows = 1  # `partial_fit` gets a multiple of this, other than at the end of an epoch
    is_met = False  # once true, training ends with the current epoch
    warns_at_limit = False  # whether to warn, as `fit` does, if `max_epochs` end training
    validation_fraction: float | None = None  # the share held out, if a validation score decides

    def __init__(self, model: Any, shape: EpochShape) -> None:
        self.shape, self.max_epochs = shape, self.limit_of(model)
        self.own_params: dict[str, Any] = {}

    @classmethod
    def limit_of(cls, model: Any) -> int:
        return max(1, int(model.max_iter))

    @property
    def usual_epochs(self) -> int:
        """The number of epochs that `explain` should expect."""
        return self.max_epochs

    def begin(self, model: Any, X: Batch, params: dict[str, Any]) -> None:
        """Called with the first batch, before it is cut into the model's steps."""

    def prepare(self, model: Any, n_rows: int) -> None:
        """Called before `partial_fit` gets a batch of `n_rows` rows."""

    def learn(self, model: Any, X: Batch, partial_fit: Callable[[], None]) -> None:
        """Train on one batch. The compiled path does that itself."""
        partial_fit()

    def after_batch(self, model: Any, batch: FoldBatch) -> None:
        """Called once the model has learnt the batch, by `partial_fit` or by the kernel."""

    def end_epoch(self, model: Any, validation_score: float | None) -> None:
        """Called once all training rows have passed, and the validation rows are scored."""

    def finish(self, model: Any, n_epochs: int) -> None:
        """Leave the parameters as the user gave them, and the attributes as `fit` does."""
        vars(model).update(self.own_params)
        model.n_iter_ = n_epochs

    def override(self, model: Any, **params: Any) -> None:
        """Change parameters until `finish`."""
        self.own_params = {name: getattr(model, name) for name in params} | self.own_params
        vars(model).update(params)
