"""A booster's validation rows, scored from the predictions that it updates after each round."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Reader, Request, Stage
from oocml.engine.pulling import Passes
from oocml.engine.storage.spill import Spill
from oocml.learners.base import FitContext
from oocml.learners.models.boosting.responses import FromOutput
from oocml.learners.models.callbacks import ValidationData
from oocml.learners.models.validation import Validation, score_of
from oocml.scoring.fitted import Fitted
from oocml.scoring.scoring import Scoring
from oocml.sources.batches import Batch, concat, is_frame, to_numpy
from oocml.sources.staging.scratch import Scratch
from oocml.splitting.rowsets import Span

_OWN_FRACTION = 0.1  # what a booster's own early stopping holds out, as `EarlyStopping` does
_SCORED_ROWS = 1 << 16


class BoosterValidation(Validation):
    """The rows of an `eval_set`, of a callback, or else those that the booster needs to stop."""

    def __init__(self, model: Any, context: FitContext, *, stops_itself: bool) -> None:
        super().__init__(model, context)
        self.of_callbacks = self.asked
        if (pair := given_pair(context.params)) is not None:
            if self.asked:
                raise ValueError(
                    "A model has one validation set, but both a callback and eval_set ask for "
                    "one. Pass those rows as EarlyStopping(validation_data=...)."
                )
            self.choose_rows(ValidationData(pair), model, context)
            self.before = ()  # as in memory, an eval_set goes straight to the model
        elif stops_itself and not self.asked:
            self.choose_rows(_OWN_FRACTION, model, context)
        data, self.scratch = self.given or context.fold.run.data, context.fold.scratch
        self.fields = frozenset(name for name in context.fields if name in data)
        if self.scorers:
            self.fields |= self.scorers.fields | self.scorers.metadata_fields(model)

    def read(self, passes: Passes) -> Spill:
        """The batches of the validation rows, which are transformed once and kept in scratch."""
        keeping = _Keeping(self.scratch)
        if self.asked:
            keeping.ask(Request(Stage.SCORING, self.held_out, self.before, self.fields))
            passes.run_within(keeping, self.given)
        return keeping.batches


def given_pair(params: Mapping[str, Any]) -> tuple[Any, ...] | None:
    """The validation rows among the fit parameters: `eval_set`, or LightGBM's `eval_X, eval_y`."""
    given = [name for name in ("eval_set", "eval_X", "eval_y") if params.get(name) is not None]
    if not given:
        return None
    if given == ["eval_set"]:
        eval_set = params["eval_set"]
    elif given == ["eval_X", "eval_y"]:
        X, y = params["eval_X"], params["eval_y"]
        eval_set = list(zip(X, y, strict=True)) if isinstance(X, tuple) else [(X, y)]
    else:
        raise ValueError(
            f"Validation rows are either eval_set, or both eval_X and eval_y; got "
            f"{' and '.join(given)}. Pass them in one of these ways."
        )
    pairs = [eval_set] if isinstance(eval_set, tuple) else eval_set
    if not (isinstance(pairs, list) and len(pairs) == 1 and len(pairs[0]) == 2):
        raise ValueError(
            f"A model has one validation set, so eval_set is [(X, y)]; got {eval_set!r:.80}. Keep "
            "the pair that early stopping watches, or leave eval_set out to have rows held out."
        )
    return tuple(pairs[0])


def check_columns(X: Batch, training: Batch) -> None:
    """The libraries take the columns of validation rows by position, and check nothing."""
    are_named = is_frame(X) and is_frame(training)
    found, wanted = (list(each) if are_named else np.shape(each)[1] for each in (X, training))
    if found != wanted:
        raise ValueError(
            f"The validation rows need the columns of the training rows, {wanted!r:.200}; got "
            f"{found!r:.200}. Give them those columns, in that order."
        )


class _Keeping(Reader):
    def __init__(self, scratch: Scratch) -> None:
        self.batches = Spill(scratch)

    def consume(self, batch: FoldBatch) -> None:
        self.batches.append(batch.with_features(batch.X))


class RoundScores:
    """Scores each round of one model, at a cost that does not grow with its number of trees."""

    def __init__(self, validation: Validation, held_out: Spill, classes: Any) -> None:
        self.validation, self.held_out, self.classes = validation, held_out, classes
        self.scoring: Scoring | None = None

    def __call__(self, passes: Passes, model: Any, output: NDArray[Any]) -> float | None:
        """`output` has the booster's predictions for the validation rows, or its probabilities."""
        if self.scoring is None:
            assert self.validation.scorers is not None
            scorers = self.validation.scorers
            fitted = Fitted(model, (), FromOutput(self.classes, scorers.n_outputs > 1), False)
            self.scoring = Scoring(fitted, Span(self.validation.held_out.size), scorers)
            self.targets = _joined([batch.with_features(None) for batch in self.held_out])
        if not self.scoring.metrics:  # a callable scorer may ask anything of the model itself
            scoring = self.validation.scoring(model)
            assert scoring is not None
            passes.run_within(scoring)
            return score_of(scoring)
        for batch in replace(self.targets, features=output).split(_SCORED_ROWS):
            self.scoring.statistic.add(batch)
        self.scoring.end_pass()
        return score_of(self.scoring)


def _joined(batches: Sequence[FoldBatch]) -> FoldBatch:
    """One batch whose rows are numbered among themselves, so that no round walks all the data."""
    rows, fields = concat([(batch.rows, dict(batch.fields)) for batch in batches])
    return FoldBatch(rows.argsort(kind="stable").argsort(), None, to_numpy(fields["y"]), fields)
