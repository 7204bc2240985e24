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

from oocml.engine.learner import Learner
from oocml.engine.scanning.errors import is_fatal
from oocml.learners.base import Fit, FitContext, NoRoomForModel
from oocml.scoring.fitted import Fitted, with_all_classes
from oocml.scoring.responses import KeptResponses
from oocml.scoring.scorers import resolve
from oocml.scoring.scoring import Scorers, Scoring
from oocml.sklearn_private import ScorerParts
from oocml.splitting.rowsets import RowSet


def check_error_score(error_score: Any) -> bool:
    """Check `error_score`, and return whether failures are recorded rather than raised."""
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
    """Refuse several metrics from a callable scorer, which show only once it has run."""
    if names != ["score"]:
        check_one_metric(names, function)


@dataclass(frozen=True)
class TrialOptions:
    """What all trials of a run have in common."""

    scorers: Scorers
    tolerant: bool
    score_train: bool = False
    keep_model: bool = False
    kept_methods: frozenset[str] = frozenset()  # methods whose test responses are kept
    classes: Any = None  # the kept responses have a column for each of these


class RecordedError(Exception):
    """An error of which only the description was kept."""


@dataclass
class Outcome:
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)  # by side, then by metric
    fit_time: float = 0.0
    score_time: float = 0.0
    error: Exception | None = None  # the fit's error; a scorer's error replaces its score
    estimator: Any = None
    rows_trained: int = 0  # or boosting rounds
    steps: Sequence[Sequence[Any]] = ()  # how each step was fitted

    def as_plain(self) -> dict[str, Any]:
        """The outcome as values that JSON can hold, with errors as text and no estimator."""
        return _map_values(self, Exception, describe_error)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Outcome:
        return cls(**_map_values(cls(**plain), str, RecordedError))


def _map_values(outcome: Outcome, kind: type, convert: Any) -> dict[str, Any]:
    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: visit(each) for name, each in value.items()}
        return convert(value) if isinstance(value, kind) else value

    return {name: visit(value) for name, value in vars(outcome).items() if name != "estimator"}


class Trial(Learner):
    def __init__(
        self, estimator: Any, context: FitContext, test: RowSet, options: TrialOptions
    ) -> None:
        self.estimator, self.context, self.test, self.options = estimator, context, test, options
        self.fit: Fit | None = None
        self.scorings: dict[str, Scoring] = {}
        self.outcome: Outcome | None = None
        self.callbacks: Sequence[Any] = ()  # its model's own copies
        self.scored, self.has_no_room = True, False
        self.responses: Any = None  # the reader of test responses, and later those responses

    @property
    def result(self) -> Outcome:
        assert self.outcome is not None
        return self.outcome

    def resume(self, share: Fraction | None, *, scored: bool) -> None:
        """Go on training up to this share, or to the end. A score follows only if `scored`."""
        self.context, self.scored = replace(self.context, share=share), scored
        if self.outcome is None or self.outcome.error is None:
            self.outcome, self.is_done, self.has_no_room = None, False, False
            if self.fit is not None:
                self.fit.resume(share)
                self.waiting = [self.fit]

    def end(self, outcome: Outcome | None) -> None:
        """Release the model. If `outcome` is None, `resume` starts the fit again."""
        if self.fit is not None:
            self.callbacks = self.fit.final.callbacks
        self.fit, self.scorings, self.outcome = None, {}, outcome
        self.waiting, self.is_done, self.error = (), True, None

    def advance(self) -> None:
        try:
            super().advance()
        except NoRoomForModel:
            self.end(None)
            self.has_no_room = True
        except Exception as error:
            if not self.options.tolerant or is_fatal(error):
                raise
            traceback.clear_frames(error.__traceback__)  # they hold a batch and a model
            self.end(Outcome(error=error))
        for reader in self.wants() if self.options.tolerant else ():
            reader.tolerated = True

    def proceed(self) -> Sequence[Learner]:
        if self.fit is None:
            self.fit = self.context.start(self.estimator, self._rows_tested())
            return [self.fit]
        self.callbacks = self.fit.final.callbacks
        if self.fit.final.diverged:
            self.end(Outcome(error=FloatingPointError("It diverged.")))
        elif not self.scored:
            self.outcome = Outcome()
        elif self.scorings:
            self._record(self.fit)
        else:
            fitted, sides = self.fit.fitted(), {"test": self.test}
            self.fit_time = self.fit.time_spent() + sum(step.seconds for step in fitted.steps)
            if self.options.score_train:
                sides["train"] = self.context.fold.rows
            scorers = self.options.scorers
            self.scorings = {side: Scoring(fitted, rows, scorers) for side, rows in sides.items()}
            if self.options.kept_methods:
                return [*self.scorings.values(), self._keep_responses(fitted)]
        return list(self.scorings.values())

    def _rows_tested(self) -> Sequence[RowSet]:
        """The rows that the model will predict, or none if the user's own code gets the model."""
        options = self.options
        forms = (resolve(scorer, self.estimator) for scorer in options.scorers.by_name.values())
        if options.keep_model or not all(isinstance(form, ScorerParts) for form in forms):
            return ()
        return [self.test, self.context.fold.rows] if options.score_train else [self.test]

    def _keep_responses(self, fitted: Fitted) -> Learner:
        options, fold = self.options, self.context.fold
        weights = "sample_weight" if fold.weighted else None
        fitted = with_all_classes(fitted, options.classes)
        fields = options.scorers.metadata_fields(fitted.estimator)
        self.responses = KeptResponses(
            fitted, options.kept_methods, self.test, weights, fold.scratch, fields
        )
        reader: Learner = self.responses
        return reader

    def _record(self, fit: Fit) -> None:
        self.responses = self.responses and self.responses.kept
        scores = {side: _flatten(scoring.scores) for side, scoring in self.scorings.items()}
        for score in (score for side in scores.values() for score in side.values()):
            if isinstance(score, Exception) and not self.options.tolerant:
                raise score
        n_rows = self.context.fold.rows.size
        self.outcome = Outcome(
            scores,
            self.fit_time,
            self.scorings["test"].seconds,
            estimator=fit.estimator if self.options.keep_model else None,
            rows_trained=fit.final.rows_trained or (0 if fit.final.can_pause else n_rows),
            steps=fit.report(),
        )
        self.scorings = {}
        if self.context.share is None:
            self.end(self.outcome)


def _flatten(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Replace a lone scorer's dict of scores by its entries. Among several, a dict is an error."""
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
    error_score = np.nan if error_score == "raise" else error_score  # the score of a diverged fit
    scores = [outcome.scores.get(side, {}).get(name) for outcome in outcomes]
    return np.array([score if isinstance(score, float) else error_score for score in scores], float)


def describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, RecordedError) else f"{type(error).__name__}: {error}"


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
