import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import model_selection as sk
from sklearn.linear_model import LogisticRegression, SGDClassifier

import oocml
from tests.doubles import Recording, Witness, blobs, numbered

pytestmark = pytest.mark.filterwarnings("ignore:The least populated", "ignore:A model cannot learn")
seeds = st.integers(0, 999)


def listed(splits):
    return [(train.tolist(), test.tolist()) for train, test in splits]


def labels(n, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(["b", "c", "a"], n, p=[0.6, 0.3, 0.1])
    return np.sort(y) if seed % 2 else y


@pytest.mark.slow
@pytest.mark.parametrize("name", ["KFold", "StratifiedKFold"])
@given(n=st.integers(30, 300) | st.just(70_000), k=st.integers(2, 7), seed=st.none() | seeds)
def test_k_folds_equal_scikit_learns(name, n, k, seed):
    options = {"shuffle": seed is not None, "random_state": seed}
    X, y = Recording(np.zeros(n)), labels(n, n)
    ours, theirs = getattr(oocml, name)(k, **options), getattr(sk, name)(k, **options)
    assert listed(ours.split(X, y)) == listed(theirs.split(y, y))
    assert X.reads == []


@given(
    st.integers(5, 80),
    st.integers(2, 6),
    st.none() | st.integers(1, 20),
    st.none() | st.integers(1, 9),
    st.integers(0, 4),
)
def test_forward_splits_equal_scikit_learns(n, k, most, size, gap):
    options = {"max_train_size": most, "test_size": size, "gap": gap}
    try:
        expected = listed(sk.TimeSeriesSplit(k, **options).split(np.zeros(n)))
    except ValueError:
        with pytest.raises(ValueError, match="fewer folds"):
            oocml.TimeSeriesSplit(k, **options).split(np.zeros(n))
    else:
        assert listed(oocml.TimeSeriesSplit(k, **options).split(np.zeros(n))) == expected


@given(
    st.integers(100, 300),
    st.sampled_from([None, 0.3, 17]),
    st.sampled_from([None, 0.5, 20]),
    st.booleans(),
    st.booleans(),
    seeds,
)
def test_holdout_has_the_rows_of_train_test_split(
    n, test_size, train_size, shuffle, stratify, seed
):
    assume(shuffle or not stratify)
    y = labels(n, seed)
    options = {
        "test_size": test_size,
        "train_size": train_size,
        "shuffle": shuffle,
        "random_state": seed,
    }
    expected = sk.train_test_split(np.arange(n), stratify=y if stratify else None, **options)
    assert listed(oocml.Holdout(stratify=stratify, **options).split(y, y)) == listed([expected])


@pytest.mark.parametrize("options", [{"test_size": 0.99}, {"train_size": 0.01}, {"train_size": 10}])
def test_a_holdout_with_an_empty_side_is_refused(options):
    with pytest.raises(ValueError, match=r"train|test"):
        oocml.Holdout(**options).split(np.zeros(10))


def test_hashed_folds_are_even_and_survive_appending():
    short, long = (listed(oocml.HashKFold(4).split(np.zeros(n))) for n in (10_000, 12_000))
    assert sorted(row for _, test in short for row in test) == list(range(10_000))
    for (train, test), (_, longer) in zip(short, long, strict=True):
        assert longer[: len(test)] == test
        assert abs(len(test) - 2500) < 150
        assert len(train) == 10_000 - len(test)
    assert short != listed(oocml.HashKFold(4, random_state=1).split(np.zeros(10_000)))


def test_hashed_groups_stay_together_whatever_their_dtype():
    groups = np.arange(600) % 60 - 5

    def folds(values):
        return listed(oocml.HashKFold(3).split(groups, groups=values))

    assert (
        folds(groups)
        == folds(groups.astype("i1"))
        == folds(groups * 1.0)
        == folds(groups.astype(object))
    )
    assert folds(groups.astype(str)) == folds(groups.astype(str).tolist())
    for train, test in folds(groups) + folds(groups.astype(str)):
        assert not set(groups[train]) & set(groups[test])
    with pytest.raises(ValueError, match="too few groups"):
        folds(groups * 0)


@pytest.mark.parametrize(
    "cv",
    [
        oocml.KFold(3),
        oocml.StratifiedKFold(3),
        oocml.TimeSeriesSplit(3),
        oocml.HashKFold(3),
        oocml.Holdout(),
    ],
)
def test_splitters_work_in_scikit_learn(cv):
    search = sk.GridSearchCV(LogisticRegression(), {"C": [1]}, cv=cv).fit(*blobs(300))
    assert search.n_splits_ == cv.get_n_splits()
    assert search.best_score_ > 0.7
    assert repr(cv).startswith(type(cv).__name__)


def indices(model, *data, **options):
    result = oocml.cross_validate_ooc(model, *data, epochs=1, return_indices=True, **options)
    return listed(zip(*result["indices"].values(), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "cv",
    [
        sk.ShuffleSplit(2, random_state=0),
        sk.RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0),
        sk.KFold(3, shuffle=True, random_state=1),
        sk.PredefinedSplit(np.arange(60) % 4 - 1),
        sk.LeaveOneOut(),
    ],
)
def test_any_splitter_works_here(cv):
    X, y = blobs(60)
    assert indices(SGDClassifier(), X, y, cv=cv) == listed(cv.split(X, y))


def test_a_number_of_folds():
    X, y = blobs(90)
    groups = np.arange(90) // 7
    assert indices(Witness(), X, y, cv=3) == listed(sk.KFold(3).split(X))
    assert indices(Witness(), X, y, groups=groups) == listed(sk.GroupKFold().split(X, y, groups))
    grouped = {"X": X, "y": y, "groups": groups}
    assert indices(SGDClassifier(), grouped) == listed(
        sk.StratifiedGroupKFold().split(X, y, groups)
    )


def test_two_files_one_of_a_single_class():
    X, y = blobs(90)
    y[:40] = 1
    view = oocml.concat([(X[:40], y[:40]), (X[40:], y[40:])])
    assert indices(SGDClassifier(), view) == listed(sk.StratifiedKFold().split(X, y))


def test_pairs_may_repeat_and_overlap():
    X, y = numbered(20)
    pairs = [([5, 1, 5, -1], (1, 3, 3)), (y < 4, range(2, 9))]
    loader = oocml.DataLoader((X, y * 0), shuffle=False)
    result = oocml.cross_validate_ooc(
        Witness(),
        loader,
        cv=iter(pairs),
        scoring="neg_mean_absolute_error",
        epochs=1,
        return_estimator=True,
    )
    assert [model.seen_.tolist() for model in result["estimator"]] == [[1, 5, 5, 19], [0, 1, 2, 3]]
    assert result["test_score"].tolist() == pytest.approx([-7 / 3, -5])


@pytest.mark.parametrize(
    ("cv", "error", "message"),
    [
        (11, ValueError, "more folds than rows: n_splits=11 for 10"),
        (1, ValueError, "at least 2"),
        ("five", TypeError, "cv is a number"),
        ([([0], [10])], IndexError, "10 is out of range"),
        ([([0], [])], ValueError, "no test rows"),
        ([], ValueError, "no fold"),
        (oocml.StratifiedKFold(2), ValueError, "continuous"),
    ],
)
def test_bad_cv(cv, error, message):
    with pytest.raises(error, match=message):
        oocml.cross_validate_ooc(Witness(), np.zeros((10, 1)), np.arange(10) / 3, cv=cv)


def test_a_splitter_finds_labels_and_groups_in_the_data():
    X, y, groups = np.zeros(60), np.arange(60) // 40, np.arange(60) % 12
    loader = oocml.DataLoader({"X": X, "y": y, "groups": groups})
    for cv, roles in [
        (oocml.StratifiedKFold(), {"y": y}),
        (oocml.Holdout(stratify=True), {"y": y, "groups": groups}),
        (oocml.HashKFold(2), {"groups": groups}),
    ]:
        np.testing.assert_equal(list(cv.split(loader)), list(cv.split(X, **roles)))
