"""The base of the three boosting libraries' fits. Each pulls its own passes, a fold at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from sklearn.base import is_classifier

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Request, Stage
from oocml.engine.pulling import Passes, Puller
from oocml.engine.storage.spill import Spill, check_spill
from oocml.learners.base import Fit, FitContext, PlanContext, StepReport
from oocml.learners.estimators import ByValue
from oocml.learners.models.callbacks import CallbackList
from oocml.learners.models.validation import Validation, score_of
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.scoring.scoring import Scoring
from oocml.sources.staging.scratch import Scratch

# Takes a copy of the model as trained so far, and says whether to stop.
AfterRound = Callable[[Any], bool]


class Boosting(Puller, Fit):
    way = Way.BINNED
    can_pause = False
    rounds_parameter: ClassVar[str]  # such as `n_estimators`; halving gives a model a share of it
    fit_parameters: ClassVar[Collection[str]] = ("sample_weight",)
    bytes_per_row = 0

    def __init__(self, estimator: Any, context: FitContext) -> None:
        Fit.__init__(self, estimator, context)
        fold = context.fold
        self.params = context.params
        self.scratch, self.memory = fold.scratch, fold.run.budget.memory
        self.n_rounds = self.rounds_of(estimator)
        if context.share is not None:  # halving scores this model and drops it
            self.n_rounds = math.ceil(context.share * self.n_rounds)
            estimator.set_params(**{self.rounds_parameter: self.n_rounds})
        self.classes = fold.targets.classes_for(estimator) if is_classifier(estimator) else ()
        self.validation, self.callback_list = Validation(estimator, context), CallbackList(context)
        rows = self.validation.training_rows
        self.ask(Request(Stage.PULL, rows, self.before.training, context.fields))

    @classmethod
    def rounds_of(cls, estimator: Any) -> int:
        return int(getattr(estimator, cls.rounds_parameter))

    @classmethod
    def scratch_per_row(cls, size: Size, memory: int) -> float:
        raise NotImplementedError

    @classmethod
    def held_per_row(cls, size: Size, n_classes: int) -> int:
        """About how many bytes the library holds for each training row, beside the budget."""
        raise NotImplementedError

    def bin_options(self) -> Any:
        """The options that the binned matrix depends on. Candidates with equal ones share it."""
        raise NotImplementedError

    def train(self, passes: Passes, head: FoldBatch, after_round: AfterRound | None) -> None:
        """Fit the estimator. `head` is its first training rows."""
        raise NotImplementedError

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        if unknown := context.params.keys() - cls.fit_parameters:
            raise ValueError(
                f"The streamed fit of {type(estimator).__name__} takes the fit parameters "
                f"{', '.join(cls.fit_parameters)}; got {', '.join(sorted(unknown))}. Leave them "
                "out. To stop early, pass callbacks=[oocml.callbacks.EarlyStopping()]."
            )
        plan = FitPlan(estimator, cls.way, [Stage.PULL], needs_size=True)
        if not ((run := context.run) and (size := context.size)):
            return plan
        cls.check_size(estimator, size, run.budget.memory, run.data.loader.scratch)
        classes = run.targets.classes_for(estimator) if is_classifier(estimator) else ()
        return replace(plan, bytes_per_row=cls.held_per_row(size, len(classes)))

    @classmethod
    def check_size(cls, estimator: Any, size: Size, memory: int, scratch: Scratch) -> None:
        needed = int(size.n_rows * cls.scratch_per_row(size, memory))
        check_spill(scratch, [needed], f"the training rows of {type(estimator).__name__}")

    def group(self) -> Hashable:
        return self.asked, ByValue.of((type(self.estimator), self.params, self.bin_options()))

    def pull(self, passes: Passes) -> None:
        model, head = self.estimator, passes.head(self.asked)
        size = Size.of(head, self.asked.rows.size)
        passes.resources.once(
            "room", lambda: self.check_size(model, size, self.memory, self.scratch)
        )
        self.bytes_per_row = self.held_per_row(size, len(self.classes))
        self.callback_list.call("on_fit_begin", model)
        with passes.all_threads():
            self.train(passes, head, partial(self._end_round, passes) if self.callbacks else None)
        self.estimator = self.callback_list.call("on_fit_end", model)
        self.ask(None)

    def _end_round(self, passes: Passes, model: Any) -> bool:
        state = self.callback_list.state
        if scoring := self.validation.scoring(model):
            self._validate(passes, scoring)
        state.epoch, state.validation_score = state.epoch + 1, score_of(scoring)
        state.rows += self.asked.rows.size
        self.callback_list.call("on_epoch_end", model)
        return self.callback_list.stopped

    def _validate(self, passes: Passes, scoring: Scoring) -> None:
        """Score the validation rows, which are transformed once and then kept in scratch."""

        def keep() -> Spill:
            kept = Spill(self.scratch)
            with closing(passes.batches(scoring.asked)) as batches:
                for batch in batches:
                    kept.append(batch.with_features(batch.X))
            return kept

        if scoring.asked.stage is Stage.SCORING:
            for batch in passes.resources.once("validation", keep):
                scoring.statistic.add(batch)
            scoring.end_pass()
        passes.run_within(scoring)

    @property
    def callbacks(self) -> Sequence[Any]:
        return self.callback_list.copies

    @property
    def rows_trained(self) -> int:
        return self.n_rounds

    def report(self, path: str = "") -> list[StepReport]:
        return [row._replace(bytes_per_row=self.bytes_per_row) for row in super().report(path)]


def trees_in_round(n_classes: int) -> int:
    return n_classes if n_classes > 2 else 1
