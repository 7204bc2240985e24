"""Univariate selection by `f_classif`, `chi2` or `f_regression`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy import special
from sklearn.feature_selection import chi2, f_classif, f_regression

from oocml.learners.base import Summarizing
from oocml.learners.estimators import replacing
from oocml.statistics.association import ClassSums, Correlations


class UnivariateSelection(Summarizing):
    takes_y = True

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return estimator.score_func in _SCORES

    def statistic(self) -> partial[Any]:
        targets = self.context.fold.targets
        if self.estimator.score_func is not chi2:
            remedy = "Put the selector inside a MultiOutput estimator."
            targets.check_one_output(self.estimator.score_func.__name__, remedy)
        if self.estimator.score_func is f_regression:
            return partial(Correlations)
        return partial(
            ClassSums, tuple(targets.per_output[0].tolist()) if targets.n_outputs == 1 else None
        )

    def finish(self, statistic: Any) -> None:
        with np.errstate(divide="ignore", invalid="ignore"):
            found = _SCORES[self.estimator.score_func](statistic)
        with replacing(self.estimator, score_func=lambda X, y: found):
            self.estimator.fit(statistic.example, [0])


def _f_classif(found: ClassSums) -> tuple[Any, Any]:
    counts, sums = found.counts[found.counts > 0], found.sums[found.counts > 0]
    of_mean = sums.sum(axis=0) ** 2 / counts.sum()
    between = (sums**2 / counts[:, None]).sum(axis=0) - of_mean
    within = found.squares - of_mean - between
    freedoms = len(counts) - 1, counts.sum() - len(counts)
    scores = (between / freedoms[0]) / (within / freedoms[1])
    return scores, special.fdtrc(*freedoms, scores)


def _chi2(found: ClassSums) -> tuple[Any, Any]:
    if found.least < 0:
        raise ValueError(
            f"chi2 takes no negative values, but X holds {found.least:g}. Use f_classif."
        )
    counts, observed = found.counts[found.counts > 0], found.sums[found.counts > 0]
    expected = np.outer(counts / found.n_rows, found.totals)
    scores = ((observed - expected) ** 2 / expected).sum(axis=0)
    return scores, special.chdtrc(len(counts) - 1, scores)


def _f_regression(found: Correlations) -> tuple[Any, Any]:
    explained = np.nan_to_num(found.products**2 / found.X.squares / found.y.squares, posinf=0).clip(
        max=1
    )
    freedom = found.y.count[0] - 2
    scores = explained / (1 - explained) * freedom
    return np.nan_to_num(scores), special.fdtrc(1, freedom, scores)


_SCORES: dict[Any, Any] = {f_classif: _f_classif, chi2: _chi2, f_regression: _f_regression}
