"""Training by `partial_fit`, over shuffled epochs."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.multioutput import MultiOutputClassifier
from sklearn.utils import get_tags

from oocml.engine import snapshots
from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner, Reader, Request, Stage
from oocml.learners.base import Fit, FitContext, ModelMemory, NoRoomForModel, PerRow, params_of
from oocml.learners.estimators import check_partial_fit_params, is_native, writes_to_input
from oocml.learners.models.callbacks import CallbackList
from oocml.learners.models.options import (
    converges_slowly,
    review_options,
    rows_in_a_step,
    takes_one_pass,
)
from oocml.learners.models.validation import Validation, score_of
from oocml.scoring.scorers import takes
from oocml.scoring.scoring import Scoring
from oocml.sources.batches import Batch, duplicate, is_sparse, to_numpy

_LEAST_CHECKED_EPOCHS = 8
_FEW_ROWS = 100_000  # a tenth of what "auto" aims to train on
_MOST_LATE_GAIN = 0.01  # in accuracy or R², over the last quarter of the epochs


class Trainer(Reader):
    """Hands each batch to a model's `partial_fit`, in a form that it accepts."""

    model_bytes = 0
    earlier: Any = None  # a copy of the model, to compare it with on the next batch
    gain = 0.0  # in score, over that copy

    def __init__(self, model: Any, context: FitContext) -> None:
        self.model, self.params, self.memory = model, dict(context.params), context.memory
        fold, self.classes = context.fold, self.params.pop("classes", None)
        if self.classes is None and _needs_classes(model):
            self.classes = fold.targets.classes_for(model)
        self.batch_size = fold.run.budget.batch_size
        self.least_rows = fold.least_rows  # a shorter batch is dropped
        self.callbacks = CallbackList(context)
        self.watched = self.callbacks.has("on_batch_end")
        self.tolerated = bool(self.callbacks.nan_stoppers)
        self.copies = writes_to_input(model)
        tags = get_tags(model).target_tags
        self.flat_y = tags.single_output and (is_classifier(model) or is_native(model))
        self.dtype: Any = getattr(vars(model).get("coef_"), "dtype", None)  # if it trained before
        self.n_batches = 0

    def advance(self) -> None:
        if self.error is not None and self.callbacks.excuses(self.error):
            self.error, self.n_batches = None, self.n_batches + 1
        super().advance()

    def arguments(self, batch: FoldBatch, X: Batch) -> tuple[Batch, Any, dict[str, Any]] | None:
        """X, y and the fit parameters; None if there is nothing to learn from."""
        params = params_of(self.params, batch.fields)
        if isinstance(self.params.get("sample_weight"), PerRow):
            params["sample_weight"] = to_numpy(params["sample_weight"]).reshape(-1)
            if not params["sample_weight"].any():
                return None
        if (batch.cut_from or len(batch.rows)) < self.least_rows:
            return None
        y = batch.y
        if y is not None and self.flat_y and y.shape[1:] == (1,):
            y = y[:, 0]
        return self._uniform(X), y, params

    def consume(self, batch: FoldBatch) -> None:
        for step in batch.split(rows_in_a_step(self.model) or len(batch.rows)):
            if self.request is not None and (arguments := self.arguments(step, step.X)):
                self.learn(*arguments)
                self.after_batch(step)

    def learn(self, X: Batch, y: Any, params: dict[str, Any]) -> None:
        # scikit-learn's own models need the classes once, and are slower for being told again.
        if self.classes is not None and not (self.n_batches and is_native(self.model)):
            params["classes"] = self.classes
        self.model.partial_fit(
            duplicate(X) if self.copies else X, *([] if y is None else [y]), **params
        )

    def after_batch(self, batch: FoldBatch) -> None:
        self.n_batches += 1
        if self.earlier is not None and len(batch.rows) > 1:
            X, y = self._uniform(batch.X), batch.y
            self.gain, self.earlier = self.model.score(X, y) - self.earlier.score(X, y), None
        self.callbacks.state.batch += 1
        self.callbacks.state.rows += len(batch.rows)
        if self.watched and self.tell("on_batch_end", batch.X, batch.y):
            self.request = None
        if self.n_batches == 1 and self.memory is not None:
            self._take_memory(self.memory)

    def tell(self, hook: str, X: Batch = None, y: Any = None) -> bool:
        """Call the callbacks, and say whether training is to stop."""
        self.model = self.callbacks.call(hook, self.model, X, y)
        return self.callbacks.stopped

    def _take_memory(self, memory: ModelMemory) -> None:
        """Only its first batch shows how large a model is."""
        self.model_bytes = snapshots.size_of(self.model)
        if not memory.admit(self.model_bytes):
            vars(self.model).clear()  # others refer to it until the pass ends
            self.model, self.request, self.error = None, None, NoRoomForModel()

    def end_epoch(self) -> None:
        """Called once all training rows have passed, however often that pass was paused."""

    def _uniform(self, X: Batch) -> Batch:
        """X in the precision of the first batch, which is the only one that a model then takes."""
        if is_sparse(X) and X.indices.dtype != np.int32 and max(X.nnz, *X.shape) < 2**31:
            X = X.copy()
            X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        if (isinstance(X, np.ndarray) or is_sparse(X)) and X.dtype.kind in "biuf":
            if self.dtype is None:
                self.dtype = X.dtype
            elif X.dtype != self.dtype:
                X = X.astype(np.float32 if self.dtype == np.float32 else np.float64)
        return X

    def end_pass(self) -> None:
        self.request = None  # `seen` stays, as the place to go on from


