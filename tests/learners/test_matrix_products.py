"""The solver's products in blocks, against NumPy's whole ones."""

import numpy as np
import pytest

from oocml.learners.models.optimum.products import product


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("n_vectors", [1, 4, 33, 200])
@pytest.mark.parametrize("shape", [(1, 1), (7, 100), (2499, 100), (5000, 100), (5001, 100)])
def test_a_product_equals_numpys_whatever_the_blocks(shape, n_vectors, order):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.normal(size=shape), order=order)
    for matrix in (X, X.T):
        vectors = rng.normal(size=(n_vectors, matrix.shape[1]))
        np.testing.assert_allclose(product(matrix, vectors), vectors @ matrix.T, atol=1e-10)
