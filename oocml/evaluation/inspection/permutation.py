"""Permutation importance, for all columns and repeats in one shuffled pass."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from oocml.arguments import check_count
from oocml.engine.batch import FoldBatch
from oocml.engine.learner import Stage, Step, Together
from oocml.engine.scanning.scan import plan_for
from oocml.evaluation.inspection.columns import column_of, prepare, with_columns
from oocml.evaluation.reporting.inspection import Importances
from oocml.evaluation.running.run import Run, RunOptions
from oocml.loading.budget import auto_batch_size
from oocml.loading.loader import budget_of, with_batch_size
from oocml.loading.plan import Plan
from oocml.scoring.scorers import resolve
from oocml.scoring.scoring import Scorers, Scoring
from oocml.sklearn_private import ScorerParts
from oocml.splitting.rowsets import RowSet, Span
from oocml.splitting.subsets import random_subsets

_LEAST_BATCH_ROWS = 64
_HELD_BYTES = 400  # for a row and a scoring, while batches of predictions wait to be spilled


class PermutedColumn(Step):
    """Permutes one column within each batch, which is a random draw from the whole file."""

    name = "a permuted column"

    def __init__(self, place: int, seed: tuple[int, ...]) -> None:
        self.place, self.seed = place, seed

    def apply(self, batch: FoldBatch) -> FoldBatch:
        n, random = len(batch.rows), np.random.default_rng([*self.seed, batch.rows[0]])
        others = (np.arange(n) + random.integers(1, max(2, n))) % n
        values = column_of(batch.X, self.place).take(others)
        return batch.with_features(with_columns(batch.X, {self.place: values}))


def permutation_importance_ooc(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    scoring: Any = None,
    n_repeats: int = 5,
    sample_weight: Any = None,
    max_samples: float = 1.0,
    **run: Unpack[RunOptions],
) -> Any:
    """scikit-learn's `permutation_importance`, in one pass whatever the number of columns.

    Each row takes the column's value from a random other row of a well-mixed buffer, so a sorted
    file does no harm. The columns are those of X, before any step of a Pipeline.

    >>> X, y = make_classification(1000, 4, n_redundant=0, shuffle=False, random_state=0)
    >>> model = oocml.Incremental(make_pipeline(StandardScaler(), SGDClassifier())).fit(X, y)
    >>> result = permutation_importance_ooc(model, oocml.DataLoader((X, y)), scoring="roc_auc")
    >>> result.importances.shape, int(result.importances_mean.argmax())
    ((4, 5), 1)

    Parameters
    ----------
    estimator
        A fitted model or Pipeline, or an `Incremental` or a search around one.
    X, y
        Rows that it was not trained on: a loader, a view or a container. y may be in the data.
    scoring
        A name or a result of `make_scorer`. A list or dict gives a dict of results.
    n_repeats, sample_weight
        As in scikit-learn.
    max_samples
        A share or a number of the rows, drawn once. The model predicts them for each column and
        repeat, so this is what saves time.
    random_state, n_jobs, progress
        As in `cross_validate_ooc`.

    Returns
    -------
    A `Bunch` of `importances_mean`, `importances_std` and `importances` (columns × repeats). It
    also has the columns' `feature_names`, a `summary()` by name, and `plot()`.
    """
    fitted, this_run, first = prepare(estimator, X, y, sample_weight, run)
    n_repeats, width = check_count("n_repeats", n_repeats), first.shape[1]
    rows, scorers = _sample(this_run, max_samples), Scorers.of(this_run.data, scoring)
    this_run.review.scorers(fitted.estimator, scorers, None)
    for name, scorer in scorers.by_name.items():
        if not isinstance(resolve(scorer, fitted.estimator), ScorerParts):
            raise ValueError(
                f"All columns are scored from their predictions, which the scorer {name!r} does "
                "not take. Use a name or make_scorer for scoring."
            )
    changes = [
        (PermutedColumn(place, (this_run.settings.seed, place, repeat)),)
        for place in range(width)
        for repeat in range(n_repeats)
    ]
    this_run.review.check_spill(fitted.estimator, scorers, [rows] * len(changes))
    scorings = [
        Scoring(replace(fitted, steps=(*change, *fitted.steps)), rows, scorers)
        for change in [(), *changes]
    ]
    for each in scorings:
        each.ask(replace(each.asked, stage=Stage.TRAINING))
    keeps_predictions = bool(this_run.review.whole_fold_metrics(fitted.estimator, scorers))
    reads = _shuffled_reads(this_run, rows, len(scorings) * keeps_predictions)
    this_run.execute(Together(scorings), reads)

    results = {}
    for name in scorers.by_name:
        baseline, *scores = (_checked(each.scores[name]) for each in scorings)
        results[name] = Importances(baseline - np.reshape(scores, (width, n_repeats)), first, name)
    return (
        results["score"]
        if isinstance(scoring, str) or scoring is None or callable(scoring)
        else results
    )


def _sample(run: Run, max_samples: float) -> RowSet:
    n = run.data.n
    count = int(max_samples if isinstance(max_samples, Integral) else max_samples * n)
    if not 2 <= count <= n:
        raise ValueError(
            f"max_samples is a share or a number that leaves 2 to {n:,} rows; got {max_samples!r}."
        )
    return random_subsets(Span(n), [count], run.settings.seed)[0]


def _shuffled_reads(run: Run, rows: RowSet, n_kept: int) -> Plan:
    """Plan shuffled batches, whatever the loader's own order and batch size."""
    data = run.data
    loader = data.loader
    budget = budget_of(loader, data.whole)
    size = auto_batch_size(budget.memory, budget.layout)
    size = min(size, max(_LEAST_BATCH_ROWS, budget.memory // _HELD_BYTES // max(1, n_kept)))
    data.loader = loader = with_batch_size(loader, max(2, size))
    loader.shuffle, loader.random_state = True, run.settings.seed
    reads = plan_for(data, [rows])
    if problem := reads.slow_shuffle():
        run.warn(problem)
    return reads


def _checked(score: Any) -> float:
    if isinstance(score, Exception):
        raise score
    return float(score)
