"""The validation rows that a model or its callbacks ask for."""

from __future__ import annotations

from typing import Any

from sklearn.base import is_classifier

from oocml.engine.dataset import Dataset
from oocml.engine.learner import Request, Stage
from oocml.engine.pulling import Passes
from oocml.learners.base import FitContext
from oocml.learners.models.callbacks import ValidationData, callbacks_of, validation_asked
from oocml.learners.models.metrics import own_metric
from oocml.learners.steps.permutations import Permuted
from oocml.learners.steps.transform import as_fitted
from oocml.loading.loader import with_data
from oocml.scoring.fitted import Fitted
from oocml.scoring.scorers import OwnScore
from oocml.scoring.scoring import Scorers, Scoring
from oocml.splitting.rowsets import RowSet, Span


class Validation:
    asked: float | ValidationData | None = None  # the share to hold out, or the user's rows
    given: Dataset | None = None

    def __init__(self, model: Any, context: FitContext, own_fraction: float | None = None) -> None:
        """`own_fraction` is what the model's `early_stopping=True` holds out for its own score."""
        self.training_rows, self.before = context.fold.rows, context.before.training
        self.scorers: Scorers | None = None
        wanted = validation_asked(callbacks_of(context))[:1]
        if wanted and own_fraction:
            raise ValueError(
                f"A model has one validation set, but both a callback and {type(model).__name__}"
                "(early_stopping=True) ask for one. Drop one of the two."
            )
        for asked, scoring in [(own_fraction, OwnScore())] if own_fraction else wanted:
            self.choose_rows(asked, model, context)
            data = self.given or context.fold.run.data
            self.scorers = Scorers.of(data, scoring or own_metric(model, context.fold))

    def choose_rows(self, asked: float | ValidationData, model: Any, context: FitContext) -> None:
        self.asked = asked
        if isinstance(asked, ValidationData):
            loader = with_data(context.fold.run.data.loader, asked.view, resize=True)
            self.given = Dataset(loader, {})
            self.held_out: RowSet = Span(self.given.n)
            # A permutation gives y by row number, which means nothing for the user's own rows.
            self.before = tuple(s for s in context.before.prediction if not isinstance(s, Permuted))
        else:
            self.training_rows, self.held_out = context.fold.hold_out(asked, is_classifier(model))

    def scoring(self, model: Any) -> Scoring | None:
        if self.scorers is None:
            return None
        arguments = as_fitted(model, self.before), self.held_out, self.scorers
        return Scoring(*arguments) if self.given is None else _ScoringOf(self.given, *arguments)


class _ScoringOf(Scoring):
    """Scores on the user's `validation_data` instead of the run's data."""

    def __init__(self, data: Dataset, fitted: Fitted, rows: RowSet, scorers: Scorers) -> None:
        super().__init__(fitted, rows, scorers)
        self.data, self.scorers = data, scorers
        self.ask(Request(Stage.PULL, rows))

    def pull(self, passes: Passes) -> None:
        passes.run_within(scoring := Scoring(self.fitted, self.rows, self.scorers), self.data)
        self.scores = scoring.scores
        self.ask(None)


def score_of(validation: Scoring | None) -> float | None:
    if validation is None:
        return None
    (score,) = validation.scores.values()
    if isinstance(score, Exception):
        score.add_note("Raised while scoring the validation rows.")
        raise score
    return float(score)
