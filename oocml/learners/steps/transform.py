"""A fitted transformer as a step."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any, NamedTuple

from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import RowSize, Sharing, Step, Threads
from oocml.learners.estimators import ByValue, writes_to_input
from oocml.learners.steps.direct import Direct, imputes_or_encodes, steps_of
from oocml.learners.steps.neighbors import searching_in_blocks
from oocml.learners.steps.rowwise import determinism_of, with_probes
from oocml.learners.steps.tokens import by_shared_tokens
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import Batch, duplicate, is_sparse
from oocml.splitting.rowsets import RowSet
from oocml.statistics.moments import Moments


class Steps(NamedTuple):
    """The fitted steps up to some point. Training rows may take others than new rows do."""

    training: tuple[Step, ...] = ()
    prediction: tuple[Step, ...] = ()

    def without_scaler(self) -> tuple[Steps, Transform | None]:
        """Split off a last step that is a scaler. A linear model applies that to its sums."""
        last = self.training[-1] if self.training else None
        if isinstance(last, Transform) and self.prediction[-1:] == (last,) and last.affine():
            return Steps(self.training[:-1], self.prediction[:-1]), last
        return self, None

    @property
    def within_training(self) -> Steps:
        """The steps for validation rows that were among the training rows of these steps."""
        return Steps(self.training, self.training)

    def then(self, *steps: Step) -> Steps:
        return Steps((*self.training, *steps), (*self.prediction, *steps))


class Transform(Step):
    """Applies a transformer by the direct path if there is one, and else by its `transform`."""

    moments: Moments | None = None  # the moments of its training output, if its fit found them
    rows: RowSet | None = None  # the moments hold for these, not for inner folds or drawn rows
    n_calls = 0  # kept because version 2 checkpoints have it in a view's fingerprint

    def __init__(self, transformer: Any) -> None:
        self.transformer, self.direct = transformer, Direct(transformer)
        self.runner = _with_shortcuts(transformer)
        self.name = self.__name__ = type(transformer).__name__
        self.copies = writes_to_input(transformer)
        self.threads = Threads.ONE_AT_A_TIME if self.copies else Threads.ANY
        self.determinism = determinism_of(transformer)

    def apply(self, batch: FoldBatch) -> FoldBatch:
        if (X := self.direct.attempt(batch.features)) is None:
            return super().apply(batch)
        if self.row_size is RowSize.VARYING and X.dtype != object:
            self.row_size = RowSize.EVEN
        return batch.with_features(X)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_probed"}

    def __call__(self, X: Batch) -> Batch:
        self.n_calls += 1
        X = self._probed.transform(duplicate(X) if self.copies else X)
        return X.tocsr() if is_sparse(X) else X

    @cached_property
    def _probed(self) -> Any:
        return with_probes(self.runner) if self.copies else self.runner

    def affine(self) -> tuple[Any, Any] | None:
        """The offset and scale, if it gives `(X - offset) / scale`. Either may be a lone number."""
        step, kind = self.transformer, type(self.transformer)
        if kind is StandardScaler:
            return step.mean_ if step.with_mean else 0.0, step.scale_ if step.with_std else 1.0
        if kind is RobustScaler:
            offset = step.center_ if step.with_centering else 0.0
            return offset, step.scale_ if step.with_scaling else 1.0
        if kind is MinMaxScaler and not step.clip:
            return -step.min_ / step.scale_, 1 / step.scale_
        return (0.0, step.scale_) if kind is MaxAbsScaler and not step.clip else None


def _with_shortcuts(transformer: Any) -> Any:
    """A stand-in whose branches use the direct path or shared tokens, even if the whole cannot."""
    if isinstance(transformer, ColumnTransformer | FeatureUnion):
        serial = copy.copy(transformer)
        serial.n_jobs = None  # or every batch would be sent to other processes
        if hasattr(serial, "transformers_"):
            serial.transformers_ = [(n, _with_shortcuts(t), s) for n, t, s in serial.transformers_]
        return serial
    if imputes_or_encodes(steps := steps_of(transformer)):
        return Direct(transformer)
    return by_shared_tokens(transformer, steps) or transformer


class StatelessTransform(Transform):
    """A transformer that learnt nothing from the rows. It equals the same step of another fold."""

    sharing = Sharing.OUTPUT

    def __init__(self, transformer: Any) -> None:
        super().__init__(transformer)
        self.digest = ByValue.of(transformer).digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StatelessTransform) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(StatelessTransform)  # `digest` may not be set yet during unpickling


def as_fitted(model: Any, before: tuple[Step, ...] = ()) -> Fitted:
    return Fitted(model, before, searching_in_blocks(model), writes_to_input(model), before)


def step_by_step(estimator: Any) -> Fitted:
    """Split a fitted Pipeline into its steps, so that the output of each can be measured."""
    model, steps = estimator, []
    while type(model) is Pipeline and hasattr(model.steps[-1][1], "fit"):
        steps += [Transform(step) for _, step in model.steps[:-1] if hasattr(step, "transform")]
        model = model.steps[-1][1]
    return Fitted(estimator, tuple(steps), searching_in_blocks(model), writes_to_input(model))
