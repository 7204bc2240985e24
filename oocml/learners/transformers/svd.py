"""`TruncatedSVD`: from the covariance matrix if X is narrow, and else by iterating over passes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from oocml.learners.base import Fit, PlanContext, Summarizing
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.learners.transformers.iterating import Iterating
from oocml.learners.transformers.stateless import Choosing, Peek
from oocml.statistics.columns import Accepts
from oocml.statistics.moments import Covariance
from oocml.statistics.projections import Directions, ProjectedMoments

_MOST_FEATURES = 1000  # beyond this, a covariance matrix costs more than the iterations


class SingularVectors(Choosing):
    way = Way.EXACT

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan, size = super().plan(estimator, context), context.size
        if size and _is_wide(size):
            return _IteratedSVD.plan_for(estimator, size)
        if size and not size.may_widen:
            return plan
        if estimator.algorithm == "arpack":
            plan = replace(plan, other_way=Way.OPTIMUM)
        return replace(plan, depends_on="the number of features", needs_size=True)

    def choose(self, peek: Peek) -> Fit:
        if (count := self.estimator.n_components) > peek.size.n_features > 0:
            raise ValueError(
                f"TruncatedSVD has at most as many components as features, here "
                f"{peek.size.n_features:,}; got n_components={count}. Lower it."
            )
        if _is_wide(peek.size):
            return _IteratedSVD(self.estimator, self.context, peek)
        return _SVDFromCovariance(self.estimator, self.context)


def _is_wide(size: Size) -> bool:
    """With fewer rows than features, its own `fit` starts from a vector for the rows."""
    return size.n_features > min(_MOST_FEATURES, size.n_rows)


def _set_variances(svd: Any, variances: Any, total: float, example: Any) -> None:
    svd.explained_variance_ = variances.astype(svd.components_.dtype)
    svd.explained_variance_ratio_ = (variances / total).astype(svd.components_.dtype)
    validate_data(svd, example, skip_check_array=True)


class _SVDFromCovariance(Summarizing):
    """Runs its own `fit` on a few rows with the same XᵀX, which is all that the result rests on."""

    def statistic(self) -> partial[Covariance]:
        return partial(Covariance, Accepts(nan=False))

    def finish(self, covariance: Covariance) -> None:
        svd, n, scatter = self.estimator, covariance.count, covariance.squares
        # Columns of equal norm are decomposed, so that a large one does not swamp the others.
        norms = np.sqrt(scatter.diagonal().clip(0))
        divisors = np.where(norms, norms, 1)
        values, vectors = np.linalg.eigh(scatter / np.outer(divisors, divisors))
        root = np.sqrt(values.clip(0))[:, None] * vectors.T * norms
        svd.fit(np.vstack([root, np.sqrt(n) * covariance.mean]))
        variances = np.square(root @ svd.components_.T).sum(axis=0) / n
        svd.components_ = svd.components_.astype(covariance.dtype)
        svd.singular_values_ = svd.singular_values_.astype(covariance.dtype)
        _set_variances(svd, variances, scatter.trace() / n, covariance.example)


class _IteratedSVD(Iterating):
    @classmethod
    def n_power_iterations(cls, estimator: Any, size: Size) -> int | None:
        return estimator.n_iter if estimator.algorithm == "randomized" else None

    def take_vectors(self, squares: Any) -> partial[ProjectedMoments]:
        self.estimator.singular_values_ = np.sqrt(squares).astype(self.dtype)
        return partial(ProjectedMoments, Directions(self.estimator.components_.T))

    def take_moments(self, moments: ProjectedMoments) -> None:
        variances, total = moments.projected.variance, moments.variance.sum()
        _set_variances(self.estimator, variances, total, moments.example)
