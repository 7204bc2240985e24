"""RunContext up a model's callbacks, and the validation that they ask for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sklearn.base import is_classifier

from oocml.learners.base import FitContext, as_fitted
from oocml.learners.models.callbacks import State, CallbackList, check_callbacks, validation_asked
from oocml.scoring.scorers import name_scorers
from oocml.scoring.scoring import Scorers, Scoring
from oocml.sources.record import ROLES

if TYPE_CHECKING:
    from oocml.learners.fold import TrainingFold


class Supervision:
    """`rows` are those left to train on. Only the model that ends a pipeline has callbacks."""

    def __init__(self, model: Any, fold: TrainingFold, place: FitContext) -> None:
        self.callbacks: Sequence[Any] = (
            check_callbacks(place.callbacks + fold.setting.callbacks) * place.last
        )
        self.state = State(None, fold.number[-1] if fold.is_fold else None, place.pace.candidate)
        self.rows, self.before = fold.rows, place.steps
        self.scorers: Scorers | None = None
        for fraction, scoring in validation_asked(self.callbacks)[:1]:
            self.rows, self.held_out = fold.hold_out(fraction, is_classifier(model))
            fields = frozenset(name for name in ROLES[:3] if name in fold.setting.data)
            self.scorers = Scorers(name_scorers(scoring), fields, fold.scratch)

    def watch(self) -> CallbackList | None:
        return CallbackList(self.callbacks, self.state) if self.callbacks else None

    def validation(self, model: Any) -> Scoring | None:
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
