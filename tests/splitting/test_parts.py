"""The parts of many folds, and finding their rows, against plain masks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import LeaveOneGroupOut

import oocml
from oocml.splitting.locating import Locator
from oocml.splitting.parts import cut_into_parts
from oocml.splitting.rowsets import Others, Span, partition


def training_sets(kind, sizes):
    n, ends = sum(sizes), np.cumsum(sizes).tolist()
    if kind == "growing":
        return [Span(n + 5, 2, 2 + end) for end in ends]
    if kind == "in order":
        return [Others(Span(n, end - size, end)) for size, end in zip(sizes, ends, strict=True)]
    numbers = np.random.default_rng(0).permutation(np.arange(len(sizes)).repeat(sizes))
    return [fold.train for fold in partition(n, len(sizes), numbers.take)]


@pytest.mark.slow
@settings(max_examples=20)
@given(st.sampled_from(["growing", "in order", "scattered"]), st.integers(3, 70), st.booleans())
def test_a_folds_parts_hold_its_rows_once_and_are_found_among_any_rows(kind, n_folds, is_sorted):
    rng = np.random.default_rng(n_folds)
    training = training_sets(kind, rng.integers(1, 5, n_folds).tolist())
    rows = rng.permutation(training[0].n)[: training[0].n // 2]
    locator = Locator(rows := np.sort(rows) if is_sorted else rows)
    cuts = cut_into_parts(training)
    for whole in training:
        places = np.concatenate([locator.places(part) for part in cuts[whole]])
        assert_array_equal(np.sort(places), np.flatnonzero(whole.has(rows)))
        assert_array_equal(sum(part.count(rows) for part in cuts[whole]), whole.count(rows))
        assert sum(part.size for part in cuts[whole]) == whole.size


def test_a_thousand_folds_have_few_parts_each_and_share_them():
    cuts = cut_into_parts(training_sets("scattered", [2] * 1000))
    assert max(map(len, cuts.values())) < 20
    assert len(set().union(*cuts.values())) < 1500


def test_leaving_one_group_out_gives_the_folds_of_scikit_learn():
    X, cv = np.zeros((12, 1)), LeaveOneGroupOut()
    groups = np.array(list("cabbcaddabca"), object)
    found = oocml.cross_validate_ooc(
        DummyRegressor(), X, np.arange(12.0), groups=groups, cv=cv, return_indices=True
    )["indices"]
    for number, (train, test) in enumerate(cv.split(X, groups=groups)):
        assert_array_equal(found["train"][number], train)
        assert_array_equal(found["test"][number], test)
    with pytest.raises(ValueError, match=r"2 groups or more; got only \[7\]"):
        oocml.cross_validate_ooc(DummyRegressor(), X, X[:, 0], groups=[7] * 12, cv=cv)
