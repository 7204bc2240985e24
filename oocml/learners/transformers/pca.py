"""`PCA`, from the covariance matrix."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.extmath import svd_flip
from sklearn.utils.validation import validate_data

from oocml.learners.base import Summarizing
from oocml.sizes import format_bytes
from oocml.sources.batches import is_sparse
from oocml.statistics.columns import Accepts, Matrix
from oocml.statistics.moments import Covariance

_LEAST_LIMIT = 256_000_000  # a covariance matrix may take this, or the fold's allowance if more


class _BoundedCovariance(Covariance):
    def __init__(self, most_bytes: int) -> None:
        super().__init__(Accepts(nan=False))
        self.most_bytes = most_bytes

    def add_matrix(self, X: Matrix, weights: Any = None) -> None:
        if (size := 8 * X.shape[1] ** 2) > self.most_bytes:
            others = "TruncatedSVD, which keeps X sparse" if is_sparse(X) else "IncrementalPCA"
            raise ValueError(
                f"An exact PCA of {X.shape[1]:,} features needs a covariance matrix of "
                f"{format_bytes(size)} for each fold. Use {others}."
            )
        super().add_matrix(X)


class PrincipalComponents(Summarizing):
    """Gives the decomposition of `svd_solver="full"`, which the other solvers approximate."""

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return bool(estimator.n_components != "mle")

    def statistic(self) -> partial[_BoundedCovariance]:
        return partial(_BoundedCovariance, max(self.context.fold.allowance, _LEAST_LIMIT))

    def finish(self, covariance: Covariance) -> None:
        pca, n, dtype = self.estimator, covariance.count, covariance.dtype
        validate_data(pca, covariance.example, accept_sparse="csr")
        rank = min(n, len(covariance.mean))
        values, vectors = np.linalg.eigh(covariance.squares / max(1, n - 1))
        variances = values[::-1][:rank].clip(0)
        ratios = variances / variances.sum()
        kept = self._n_components(ratios, is_sparse(covariance.example))
        _, components = svd_flip(None, vectors.T[::-1][:kept].copy(), u_based_decision=False)
        pca.n_samples_, pca.n_components_ = n, kept
        pca.noise_variance_ = variances[kept:].mean() if kept < rank else 0.0
        pca.mean_, pca.components_ = covariance.mean.astype(dtype), components.astype(dtype)
        pca.explained_variance_ = variances[:kept].astype(dtype)
        pca.explained_variance_ratio_ = ratios[:kept].astype(dtype)
        pca.singular_values_ = np.sqrt(variances[:kept] * (n - 1)).astype(dtype)

    def _n_components(self, ratios: Any, sparse: bool) -> int:
        asked, solver = self.estimator.n_components, self.estimator.svd_solver
        if asked is None:
            return len(ratios) - (solver == "arpack" or (solver == "auto" and sparse))
        if 0 < asked < 1:
            return min(len(ratios), int(np.searchsorted(ratios.cumsum(), asked, "right")) + 1)
        if asked > len(ratios):
            raise ValueError(
                f"PCA has at most as many components as rows or features, here {len(ratios):,}; "
                f"got n_components={asked}. Lower it."
            )
        return int(asked)
