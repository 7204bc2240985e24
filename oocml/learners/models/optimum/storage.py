"""A batch's features behind the products that a solver needs, with a class for each storage."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from oocml.engine.batch import FoldBatch
from oocml.learners.models.optimum.losses import Array
from oocml.learners.models.optimum.products import product
from oocml.learners.steps.codes import NumbersAndCodes
from oocml.learners.steps.encoding import Ones
from oocml.sources.batches import with_values
from oocml.sources.row_size import bytes_per_row
from oocml.statistics.importance import rarity

WIDEST_MATRIX = 2048  # no features × features matrix is made for more
_FLOATS = [np.float64, np.float32]


def as_matrix(X: Any) -> Any:
    """A float array or CSR matrix, as scikit-learn would take it. It may hold NaN."""
    if sparse.issparse(X) and X.format == "csr" and X.dtype in _FLOATS and min(X.shape):
        return with_values(X, X.data, sparse.csr_array)
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in _FLOATS):
        X = check_array(X, "csr", dtype=_FLOATS, ensure_all_finite=False, input_name="X")
    return sparse.csr_array(X) if sparse.issparse(X) else X


def storage_of(batch: FoldBatch, *, is_compiled: bool = False) -> Storage:
    if isinstance(batch.features, NumbersAndCodes):
        return Mixed.of(batch.features, len(batch.rows))
    X = as_matrix(batch.X)
    return Sparse(X, is_compiled) if sparse.issparse(X) else Dense(X)


@dataclass
class Storage(ABC):
    """A matrix X. Vectors go in and come out as the rows of an array."""

    values: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def is_wide(self) -> bool:
        """Whether it is sparse, and too wide for a features × features matrix."""
        return False

    @property
    def row_bytes(self) -> float:
        """The mean size of a row of `matrix`."""
        return bytes_per_row(self.values)

    @abstractmethod
    def times(self, vectors: Array) -> Array:
        """X v, for each vector."""

    @abstractmethod
    def transposed_times(self, vectors: Array) -> Array:
        """Xᵀ v, for each vector."""

    @abstractmethod
    def sandwich(self, weights: Array, offset: Array) -> Array:
        """Zᵀ diag(weights) Z, where Z is X + offset with a column of ones after it."""

    @abstractmethod
    def shifted(self) -> tuple[Self, Array]:
        """X less a shift that brings its columns near zero, and that shift."""

    def matrix(self) -> Any:
        """X as an array or a CSR matrix."""
        return self.values

    def rarity(self) -> Array:
        """How much a sample needs each row. It is not finite if X is not."""
        return rarity(self.values)

    def take(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])

    def astype(self, dtype: np.dtype[Any]) -> Self:
        return replace(self, values=self.values.astype(dtype, copy=False))

    def squared(self) -> Self:
        return replace(self, values=self.values**2)


class Dense(Storage):
    def times(self, vectors: Array) -> Array:
        return product(self.values, vectors)

    def transposed_times(self, vectors: Array) -> Array:
        return product(self.values.T, vectors)

    def sandwich(self, weights: Array, offset: Array) -> Array:
        scaled = with_ones(self.values, offset)
        scaled *= np.sqrt(weights).astype(scaled.dtype)[:, None]
        return (scaled.T @ scaled).astype(float)

    def shifted(self) -> tuple[Self, Array]:
        X = self.values
        shift = X[0] + (X[:16] - X[0]).mean(axis=0)  # exact for a constant column
        return replace(self, values=X - shift), shift.astype(float)


@dataclass
class Sparse(Storage):
    is_compiled: bool = False

    @property
    def is_wide(self) -> bool:
        return self.shape[1] > WIDEST_MATRIX

    @cached_property
    def _transposed(self) -> Any:
        X = self.values
        columns = sparse.csc_array(X.shape[::-1])  # `X.T` would copy a part of a buffer
        columns.data, columns.indices, columns.indptr = X.data, X.indices, X.indptr
        return columns

    def times(self, vectors: Array) -> Array:
        return product(self.values, vectors, is_compiled=self.is_compiled)

    def transposed_times(self, vectors: Array) -> Array:
        return product(self._transposed, vectors, is_compiled=self.is_compiled)

    def sandwich(self, weights: Array, offset: Array) -> Array:
        X = self.values
        weighted = with_values(X, X.data * weights.repeat(np.diff(X.indptr)))
        products = (self._transposed @ weighted).toarray()
        return _bordered(products, self._transposed @ weights, weights.sum(), offset)

    def shifted(self) -> tuple[Self, Array]:
        """Only the columns that every row stores can be shifted."""
        X, shift = self.values.copy(), np.zeros(self.shape[1])
        X.sum_duplicates()
        first = slice(X.indptr[1])
        shift[X.indices[first]] = X.data[first]
        shift[np.bincount(X.indices, minlength=len(shift)) < X.shape[0]] = 0
        X.data -= shift[X.indices]
        return replace(self, values=X), shift

    def astype(self, dtype: np.dtype[Any]) -> Self:
        return self._with_entries(self.values.data.astype(dtype, copy=False))

    def squared(self) -> Self:
        return self._with_entries(self.values.data**2)

    def _with_entries(self, entries: Array) -> Self:
        return replace(self, values=with_values(self.values, entries))


class Category(NamedTuple):
    """Some one-hot columns. Each row's code counts them from 1, and is 0 if none is set."""

    columns: slice
    codes: Array

    @property
    def n_codes(self) -> int:
        return int(self.columns.stop - self.columns.start) + 1

    def sums(self, weights: Array | None = None) -> Array:
        return np.bincount(self.codes, weights, self.n_codes)[1:]


