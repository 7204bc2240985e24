"""Seeded runs give the scores that they gave in the release."""

import pytest
from numpy.testing import assert_allclose

from tests.released import cases, stored


@pytest.mark.parametrize("name", cases.JOBS)
def test_a_seeded_run_gives_the_released_scores(name):
    found, wanted = cases.job(name), stored("scores")[name]
    assert wanted
    for key, scores in wanted.items():
        assert_allclose(found[key], scores, rtol=0, atol=1e-9, equal_nan=False, err_msg=key)
