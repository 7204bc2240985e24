"""Cross-products gathered in pieces, against NumPy on all the rows."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from scipy import sparse

from oocml.engine.batch import FoldBatch
from oocml.statistics.cross_products import CrossProducts, TargetCoding


def gathered(X, y, weights=None, **options):
    statistic = CrossProducts(TargetCoding("weights", **options))
    statistic.add(FoldBatch(np.arange(len(y)), X, y, {"weights": weights}))
    return statistic


@given(
    cuts=st.sets(st.integers(1, 2999), max_size=5),
    container=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_matrix]),
    weighted=st.booleans(),
)
def test_any_pieces_give_the_scatter_of_all_rows_even_at_a_mean_of_1e9(cuts, container, weighted):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(3000, 6)) + np.linspace(0, 3, 3000)[:, None]
    table[:, 0] += 1e9
    table[:, 1] = 0.1
    table[:, 2] *= rng.random(3000) < 0.1
    weights = rng.random(3000) * (np.arange(3000) % 1500 > 700) if weighted else None

    whole = CrossProducts(TargetCoding())
    for rows in np.split(np.arange(3000), sorted(cuts)):
        X, y = container(table[rows, :4]), table[rows, 4:]
        whole.merge(gathered(X, y, weights[rows] if weighted else None))

    expected = np.cov(table - table[0], rowvar=False, ddof=0, aweights=weights)
    found = whole.scatter
    assert_allclose(found.squares / found.weight, expected[:, :4], rtol=0, atol=1e-13)
    assert_allclose(found.target_squares / found.weight, expected.diagonal()[4:], atol=1e-13)
    assert_allclose(
        found.origin + found.mean, np.average(table, axis=0, weights=weights), rtol=1e-13
    )
    assert not found.squares[1].any()
    assert whole.n_rows == 3000


def test_merging_leaves_the_other_as_it_was():
    X, y = np.random.default_rng(0).normal(size=(2, 50, 3))
    part, whole = gathered(X, y), CrossProducts(TargetCoding())
    before = pickle.dumps(part)
    whole.merge(part)
    whole.merge(gathered(X + 1, y))
    assert pickle.dumps(part) == before


def test_a_class_is_a_column_of_plus_and_minus_one_and_may_have_a_weight():
    X, y = np.arange(4.0)[:, None], np.array(["b", "a", "b", "b"])
    found = gathered(X, y, classes=("a", "b"), class_weights=(3.0, 1.0))
    expected = gathered(X, np.where(y == "b", 1, -1), np.array([1.0, 3, 1, 1]))
    assert_equal(found.scatter, expected.scatter)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, np.nan, "Input X contains NaN"),
        (0, np.inf, "Input X contains infinity"),
        (0, 1e200, "too large for float64"),
        (1, np.nan, "Input y contains NaN"),
        (2, np.nan, "sample_weight must be finite .* got nan"),
        (2, -1, "non-negative; got -1"),
    ],
)
def test_what_has_no_cross_products_is_refused(container, column, value, message):
    table = np.ones((5, 3))
    table[3, column] = value
    with pytest.raises(ValueError, match=message):
        gathered(container(table[:, :1]), table[:, 1], table[:, 2])
