"""The solver's products, in blocks and in each kind of storage, against NumPy's plain ones."""

import numpy as np
import pytest
from scipy import sparse

from oocml.engine.batch import FoldBatch
from oocml.learners.models.optimum.matrix import DesignMatrix
from oocml.learners.models.optimum.products import product
from oocml.learners.models.optimum.storage import storage_of
from oocml.learners.steps.codes import NumbersAndCodes
from oocml.learners.steps.encoding import Ones


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("n_vectors", [1, 4, 33, 200])
@pytest.mark.parametrize("shape", [(1, 1), (7, 100), (2499, 100), (5000, 100), (5001, 100)])
def test_a_product_equals_numpys_whatever_the_blocks(shape, n_vectors, order):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.normal(size=shape), order=order)
    for matrix in (X, X.T):
        vectors = rng.normal(size=(n_vectors, matrix.shape[1]))
        np.testing.assert_allclose(product(matrix, vectors), vectors @ matrix.T, atol=1e-10)


@pytest.mark.numba
@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_sparse_products_equal_numpys(dtype):
    rng = np.random.default_rng(0)
    for n_vectors in range(1, 15):
        shape = rng.integers(1, 60, 2)
        X = (rng.normal(size=shape) * (rng.random(shape) < rng.random() ** 2)).astype(dtype)
        batch = FoldBatch(np.arange(len(X)), sparse.csr_array(X), None, {})
        storage, tolerance = storage_of(batch, is_compiled=True), 1000 * np.finfo(dtype).eps
        for times, matrix in ((storage.times, X.T), (storage.transposed_times, X)):
            vectors = rng.normal(size=(n_vectors, len(matrix))).astype(dtype)
            np.testing.assert_allclose(times(vectors), vectors @ matrix, atol=tolerance)


def stored(kind, seed):
    """Two encoders around some numbers, in one kind of storage and as a plain array."""
    rng = np.random.default_rng(seed)
    edges = np.array([0, 3, 3, 8])  # an encoder may drop the only level of a column
    levels = [rng.integers(-1, 3, 40), np.full(40, -1), rng.choice([-1, 3, 5, 7], 40)]
    ones = Ones(np.column_stack(levels).astype(np.int32), edges)
    numbers = rng.normal(size=(40, 2)) + np.array([0, 1000])
    X = np.hstack([np.eye(9)[levels, :8].sum(axis=0), numbers, np.eye(4)[levels[0], :3]])
    blocks = [ones, numbers, Ones(ones.columns[:, :1], edges[:2])]
    features = {"dense": X, "sparse": sparse.csr_array(X), "mixed": NumbersAndCodes(blocks, None)}
    return storage_of(FoldBatch(np.arange(40), features[kind], None, {})), X


@pytest.mark.parametrize("is_far", [False, True])
@pytest.mark.parametrize("kind", ["dense", "sparse", "mixed"])
def test_every_storage_gives_the_products_of_the_centred_matrix(kind, is_far):
    (storage, X), rng = stored(kind, 0), np.random.default_rng(1)
    matrix = DesignMatrix(storage, X.dtype, np.arange(0), is_far)
    centre = X.mean(axis=0) * (np.arange(X.shape[1]) % 3 == 0)
    Z = np.column_stack([X - centre, np.ones(len(X))])
    coef, weights, rows = rng.normal(size=(2, Z.shape[1])), rng.random((2, 40)), np.arange(0, 40, 3)
    hessians = np.array([Z.T * each @ Z for each in weights])
    pairs = [
        (matrix.matvec(coef[None, :, :-1], coef[None, :, -1], centre[None])[0], coef @ Z.T),
        (matrix.transpose_matvec(weights[None], centre[None])[0], weights @ Z),
        (matrix.sandwich(weights[0], centre), hessians[0]),
        (
            matrix.sandwich_diagonal(weights[None], centre[None]),
            [[hessians.diagonal(0, 1, 2)], [hessians[:, -1]]],
        ),
        (matrix.take(rows).dense(centre), Z[rows]),
    ]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, atol=1e-10 if is_far else 1e-6)
