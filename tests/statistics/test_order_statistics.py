"""Quantiles and modes in bounded memory, against NumPy on all the values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from oocml.sources.batches import take
from oocml.statistics.columns import Accepts
from oocml.statistics.modes import Modes
from oocml.statistics.quantiles import Quantiles, Sketches
from tests.learners.test_transformers import numbers


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.integers(0, 10**6), st.sampled_from([5, 200, 3000]), st.booleans(), st.booleans())
def test_quantiles_are_exact_when_little_is_kept(seed, batch_size, in_order, as_sparse):
    X = numbers(seed, 0.1, n=3000)
    X = np.sort(X, axis=0) if in_order else X
    table, levels = sparse.csr_array(X) if as_sparse else X, [0, 0.1, 0.5, 0.77, 1]
    quantiles, found, size = Quantiles(levels), None, max(batch_size, 60 * as_sparse)
    for _ in range(12):
        total = Sketches(Accepts(), 1, quantiles.pivots, len(X))
        for start in range(0, len(X), size):
            shard = Sketches(Accepts(), 1, quantiles.pivots, len(X))
            shard.add_matrix(take(table, slice(start, start + size)))
            total.merge(shard)
        assert all(window.size <= 128 for window in total.windows.values())
        if (found := quantiles.narrow(total)) is not None:
            break
    assert_allclose(found, np.nanquantile(X, levels, axis=0), rtol=1e-12)


def test_modes_are_exact_beyond_the_allowance(tmp_path):
    values = np.random.default_rng(0).integers(20_000, size=50_000)
    modes = Modes(allowance=1, scratch=tmp_path)
    for part in np.split(values, 50):
        shard = Modes(allowance=1, scratch=tmp_path)
        shard.add(0, part)
        modes.merge(shard)
        assert modes.size <= 4096
    assert modes.best({}) == {0: np.bincount(values).argmax()}
