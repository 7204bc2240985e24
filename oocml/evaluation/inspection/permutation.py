"""Permutation importance, for all columns and repeats in one shuffled pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray

from oocml.arguments import check_count
from oocml.engine.batch import FoldBatch
from oocml.engine.learner import RowSize, Stage, Step, Together
from oocml.engine.scanning.scan import plan_for
from oocml.evaluation.inspection.columns import column_of, prepare, with_columns
from oocml.evaluation.inspection.linear import WithScores, is_linear, on_arrays, on_scores
from oocml.evaluation.reporting.inspection import Importances
from oocml.evaluation.running.routing import check_taken
from oocml.evaluation.running.run import Run, RunOptions
from oocml.loading.budget import auto_batch_size
from oocml.loading.loader import budget_of, with_batch_size
from oocml.loading.plan import Plan
from oocml.scoring.fitted import Fitted
from oocml.scoring.scorers import resolve
from oocml.scoring.scoring import Scorers, Scoring
from oocml.sklearn_private import ScorerParts
from oocml.sources.batches import Rows
from oocml.splitting.rowsets import RowSet, Span
from oocml.splitting.subsets import random_subsets

_LEAST_BATCH_ROWS = 64
_HELD_BYTES = 400  # for a row and a scoring, while batches of predictions wait to be spilled
_MOST_JOINED = 4  # batches that are scored in one call, if that is all the work there is

_Changes: TypeAlias = Sequence[tuple[int, tuple[int, ...]]]  # a column's place, and a seed


class PermutedColumn(Step):
    """Permutes one column within each batch, which is a random draw from the whole file."""

    name, row_size = "a permuted column", RowSize.EVEN

    def __init__(self, place: int, seed: tuple[int, ...]) -> None:
        self.place, self.seed = place, seed

    def apply(self, batch: FoldBatch) -> FoldBatch:
        others = _rotated(np.arange(len(batch.rows)), batch.rows, self.seed)
        values = column_of(batch.X, self.place).take(others)
        return batch.with_features(with_columns(batch.X, {self.place: values}))


class PermutedTerm(Step):
    """The scores that a linear model would give after `PermutedColumn`, from `WithScores`.

    It takes several batches of `size` rows at once. Without a seed, it permutes nothing.
    """

    name, row_size = "a permuted column", RowSize.EVEN

    def __init__(self, coef: NDArray[Any], size: int, place: int, seed: tuple[int, ...]) -> None:
        self.coef, self.size, self.place, self.seed = coef, size, place, seed

    def apply(self, batch: FoldBatch) -> FoldBatch:
        column, scores = batch.X[:, self.place], batch.X[:, -len(self.coef) :]
        if not self.seed:
            return batch.with_features(scores)
        cuts = [slice(start, start + self.size) for start in range(0, len(column), self.size)]
        values = np.concatenate([_rotated(column[c], batch.rows[c], self.seed) for c in cuts])
        return batch.with_features(scores + np.outer(self.coef, values - column).T)


def _rotated(values: NDArray[Any], rows: Rows, seed: tuple[int, ...]) -> NDArray[Any]:
    shift = np.random.default_rng([*seed, rows[0]]).integers(1, max(2, len(rows)))
    return np.concatenate([values[shift:], values[:shift]])


def permutation_importance_ooc(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    scoring: Any = None,
    n_repeats: int = 5,
    sample_weight: Any = None,
    max_samples: float = 1.0,
    params: Mapping[str, Any] | None = None,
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
    params
        Metadata for the scorers. A value may be the name of a column.
    random_state, n_jobs, progress
        As in `cross_validate_ooc`.

    Returns
    -------
    A `Bunch` of `importances_mean`, `importances_std` and `importances` (columns × repeats). It
    also has the columns' `feature_names`, a `summary()` by name, and `plot()`.
    """
    fitted, this_run, first = prepare(estimator, X, y, sample_weight, run, params)
    n_repeats, width = check_count("n_repeats", n_repeats), first.shape[1]
    rows, scorers = _sample(this_run, max_samples), Scorers.of(this_run.data, scoring)
    this_run.review.scorers(fitted.estimator, scorers, None)
    check_taken(this_run.params, scorers.by_name.values(), fitted.estimator, scorers.offered)
    for name, scorer in scorers.by_name.items():
        if not isinstance(resolve(scorer, fitted.estimator), ScorerParts):
            raise ValueError(
                f"All columns are scored from their predictions, which the scorer {name!r} does "
                "not take. Use a metric of y and the predictions, by its name or from make_scorer."
            )
    changes = [
        (place, (this_run.settings.seed, place, repeat))
        for place in range(width)
        for repeat in range(n_repeats)
    ]
    this_run.review.check_spill(fitted.estimator, scorers, [rows] * len(changes))
    keeps_predictions = bool(this_run.review.whole_fold_metrics(fitted.estimator, scorers))
    size = _batch_size(this_run, (1 + len(changes)) * keeps_predictions)
    if not is_linear(fitted, width):
        models = _with_permuted_columns(fitted, changes, 0)
    elif keeps_predictions or fitted.model.coef_.size > width**2:
        # Correcting the scores would break the ties among equal rows, on which a ranking depends.
        # It saves nothing where the scores outnumber the columns.
        fitted = on_arrays(fitted, scorers.n_outputs)
        models = _with_permuted_columns(fitted, changes, len(fitted.steps))
    else:
        models = _with_permuted_terms(on_arrays(fitted, scorers.n_outputs), changes, size)
        size *= _batches_at_once(this_run, 8 * size * sum(np.atleast_2d(fitted.model.coef_).shape))
    scorings = [Scoring(model, rows, scorers) for model in models]
    for each in scorings:
        each.ask(replace(each.asked, stage=Stage.TRAINING))
    this_run.execute(Together(scorings), _shuffled_reads(this_run, rows, size))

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


