"""Training by `partial_fit`, over shuffled epochs."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.multioutput import MultiOutputClassifier
from sklearn.utils import get_tags

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Learner, Reader, Request, Stage
from oocml.engine.resuming import snapshots
from oocml.learners.base import (
    Fit,
    FitContext,
    ModelMemory,
    NoRoomForModel,
    PerRow,
    PlanContext,
    StepReport,
    params_of,
)
from oocml.learners.estimators import check_partial_fit_params, is_native, writes_to_input
from oocml.learners.models.callbacks import CallbackList
from oocml.learners.models.clusters.labelling import Labelling, labels_its_rows
from oocml.learners.models.options import (
    AutoEpochs,
    check_options,
    epochs_for,
    review_fixed_epochs,
    rows_in_a_step,
    rows_to_start,
    takes_one_pass,
)
from oocml.learners.models.stopping.choice import own_rule
from oocml.learners.models.stopping.rule import EpochShape, StoppingRule
from oocml.learners.models.validation import Validation, score_of
from oocml.learners.plan import FitPlan, Way
from oocml.scoring.scorers import takes
from oocml.scoring.scoring import Scoring
from oocml.sources.batches import Batch, concat, duplicate, is_sparse, to_numpy

_LEAST_EPOCHS, _FEW_ROWS = 8, 100_000  # "auto" warns if a fold trains less than both of these


class Trainer(Reader):
    """Hands each batch to a model's `partial_fit`, in a form that it accepts."""

    model_bytes = 0
    rule: StoppingRule | None = None  # the model's own stopping rule, if it applies
    held: tuple[FoldBatch, ...] = ()  # rows that do not yet fill one of the model's steps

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
        self.dtype: Any = getattr(vars(model).get("coef_"), "dtype", None)  # set if it is trained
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

    @property
    def step_rows(self) -> int:
        """The model is given a multiple of this many rows, except at the end of an epoch."""
        return self.rule.step_rows if self.rule else 1

    def consume(self, batch: FoldBatch) -> None:
        if (gathered := self._gather(batch)) is not None:
            self._take_steps(gathered)

    def _gather(self, batch: FoldBatch) -> FoldBatch | None:
        """Cut the rows to whole steps of the model's size. The rest wait for the next batch."""
        unit = self.step_rows
        least = unit if self.n_batches else max(unit, rows_to_start(self.model, batch.X))
        if least == 1 or (not self.held and len(batch.rows) >= self.asked.rows.size):
            return batch
        if (batch.cut_from or len(batch.rows)) < self.least_rows:
            return None
        if (n_rows := sum(len(each.rows) for each in (*self.held, batch))) < least:
            self.held = (*self.held, self._tail(batch, 0))
            return None
        n_left = n_rows % unit
        left = (self._tail(batch, len(batch.rows) - n_left),) if n_left else ()
        batch = _joined([*self.held, batch], self.batch_size) if self.held else batch
        self.held = left
        return batch.take(slice(n_rows - n_left)) if n_left else batch

    def _tail(self, batch: FoldBatch, start: int) -> FoldBatch:
        if start not in batch.tails:
            batch.tails[start] = _joined([batch.take(slice(start, None))], self.batch_size)
        return batch.tails[start]

    def _take_steps(self, batch: FoldBatch) -> None:
        rule = self.rule
        if rule and not self.n_batches and (arguments := self.arguments(batch, batch.X)):
            rule.begin(self.model, arguments[0], arguments[2])
        for step in batch.split(rows_in_a_step(self.model) or len(batch.rows)):
            if self.request is not None and (arguments := self.arguments(step, step.X)):
                if rule:
                    rule.prepare(self.model, len(step.rows))
                    rule.learn(self.model, arguments[0], partial(self.learn, *arguments))
                else:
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
        if self.rule:
            self.rule.after_batch(self.model, batch)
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
        """Reserve memory for the model, whose size is known only after its first batch."""
        self.model_bytes = snapshots.size_of(self.model)
        if not memory.admit(self.model_bytes):
            vars(self.model).clear()  # others refer to it until the pass ends
            self.model, self.request, self.error = None, None, NoRoomForModel()

    def end_epoch(self) -> None:
        """Called once all training rows have passed, however often that pass was paused."""

    def _uniform(self, X: Batch) -> Batch:
        """Convert X to the precision of the first batch, since a model then accepts no other."""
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
        if self.held and self.seen >= self.asked.rows.size:
            rest, self.held = _joined(self.held, self.batch_size), ()
            self._take_steps(rest)
        self.request = None  # `seen` stays, as the place to go on from


