"""Scores against the number of training rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np

from oocml.evaluation.checkpoints.resuming import execute
from oocml.evaluation.functions.validating import review_and_split
from oocml.evaluation.reporting.results import LearningCurve
from oocml.evaluation.reporting.steps import steps_table
from oocml.evaluation.running.run import Run, RunOptions
from oocml.evaluation.running.trial import (
    Trial,
    TrialOptions,
    check_error_score,
    check_metric_names,
    check_one_metric,
    metric_names,
    report_failures,
    score_array,
)
from oocml.learners.models.options import AutoEpochs
from oocml.scoring.scoring import Scorers
from oocml.splitting.subsets import random_subsets


def learning_curve_ooc(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    time: Any = None,
    train_sizes: Sequence[float] = (0.1, 0.325, 0.55, 0.775, 1.0),
    cv: Any = 5,
    scoring: Any = None,
    params: Mapping[str, Any] | None = None,
    error_score: float | Literal["raise"] = "raise",
    return_times: bool = False,
    purge: bool = True,
    **run: Unpack[RunOptions],
) -> LearningCurve:
    """scikit-learn's `learning_curve`, with all sizes and folds trained in the same passes.

    Each size is a random subset of the fold's training rows, so a sorted file does no harm.
    `epochs="auto"` follows each size, so that a small one is not left untrained.

    >>> X, y = make_classification(500, random_state=0)
    >>> sizes, train_scores, test_scores = learning_curve_ooc(
    ...     SGDClassifier(), X, y, train_sizes=[0.25, 1.0], epochs=2
    ... )
    >>> sizes, test_scores.shape
    (array([100, 400]), (2, 5))

    Arguments not named below are those of `cross_val_score_ooc`. The result is scikit-learn's
    tuple, with `summary()`, `plot()` and a notebook display.

    Parameters
    ----------
    train_sizes
        Numbers of rows, or as floats their shares of the first fold's training rows.
    return_times
        Add the fit and score times to the result.
    """
    check_one_metric(scoring, "learning_curve_ooc")
    this_run = Run(X, y, groups, params, run, time=time)
    scorers, tolerant = Scorers.of(this_run.data, scoring), check_error_score(error_score)
    models, split = review_and_split(this_run, [estimator], scorers, cv, purge, tolerant)
    folds, seed = split.folds, this_run.settings.seed
    sizes = _in_rows(train_sizes, folds[0].train.size)
    subsets = [
        (number, rows)
        for number, fold in enumerate(folds)
        for rows in random_subsets(fold.train, sizes, seed)
    ]
    plan = this_run.plan(models, split, scorers, training=subsets)
    options = TrialOptions(scorers, tolerant, score_train=True)
    trials = []
    for (number, rows), context in zip(subsets, plan.contexts, strict=True):
        train, test = folds[number]
        if isinstance(this_run.epochs, AutoEpochs):  # "auto" follows the subset's size
            context.fold.epochs = AutoEpochs(this_run.data.n * rows.size // train.size)
        trials.append(Trial(estimator, context, test, options))
    settings = {"train_sizes": sizes, "scoring": scoring, "error_score": error_score}
    trials, _ = execute(this_run, plan, trials, settings)
    this_run.hand_back(estimator, [trial.callbacks for trial in trials])

    outcomes = [trial.result for trial in trials]
    report_failures(outcomes, error_score)
    check_metric_names(metric_names(outcomes), "learning_curve_ooc")
    tables = [score_array(outcomes, side, "score", error_score) for side in ("train", "test")]
    if return_times:
        tables += list(np.array([(each.fit_time, each.score_time) for each in outcomes]).T)
    curve = LearningCurve((np.array(sizes), *(t.reshape(len(folds), -1).T for t in tables)))
    curve.steps = steps_table(row for outcome in outcomes for row in outcome.steps)
    return curve


def _in_rows(train_sizes: Sequence[float], most: int) -> list[int]:
    sizes = np.asarray(train_sizes)
    top = 1 if sizes.dtype.kind == "f" else most
    is_list = sizes.ndim == 1 and sizes.size and sizes.dtype.kind in "iuf"
    if not (is_list and 0 < sizes.min() <= sizes.max() <= top):
        raise ValueError(
            f"train_sizes lists shares in (0, 1], or numbers of rows from 1 to {most:,}; got "
            f"{train_sizes!r}."
        )
    rows = (sizes * most).astype(int).clip(1) if sizes.dtype.kind == "f" else sizes
    return sorted(set(rows.tolist()))
