"""`PCA`: from the covariance matrix if that fits in memory, and else by iterating over passes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.extmath import svd_flip
from sklearn.utils.validation import validate_data

from oocml.learners.base import Fit, PlanContext, Summarizing
from oocml.learners.fold import RunContext
from oocml.learners.plan import FitPlan, Way
from oocml.learners.sizes import Size
from oocml.learners.transformers.iterating import Iterating
from oocml.learners.transformers.own_fit import InMemoryTransformer
from oocml.learners.transformers.stateless import Choosing, Peek
from oocml.sizes import format_bytes
from oocml.sources.batches import is_sparse
from oocml.statistics.columns import Accepts
from oocml.statistics.moments import Covariance, Moments

_LEAST_LIMIT = 256_000_000  # a covariance matrix may take this, or a fold's share of memory


class PrincipalComponents(Choosing):
    way = Way.EXACT

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return bool(estimator.n_components != "mle")

    @classmethod
    def plan(cls, estimator: Any, context: PlanContext) -> FitPlan:
        plan, run, size = super().plan(estimator, context), context.run, context.size
        if run and size and _is_wide(size, run):
            if _can_iterate(estimator, size, run):
                return _IteratedPCA.plan_for(estimator, size)
            return InMemoryTransformer.plan(estimator, context)
        if size and not size.may_widen:
            return plan
        other_way = Way.OPTIMUM if _has_count(estimator) else Way.IN_MEMORY
        return replace(plan, depends_on="the number of features", other_way=other_way)

    def choose(self, peek: Peek) -> Fit:
        pca, size, run = self.estimator, peek.size, self.context.fold.run
        if _has_count(pca) and pca.n_components > (rank := min(size.n_rows, size.n_features)) > 0:
            raise ValueError(
                f"PCA has at most as many components as rows or features, here {rank:,}; "
                f"got n_components={pca.n_components}. Lower it."
            )
        if not _is_wide(size, run):
            return _PCAFromCovariance(pca, self.context)
        if _can_iterate(pca, size, run):
            return _IteratedPCA(pca, self.context, peek)
        return InMemoryTransformer(pca, self.context)


def _is_wide(size: Size, run: RunContext) -> bool:
    return 8 * size.n_features**2 > max(_LEAST_LIMIT, run.budget.memory // 5 // run.n_folds)


def _has_count(pca: Any) -> bool:
    return isinstance(pca.n_components, Integral) and bool(pca.n_components)


def _can_iterate(pca: Any, size: Size, run: RunContext) -> bool:
    """Whether iterating finds the components of wide X. If not, its rows must fit in memory."""
    if not _has_count(pca) and size.surely_exceeds(run.budget.memory):
        raise ValueError(
            f"PCA with n_components={pca.n_components} needs every component, and for "
            f"{size.n_features:,} features that takes a matrix of "
            f"{format_bytes(8 * size.n_features**2)}. Give n_components as a whole number."
        )
    return _has_count(pca)


def _set_variances(pca: Any, moments: Moments, variances: Any, rest: float, n: int) -> None:
    """Describe the `components_`, given their variances and the sum of all other variances."""
    dtype, n_others = moments.dtype, min(n, len(moments.mean)) - len(variances)
    validate_data(pca, moments.example, accept_sparse="csr")
    pca.n_samples_, pca.n_components_ = n, len(variances)
    pca.noise_variance_ = rest / n_others if n_others else 0.0
    pca.mean_, pca.explained_variance_ = moments.mean.astype(dtype), variances.astype(dtype)
    pca.explained_variance_ratio_ = (variances / (variances.sum() + rest)).astype(dtype)
    pca.singular_values_ = np.sqrt(variances * (n - 1)).astype(dtype)


class _PCAFromCovariance(Summarizing):
    """Gives the decomposition of `svd_solver="full"`, which the other solvers approximate."""

    def statistic(self) -> partial[Covariance]:
        return partial(Covariance, Accepts(nan=False))

    def finish(self, covariance: Covariance) -> None:
        pca, n = self.estimator, covariance.count
        values, vectors = np.linalg.eigh(covariance.squares / max(1, n - 1))
        variances = values[::-1][:n].clip(0)
        kept = self._n_components(variances / variances.sum(), is_sparse(covariance.example))
        _, components = svd_flip(None, vectors.T[::-1][:kept].copy(), u_based_decision=False)
        pca.components_ = components.astype(covariance.dtype)
        _set_variances(pca, covariance, variances[:kept], variances[kept:].sum(), n)

    def _n_components(self, ratios: Any, sparse: bool) -> int:
        asked, solver = self.estimator.n_components, self.estimator.svd_solver
        if asked is None:
            return len(ratios) - (solver == "arpack" or (solver == "auto" and sparse))
        if 0 < asked < 1:
            return min(len(ratios), int(np.searchsorted(ratios.cumsum(), asked, "right")) + 1)
        return int(asked)


class _IteratedPCA(Iterating):
    @classmethod
    def n_power_iterations(cls, estimator: Any, size: Size) -> int | None:
        share = estimator.n_components / min(size.n_rows, size.n_features)
        is_chosen = estimator.svd_solver == "auto" and share < 0.8 and not size.is_sparse
        if not (is_chosen or estimator.svd_solver == "randomized"):
            return None
        asked = estimator.iterated_power
        return (7 if share < 0.1 else 4) if asked == "auto" else int(asked)

    def start(self) -> partial[Moments]:
        return partial(Moments, Accepts(nan=False))

    def take_moments(self, moments: Moments) -> partial[Any]:
        self.moments, self.mean = moments, moments.mean.astype(self.dtype)
        return self.start_iteration()

    def take_vectors(self, squares: Any) -> None:
        n, rest = self.size.n_rows, max(0.0, self.moments.squares.sum() - squares.sum())
        freedom = max(1, n - 1)
        _set_variances(self.estimator, self.moments, squares / freedom, rest / freedom, n)
