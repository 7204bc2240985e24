"""SGD and MLPs: stop, or lower the rate, after `n_iter_no_change` iterations that gain no `tol`."""

from __future__ import annotations

import copy
import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import SGDOneClassSVM

from oocml.engine.batch import FoldBatch
from oocml.learners.models.losses import linear_loss, signs_of
from oocml.learners.models.stopping.rule import EpochShape, StoppingRule
from oocml.sklearn_private import sgd_state
from oocml.sklearn_private.training import set_mlp_rate
from oocml.sources.batches import is_sparse, to_numpy
from oocml.splitting.subsets import random_keys

ITERATION_ROWS = 1_000_000
_MEASURED_ROWS = 50_000  # the rows of an iteration on which a linear model's loss is measured
_MOST_AVERAGED = 16  # the most losses averaged; this brings n_iter_ close to that of `fit`
_LEAST_RATE, _RATE_DIVISOR = 1e-6, 5  # scikit-learn's, for learning_rate="adaptive"
_MLP_STEP_ROWS = 200  # scikit-learn's, for batch_size="auto"


class Plateau(StoppingRule):
    """Stops when the loss stalls. An iteration is an epoch, or a million rows of shuffled data.

    The loss has an entry for each problem that `fit` solves apart, such as one of many classes.
    """

    usual_iterations: int

    def __init__(self, model: Any, shape: EpochShape, rate: float) -> None:
        super().__init__(model, shape)
        self.rate, self.adapts = rate, model.learning_rate == "adaptive"
        self.patience = model.n_iter_no_change
        self.tol = -math.inf if model.tol is None else model.tol
        self.warns_at_limit = self.tol > -math.inf
        self.validation_fraction = model.validation_fraction if model.early_stopping else None
        is_cut = shape.is_shuffled and not model.early_stopping
        self.per_epoch = max(1, shape.n_rows // ITERATION_ROWS) if is_cut else 1
        self.rows_in_epoch = self.n_iterations = 0
        self.loss_sum: Any = 0.0
        self.n_measured = self.n_batches = 0  # rows and batches of this iteration
        self.best: Any = math.inf
        self.n_stalls: Any = 0
        self.has_stalled: Any = False

    def measure(self, model: Any, batch: FoldBatch) -> tuple[Any, int]:
        """The sum of the loss over rows of the batch, and their number."""
        raise NotImplementedError

    def end_iteration(self, model: Any, loss: Any) -> None:
        """Take the mean loss of an iteration that has ended, if any was measured."""
        raise NotImplementedError

    @property
    def usual_epochs(self) -> int:
        if self.tol == -math.inf:
            return self.max_epochs
        return min(self.max_epochs, math.ceil(self.usual_iterations / self.per_epoch))

    def prepare(self, model: Any, n_rows: int) -> None:
        if model.early_stopping:  # `partial_fit` refuses this option
            self.override(model, early_stopping=False)

    def after_batch(self, model: Any, batch: FoldBatch) -> None:
        if self.is_met:
            return
        loss, n_rows = self.measure(model, batch)
        self.loss_sum, self.n_measured = self.loss_sum + loss, self.n_measured + n_rows
        self.n_batches += 1
        before = self.rows_in_epoch * self.per_epoch // self.shape.n_rows
        self.rows_in_epoch += len(batch.rows)
        if before < self.rows_in_epoch * self.per_epoch // self.shape.n_rows < self.per_epoch:
            self._close_iteration(model)

    def end_epoch(self, model: Any, validation_score: float | None) -> None:
        self.rows_in_epoch = 0
        self._close_iteration(model)
        if self.validation_fraction and validation_score is not None:
            self.judge(-validation_score)

    def _close_iteration(self, model: Any) -> None:
        if self.n_measured:
            self.n_iterations += 1
            self.end_iteration(model, self.loss_sum / self.n_measured)
        self.loss_sum, self.n_measured, self.n_batches = 0.0, 0, 0

    def judge(self, loss: Any) -> None:
        is_stall = self.tol > -math.inf and loss > self.best - self.tol
        self.n_stalls = np.where(is_stall, self.n_stalls + 1, 0)
        self.best = np.fmin(self.best, loss)
        self.has_stalled = self.has_stalled | (self.n_stalls >= self.patience)
        if not np.all(self.has_stalled):
            return
        if self.adapts and self.rate > _LEAST_RATE:
            self.rate, self.n_stalls, self.has_stalled = self.rate / _RATE_DIVISOR, 0, False
        else:
            self.is_met = True


class LinearPlateau(Plateau):
    """`fit` takes each row's loss just before it learns that row, and `partial_fit` tells none.

    So the loss is taken here, by the weights as they were before the batch. That is noisier, since
    one set of weights stands for a whole batch, and noise looks like a stall. Where an iteration
    has few batches, the loss is therefore averaged with that of the iterations before it.
    """

    usual_iterations = 20

    def __init__(self, model: Any, shape: EpochShape) -> None:
        super().__init__(model, shape, model.eta0)
        self.weights: tuple[NDArray[Any], NDArray[Any]] | None = None
        self.recent: deque[Any] = deque(maxlen=_MOST_AVERAGED)

    def measure(self, model: Any, batch: FoldBatch) -> tuple[Any, int]:
        if self.validation_fraction or self.tol == -math.inf:
            return 0.0, 0
        is_one_class = isinstance(model, SGDOneClassSVM)
        coef, intercept = (model.coef_, 1 - model.offset_) if is_one_class else sgd_state(model)[:2]
        earlier, self.weights = self.weights, (np.atleast_2d(coef).copy(), intercept.copy())
        if len(batch.rows) >= self.shape.n_rows:  # one batch holds all rows, so use the new weights
            earlier = self.weights
        if earlier is None or not len((batch := self._measured_rows(batch)).rows):
            return 0.0, 0
        (coef, intercept), X = earlier, batch.plain_X
        X = X if is_sparse(X) else np.asarray(to_numpy(X), coef.dtype)
        scores = (X @ coef.T + intercept).astype(np.float64)
        if is_one_class:
            y: Any = 1.0
        elif hasattr(model, "classes_"):
            y = signs_of(batch.y, model.classes_)
        else:
            y = np.asarray(batch.y, np.float64).reshape(-1, 1)
        loss = linear_loss(model.loss, model.epsilon, y, scores).mean(axis=0)
        loss += _penalty(model, coef) + (model.nu * intercept if is_one_class else 0)
        return loss * len(scores), len(scores)

    def _measured_rows(self, batch: FoldBatch) -> FoldBatch:
        """Pick the same rows in every epoch, so that two epochs differ only by what was learnt."""
        share = _MEASURED_ROWS * self.per_epoch / self.shape.n_rows
        if share >= 1:
            return batch
        return batch.take(np.flatnonzero(random_keys(batch.rows, 0) < np.uint64(share * 2.0**64)))

    def end_iteration(self, model: Any, loss: Any) -> None:
        self.recent.append(loss)
        span = max(1, int(min(_MOST_AVERAGED / self.n_batches**0.5, (self.n_iterations + 1) / 2)))
        self.judge(np.mean(list(self.recent)[-span:], axis=0))
        self._set_rate(model)

    def end_epoch(self, model: Any, validation_score: float | None) -> None:
        super().end_epoch(model, validation_score)
        self._set_rate(model)

    def _set_rate(self, model: Any) -> None:
        if self.adapts:
            self.override(model, eta0=self.rate)


def _penalty(model: Any, coef: NDArray[Any]) -> Any:
    if not model.penalty or model.learning_rate in ("pa1", "pa2"):
        return 0.0
    alpha = model.nu if isinstance(model, SGDOneClassSVM) else model.alpha
    l1 = {"l1": 1.0, "l2": 0.0}.get(model.penalty, model.l1_ratio)
    penalty = (1 - l1) / 2 * np.einsum("ij,ij->i", coef, coef)
    return alpha * (penalty + l1 * np.abs(coef).sum(axis=1) if l1 else penalty)


class NetworkPlateau(Plateau):
    """The rule of an MLP. It resets the rate, since `partial_fit` takes each batch for an epoch."""

    usual_iterations = 100

    def __init__(self, model: Any, shape: EpochShape) -> None:
        super().__init__(model, shape, model.learning_rate_init)
        self.patience += 1  # it waits for more than n_iter_no_change stalls
        self.adapts = self.adapts and model.solver == "sgd"
        self.step_rows = _MLP_STEP_ROWS if model.batch_size == "auto" else model.batch_size
        self.losses: list[float] = []
        self.scores: list[float] = []
        self.best_weights: Any = None

    def prepare(self, model: Any, n_rows: int) -> None:
        super().prepare(model, n_rows)
        if model.batch_size != "auto":  # it would warn of the short step that ends an epoch
            self.override(model, batch_size=min(self.step_rows, n_rows))
        if hasattr(model, "coefs_"):
            set_mlp_rate(model, self.rate)

    def measure(self, model: Any, batch: FoldBatch) -> tuple[Any, int]:
        del model.loss_curve_[:-1]  # which would grow with every batch
        return model.loss_ * len(batch.rows), len(batch.rows)

    def end_iteration(self, model: Any, loss: Any) -> None:
        self.losses.append(float(loss))
        if model.learning_rate == "invscaling":
            self.rate = model.learning_rate_init / (model.t_ + 1) ** model.power_t
        if not self.validation_fraction:
            self.judge(loss)

    def end_epoch(self, model: Any, validation_score: float | None) -> None:
        if self.validation_fraction and validation_score is not None:
            self.scores.append(validation_score)
            if -validation_score < self.best:
                self.best_weights = copy.deepcopy((model.coefs_, model.intercepts_))
        super().end_epoch(model, validation_score)

    def finish(self, model: Any, n_epochs: int) -> None:
        super().finish(model, n_epochs)
        if self.losses:
            model.loss_curve_, model.loss_ = self.losses, self.losses[-1]
            model.best_loss_ = min(self.losses)
        if self.best_weights is not None:
            model.coefs_, model.intercepts_ = self.best_weights
            model.validation_scores_, model.best_validation_score_ = self.scores, -float(self.best)
            model.best_loss_ = None
