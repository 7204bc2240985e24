"""The arrays and indexes behind a Series, whose dtypes NumPy does not know."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB

import oocml
from tests.doubles import blobs


@pytest.mark.parametrize("dtype", ["string", "category", "Int64", "string[pyarrow]"])
@pytest.mark.parametrize("unwrap", [lambda s: s.values, lambda s: s.array, pd.Index])
def test_they_serve_as_labels_groups_and_series(dtype, unwrap):
    X, y = blobs(120, 3)
    groups = np.arange(120) // 20
    labels, ids = (unwrap(pd.Series(each.astype(str)).astype(dtype)) for each in (y, groups))
    scores = oocml.cross_val_score_ooc(GaussianNB(), X, labels, groups=ids, cv=GroupKFold(3))
    expected = cross_val_score(GaussianNB(), X, y, groups=groups.astype(str), cv=GroupKFold(3))
    np.testing.assert_allclose(scores, expected)
    np.testing.assert_array_equal(
        oocml.sliding_window(X, 20, series=ids).load(), X.reshape(6, 20, 3)
    )
