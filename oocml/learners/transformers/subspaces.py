"""The leading eigenvectors of XᵀX, from its product with one block of vectors at a time."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

Array: TypeAlias = NDArray[Any]

_LEAST_GAIN = 1e-6  # iteration stops once no wanted eigenvalue grows by this share


class Eigenpairs(NamedTuple):
    values: Array  # largest first
    vectors: Array  # in columns


def _orthonormal(vectors: Array) -> Array:
    """The result is in C order, which a product with a sparse matrix would otherwise copy."""
    return np.ascontiguousarray(linalg.qr(vectors, mode="economic", check_finite=False)[0])


def _within(basis: Array, product: Array) -> Eigenpairs:
    """The eigenpairs of XᵀX within the span of the basis, in its coordinates."""
    values, vectors = np.linalg.eigh((basis.T @ product).astype(np.float64))
    return Eigenpairs(values[::-1].clip(0), vectors[:, ::-1])


class PowerIteration:
    """The iteration of `randomized_svd`, with each pair of its products in one step.

    From the same random start it visits the same subspaces, and so gives the same result.
    """

    def __init__(self, start: Array, n_iter: int, *, is_transposed: bool) -> None:
        self.basis, self.n_left, self.is_transposed = _orthonormal(start), n_iter, is_transposed

    def take(self, product: Array) -> Eigenpairs | None:
        """Take the product with `basis`. Return the result, or None if there is a new basis."""
        if self.n_left:
            self.basis, self.n_left = _orthonormal(product), self.n_left - 1
            return None
        values, vectors = _within(self.basis, product)
        if self.is_transposed:
            return Eigenpairs(values, self.basis @ vectors.astype(product.dtype))
        # This is Xᵀ times an orthonormal basis of X @ basis. The shift keeps null vectors finite.
        shift = float(np.finfo(product.dtype).eps * values[0]) or 1.0
        whitening = (vectors / np.sqrt(values + shift)).astype(product.dtype)
        left, roots, _ = linalg.svd((product + shift * self.basis) @ whitening, False)
        return Eigenpairs((roots.astype(np.float64) ** 2 - shift).clip(0), left)


class ConvergingIteration:
    """Knyazev's locally optimal block iteration, which goes on until the eigenvalues settle.

    Each step searches the span of the best vectors, their predecessors and their residuals.
    """

    def __init__(self, start: Array, n_wanted: int) -> None:
        self.basis, self.n_wanted, self.size = _orthonormal(start), n_wanted, min(start.shape)
        self.kept = self.kept_product = self.basis[:, :0]
        self.values: Any = -np.inf

    def take(self, product: Array) -> Eigenpairs | None:
        """Take the product with `basis`. Return the result, or None if there is a new basis."""
        span, product = np.hstack([self.kept, self.basis]), np.hstack([self.kept_product, product])
        values, vectors = _within(span, product)
        wanted, best = values[: self.n_wanted], vectors[:, : self.size].astype(span.dtype)
        least_gain = _LEAST_GAIN * wanted + np.finfo(span.dtype).eps * values[0]
        if (wanted - self.values <= least_gain).all() or span.shape[1] == len(span):
            return Eigenpairs(values[: self.size], span @ best)
        kept = _orthonormal(np.hstack([best, np.eye(*best.shape, dtype=best.dtype)]))
        self.kept, self.kept_product, self.values = span @ kept, product @ kept, wanted
        # The part of the best vectors' product that lies outside `kept` is their residual.
        whole = _orthonormal(np.hstack([self.kept, self.kept_product[:, : self.size]]))
        self.basis = np.ascontiguousarray(whole[:, kept.shape[1] :])
        return None
