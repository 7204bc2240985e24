"""Cross-validating any number of models on the same folds, in one scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oocml.arguments import check_choice
from oocml.evaluation.checkpoints.resuming import execute
from oocml.evaluation.predictions.kept import Keep
from oocml.evaluation.predictions.returned import ReturnedPredictions
from oocml.evaluation.reporting.intervals import held_out_ratio
from oocml.evaluation.reporting.results import CrossValidation
from oocml.evaluation.reporting.steps import epochs_trained, steps_table
from oocml.evaluation.running.run import Run, Split
from oocml.evaluation.running.trial import (
    Trial,
    TrialOptions,
    check_error_score,
    metric_names,
    report_failures,
    score_array,
)
from oocml.learners.models.callbacks import hand_back
from oocml.learners.plan import FitPlan
from oocml.learners.registry import accelerates
from oocml.scoring.holdout_blocks import draw_blocks
from oocml.scoring.scoring import Scorers
from oocml.scoring.segments import Segments, metrics_for_segments
from oocml.sources.containers import as_source
from oocml.sources.libraries import check_aligned
from oocml.splitting.rowsets import Fold
from oocml.views.named_columns import named_column


@dataclass(frozen=True)
class OutputOptions:
    """The arguments of `cross_validate_ooc` that say what the result holds."""

    scoring: Any
    error_score: Any
    return_train_score: bool
    return_estimator: bool
    return_indices: bool
    return_predictions: bool
    keep: Keep

    def __post_init__(self) -> None:
        check_choice("return_predictions", self.return_predictions, (True, False))
        if self.keep is not None and not self.return_predictions:
            raise ValueError(
                f"keep={self.keep!r} names columns to put beside the predictions, but none are "
                "returned. Add return_predictions=True."
            )

    @property
    def saved(self) -> dict[str, Any]:
        """What a checkpoint depends on. Those of earlier releases do not name the last two."""
        unsaved = ["keep"] if self.return_predictions else ["keep", "return_predictions"]
        return {name: value for name, value in vars(self).items() if name not in unsaved}


def review_and_split(
    run: Run, estimators: Sequence[Any], scorers: Scorers, cv: Any, purge: bool, tolerant: bool
) -> tuple[list[FitPlan], Split]:
    """Review the models and draw the folds. It raises if a model or a score cannot work."""
    models = [run.review(estimator, scorers) for estimator in estimators]
    split = run.split(cv, estimators[0], purge)
    for estimator in estimators:
        run.review.test_rows(estimator, scorers, [f.test for f in split.folds], tolerant=tolerant)
    return models, split


def validate(
    run: Run, estimators: Sequence[Any], cv: Any, purge: bool, by: Any, output: OutputOptions
) -> list[CrossValidation]:
    scorers, review = Scorers.of(run.data, output.scoring), run.review
    tolerant = check_error_score(output.error_score)
    models, split = review_and_split(run, estimators, scorers, cv, purge, tolerant)
    segments = None if by is None else _segments(run, by)
    metrics = [
        metrics_for_segments(scorers, each, review.classes_of(each)) if segments else {}
        for each in estimators
    ]
    returned, folds = None, split.folds
    if output.return_predictions:
        returned = ReturnedPredictions(run, scorers, output.keep)
        returned.check(estimators, folds)
    plan = run.plan(models, split, scorers)
    blocks = draw_blocks(run.data, *split, seed=run.settings.seed)
    common = TrialOptions(
        scorers, tolerant, output.return_train_score, output.return_estimator, blocks=blocks
    )
    trials = []
    for estimator, own in zip(estimators, metrics, strict=True):
        methods = frozenset(each.method for each in own.values())
        methods |= set(returned.methods(estimator) if returned else ())
        options = replace(common, kept_methods=methods, classes=review.classes_of(estimator))
        trials += [
            Trial(estimator, c, f.test, options) for c, f in zip(plan.contexts, folds, strict=True)
        ]
    trials, passes = execute(run, plan, trials, {**output.saved, "by": segments is not None})
    by_model = [trials[first : first + len(folds)] for first in range(0, len(trials), len(folds))]
    for estimator, own_trials in zip(estimators, by_model, strict=True):
        run.hand_back(estimator, [trial.callbacks for trial in own_trials])
    hand_back(run.settings.callbacks, [trial.callbacks for trial in trials])  # these see all models
    report_failures([trial.result for trial in trials], output.error_score)

    names, results = metric_names([trial.result for trial in trials]), []
    for estimator, own, own_trials in zip(estimators, metrics, by_model, strict=True):
        results.append(result := _result(run, own_trials, folds, names, output, passes))
        kept = {n: t.responses for n, t in enumerate(own_trials) if t.result.error is None}
        if segments and kept:
            result.segments = segments.score(list(kept.values()), own, scorers)
        if returned and kept:
            result._table = returned.table(estimator, kept)
    return results


def _segments(run: Run, by: Any) -> Segments:
    if isinstance(by, str):
        name, values = named_column(run.given_source, by, "by")
        return Segments(values, name)
    check_aligned([run.data.loader, by])
    if len(values := as_source(by)) != run.data.n:
        raise ValueError(
            f"by is a column's name, or has a value for each of the {run.data.n:,} rows; got "
            f"{len(values):,} values."
        )
    return Segments(values, getattr(by, "name", None) or "segment")


def _result(
    run: Run,
    trials: Sequence[Trial],
    folds: Sequence[Fold],
    names: Sequence[str],
    output: OutputOptions,
    passes: int,
) -> CrossValidation:
    outcomes = [trial.result for trial in trials]
    values: dict[str, Any] = {
        "fit_time": np.array([outcome.fit_time for outcome in outcomes]),
        "score_time": np.array([outcome.score_time for outcome in outcomes]),
    }
    if output.return_estimator:
        values["estimator"] = [outcome.estimator for outcome in outcomes]
    if output.return_indices:
        values["indices"] = {
            "train": tuple(fold.train.indices() for fold in folds),
            "test": tuple(fold.test.indices() for fold in folds),
        }
    for name in names:
        for side in ("test", "train") if output.return_train_score else ("test",):
            values[f"{side}_{name}"] = score_array(outcomes, side, name, output.error_score)
    reports = [row for outcome in outcomes for row in outcome.steps]
    return CrossValidation(
        values,
        epochs=epochs_trained(reports, run.epochs),
        passes=passes,
        accelerated=accelerates(trials[0].estimator, run.data, run.settings.accelerate),
        ratio=held_out_ratio(folds),
        blocks=blocks.kind if (blocks := trials[0].options.blocks) else None,
        left_out={f"test_{name}": each for name, each in outcomes[0].left_out.items()},
        callbacks=[trial.callbacks for trial in trials],
        steps=steps_table(reports),
    )
