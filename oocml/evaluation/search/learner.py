"""The learner behind every search: candidates × folds, in rounds, and then the refit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from oocml.engine.learner import Learner, Reader, wanted_by
from oocml.evaluation.search.schedules import Bracket
from oocml.evaluation.search.table import Entry, choose_best, deciding_metric, tabulate
from oocml.evaluation.trial import Outcome, TrialOptions, Trial, metric_names, report_failures, score_array
from oocml.learners.base import Fit, Pace, ModelMemory
from oocml.learners.fold import TrainingFold
from oocml.splitting.rowsets import RowSet

LEAST_ROOM = 256_000_000  # for models, however small the budget for data is


@dataclass(frozen=True)
class SearchPlan:
    settings: Sequence[Mapping[str, Any]]  # each candidate's parameters
    estimators: Sequence[Any]
    objections: Sequence[Exception | None]
    brackets: Sequence[Bracket]
    terms: TrialOptions
    refit: Any
    error_score: Any
    in_rounds: bool


class SearchLearner(Learner):
    """All who are left train to the next rung of any bracket, so they stay in the same passes."""

    def __init__(
        self,
        rules: SearchPlan,
        fitters: Sequence[TrainingFold],
        tests: Sequence[RowSet],
        refitter: TrainingFold,
        room_bytes: int,
    ) -> None:
        self.rules, self.fitters, self.refitter = rules, fitters, refitter
        self.room = ModelMemory(room_bytes)
        self.trials = {
            number: [
                Trial(estimator, fitter, test, rules.terms, Pace(candidate=number, room=self.room))
                for fitter, test in zip(fitters, tests, strict=True)
            ]
            for number, estimator in enumerate(rules.estimators)
        }
        for number, error in enumerate(rules.objections):
            for trial in self.trials[number] if error else ():
                trial.outcome = Outcome(error=error)
        self.milestones = sorted({rung.share for each in rules.brackets for rung in each.rungs})
        self.entries: list[Entry] = []
        self.callbacks: list[Sequence[Any]] = []  # of the models that are done
        self.table: dict[str, Any] = {}
        self.best: int | None = None
        self.refit: Fit | None = None
        self.refit_pace = Pace()
        self._set_pace()

    def wants(self) -> list[Reader]:
        while self.milestones:
            if readers := self._train():
                return readers
            self._judge(self.milestones.pop(0))
            self._set_pace()
        if not self.table:
            self._conclude()
        return self.refit.wants() if self.refit else []

    def _set_pace(self) -> None:
        share = self.milestones[0] if self.milestones else None
        for bracket in self.rules.brackets:
            judged = any(rung.share == share for rung in bracket.rungs)
            for number in bracket.candidates:
                for trial in self.trials.get(number, ()):
                    trial.go_on(None if share == 1 else share, scored=judged)

    def _train(self) -> list[Reader]:
        trials = [trial for each in self.trials.values() for trial in each]
        readers = wanted_by(trials)
        if not readers and any(trial.crowded_out for trial in trials):
            # The next group. A model that makes way is trained again if it survives.
            for trial in trials:
                trial.make_way()
            readers = wanted_by(trials)
        self.room.used = sum(trial.pace.model_bytes for trial in trials if trial.fit)
        return readers

    def _judge(self, share: Fraction) -> None:
        rules = self.rules
        for place, bracket in enumerate(rules.brackets):
            shares = [rung.share for rung in bracket.rungs]
            if share not in shares:
                continue
            turn = shares.index(share)
            entries = [
                Entry(number, place, turn, share, [trial.result for trial in self.trials[number]])
                for number in bracket.candidates
                if number in self.trials
            ]
            self.entries += entries
            kept = bracket.rungs[turn + 1].size if share < 1 else 0
            for entry in self._ranked(entries)[kept:] if kept else entries:
                self.callbacks += [t.pace.callbacks for t in self.trials.pop(entry.candidate)]

    def _ranked(self, entries: list[Entry]) -> list[Entry]:
        outcomes = [outcome for entry in entries for outcome in entry.outcomes]
        if all(outcome.error for outcome in outcomes):
            return entries
        metric = deciding_metric(metric_names(outcomes), self.rules.refit, needed=True)
        assert metric is not None
        means = [
            score_array(e.outcomes, "test", metric, self.rules.error_score).mean() for e in entries
        ]
        return [entries[place] for place in np.argsort(-np.array(means), kind="stable")]

    def _conclude(self) -> None:
        rules = self.rules
        for fitter in self.fitters:
            fitter.forget()
        # A candidate that has failed and still goes on is reported once.
        outcomes = {id(o): o for entry in self.entries for o in entry.outcomes}
        report_failures(list(outcomes.values()), rules.error_score)
        self.metrics = metric_names(list(outcomes.values()))
        table = tabulate(self.entries, self.metrics, rules.settings, rules.error_score)
        if not rules.in_rounds:
            table = {
                k: v for k, v in table.items() if k not in ("iter", "n_resources", "candidate")
            }
        self.best = choose_best(table, self.metrics, rules.refit)
        if rules.refit:
            assert self.best is not None
            winner = self.refitter.seeded(rules.estimators[self.entries[self.best].candidate])
            self.refit = self.refitter.fit(winner, replace(rules.terms.place, pace=self.refit_pace))
        self.table = table
