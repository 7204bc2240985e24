"""The learner behind the permutation test: permutations × folds, as many at once as fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from oocml.engine.dataset import Dataset
from oocml.engine.learner import Learner
from oocml.evaluation.permuting.joint import ColumnFit, JointFit, most_columns
from oocml.evaluation.running.run import RunPlan
from oocml.evaluation.running.trial import Outcome, Trial, TrialOptions
from oocml.evaluation.search.learner import LEAST_MODEL_BYTES
from oocml.learners.base import FitContext, ModelMemory
from oocml.learners.fold import TrainingFold
from oocml.learners.steps.permutations import Permutations, Permuted
from oocml.learners.steps.transform import Steps
from oocml.learners.targets import Targets
from oocml.splitting.parts import cut_into_parts
from oocml.splitting.rowsets import Fold, Numbered, RowSet
from oocml.splitting.series import ByRow


class _Fold(NamedTuple):
    train: RowSet
    parts: Sequence[RowSet]
    test: RowSet


def _with_parts(folds: Sequence[Fold]) -> list[_Fold]:
    cuts = cut_into_parts([fold.train for fold in folds])
    return [_Fold(train, cuts.get(train, ()), test) for train, test in folds]


class PermutationLearner(Learner):
    """When it is done, `outcomes` has each fold's for the true y, then for each permutation.

    `redraw` gives the folds for a permuted y, and is None if they are the same for any y.
    """

    def __init__(
        self,
        plan: RunPlan,
        options: TrialOptions,
        permutations: Permutations,
        redraw: Callable[[Dataset], Sequence[Fold]] | None,
    ) -> None:
        (model,), self.context = plan.models, plan.contexts[0]
        self.estimator, self.options, self.folds = model.estimator, options, _with_parts(plan.folds)
        self.permutations, self.redraw = permutations, redraw
        run, numbers = self.context.fold.run, range(1 + permutations.count)
        width = 1 if redraw else most_columns(model, run.data, run.budget)
        self.unstarted = [numbers[first : first + width] for first in numbers[::width]]
        self.memory = ModelMemory(max(LEAST_MODEL_BYTES, run.budget.memory))
        self.n_at_once = max(1, self.memory.limit // self._held_bytes())
        self.trials: list[list[Trial]] = []  # for each permutation of this round
        self.outcomes: list[list[Outcome]] = []
        self.callbacks: list[Sequence[Any]] = []  # the copies that watched the true y

    def _held_bytes(self) -> int:
        """The most that a fit of all folds holds beside its models: samples, batches and folds."""
        fold = self.context.fold
        budget, n = fold.run.budget, fold.rows.n
        for_each = min(fold.allowance, n * budget.layout.batch_bytes)
        if self.redraw is None:
            return budget.n_streams * for_each + n
        row_bytes = 2 if isinstance(self.folds[0].test, Numbered) else 8 * len(self.folds)
        return budget.n_streams * (for_each + budget.batch_bytes) + row_bytes * n

    def proceed(self) -> Sequence[Learner]:
        self.memory.used = 0
        if crowded := [trial for each in self.trials for trial in each if trial.has_no_room]:
            for trial in crowded:
                trial.resume(None, scored=True)
            return crowded
        if self.trials and not self.outcomes:
            self.callbacks = [trial.callbacks for trial in self.trials[0]]
        self.outcomes += [[trial.result for trial in each] for each in self.trials]
        starting, self.unstarted = (
            self.unstarted[: self.n_at_once],
            self.unstarted[self.n_at_once :],
        )
        self.trials = [each for numbers in starting for each in self._start(numbers)]
        return [trial for each in self.trials for trial in each]

    def _start(self, numbers: range) -> list[list[Trial]]:
        steps = [Permuted(self.permutations, number) for number in numbers]
        folds = self._contexts(
            steps[0] if len(steps) == 1 else Permuted(self.permutations, numbers)
        )
        trials = [[Trial(self.estimator, *fold, self.options) for fold in folds] for _ in steps]
        for place, (context, _) in enumerate(folds) if len(steps) > 1 else ():
            joint = JointFit(replace(context, memory=None).start(self.estimator))
            for column, step in enumerate(steps):
                trial = trials[column][place]
                trial.fit = ColumnFit(joint, column, step)
                trial.waiting = [trial.fit]
        return trials

    def _contexts(self, step: Permuted) -> list[tuple[FitContext, RowSet]]:
        """For each fold, the context of a fit on the y that this step gives, and the test rows."""
        like = self.context.fold
        data = like.run.data.with_y(ByRow(like.rows.n, step.targets))
        run = replace(like.run, data=data, targets=Targets(data))
        folds = _with_parts(self.redraw(data)) if self.redraw and step.numbers else self.folds
        context = replace(self.context, before=Steps().then(step), memory=self.memory)
        contexts = []
        for number, (train, parts, test) in enumerate(folds):
            fold = TrainingFold(run, train, (number,), parts=parts, forward=like.forward)
            contexts.append((replace(context, fold=fold), test))
        return contexts
