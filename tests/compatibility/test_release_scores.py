"""Seeded runs give the scores that they gave in the releases."""

from functools import cache

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from oocml.sklearn_private.versions import IS_1_8
from tests.released import cases, of_each_release, stored

PANDAS_2 = pd.__version__.startswith("2.")


job = cache(cases.job)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "name"),
    [
        pytest.param(release, name, marks=[pytest.mark.numba] * (name == "compiled"))
        for release, name in of_each_release("jobs")
    ],
)
def test_a_seeded_run_gives_the_released_scores(release, name):
    if (IS_1_8 and name in ("weights and groups", "histogram")) or (
        PANDAS_2 and name in ("columns", "text")
    ):
        pytest.skip("the release too gives other scores with this version of a library")
    found, wanted = job(name), stored(release, "scores")[name]
    assert wanted
    for key, scores in wanted.items():
        assert_allclose(found[key], scores, rtol=0, atol=1e-9, equal_nan=False, err_msg=key)
