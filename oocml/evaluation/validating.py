"""Any number of models on the same folds and one scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oocml.evaluation.reporting.intervals import held_out_ratio
from oocml.evaluation.reporting.results import CrossValidation
from oocml.evaluation.reporting.steps import epochs_trained, steps_table
from oocml.evaluation.resuming import execute
from oocml.evaluation.run import Run
from oocml.evaluation.trial import (
    Trial,
    TrialOptions,
    check_error_score,
    metric_names,
    report_failures,
    score_array,
)
from oocml.learners.outline import accelerates
from oocml.scoring.scoring import Scorers
from oocml.scoring.segments import Segments, metrics_for_segments
from oocml.sources.containers import as_source
from oocml.sources.libraries import check_aligned
from oocml.splitting.rowsets import Fold
from oocml.views.named_columns import named_column


@dataclass(frozen=True)
class Asked:
    """The arguments of `cross_validate_ooc` that say what the result holds."""

    scoring: Any
    error_score: Any
    return_train_score: bool
    return_estimator: bool
    return_indices: bool


def validate(
    session: Run, estimators: Sequence[Any], cv: Any, purge: bool, by: Any, asked: Asked
) -> list[CrossValidation]:
    scorers, review = Scorers.of(session.data, asked.scoring), session.review
    tolerant = check_error_score(asked.error_score)
    plans = [review(estimator, scorers) for estimator in estimators]
    segments = None if by is None else _segments(session, by)
    metrics = [
        metrics_for_segments(scorers, each, review.classes_of(each)) if segments else {}
        for each in estimators
    ]
    folds = session.folds(cv, estimators[0], purge)
    for estimator in estimators:
        review.test_rows(estimator, scorers, [fold.test for fold in folds], tolerant=tolerant)
    contexts = session.contexts(
        [fold.train for fold in folds], estimators[0], beside=plans * (len(plans) > 1)
    )
    trials = []
    for estimator, own in zip(estimators, metrics, strict=True):
        methods, classes = (
            frozenset(each.method for each in own.values()),
            review.classes_of(estimator),
        )
        options = TrialOptions(
            scorers, tolerant, asked.return_train_score, asked.return_estimator, methods, classes
        )
        trials += [
            Trial(estimator, c, f.test, options) for c, f in zip(contexts, folds, strict=True)
        ]
    trials = execute(session, trials, folds, {**vars(asked), "by": segments is not None})
    session.hand_back(estimators[0], [trial.callbacks for trial in trials])
    report_failures([trial.result for trial in trials], asked.error_score)

    names, results = metric_names([trial.result for trial in trials]), []
    for number, own in enumerate(metrics):
        own_trials = trials[number * len(folds) : (number + 1) * len(folds)]
        results.append(result := _result(session, own_trials, folds, names, asked))
        if segments and (kept := [t.responses for t in own_trials if t.result.error is None]):
            result.segments = segments.score(kept, own, scorers)
    return results


def _segments(session: Run, by: Any) -> Segments:
    if isinstance(by, str):
        name, values = named_column(session.given_source, by, "by")
        return Segments(values, name)
    check_aligned([session.data.loader, by])
    if len(values := as_source(by)) != session.data.n:
        raise ValueError(
            f"by is a column's name, or has a value for each of the {session.data.n:,} rows; got "
            f"{len(values):,} values."
        )
    return Segments(values, getattr(by, "name", None) or "segment")


def _result(
    session: Run, trials: Sequence[Trial], folds: Sequence[Fold], names: Sequence[str], asked: Asked
) -> CrossValidation:
    outcomes = [trial.result for trial in trials]
    values: dict[str, Any] = {
        "fit_time": np.array([outcome.fit_time for outcome in outcomes]),
        "score_time": np.array([outcome.score_time for outcome in outcomes]),
    }
    if asked.return_estimator:
        values["estimator"] = [outcome.estimator for outcome in outcomes]
    if asked.return_indices:
        values["indices"] = {
            "train": tuple(fold.train.indices() for fold in folds),
            "test": tuple(fold.test.indices() for fold in folds),
        }
    for name in names:
        for side in ("test", "train") if asked.return_train_score else ("test",):
            values[f"{side}_{name}"] = score_array(outcomes, side, name, asked.error_score)
    reports = [row for outcome in outcomes for row in outcome.steps]
    return CrossValidation(
        values,
        epochs=epochs_trained(reports, session.epochs),
        passes=session.passes,
        accelerated=accelerates(trials[0].estimator, session.data, session.accelerate),
        ratio=held_out_ratio(folds),
        callbacks=[trial.callbacks for trial in trials],
        steps=steps_table(reports),
    )