class Training(Fit):
    way = Way.EPOCHS

    def __init__(self, estimator: Any, context: FitContext) -> None:
        fold, self.before, self.share = context.fold, context.before, context.share
        asked = epochs_for(estimator, context.epochs or fold.epochs)
        shape = EpochShape(fold.rows.size, fold.run.data.loader.shuffle is not False)
        rule = rule_for(estimator, asked, shape)
        self.validation = Validation(estimator, context, rule.validation_fraction if rule else None)
        self.rows, self.warn = self.validation.training_rows, fold.run.warn
        if rule:  # the rule is made again, since validation rows may have been held out
            rule = rule_for(estimator, asked, replace(shape, n_rows=self.rows.size))
        self.is_auto, self.epoch = isinstance(asked, AutoEpochs), 0
        # Halving trains a model for shares of this, until the last round trains it to the end.
        self.nominal_epochs = 1 if takes_one_pass(estimator) else int(asked)
        self.epochs = most_epochs(estimator, asked)
        self.labelling: Labelling | None = None
        self.keeps_labels = context.may_be_kept
        self.each_pass = Request(
            Stage.TRAINING, self.rows, self.before.training, context.fields, context.first_epoch
        )
        self.scoring: Scoring | None = None  # the pending scoring of the validation rows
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
        self.trainer.rule = rule
        is_short = self.epochs < _LEAST_EPOCHS and self.epochs * self.rows.size < _FEW_ROWS
        if self.is_auto and is_short and not (rule or takes_one_pass(estimator)):
            self.warn(
                f'epochs="auto" is {self.epochs} for data of this size, but a fold trains on only '
                "a small part of it, which may leave its model untrained. Pass a number of epochs.",
                ConvergenceWarning,
            )
        if self.trainer.tell("on_fit_begin"):
            raise ValueError("A callback stopped the model in on_fit_begin, so it is not fitted.")

    def make_trainer(self, model: Any, context: FitContext) -> Trainer:
        return Trainer(model, context)

    @property
    def estimator(self) -> Any:
        return self.trainer.model

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        check_partial_fit_params(estimator, context.params)
        check_options(estimator)
        return cls.plan_epochs(estimator, context.epochs)

    @classmethod
    def plan_epochs(cls, estimator: Any, epochs: int) -> FitPlan:
        epochs = epochs_for(estimator, epochs)
        rule, most = expected_rule(estimator, epochs), most_epochs(estimator, epochs)
        usual = rule.usual_epochs if rule and not takes_one_pass(estimator) else most
        return FitPlan(
            estimator,
            cls.way,
            [Stage.TRAINING] * usual + [Stage.SCORING] * labels_its_rows(estimator),
            depends_on="when the model's own rule stops it" if rule else "",
            most_epochs=most,
            warnings=[] if rule else [*review_fixed_epochs(estimator)],
        )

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
        trainer, callbacks, rule = self.trainer, self.trainer.callbacks, self.trainer.rule
        if self.labelling is not None:
            self.labelling.set_attributes(self.estimator)
            self.labelling = None
            return ()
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
            if rule:
                rule.end_epoch(trainer.model, callbacks.state.validation_score)
            trainer.tell("on_epoch_end")
        limit = self._limit()
        is_settled = rule is not None and rule.is_met and not trainer.seen
        if self.epoch >= self.epochs or is_settled or callbacks.stopped:
            self._end_fit()
            if self.labelling is not None:
                return [self.labelling]
        elif limit is None or self.rows_trained < limit:
            stop = None if limit is None else limit - self.epoch * self.rows.size
            return self._train_up_to(stop)
        elif trainer.held and not trainer.n_batches:  # it cannot be scored before its first step
            return self._train_up_to(trainer.seen + trainer.batch_size)
        self._make_usable()
        return ()

    def _train_up_to(self, stop: int | None) -> Sequence[Learner]:
        self.trainer.request = replace(
            self.each_pass,
            epoch=self.each_pass.epoch + self.epoch,
            stop=stop,
            comes_again=self.epoch + 1 < self.epochs,
        )
        return [self.trainer]

    def _end_epoch(self) -> None:
        trainer = self.trainer
        trainer.end_epoch()
        self.epoch, trainer.seen, self.epoch_ended = self.epoch + 1, 0, True
        self._make_usable()
        self.scoring = self.validation.scoring(trainer.model)

    def _end_fit(self) -> None:
        trainer, last, self.has_ended = self.trainer, self.trainer.model, True
        trainer.tell("on_fit_end")
        self.diverged = trainer.callbacks.diverged and trainer.model is last
        if self.balanced:
            self.estimator.set_params(class_weight="balanced")
        if rule := trainer.rule:
            rule.finish(self.estimator, self.epochs_begun)
            if rule.warns_at_limit and not (rule.is_met or trainer.callbacks.stopped):
                self.warn(
                    f"{type(last).__name__} reached max_iter={self.epochs} before it converged. "
                    "Raise max_iter to improve the fit.",
                    ConvergenceWarning,
                )
        if labels_its_rows(self.estimator) and trainer.n_batches and not self.diverged:
            weights = trainer.params.get("sample_weight")
            self.labelling = Labelling(self.estimator, self.each_pass, weights, self.keeps_labels)

    def _limit(self) -> int | None:
        """The number of rows after which to pause. It ends a batch, so pausing changes nothing."""
        if self.share is None:
            return None
        size, batch = self.rows.size, self.trainer.batch_size
        epochs, rows = divmod(math.ceil(self.share * self.nominal_epochs * size), size)
        return epochs * size + min(size, -(-rows // batch) * batch)

    def _make_usable(self) -> None:
        """Leave the model as `fit` would have."""
        model = self.estimator
        if not self.trainer.n_batches:
            raise ValueError("There is nothing to learn from: every sample_weight is zero.")
        if isinstance(model, MultiOutputClassifier):
            model.classes_ = [each.classes_ for each in model.estimators_]

    @property
    def epochs_begun(self) -> int:
        return self.epoch + bool(self.trainer.seen)

    def report(self, path: str = "") -> list[StepReport]:
        (row,) = super().report(path)
        return [row._replace(epochs=self.epochs_begun if self.is_auto else self.epochs)]

    def time_spent(self) -> float:
        return self.trainer.seconds


def _joined(batches: Sequence[FoldBatch], cut_from: int) -> FoldBatch:
    """Join batches into a copy, which outlasts the buffer that the rows were read into."""
    pieces = [
        {"rows": each.rows, "X": each.X, "fields": dict(each.fields)}
        | ({} if each.y is None else {"y": each.y})
        for each in batches
    ]
    whole = concat(pieces) if len(pieces) > 1 else duplicate(pieces[0])
    return FoldBatch(whole["rows"], whole["X"], whole.get("y"), whole["fields"], cut_from)


def rule_for(estimator: Any, epochs: int, shape: EpochShape) -> StoppingRule | None:
    return own_rule(estimator, shape) if isinstance(epochs, AutoEpochs) else None


def expected_rule(estimator: Any, epochs: int) -> StoppingRule | None:
    """The rule that will end its training, as far as that can be told without the folds."""
    return rule_for(estimator, epochs, EpochShape(getattr(epochs, "n_rows", 0)))


def most_epochs(estimator: Any, epochs: int) -> int:
    rule = expected_rule(estimator, epochs)
    return rule.max_epochs if rule else 1 if takes_one_pass(estimator) else int(epochs)


def _needs_classes(estimator: Any) -> bool:
    inner = getattr(estimator, "estimator", None)  # as in SelectFromModel
    if is_classifier(estimator) or (
        inner is not None and is_native(estimator) and is_classifier(inner)
    ):
        return takes(estimator.partial_fit, "classes")
    return "classes" in inspect.signature(estimator.partial_fit).parameters