class Training(Fit):
    method = "epochs"
    may_shuffle = True

    def __init__(self, estimator: Any, context: FitContext) -> None:
        fold, self.before, self.share = context.fold, context.before, context.share
        self.validation = Validation(estimator, context)
        self.rows, self.warn = self.validation.training_rows, fold.run.warn
        self.epochs, self.epoch = self.passes(estimator, context.epochs or fold.epochs, []), 0
        self.each_pass = Request(
            Stage.TRAINING, self.rows, self.before.training, context.fields, context.first_epoch
        )
        self.scoring: Scoring | None = None  # of the validation rows
        self.epoch_ended = self.has_ended = False
        self.balanced = getattr(estimator, "class_weight", None) == "balanced"
        if self.balanced:
            estimator.set_params(class_weight=fold.balanced_weights)
        if self.rows.size < fold.least_rows:
            raise ValueError(
                f"drop_last leaves nothing of {self.rows.size:,} training rows at batch_size="
                f"{fold.least_rows:,}. Lower batch_size, or turn drop_last off."
            )
        self.trainer = self.make_trainer(estimator, context)
        is_auto = fold.run.chose_epochs and not (context.epochs or takes_one_pass(estimator))
        if (
            is_auto
            and self.epochs < _LEAST_CHECKED_EPOCHS
            and self.epochs * self.rows.size < _FEW_ROWS
        ):
            self.warn(
                f'epochs="auto" is {self.epochs} for data of this size, but a fold trains on only '
                "a small part of it, which may leave its model untrained. Pass a number of epochs.",
                ConvergenceWarning,
            )
        self.earlier: Any = None  # a copy of the model, from three quarters of the way
        self.checks_progress = (
            is_auto
            and not self.callbacks
            and self.epochs >= _LEAST_CHECKED_EPOCHS
            and converges_slowly(estimator)
        )
        if self.trainer.tell("on_fit_begin"):
            raise ValueError("A callback stopped the model in on_fit_begin, so it is not fitted.")

    def make_trainer(self, model: Any, context: FitContext) -> Trainer:
        return Trainer(model, context)

    @property
    def estimator(self) -> Any:
        return self.trainer.model

    @classmethod
    def passes(cls, estimator: Any, epochs: int, of_parts: list[int]) -> int:
        return 1 if takes_one_pass(estimator) else epochs

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        check_partial_fit_params(estimator, params)
        return review_options(estimator)

    @property
    def rows_trained(self) -> int:
        return self.epoch * self.rows.size + self.trainer.seen

    @property
    def model_bytes(self) -> int:
        return self.trainer.model_bytes

    @property
    def callbacks(self) -> Sequence[Any]:
        return self.trainer.callbacks.copies

    def resume(self, share: Fraction | None) -> None:
        self.share, self.is_done = share, self.has_ended

    def proceed(self) -> Sequence[Learner]:
        trainer, callbacks = self.trainer, self.trainer.callbacks
        if trainer.seen >= self.rows.size and not callbacks.diverged:
            self._end_epoch()
            if self.scoring is not None:
                return [self.scoring]
        if self.epoch_ended:
            callbacks.state.epoch, callbacks.state.validation_score = (
                self.epoch,
                score_of(self.scoring),
            )
            self.scoring, self.epoch_ended = None, False
            trainer.tell("on_epoch_end")
        limit = self._limit()
        if self.epoch >= self.epochs or callbacks.stopped:
            self._end_fit()
        elif limit is None or self.rows_trained < limit:
            stop = None if limit is None else limit - self.epoch * self.rows.size
            trainer.request = replace(
                self.each_pass,
                epoch=self.each_pass.epoch + self.epoch,
                stop=stop,
                comes_again=self.epoch + 1 < self.epochs,
            )
            return [trainer]
        self._make_usable()
        return ()

    def _end_epoch(self) -> None:
        trainer = self.trainer
        trainer.end_epoch()
        self.epoch, trainer.seen, self.epoch_ended = self.epoch + 1, 0, True
        self._make_usable()
        if self.checks_progress and self.epoch == 3 * self.epochs // 4:
            self.earlier = copy.deepcopy(trainer.model)
        elif self.epoch == self.epochs - 1:
            trainer.earlier, self.earlier = self.earlier, None
        self.scoring = self.validation.scoring(trainer.model)

    def _end_fit(self) -> None:
        trainer, last, self.has_ended = self.trainer, self.trainer.model, True
        trainer.tell("on_fit_end")
        self.diverged = trainer.callbacks.diverged and trainer.model is last
        if self.balanced:
            self.estimator.set_params(class_weight="balanced")
        if trainer.gain > _MOST_LATE_GAIN:
            self.warn(
                f'{type(last).__name__} was still improving at the end of epochs="auto", so it '
                "may score below its own fit. Pass a number of epochs, such as its "
                f"max_iter of {last.max_iter}.",
                ConvergenceWarning,
            )

    def _limit(self) -> int | None:
        """Where to pause: after a whole batch, so that pausing changes nothing."""
        if self.share is None:
            return None
        size, batch = self.rows.size, self.trainer.batch_size
        epochs, rows = divmod(math.ceil(self.share * self.epochs * size), size)
        return epochs * size + min(size, -(-rows // batch) * batch)

    def _make_usable(self) -> None:
        """Leave the model as `fit` would have."""
        model = self.estimator
        if not self.trainer.n_batches:
            raise ValueError("There is nothing to learn from: every sample_weight is zero.")
        if isinstance(model, MultiOutputClassifier):
            model.classes_ = [each.classes_ for each in model.estimators_]

    def time_spent(self) -> float:
        return self.trainer.seconds


def _needs_classes(estimator: Any) -> bool:
    inner = getattr(estimator, "estimator", None)  # as in SelectFromModel
    if is_classifier(estimator) or (
        inner is not None and is_native(estimator) and is_classifier(inner)
    ):
        return takes(estimator.partial_fit, "classes")
    return "classes" in inspect.signature(estimator.partial_fit).parameters
