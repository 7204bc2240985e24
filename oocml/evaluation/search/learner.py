"""The learner behind every search: candidates × folds, in rounds, and then the refit."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from oocml.engine.learner import Learner
from oocml.evaluation.running.trial import (
    Outcome,
    Trial,
    TrialOptions,
    metric_names,
    report_failures,
    score_array,
)
from oocml.evaluation.search.schedules import Bracket
from oocml.evaluation.search.table import ResultRow, choose_best, deciding_metric, results_table
from oocml.learners.base import Fit, FitContext, ModelMemory
from oocml.splitting.rowsets import RowSet

LEAST_MODEL_BYTES = 256_000_000  # the least memory for models, however small the budget is


@dataclass(frozen=True)
class SearchPlan:
    settings: Sequence[Mapping[str, Any]]  # each candidate's parameters
    estimators: Sequence[Any]
    errors: Sequence[Exception | None]  # why a candidate cannot be fitted
    brackets: Sequence[Bracket]
    options: TrialOptions
    refit: Any
    error_score: Any
    in_rounds: bool
    on_subsets: Collection[int]  # these candidates cannot pause, and are fitted anew on more rows
    by_count: Collection[int]  # these get more trees in each round


class Refitted(NamedTuple):
    estimator: Any
    seconds: float
    callbacks: Sequence[Any]


class SearchLearner(Learner):
    """Runs a search. All brackets train to the next rung of any of them, so they share passes."""

    def __init__(
        self,
        plan: SearchPlan,
        folds: Sequence[tuple[FitContext, RowSet]],
        final: FitContext,
        model_bytes: int,
    ) -> None:
        self.plan, self.final, self.memory = plan, final, ModelMemory(model_bytes)
        self.folds = [context.fold for context, _ in folds]
        self.trials: dict[int, list[Trial]] = {}
        for number, (estimator, error) in enumerate(zip(plan.estimators, plan.errors, strict=True)):
            self.trials[number] = [
                Trial(
                    estimator,
                    replace(each, candidate=number, memory=self.memory),
                    test,
                    plan.options,
                )
                for each, test in folds
            ]
            for trial in self.trials[number] if error else ():
                trial.end(Outcome(error=error))
        self.milestones = sorted({rung.share for each in plan.brackets for rung in each.rungs})
        self.entries: list[ResultRow] = []
        self.callbacks: list[Sequence[Any]] = []  # the copies from models that are done
        self.table: dict[str, Any] = {}
        self.best: int | None = None
        self.refit: Fit | None = None
        self.refitted: Refitted | None = None
        self.recorded: dict[tuple[int, int, Fraction], Outcome] = {}  # from a checkpoint

    @property
    def _all_trials(self) -> list[Trial]:
        return [trial for each in self.trials.values() for trial in each]

    def advance(self) -> None:
        super().advance()
        self.memory.used = sum(t.fit.final.model_bytes for t in self._all_trials if t.fit)

    def proceed(self) -> Sequence[Learner]:
        if self.refit is not None:
            refit, self.refit = self.refit, None
            self.fitted = refit.fitted()  # for a run that this search is inside
            self.refitted = Refitted(refit.estimator, refit.time_spent(), refit.final.callbacks)
            return ()
        if any(trial.has_no_room for trial in self._all_trials):
            # The models that had no room train now. The others are released to make room, and are
            # trained again if they survive this round.
            for trial in self._all_trials:
                trial.end(trial.outcome)
                if trial.outcome is None:
                    trial.resume(trial.context.share, scored=trial.scored)
            return self._all_trials
        if self.waiting:
            self._judge(self.milestones.pop(0))
        return self._start_round(self.milestones[0]) if self.milestones else self._conclude()

    def _start_round(self, share: Fraction) -> list[Trial]:
        is_past = any(later >= share for _, _, later in self.recorded)
        subsets = [fold.subset(float(share)) for fold in self.folds if self.plan.on_subsets]
        for bracket in self.plan.brackets:
            judged = any(rung.share == share for rung in bracket.rungs)
            for number in bracket.candidates:
                on_subset, by_count = number in self.plan.on_subsets, number in self.plan.by_count
                is_whole = on_subset or (share == 1 and not by_count)
                for fold, trial in enumerate(self.trials.get(number, ())):
                    if on_subset:
                        trial.context = replace(trial.context, fold=subsets[fold])
                        trial.end(trial.outcome)
                    trial.resume(None if is_whole else share, scored=judged)
                    is_idle = not judged and (is_past or on_subset or by_count)
                    if is_idle or (number, fold, share) in self.recorded:
                        trial.end(
                            trial.outcome or self.recorded.get((number, fold, share), Outcome())
                        )
        return self._all_trials

    def steps(self) -> list[Sequence[Any]]:
        """How the steps of all candidates were fitted."""
        rows = (tuple(row) for each in self.entries for o in each.outcomes for row in o.steps)
        return list(dict.fromkeys(rows))

    def results(self) -> tuple[list[Any], Any]:
        """What is finished: the scores as plain values, and the user's own objects."""
        outcomes = dict(self.recorded)
        for row in self.entries:
            outcomes |= {(row.candidate, n, row.share): o for n, o in enumerate(row.outcomes)}
        callbacks = list(self.callbacks)
        for number, trials in self.trials.items():
            for fold, trial in enumerate(trials):
                if trial.scored and trial.outcome is not None:
                    outcomes[number, fold, self.milestones[0]] = trial.outcome
                    callbacks += [trial.callbacks] if self.milestones[0] == 1 else []
        scores = [[n, fold, str(share), o.as_plain()] for (n, fold, share), o in outcomes.items()]
        return scores, (callbacks, self.refitted and tuple(self.refitted))

    def restore(self, scores: list[Any], objects: Any) -> None:
        for number, fold, share, plain in scores:
            self.recorded[number, fold, Fraction(share)] = Outcome.from_plain(plain)
        self.callbacks, refitted = objects
        self.refitted = refitted and Refitted(*refitted)

    def _judge(self, share: Fraction) -> None:
        plan = self.plan
        for position, bracket in enumerate(plan.brackets):
            shares = [rung.share for rung in bracket.rungs]
            if share not in shares:
                continue
            turn = shares.index(share)
            entries = [
                ResultRow(
                    number, position, turn, share, [trial.result for trial in self.trials[number]]
                )
                for number in bracket.candidates
                if number in self.trials
            ]
            self.entries += entries
            kept = bracket.rungs[turn + 1].size if share < 1 else 0
            for entry in self._ranked(entries)[kept:] if kept else entries:
                self.callbacks += [t.callbacks for t in self.trials.pop(entry.candidate)]

    def _ranked(self, entries: list[ResultRow]) -> list[ResultRow]:
        outcomes = [outcome for entry in entries for outcome in entry.outcomes]
        if all(outcome.error for outcome in outcomes):
            return entries
        metric = deciding_metric(metric_names(outcomes), self.plan.refit, needed=True)
        assert metric is not None
        means = [
            score_array(e.outcomes, "test", metric, self.plan.error_score).mean() for e in entries
        ]
        return [entries[place] for place in np.argsort(-np.array(means), kind="stable")]

    def _conclude(self) -> Sequence[Learner]:
        plan = self.plan
        for fold in self.folds:
            fold.release_shared()
        # A failed candidate repeats its outcome in later rounds, and is reported only once.
        outcomes = {id(o): o for entry in self.entries for o in entry.outcomes}
        report_failures(list(outcomes.values()), plan.error_score)
        self.metrics = metric_names(list(outcomes.values()))
        table = results_table(self.entries, self.metrics, plan.settings, plan.error_score)
        if not plan.in_rounds:
            table = {
                k: v for k, v in table.items() if k not in ("iter", "n_resources", "candidate")
            }
        self.best = choose_best(table, self.metrics, plan.refit)
        self.table = table
        if not plan.refit or self.refitted:
            return ()
        assert self.best is not None
        self.refit = self.final.start(plan.estimators[self.entries[self.best].candidate])
        return [self.refit]
