"""`PCA`, from the covariance matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.extmath import svd_flip

from oocml.engine.batch import FoldBatch
from oocml.statistics.columns import Numeric
from oocml.loading.budget import format_bytes
from oocml.sources.batches import is_sparse

_LEAST_LIMIT = 256_000_000  # the matrix counts as part of the model, up to this or the allowance


class PrincipalComponents(Numeric):
    """Gives the decomposition that the solver "full" gives, and that the others approach."""

    allows_nan = False

    @classmethod
    def suits(cls, estimator: Any) -> bool:
        return bool(estimator.n_components != "mle")

    def begin(self) -> None:
        super().begin()
        self.count = 0
        self.mean: Any = 0.0
        self.scatter: Any = 0.0

    def consume(self, batch: FoldBatch) -> None:
        X = self.table(batch).astype(np.float64)
        (n, width), self.sparse = X.shape, is_sparse(X)
        if 8 * width**2 > max(self.allowance, _LEAST_LIMIT):
            raise ValueError(
                f"An exact PCA of {width:,} features needs a covariance matrix of "
                f"{format_bytes(8 * width**2)} for each fold. Use IncrementalPCA or TruncatedSVD."
            )
        mean = np.asarray(X.mean(axis=0)).ravel()
        if self.sparse:
            self.scatter += (X.T @ X).toarray() - n * np.outer(mean, mean)
        else:
            X -= mean
            self.scatter += X.T @ X
        shift, share = mean - self.mean, n / (self.count + n)
        self.scatter += np.outer(shift, shift * (self.count * share))
        self.mean, self.count = self.mean + shift * share, self.count + n

    def finish(self) -> None:
        pca, n = self.estimator, self.count
        rank = min(n, len(self.mean))
        values, vectors = np.linalg.eigh(self.scatter / max(1, n - 1))
        variances = values[::-1][:rank].clip(0)
        ratios = variances / variances.sum()
        kept = self._n_components(ratios)
        _, components = svd_flip(None, vectors.T[::-1][:kept].copy(), u_based_decision=False)
        pca.n_samples_, pca.n_components_ = n, kept
        pca.noise_variance_ = variances[kept:].mean() if kept < rank else 0.0
        pca.mean_, pca.components_ = self.mean.astype(self.dtype), components.astype(self.dtype)
        pca.explained_variance_ = variances[:kept].astype(self.dtype)
        pca.explained_variance_ratio_ = ratios[:kept].astype(self.dtype)
        pca.singular_values_ = np.sqrt(variances[:kept] * (n - 1)).astype(self.dtype)
        self.scatter = 0.0

    def _n_components(self, ratios: Any) -> int:
        asked, solver = self.estimator.n_components, self.estimator.svd_solver
        if asked is None:
            return len(ratios) - (solver == "arpack" or (solver == "auto" and self.sparse))
        if 0 < asked < 1:
            return min(len(ratios), int(np.searchsorted(ratios.cumsum(), asked, "right")) + 1)
        if asked > len(ratios):
            raise ValueError(
                f"PCA has at most as many components as rows or features, here {len(ratios):,}; "
                f"got n_components={asked}. Lower it."
            )
        return int(asked)
