"""A fitted transformer as a step."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from oocml.engine.batch import FoldBatch, LazyFrame
from oocml.engine.learner import Step
from oocml.learners.estimators import ByValue, writes_to_input
from oocml.learners.steps.direct import Direct, may_be_direct
from oocml.learners.steps.distinct import by_distinct_values
from oocml.learners.steps.encoding import NotCovered
from oocml.learners.steps.rowwise import is_repeatable, runs_no_user_code, with_probes
from oocml.scoring.fitted import Fitted
from oocml.sources.batches import Batch, duplicate, is_sparse, to_numpy
from oocml.statistics.moments import Moments

_TRIED_ROWS = 2  # a row may grow to megabytes


class Steps(NamedTuple):
    """The fitted steps up to some point. Training rows may take others than new rows do."""

    training: tuple[Step, ...] = ()
    prediction: tuple[Step, ...] = ()

    def without_scaler(self) -> tuple[Steps, Transform | None]:
        """The steps before a last one that only shifts and scales each column, and that one."""
        last = self.training[-1] if self.training else None
        if isinstance(last, Transform) and self.prediction[-1:] == (last,) and last.affine():
            return Steps(self.training[:-1], self.prediction[:-1]), last
        return self, None

    @property
    def within_training(self) -> Steps:
        """For validation rows that are cut from the training rows, and so were trained on."""
        return Steps(self.training, self.training)

    def then(self, *steps: Step) -> Steps:
        return Steps((*self.training, *steps), (*self.prediction, *steps))


class Transform(Step):
    direct: Direct | None = None
    moments: Moments | None = None  # of its output on the training rows, if its fit knew them
    is_tried = False  # whether `direct` was held against scikit-learn's output

    def __init__(self, transformer: Any) -> None:
        self.transformer, self.runner = transformer, by_distinct_values(transformer)
        self.name = self.__name__ = type(transformer).__name__
        self.copies = writes_to_input(transformer)
        self.is_repeatable = is_repeatable(transformer)
        self.is_deterministic = runs_no_user_code(transformer)
        self.is_thread_safe, self.n_calls = not self.copies, 0

    def apply(self, batch: FoldBatch) -> FoldBatch:
        if not self.is_tried:
            self._try_direct(batch.take(slice(_TRIED_ROWS)))
        if self.direct is not None:
            with suppress(NotCovered):
                return batch.with_features(self.direct(LazyFrame.of(batch.features) or batch.X))
        return super().apply(batch)

    def _try_direct(self, few_rows: FoldBatch) -> None:
        """scikit-learn checks the names and types of X here, which all batches of a run share."""
        if may_be_direct(self.transformer):
            with suppress(NotCovered):
                direct = Direct(self.transformer, own := self._transform(few_rows.X))
                ours = direct(LazyFrame.of(few_rows.features) or few_rows.X)
                if ours.dtype == own.dtype and np.array_equal(to_numpy(ours), to_numpy(own), True):
                    self.direct, self.has_even_rows = direct, True
        self.is_tried = True

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_probed"}
        return {**state, "direct": None, "is_tried": False, "has_even_rows": False}

    def __call__(self, X: Batch) -> Batch:
        self.n_calls += 1  # a checkpoint of version 2 knows a lazily transformed view by this too
        return self._transform(X)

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

    def _transform(self, X: Batch) -> Batch:
        X = self._probed.transform(duplicate(X) if self.copies else X)
        return X.tocsr() if is_sparse(X) else X


class StatelessTransform(Transform):
    """Equal to the same step of another fold."""

    in_all_folds = is_stateless = True

    def __init__(self, transformer: Any) -> None:
        super().__init__(transformer)
        self.digest = ByValue.of(transformer).digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StatelessTransform) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(StatelessTransform)  # it may be asked for while this is being unpickled


def as_fitted(model: Any, before: tuple[Step, ...] = ()) -> Fitted:
    return Fitted(model, before, model, writes_to_input(model), before)


def step_by_step(estimator: Any) -> Fitted:
    """A fitted estimator with a Pipeline's steps apart, so that the output of each is measured."""
    model, steps = estimator, []
    while type(model) is Pipeline and hasattr(model.steps[-1][1], "fit"):
        steps += [Transform(step) for _, step in model.steps[:-1] if hasattr(step, "transform")]
        model = model.steps[-1][1]
    return Fitted(estimator, tuple(steps), model, writes_to_input(model))
