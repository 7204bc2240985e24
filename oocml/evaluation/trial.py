"""One model on one fold: fitted, then scored."""

from __future__ import annotations

import numbers
import traceback
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import FitFailedWarning

from oocml.engine.learner import Learner, Reader, wanted_by
from oocml.engine.scan import is_fatal
from oocml.learners.base import NoRoomForModel, Fit, Pace, FitContext
from oocml.learners.fold import TrainingFold
from oocml.scoring.scoring import Scorers, Scoring
from oocml.splitting.rowsets import RowSet


def check_error_score(error_score: Any) -> bool:
    """Whether failures are to be recorded rather than raised."""
    if error_score != "raise" and not isinstance(error_score, numbers.Real):
        raise ValueError(f'error_score is "raise" or a number such as np.nan; got {error_score!r}.')
    return bool(error_score != "raise")


def check_one_metric(scoring: Any, function: str) -> None:
    if isinstance(scoring, list | tuple | set | Mapping):
        raise ValueError(
            f"{function} takes one metric; got {list(scoring)}. For several, use "
            "cross_validate_ooc."
        )


def check_metric_names(names: list[str], function: str) -> None:
    """The same, once it is known whether a callable returned a dict."""
    if names != ["score"]:
        check_one_metric(names, function)


@dataclass(frozen=True)
class TrialOptions:
    """What all trials of a run have in common."""

    scorers: Scorers
    place: FitContext
    tolerant: bool
    score_train: bool = False
    keep_model: bool = False


@dataclass
class Outcome:
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)  # by side, then by metric
    fit_time: float = 0.0
    score_time: float = 0.0
    error: Exception | None = None  # of the fit; a scorer's stands in place of its score
    estimator: Any = None
    rows_trained: int = 0


class Trial(Learner):
    def __init__(
        self,
        estimator: Any,
        fitter: TrainingFold,
        test: RowSet,
        terms: TrialOptions,
        pace: Pace | None = None,
    ) -> None:
        self.estimator, self.fitter, self.test, self.terms = estimator, fitter, test, terms
        self.pace = pace or Pace()
        self.fit: Fit | None = None
        self.scorings: dict[str, Scoring] = {}
        self.outcome: Outcome | None = None
        self.scored, self.crowded_out = True, False

    @property
    def result(self) -> Outcome:
        assert self.outcome is not None
        return self.outcome

    def go_on(self, share: Fraction | None, *, scored: bool) -> None:
        """Train up to a share of the whole, or to the end; then be scored, or only wait."""
        self.pace.share, self.scored = share, scored
        if self.outcome is not None and self.outcome.error is None:
            self.outcome = None

    def make_way(self) -> None:
        self.fit, self.crowded_out = None, False

    def wants(self) -> list[Reader]:
        if self.outcome is not None or self.crowded_out:
            return []
        try:
            readers = self._advance()
        except NoRoomForModel:
            self.fit, self.crowded_out = None, True
            return []
        except Exception as error:
            if not self.terms.tolerant or is_fatal(error):
                raise
            traceback.clear_frames(error.__traceback__)  # they hold a batch and a model
            self.fit, self.scorings, self.outcome = None, {}, Outcome(error=error)
            return []
        for reader in readers if self.terms.tolerant else ():
            reader.tolerated = True
        return readers

    def _advance(self) -> list[Reader]:
        terms = self.terms
        if self.fit is None:
            self.pace.model_bytes = 0
            place = replace(terms.place, pace=self.pace)
            self.fit = self.fitter.fit(self.fitter.seeded(self.estimator), place)
        if not self.scorings:
            if readers := self.fit.wants():
                return readers
            if self.pace.diverged:
                self.fit, self.outcome = None, Outcome(error=FloatingPointError("It diverged."))
                return []
            if not self.scored:
                self.outcome = Outcome()
                return []
            fitted = self.fit.fitted()
            self.fit_time = self.fit.time_spent() + sum(step.seconds for step in fitted.steps)
            sides = {"test": self.test, "train": self.fitter.rows}
            self.scorings = {
                side: Scoring(fitted, sides[side], terms.scorers)
                for side in ("test", "train")[: 1 + terms.score_train]
            }
        if readers := wanted_by(self.scorings.values()):
            return readers
        scores = {side: _flatten(scoring.scores) for side, scoring in self.scorings.items()}
        for score in (score for side in scores.values() for score in side.values()):
            if isinstance(score, Exception) and not terms.tolerant:
                raise score
        self.outcome = Outcome(
            scores,
            self.fit_time,
            self.scorings["test"].seconds,
            estimator=self.fit.estimator if terms.keep_model else None,
            rows_trained=self.pace.rows_trained,
        )
        self.scorings = {}
        if self.pace.share is None:
            self.fit = None
        return []


def _flatten(scores: Mapping[str, Any]) -> dict[str, Any]:
    """A lone callable may return a dict of scores; their names then stand for it."""
    flat: dict[str, Any] = {}
    for name, score in scores.items():
        if not isinstance(score, dict):
            flat[name] = score
        elif len(scores) == 1:
            flat.update(score)
        else:
            flat[name] = ValueError(
                f"Among several scorers each returns a number; {name!r} gave a dict."
            )
    return flat


def metric_names(outcomes: Sequence[Outcome]) -> list[str]:
    tested = [outcome.scores["test"] for outcome in outcomes if outcome.scores]
    worked = [
        scores for scores in tested if not all(isinstance(s, Exception) for s in scores.values())
    ]
    return list((worked or tested)[0])


def score_array(
    outcomes: Sequence[Outcome], side: str, name: str, error_score: Any
) -> NDArray[np.float64]:
    error_score = np.nan if error_score == "raise" else error_score  # for one that was stopped
    scores = [outcome.scores.get(side, {}).get(name) for outcome in outcomes]
    return np.array([score if isinstance(score, float) else error_score for score in scores], float)


def describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def report_failures(outcomes: Sequence[Outcome], error_score: Any) -> None:
    """Raise if every fit failed; warn once of the fits, and once of the scores, that did."""

    def listing(errors: Sequence[Exception]) -> str:
        counted = Counter(map(describe_error, errors)).most_common(5)
        return "".join(f"\n  {count} × {text}" for text, count in counted)

    error_score = np.nan if error_score == "raise" else error_score
    failed = [outcome.error for outcome in outcomes if outcome.error is not None]
    if len(failed) == len(outcomes):
        raise ValueError(f"All the {len(failed)} fits failed:{listing(failed)}") from failed[0]
    if failed:
        warnings.warn(
            f"{len(failed)} of {len(outcomes)} fits failed and score {error_score}. To see a "
            f'traceback, pass error_score="raise".{listing(failed)}',
            FitFailedWarning,
            stacklevel=3,
        )
    scores = [s for outcome in outcomes for side in outcome.scores.values() for s in side.values()]
    if unscored := [score for score in scores if isinstance(score, Exception)]:
        warnings.warn(
            f"Scoring failed, so some scores are {error_score}.{listing(unscored)}", stacklevel=3
        )
