"""Training by `partial_fit`, over shuffled epochs."""

from __future__ import annotations

import copy
import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.multioutput import MultiOutputClassifier
from sklearn.utils import get_tags

from oocml.engine import snapshots
from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Reader, Request, Stage
from oocml.engine.batch import made, split
from oocml.learners.base import (
    NoRoomForModel,
    Fit,
    PerRow,
    FitContext,
    ModelMemory,
    fields_of,
    is_native,
    params_of,
    writes_to_input,
)
from oocml.learners.models.options import converges_slowly, review_options, rows_in_a_step, takes_one_pass
from oocml.learners.models.validation import Supervision, score_of
from oocml.learners.models.callbacks import CallbackList
from oocml.scoring.scorers import takes
from oocml.scoring.scoring import Scoring
from oocml.sources.batches import Batch, duplicate, is_sparse, to_numpy

if TYPE_CHECKING:
    from oocml.learners.fold import TrainingFold

_LEAST_CHECKED_EPOCHS = 8
_FEW_ROWS = 100_000  # a tenth of what "auto" aims to train on
_MOST_LATE_GAIN = 0.01  # in accuracy or R², over the last quarter of the epochs


class Trainer(Reader):
    """Hands each batch to a model's `partial_fit`, in a form that it accepts."""

    watched = False  # whether callbacks look at the model after each batch
    watch: CallbackList | None = None
    room: ModelMemory | None = None
    model_bytes = 0
    earlier: Any = None  # a copy of the model, to compare it with on the next batch
    gain = 0.0  # in score, over that copy

    def __init__(
        self, model: Any, classes: Any, params: Mapping[str, Any], least_rows: int
    ) -> None:
        self.model, self.classes, self.params = model, classes, params
        self.least_rows = least_rows  # a shorter batch is dropped
        self.copies = writes_to_input(model)
        tags = get_tags(model).target_tags
        self.flat_y = tags.single_output and (is_classifier(model) or is_native(model))
        self.dtype: Any = None
        self.n_batches = 0

    def arguments(self, batch: FoldBatch) -> tuple[Batch, Any, dict[str, Any]] | None:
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
        return self._uniform(batch.X), y, params

    def consume(self, batch: FoldBatch) -> None:
        size = rows_in_a_step(self.model) or len(batch.rows)
        for step in split(batch, size):
            step = replace(step, cut_from=batch.cut_from or len(batch.rows))
            if self.request is not None and (arguments := self.arguments(step)) is not None:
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
            X, y = self._uniform(made(batch).X), batch.y
            self.gain, self.earlier = self.model.score(X, y) - self.earlier.score(X, y), None
        if self.watch is not None:
            self.watch.state.batch += 1
            self.watch.state.rows += len(batch.rows)
            if self.watched and self.tell("on_batch_end", batch.X, batch.y):
                self.request = None
        if self.n_batches == 1 and self.room is not None:
            self._take_room(self.room)

    def tell(self, hook: str, X: Batch = None, y: Any = None) -> bool:
        """Call the callbacks, and say whether training is to stop."""
        if self.watch is not None:
            self.model = self.watch.call(hook, self.model, X, y)
        return self.watch is not None and self.watch.stopped

    def _take_room(self, room: ModelMemory) -> None:
        """Only its first batch shows how large a model is."""
        self.model_bytes = snapshots.size_of(self.model)
        if not room.admit(self.model_bytes):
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
    method = "incremental"

    def __init__(self, estimator: Any, fold: TrainingFold, place: FitContext) -> None:
        self.supervision = Supervision(estimator, fold, place)
        self.before, self.pace, self.rows = place.steps, place.pace, self.supervision.rows
        self.batch_size = fold.setting.budget.batch_size
        self.validation: Scoring | None = None
        self.epoch_ended = self.done = False
        self.epochs = self.passes(estimator, place.epochs or fold.epochs, [])
        self.epoch = 0
        self.warn = fold.setting.warn
        self.earlier: Any = None
        is_auto = fold.setting.chose_epochs and not (place.epochs or takes_one_pass(estimator))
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
        self.checks_progress = (
            is_auto
            and not self.supervision.callbacks
            and self.epochs >= _LEAST_CHECKED_EPOCHS
            and converges_slowly(estimator)
        )
        params = dict(place.params)
        fields = frozenset({"X", *fields_of(params), *(["y"] if fold.has_y else [])})
        self.each_pass = Request(Stage.TRAINING, self.rows, place.steps, fields)
        self.balanced = getattr(estimator, "class_weight", None) == "balanced"
        if self.balanced:
            estimator.set_params(class_weight=fold.balanced_weights)
        classes = params.pop("classes", None)
        if classes is None and _needs_classes(estimator):
            classes = fold.targets.classes_for(estimator)
        if self.rows.size < fold.least_rows:
            raise ValueError(
                f"drop_last leaves nothing of {self.rows.size:,} training rows at batch_size="
                f"{fold.least_rows:,}. Lower batch_size, or turn drop_last off."
            )
        self.trainer = trainer = self.make_trainer(estimator, classes, params, fold)
        trainer.watch, trainer.room = self.supervision.watch(), place.pace.room
        trainer.watched = trainer.watch is not None and trainer.watch.has("on_batch_end")
        trainer.tolerated = bool(trainer.watch and trainer.watch.nan_stoppers)
        if trainer.tell("on_fit_begin"):
            raise ValueError("A callback stopped the model in on_fit_begin, so it is not fitted.")

    def make_trainer(
        self, model: Any, classes: Any, params: Mapping[str, Any], fold: TrainingFold
    ) -> Trainer:
        return Trainer(model, classes, params, fold.least_rows)

    @property
    def estimator(self) -> Any:
        return self.trainer.model

    @classmethod
    def passes(cls, estimator: Any, epochs: int, of_parts: list[int]) -> int:
        return 1 if takes_one_pass(estimator) else epochs

    @classmethod
    def review(cls, estimator: Any, params: Mapping[str, Any]) -> Iterator[str]:
        for name in params:
            forwards = is_native(estimator) and name not in _parameters(estimator)
            routed = forwards and get_config()["enable_metadata_routing"]
            if not takes(estimator.partial_fit, name) or (forwards and not routed):
                raise ValueError(
                    f"{type(estimator).__name__}.partial_fit does not take {name}. Leave it out, "
                    "or choose a model that takes it."
                )
        return review_options(estimator)

    @property
    def rows_trained(self) -> int:
        return self.epoch * self.rows.size + self.trainer.seen

    def wants(self) -> list[Reader]:
        trainer, pace = self.trainer, self.pace
        pace.model_bytes, pace.rows_trained = trainer.model_bytes, self.rows_trained
        pace.callbacks = trainer.watch.callbacks if trainer.watch else ()
        if self.done:
            return []
        if trainer.error and trainer.watch and trainer.watch.excuses(trainer.error):
            trainer.error, trainer.n_batches = None, trainer.n_batches + 1
        diverged = trainer.watch is not None and trainer.watch.diverged
        if waiting := trainer.wants() or ([] if diverged else self._end_epoch()):
            return waiting
        self.done = self.epoch >= self.epochs or bool(trainer.watch and trainer.watch.stopped)
        limit = self._limit()
        if not self.done and (limit is None or self.rows_trained < limit):
            stop = None if limit is None else limit - self.epoch * self.rows.size
            trainer.request = replace(self.each_pass, epoch=self.epoch, stop=stop)
            return [trainer]
        if self.done:
            last = trainer.model
            trainer.tell("on_fit_end")
            pace.diverged = diverged and trainer.model is last
            if trainer.gain > _MOST_LATE_GAIN:
                self.warn(
                    f'{type(last).__name__} was still improving at the end of epochs="auto", so it '
                    "may score below its own fit. Pass a number of epochs, such as its "
                    f"max_iter of {last.max_iter}.",
                    ConvergenceWarning,
                )
        self._make_usable()
        if self.balanced and self.done:
            self.estimator.set_params(class_weight="balanced")
        return []

    def _end_epoch(self) -> list[Reader]:
        trainer = self.trainer
        if trainer.seen >= self.rows.size:
            trainer.end_epoch()
            self.epoch, trainer.seen, self.epoch_ended = self.epoch + 1, 0, True
            self._make_usable()
            if self.checks_progress and self.epoch == 3 * self.epochs // 4:
                self.earlier = copy.deepcopy(trainer.model)
            elif self.epoch == self.epochs - 1:
                trainer.earlier, self.earlier = self.earlier, None
            self.validation = self.supervision.validation(trainer.model)
        if self.validation and (waiting := self.validation.wants()):
            return waiting
        if self.epoch_ended and trainer.watch is not None:
            state = trainer.watch.state
            state.epoch, state.validation_score = self.epoch, score_of(self.validation)
            trainer.tell("on_epoch_end")
        self.validation, self.epoch_ended = None, False
        return []

    def _limit(self) -> int | None:
        """Where to pause: after a whole batch, so that pausing changes nothing."""
        if self.pace.share is None:
            return None
        size = self.rows.size
        epochs, rows = divmod(math.ceil(self.pace.share * self.epochs * size), size)
        return epochs * size + min(size, -(-rows // self.batch_size) * self.batch_size)

    def _make_usable(self) -> None:
        """Leave the model as `fit` would have."""
        model = self.estimator
        if not self.trainer.n_batches:
            raise ValueError("There is nothing to learn from: every sample_weight is zero.")
        if isinstance(model, MultiOutputClassifier):
            model.classes_ = [each.classes_ for each in model.estimators_]

    def time_spent(self) -> float:
        return self.trainer.seconds


def _parameters(estimator: Any) -> Mapping[str, Any]:
    return inspect.signature(estimator.partial_fit).parameters


def _needs_classes(estimator: Any) -> bool:
    inner = getattr(estimator, "estimator", None)  # as in SelectFromModel
    if is_classifier(estimator) or (
        inner is not None and is_native(estimator) and is_classifier(inner)
    ):
        return takes(estimator.partial_fit, "classes")
    return "classes" in _parameters(estimator)