@dataclass
class Mixed(Storage):
    """Numbers beside categories, whose one-hot columns are never built.

    A product with a category looks up each row's code, and a transposed one sums by code.
    """

    places: Array  # where the columns of `values` stand among all columns
    categories: list[Category]
    width: int

    @classmethod
    def of(cls, X: NumbersAndCodes, n_rows: int) -> Mixed:
        numbers, places, categories, width = [np.empty((0, n_rows))], list[int](), [], 0
        for block in X.blocks:
            if isinstance(block, Ones):
                for ones, (start, stop) in zip(block.columns.T, pairwise(block.edges), strict=True):
                    codes = np.subtract(ones, start - 1, dtype=np.intp)
                    np.maximum(codes, 0, out=codes)
                    categories.append(Category(slice(width + start, width + stop), codes))
                width += block.width
            else:
                numbers.append(block.T)
                places += range(width, width := width + block.shape[1])
        return cls(np.vstack(numbers, dtype=float).T, np.array(places, int), categories, width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.width

    @property
    def row_bytes(self) -> float:
        return 12 * (len(self.places) + len(self.categories))

    def times(self, vectors: Array) -> Array:
        sums: Array = vectors[:, self.places] @ self.values.T
        for each in self.categories:
            by_code = np.zeros((len(vectors), each.n_codes), vectors.dtype)
            by_code[:, 1:] = vectors[:, each.columns]
            sums += by_code.take(each.codes, axis=1)
        return sums

    def transposed_times(self, vectors: Array) -> Array:
        sums = np.empty((len(vectors), self.width))
        sums[:, self.places] = vectors @ self.values
        for each in self.categories:
            for number, vector in enumerate(vectors):
                sums[number, each.columns] = each.sums(vector)
        return sums

    def sandwich(self, weights: Array, offset: Array) -> Array:
        sums = self.transposed_times(weights[None])[0]
        products = np.diag(sums)  # a one-hot column is its own square
        products[self.places] = self.transposed_times(self.values.T * weights)
        products[:, self.places] = products[self.places].T
        for one, other in combinations(self.categories, 2):
            pairs, shape = one.codes * other.n_codes + other.codes, (one.n_codes, other.n_codes)
            block = np.bincount(pairs, weights, shape[0] * shape[1]).reshape(shape)[1:, 1:]
            products[one.columns, other.columns] = block
            products[other.columns, one.columns] = block.T
        return _bordered(products, sums, weights.sum(), offset)

    def shifted(self) -> tuple[Self, Array]:
        shift = np.zeros(self.width)
        numbers, shift[self.places] = Dense(self.values).shifted()
        return replace(self, values=numbers.values), shift

    def matrix(self) -> Any:
        n_rows, categories = len(self.values), self.categories
        entries = np.column_stack([self.values, *(each.codes > 0 for each in categories)])
        ones = (each.columns.start - 1 + each.codes for each in categories)
        columns = np.column_stack([np.tile(self.places, (n_rows, 1)), *ones]).astype(np.int32)
        is_set = entries != 0
        starts = np.append(0, is_set.sum(axis=1).cumsum()).astype(np.int32)
        return sparse.csr_array((entries[is_set], columns[is_set], starts), self.shape)

    def rarity(self) -> Array:
        """Each level's rows share a rarity of 1, so that a sample has about as many of each."""
        rarities = rarity(self.values)
        for each in self.categories:
            rarities += np.append(0, 1 / np.maximum(each.sums(), 1)).take(each.codes)
        return rarities

    def take(self, rows: Array) -> Self:
        categories = [Category(columns, codes[rows]) for columns, codes in self.categories]
        return replace(self, values=self.values[rows], categories=categories)


def columns_in_use(X: Any) -> Array:
    """Whether each column of a CSR matrix has an entry."""
    used = np.zeros(X.shape[1], bool)
    used[X.indices.astype(np.intp)] = True  # NumPy is several times slower with other indices
    return used


def with_ones(X: Array, offset: Array) -> Array:
    """X + offset, with a column of ones after it."""
    out: Array = np.empty((len(X), X.shape[1] + 1), X.dtype)
    np.add(X, offset.astype(X.dtype), out=out[:, :-1])
    out[:, -1] = 1
    return out


def _bordered(products: Array, sums: Array, total: float, offset: Array) -> Array:
    """The result of `sandwich`, from Xᵀ W X, from Xᵀ w and from the total of the weights."""
    matrix = np.empty((len(sums) + 1, len(sums) + 1))
    matrix[:-1, :-1], matrix[-1, :-1], matrix[:-1, -1], matrix[-1, -1] = products, sums, sums, total
    moved = np.flatnonzero(offset)
    matrix[moved] += np.outer(offset[moved], matrix[-1])
    matrix[:, moved] += np.outer(matrix[:, -1], offset[moved])
    return matrix
