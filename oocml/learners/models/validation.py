"""The validation rows that a model's callbacks ask for."""

from __future__ import annotations

from typing import Any

from sklearn.base import is_classifier

from oocml.learners.base import FitContext
from oocml.learners.models.callbacks import callbacks_of, validation_asked
from oocml.learners.steps.transform import as_fitted
from oocml.scoring.scoring import Scorers, Scoring


class Validation:
    def __init__(self, model: Any, context: FitContext) -> None:
        self.training_rows, self.before = context.fold.rows, context.before.training
        self.scorers: Scorers | None = None
        for fraction, scoring in validation_asked(callbacks_of(context))[:1]:
            self.training_rows, self.held_out = context.fold.hold_out(
                fraction, is_classifier(model)
            )
            self.scorers = Scorers.of(context.fold.run.data, scoring)

    def scoring(self, model: Any) -> Scoring | None:
        if self.scorers is None:
            return None
        return Scoring(as_fitted(model, self.before), self.held_out, self.scorers)


def score_of(validation: Scoring | None) -> float | None:
    if validation is None:
        return None
    (score,) = validation.scores.values()
    if isinstance(score, Exception):
        score.add_note("Raised while scoring the validation rows.")
        raise score
    return float(score)
