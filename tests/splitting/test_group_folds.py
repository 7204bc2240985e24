"""Group folds against scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

from oocml.sources.containers import as_source
from oocml.splitting.folds import draw_folds
from oocml.splitting.population import Population
from oocml.splitting.rowsets import Numbered

pytestmark = pytest.mark.filterwarnings("ignore:The least populated class")


def drawn(cv, y, groups):
    population = Population(len(y), as_source(y), None if groups is None else as_source(groups))
    return draw_folds(cv, as_source(y), population, stratify=True, purge=True, seed=0)


@pytest.mark.parametrize("splitter", [GroupKFold, StratifiedGroupKFold])
@settings(max_examples=60)
@given(
    seed=st.integers(0, 1000),
    n_splits=st.integers(2, 10),
    n_classes=st.sampled_from([1, 2, 3, 9, 20]),
    largest=st.sampled_from([1, 2, 5, 30]),  # small groups tie often
    shuffle=st.booleans(),
    dtype=st.sampled_from([int, float, str]),
)
@pytest.mark.slow
def test_folds_are_scikit_learns(splitter, seed, n_splits, n_classes, largest, shuffle, dtype):
    rng = np.random.default_rng(seed)
    n_groups = rng.integers(40, 80)
    sizes = rng.integers(1, largest + 1, n_groups) if seed % 2 else largest
    groups = rng.permutation(rng.permutation(n_groups).repeat(sizes)).astype(dtype)
    y = rng.integers(n_classes, size=len(groups))
    y[:n_splits] = n_classes - 1
    cv = splitter(n_splits, shuffle=shuffle, random_state=seed if shuffle else None)
    expected = list(cv.split(y, y, groups))
    if not all(len(test) for _, test in expected):
        with pytest.raises(ValueError, match="has no test rows"):
            drawn(cv, y, groups)
        return
    for fold, (train, test) in zip(drawn(cv, y, groups), expected, strict=True):
        assert isinstance(fold.test, Numbered)
        assert fold.train.indices().tolist() == train.tolist()
        assert fold.test.indices().tolist() == test.tolist()


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (None, "needs groups"),
        (np.arange(20) % 2, "number of groups: 2"),
        ([np.nan] * 20, "missing"),
    ],
)
def test_groups_that_cannot_be_split_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        drawn(GroupKFold(3), np.arange(20) % 2, groups)
