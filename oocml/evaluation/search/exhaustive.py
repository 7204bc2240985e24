"""Searches that train every candidate to the end."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from typing import Any

from sklearn.model_selection import ParameterGrid, ParameterSampler

from oocml.arguments import check_count
from oocml.evaluation.search import schedules
from oocml.evaluation.search.base import Search

_FEW = 20


@dataclass(eq=False, repr=False)
class OverGrid(Search):
    param_grid: Any

    def _some_settings(self) -> list[dict[str, Any]]:
        return list(islice(ParameterGrid(self.param_grid), _FEW))


@dataclass(eq=False, repr=False)
class OverDistributions(Search):
    param_distributions: Any

    def _draw(self, count: int, seed: int) -> list[dict[str, Any]]:
        """Draw `count` settings. If the distributions are lists that give fewer, take them all."""
        spaces = self.param_distributions
        sampler = ParameterSampler(spaces, count, random_state=seed)
        return list(ParameterSampler(spaces, len(sampler), random_state=seed))

    def _some_settings(self) -> list[dict[str, Any]]:
        return self._draw(_FEW, 0)


@dataclass(eq=False, repr=False, kw_only=True)
class GridSearchCV(OverGrid):
    """scikit-learn's `GridSearchCV`, with all candidates and folds trained on one scan.

    >>> X, y = make_classification(1000, random_state=0)
    >>> model = make_pipeline(StandardScaler(), SGDClassifier())
    >>> search = GridSearchCV(model, {"sgdclassifier__alpha": [0.01, 1000]}, epochs=2)
    >>> search.fit(oocml.DataLoader((X, y))).best_params_
    {'sgdclassifier__alpha': 0.01}
    >>> search.summary().columns.tolist()
    ['rank', 'sgdclassifier__alpha', 'mean', 'std', 'low', 'high', 'difference',
     'difference_low', 'difference_high']

    Parameters
    ----------
    estimator, param_grid, refit, return_train_score
        As in scikit-learn. A grid may swap whole Pipeline steps.
    scoring, cv, purge, epochs, random_state, n_jobs, callbacks, accelerate, progress
        As in `cross_validate_ooc`.
    error_score
        The score of a candidate that fails, whose error is kept in `cv_results_["error"]`; or
        "raise".
    checkpoint
        A folder in which the search is saved as it goes. The same call then resumes it. The
        folder holds pickles, so use only one that you trust.
    verbose, pre_dispatch
        `verbose` prints what scikit-learn prints, and insists on the progress bar. `pre_dispatch`
        is accepted so that a scikit-learn call runs unchanged, and has no effect.

    Attributes
    ----------
    cv_results_, best_estimator_, best_score_, best_params_, best_index_
        As in scikit-learn, and so are `scorer_`, `n_splits_`, `refit_time_` and `multimetric_`.
    epochs_, passes_
        The epochs, or with "auto" the most that a fold took, and the passes that `fit` made.
    accelerated_
        For each row of `cv_results_`, whether the compiled path trained it.
    """

    pre_dispatch: Any = None

    def _candidates(self, seed: int, full_rows: int) -> tuple[list[Any], list[schedules.Bracket]]:
        settings = list(ParameterGrid(self.param_grid))
        return settings, schedules.exhaustive(len(settings))


@dataclass(eq=False, repr=False, kw_only=True)
class RandomizedSearchCV(OverDistributions):
    """scikit-learn's `RandomizedSearchCV`: `n_iter` candidates, drawn from lists or distributions.

    For one `random_state` it draws the same candidates as scikit-learn. All else is as in
    `GridSearchCV`.

    >>> from scipy.stats import loguniform
    >>> X, y = make_classification(500, random_state=0)
    >>> search = RandomizedSearchCV(SGDClassifier(), {"alpha": loguniform(1e-4, 1)}, epochs=1)
    >>> len(search.fit(X, y).summary())
    10
    """

    n_iter: int = 10
    pre_dispatch: Any = None

    def _candidates(self, seed: int, full_rows: int) -> tuple[list[Any], list[schedules.Bracket]]:
        settings = self._draw(check_count("n_iter", self.n_iter), seed)
        return settings, schedules.exhaustive(len(settings))