def _with_permuted_columns(fitted: Fitted, changes: _Changes, n_shared: int) -> list[Fitted]:
    """The model as it is, and then with each change, which follows the first `n_shared` steps."""
    first, last = fitted.steps[:n_shared], fitted.steps[n_shared:]
    changed = [replace(fitted, steps=(*first, PermutedColumn(*each), *last)) for each in changes]
    return [fitted, *changed]


def _with_permuted_terms(fitted: Fitted, changes: _Changes, size: int) -> list[Fitted]:
    scores, model = WithScores(fitted.model), on_scores(fitted)
    terms = (PermutedTerm(scores.coef[:, at], size, at, seed) for at, seed in [(0, ()), *changes])
    return [replace(model, steps=(*fitted.steps, scores, term)) for term in terms]


def _batch_size(run: Run, n_kept: int) -> int:
    """The rows among which a column is permuted, whatever the loader's own batch size."""
    budget = budget_of(run.data.loader, run.data.whole)
    held = max(_LEAST_BATCH_ROWS, budget.memory // _HELD_BYTES // max(1, n_kept))
    return max(2, min(auto_batch_size(budget.memory, budget.layout), held))


def _batches_at_once(run: Run, batch_bytes: int) -> int:
    budget = budget_of(run.data.loader, run.data.whole)
    if budget.layout.by_item:  # the shuffle of such a source depends on the batch size
        return 1
    return max(1, min(_MOST_JOINED, budget.memory // 8 // batch_bytes))


def _shuffled_reads(run: Run, rows: RowSet, batch_size: int) -> Plan:
    """Plan shuffled batches, whatever the loader's own order."""
    data = run.data
    data.loader = loader = with_batch_size(data.loader, batch_size)
    loader.shuffle, loader.random_state = True, run.settings.seed
    reads = plan_for(data, [rows])
    if problem := reads.slow_shuffle():
        run.warn(problem)
    return reads


def _checked(score: Any) -> float:
    if isinstance(score, Exception):
        raise score
    return float(score)
