"""Whether a score is better than those of models that are fitted on permuted targets."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
from sklearn.base import is_classifier

from oocml.arguments import check_count
from oocml.engine.dataset import Dataset
from oocml.evaluation.checkpoints.resuming import execute
from oocml.evaluation.functions.validating import review_and_split
from oocml.evaluation.permuting.learner import PermutationLearner
from oocml.evaluation.reporting.sweeps import PermutationTest
from oocml.evaluation.running.run import Run, RunOptions
from oocml.evaluation.running.trial import (
    TrialOptions,
    check_metric_names,
    check_one_metric,
    metric_names,
    report_failures,
    score_array,
)
from oocml.learners.estimators import is_native
from oocml.learners.steps.permutations import Permutations
from oocml.scoring.scoring import Scorers
from oocml.splitting.folds import draw_folds, is_number
from oocml.splitting.rowsets import Fold
from oocml.splitting.splitters import Splitter


def permutation_test_score_ooc(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    time: Any = None,
    cv: Any = 5,
    n_permutations: int = 100,
    scoring: Any = None,
    params: Mapping[str, Any] | None = None,
    purge: bool = True,
    **run: Unpack[RunOptions],
) -> PermutationTest:
    """scikit-learn's `permutation_test_score`, with the permutations trained in the same passes.

    For one `random_state` it draws the same permutations as scikit-learn. If the data has groups,
    y is permuted within each. Least squares fits them all at once, as further targets.

    >>> from sklearn.linear_model import Ridge
    >>> X, y = np.arange(200.0)[:, None] % 7, np.arange(200) % 7
    >>> score, permutation_scores, pvalue = permutation_test_score_ooc(
    ...     Ridge(), X, y, n_permutations=19
    ... )
    >>> round(score, 3), permutation_scores.shape, pvalue
    (1.0, (19,), 0.05)

    The other arguments are those of `cross_val_score_ooc`. The result is scikit-learn's tuple, with
    `passes`, `plot()` and a notebook display.
    """
    check_one_metric(scoring, "permutation_test_score_ooc")
    n_permutations = check_count("n_permutations", n_permutations)
    random = copy.deepcopy(run.get("random_state"))  # before the run draws its seed from it
    this_run = Run(X, y, groups, params, run, time=time)
    data, seed = this_run.data, this_run.settings.seed
    if "y" not in data:
        raise ValueError('A permutation test permutes y. Pass y, or open the data with y="...".')
    scorers = Scorers.of(data, scoring)
    models, split = review_and_split(this_run, [estimator], scorers, cv, purge, tolerant=False)
    plan = this_run.plan(models, split, scorers)

    random = random if isinstance(random, np.random.RandomState) else np.random.RandomState(seed)
    permutations = Permutations(data, n_permutations, random)
    if "groups" in data and _leave_y_alone(permutations, data.n):
        this_run.warn(
            "y is permuted within each group, which leaves it as it is, since each group has one "
            "value of y. So this test says nothing. Test on a table with a row for each group."
        )
    stratify = is_classifier(estimator) and data.n_outputs == 1
    redraw = partial(_draw, cv, stratify=stratify, purge=purge, seed=seed)
    options = TrialOptions(scorers, tolerant=False)
    learner = PermutationLearner(
        plan, options, permutations, redraw if _folds_vary(cv, data, stratify) else None
    )
    settings = {"n_permutations": n_permutations, "scoring": scoring}
    (learner,), passes = execute(this_run, plan, [learner], settings)
    this_run.hand_back(estimator, learner.callbacks)

    outcomes = [outcome for each in learner.outcomes for outcome in each]
    report_failures(outcomes, "raise")
    check_metric_names(metric_names(outcomes), "permutation_test_score_ooc")
    scores = np.array([score_array(o, "test", "score", "raise").mean() for o in learner.outcomes])
    pvalue = np.nan if np.isnan(scores).any() else np.mean(scores >= scores[0])
    result = PermutationTest((float(scores[0]), scores[1:], float(pvalue)))
    result.passes = passes
    return result


def _draw(cv: Any, data: Dataset, **options: Any) -> Sequence[Fold]:
    return draw_folds(cv, data.in_loader, data.population_for(cv), **options)


def _folds_vary(cv: Any, data: Dataset, stratify: bool) -> bool:
    """Whether scikit-learn, which splits again for each permutation, may get other folds."""
    if is_number(cv):  # folds by group or time do not notice a permutation within groups
        return stratify and "groups" not in data and not data.population.has_clock
    if isinstance(getattr(cv, "random_state", None), np.random.RandomState):
        return True
    if isinstance(cv, Splitter):
        return cv._uses_labels()
    return hasattr(cv, "split") and (not is_native(cv) or "Stratified" in type(cv).__name__)


def _leave_y_alone(permutations: Permutations, n: int) -> bool:
    y = permutations.targets(0, rows := np.arange(n))
    permuted = (permutations.targets(1 + number, rows) for number in range(permutations.count))
    return all(np.array_equal(each, y) for each in permuted)
