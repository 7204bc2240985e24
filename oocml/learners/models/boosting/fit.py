"""The base of the three boosting libraries' fits. Each pulls its own passes, a fold at a time."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Request, Stage
from oocml.engine.pulling import Passes, Puller
from oocml.engine.storage.spill import Spill, check_spill
from oocml.learners.base import FitContext, PlanContext, StepReport
from oocml.learners.counted import Counted
from oocml.learners.estimators import ByValue
from oocml.learners.models.boosting.pages import NewCategories, with_categories_of
from oocml.learners.models.boosting.responses import FromSharedTrees, SharedTrees
from oocml.learners.models.boosting.validation import (
    BoosterValidation,
    RoundScores,
    check_columns,
    given_pair,
)
from oocml.learners.models.callbacks import CallbackList
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.scoring.fitted import Fitted
from oocml.sources.staging.scratch import Scratch

# Takes the model as trained so far, and its output for the validation rows if a callback watches
# those. It says whether to stop.
AfterRound = Callable[[Any, NDArray[Any] | None], bool]


class Boosting(Counted, Puller):
    way = Way.BINNED
    can_pause = False
    fit_parameters: ClassVar[Collection[str]] = ("sample_weight",)
    bytes_per_row = 0
    shared_trees: SharedTrees | None = None

    def __init__(self, estimator: Any, context: FitContext) -> None:
        fold, self.params = context.fold, context.params
        self.is_candidate = context.memory is not None  # of a search, which only scores it
        self.scratch, self.memory = fold.scratch, fold.run.budget.memory
        self.classes = fold.targets.classes_for(estimator) if is_classifier(estimator) else ()
        self.validates = self.needs_eval_set(estimator, self.params)
        self.validation = BoosterValidation(estimator, context, stops_itself=self.validates)
        self.fresh_callbacks = CallbackList(context)
        only_adds = self.only_adds_trees(estimator)
        self.fresh_callbacks.state._rewind = self.first_rounds if only_adds else None
        own_callbacks = self.params.get("callbacks") or getattr(estimator, "callbacks", None)
        is_watched = self.fresh_callbacks.copies or own_callbacks or self.validates
        self.can_be_cut = only_adds and self.counts_rounds(estimator) and not is_watched
        super().__init__(estimator, context, may_share=self.can_be_cut)
        rows = self.validation.training_rows
        self.each_fit = Request(Stage.PULL, rows, self.before.training, context.fields)
        self.restart()

    @classmethod
    def needs_eval_set(cls, estimator: Any, params: Mapping[str, Any]) -> bool:
        """Whether the library is to score validation rows itself, as for its own early stopping."""
        return given_pair(params) is not None

    @classmethod
    def only_adds_trees(cls, estimator: Any) -> bool:
        """Whether no round changes the earlier trees, as those of DART do."""
        return True

    @classmethod
    def counts_rounds(cls, estimator: Any) -> bool:
        """Whether `count_parameter` sets the number of rounds."""
        return True

    @classmethod
    def first_rounds(cls, model: Any, n_rounds: int) -> Any:
        """A copy of a fitted model without its later trees."""
        raise NotImplementedError

    def can_go_on(self) -> bool:
        """Whether more rounds on `earlier` give the trees of a new fit. Random draws would not."""
        raise NotImplementedError

    def share_trees(self, counts: Sequence[int]) -> SharedTrees | None:
        """The step that predicts for all these counts, where that saves time."""
        return None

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

    def train(
        self, passes: Passes, head: FoldBatch, held_out: Spill, after_round: AfterRound | None
    ) -> None:
        """Fit the estimator. `head` is its first training rows, and `held_out` may be empty."""
        raise NotImplementedError

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        if unknown := context.params.keys() - cls.fit_parameters:
            raise ValueError(
                f"The streamed fit of {type(estimator).__name__} takes the fit parameters "
                f"{', '.join(cls.fit_parameters)}; got {', '.join(sorted(unknown))}. Leave them "
                "out. To stop on rows of your own, which may have weights, pass callbacks="
                "[oocml.callbacks.EarlyStopping(validation_data=...)]."
            )
        passes = [Stage.PULL] * (1 + cls.needs_eval_set(estimator, context.params))
        plan = FitPlan(estimator, cls.way, passes, needs_size=True)
        if context.path and (context.size is None or context.size.is_frame):
            plan = replace(plan, depends_on="whether a step makes categories")
        if not ((run := context.run) and (size := context.size)):
            return plan
        cls.check_size(estimator, size, run.budget.memory, run.data.loader.scratch)
        classes = run.targets.classes_for(estimator) if is_classifier(estimator) else ()
        return replace(plan, bytes_per_row=cls.held_per_row(size, len(classes)))

    @classmethod
    def check_size(cls, estimator: Any, size: Size, memory: int, scratch: Scratch) -> None:
        needed = int(size.n_rows * cls.scratch_per_row(size, memory))
        check_spill(scratch, [needed], f"the training rows of {type(estimator).__name__}")

    def take_first(self, larger: Any) -> None:
        # XGBoost's `set_params` would also configure the booster anew.
        own = {self.count_parameter: getattr(self.estimator, self.count_parameter)}
        self.estimator = self.first_rounds(larger, self.count)
        vars(self.estimator).update(own)

    def _finish(self, largest: Self) -> None:
        super()._finish(largest)
        self.shared_trees = largest.shared_trees

    def fitted(self) -> Fitted:
        fitted, trees = super().fitted(), self.shared_trees
        if not (self.is_candidate and trees and self.count in trees.counts):
            return fitted
        model = FromSharedTrees(self.estimator, trees, self.count)
        return replace(fitted, steps=(*fitted.steps, trees), model=model, writes_to_input=False)

    def restart(self) -> None:
        self.callback_list, self.shared_trees = copy.deepcopy(self.fresh_callbacks), None
        if self.earlier is not None and not (self.can_be_cut and self.can_go_on()):
            self.earlier = None
        self.ask(self.each_fit)

    def group(self) -> Hashable:
        options = type(self.estimator), self.params, self.bin_options(), self.earlier is None
        held_out = self.validation.of_callbacks, self.validation.fields
        return self.asked, held_out, ByValue.of(options)

    def pull(self, passes: Passes) -> None:
        model, once = self.estimator, passes.resources.once
        held_out = once("held out", partial(self.validation.read, passes))
        head = once("head", partial(self._head, passes, held_out))
        size = Size.of(head, self.asked.rows.size)
        once("room", lambda: self.check_size(model, size, self.memory, self.scratch))
        self.bytes_per_row = self.held_per_row(size, len(self.classes))
        scores = RoundScores(self.validation, held_out, np.asarray(self.classes))
        after_round = partial(self._end_round, passes, scores) if self.callbacks else None
        self.callback_list.call("on_fit_begin", model)
        with passes.all_threads():
            try:
                self.train(passes, head, held_out, after_round)
            except NewCategories:  # a step gives each batch its own, so a pass must find them all
                with closing(passes.batches(self.asked)) as batches:
                    head = passes.resources.made["head"] = with_categories_of(head, batches)
                self.train(passes, head, held_out, after_round)
        self.estimator = self.callback_list.call("on_fit_end", model)
        if len(counts := sorted({fit.count for fit in self.alike.fits})) > 1:
            self.shared_trees = self.share_trees(counts)
        self.ask(None)

    def _head(self, passes: Passes, held_out: Spill) -> FoldBatch:
        head = passes.head(self.asked)
        if held_out:
            check_columns(held_out[0].X, head.X)
        return with_categories_of(head, held_out)

    def _end_round(
        self, passes: Passes, scores: RoundScores, model: Any, output: NDArray[Any] | None
    ) -> bool:
        state = self.callback_list.state
        state.validation_score = None if output is None else scores(passes, model, output)
        state.epoch, state.rows = state.epoch + 1, state.rows + self.asked.rows.size
        self.callback_list.call("on_epoch_end", model)
        return self.callback_list.stopped

    @property
    def callbacks(self) -> Sequence[Any]:
        return self.callback_list.copies

    def report(self, path: str = "") -> list[StepReport]:
        return [row._replace(bytes_per_row=self.bytes_per_row) for row in super().report(path)]


def trees_in_round(n_classes: int) -> int:
    return n_classes if n_classes > 2 else 1
