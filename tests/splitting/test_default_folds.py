"""Groups and times are respected wherever the user names no splitter."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as sk
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingRegressor
from sklearn.linear_model import LassoCV, LinearRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import oocml
from oocml import Holdout, Incremental
from oocml.callbacks import EarlyStopping
from tests.doubles import Witness

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
TIME, GROUPS = np.tile(np.arange(120), 5), RNG.permutation(np.arange(600) // 10)
WALK = RNG.normal(size=(120, 4)).cumsum(axis=0)[TIME] + RNG.normal(0, 0.01, (600, 4))
X, Y = WALK[:, :3], WALK[:, 3]
NEAREST = KNeighborsRegressor(1)
FORWARD = [
    tuple(np.flatnonzero(np.isin(TIME, side)) for side in fold)
    for fold in sk.TimeSeriesSplit(5).split(np.arange(120))
]
ROLES = pytest.mark.parametrize(
    ("role", "folds"),
    [({"time": TIME}, FORWARD), ({"groups": GROUPS}, list(sk.GroupKFold(5).split(X, Y, GROUPS)))],
    ids=["time", "groups"],
)


@pytest.mark.slow
@ROLES
def test_every_entry_point_takes_a_number_for_those_folds(role, folds):
    expected = sk.cross_val_score(NEAREST, X, Y, cv=folds)
    assert_allclose(oocml.cross_val_score_ooc(NEAREST, X, Y, **role), expected)
    assert_allclose(oocml.compare_ooc({"a": NEAREST}, X, Y, **role)["a"]["test_score"], expected)
    search = oocml.GridSearchCV(NEAREST, {"p": [2]}).fit(X, Y, **role)
    assert_allclose(search.best_score_, expected.mean())
    nested = Incremental(clone(search)).fit(X, Y, **role).estimator_
    assert_allclose(nested.best_score_, expected.mean())
    curve = oocml.learning_curve_ooc(NEAREST, X, Y, train_sizes=[1.0], **role)
    assert_allclose(curve[2][0, 0], expected[0])
    predicted, (train, test) = oocml.cross_val_predict_ooc(NEAREST, X, Y, **role), folds[2]
    assert_allclose(predicted[test], clone(NEAREST).fit(X[train], Y[train]).predict(X[test]))


def test_a_named_splitter_keeps_its_folds():
    ours = oocml.cross_val_score_ooc(NEAREST, X, Y, time=TIME, cv=sk.KFold())
    assert_allclose(ours, sk.cross_val_score(NEAREST, X, Y))
    ours = next(Holdout(shuffle=True).split({"X": X, "time": TIME}))
    assert_array_equal(ours[1], sk.train_test_split(np.arange(600), random_state=0)[1])


@pytest.mark.parametrize("cv", [5, Holdout()])
@pytest.mark.parametrize("run", [oocml.cross_validate_ooc, oocml.explain])
def test_groups_beside_a_time_need_a_choice(run, cv):
    with pytest.raises(ValueError, match="both groups and a time.*WalkForward.*GroupKFold"):
        run(Ridge(), X, Y, groups=GROUPS, time=TIME, cv=cv)


@pytest.mark.parametrize(
    ("cv", "role"),
    [
        (oocml.WalkForward(2), "time"),
        (Holdout(shuffle=False), "time"),
        (sk.GroupKFold(2), "groups"),
        (Holdout(shuffle=True), "groups"),
    ],
)
def test_inner_folds_and_validation_rows_follow_that_choice(cv, role):
    roles, apart = {"groups": GROUPS, "time": TIME}, []

    def scorer(model, X, y):
        trained, tested = roles[role][model.seen_.astype(int)], roles[role][y.astype(int)]
        is_new = not np.isin(tested, trained).any()
        apart.append(is_new and (role == "groups" or trained.max() < tested.min()))
        return 0

    rows = np.arange(600.0)
    loader = oocml.DataLoader((rows[:, None], rows), shuffle=False)
    options = {"cv": cv, "scoring": scorer, "epochs": 1, **roles}
    search = oocml.GridSearchCV(Witness(), {}, cv=2, scoring=scorer)
    oocml.cross_validate_ooc(search, loader, **options | {"scoring": lambda *_: 0})
    oocml.cross_validate_ooc(
        Witness(), loader, callbacks=[EarlyStopping(scoring=scorer)], **options
    )
    assert len(apart) >= 4
    assert all(apart)


def test_holdout_takes_whole_groups_as_group_shuffle_split_does():
    for sizes in ({"test_size": 0.25}, {"test_size": 0.2, "train_size": 0.5}):
        expected = next(sk.GroupShuffleSplit(1, random_state=0, **sizes).split(X, Y, GROUPS))
        ours = next(Holdout(**sizes).split({"X": X, "groups": GROUPS}))
        assert [side.tolist() for side in ours] == [side.tolist() for side in expected]
    rare = GROUPS < 4
    for seed in range(5):
        train, test = next(Holdout(stratify=True, random_state=seed).split(X, rare, GROUPS))
        assert (rare[test].sum(), len(test)) == (10, 150)
        assert not set(GROUPS[train]) & set(GROUPS[test])


def test_holdout_takes_the_latest_rows():
    data = {"X": X, "time": TIME}
    train, test = next(Holdout().split(data))
    assert (TIME[train].max(), TIME[test].min(), len(train), len(test)) == (89, 90, 450, 150)
    train, test = next(Holdout(train_size=100, test_size=50).split(data))
    assert (set(TIME[train]), set(TIME[test])) == (set(range(20)), set(range(20, 30)))
    with pytest.raises(ValueError, match="add shuffle=True"):
        Holdout(stratify=True).split(data, Y > 0)


@pytest.mark.slow
@ROLES
@pytest.mark.parametrize("model", [LassoCV(), sk.GridSearchCV(NEAREST, {"n_neighbors": [1, 30]})])
def test_an_estimators_own_folds(model, role, folds):
    ours = Incremental(model).fit(X, Y, **role).estimator_
    expected = clone(model).set_params(cv=folds).fit(X, Y)
    name = "alpha_" if isinstance(model, LassoCV) else "best_score_"
    assert_allclose(getattr(ours, name), getattr(expected, name))
    assert ours.cv is None


@ROLES
def test_stacking_trains_its_last_model_on_the_tested_rows(role, folds):
    model = StackingRegressor([("near", NEAREST)], LinearRegression())
    ours = Incremental(model).fit(X, Y, **role).estimator_.final_estimator_
    responses = [clone(NEAREST).fit(X[train], Y[train]).predict(X[test]) for train, test in folds]
    tested = np.concatenate([test for _, test in folds])
    expected = LinearRegression().fit(np.concatenate(responses)[:, None], Y[tested])
    assert_allclose(ours.coef_, expected.coef_)


@ROLES
def test_target_encodings_come_from_earlier_rows_or_other_groups(role, folds):
    (ids,) = role.values()
    category = (ids // 3 % 11)[:, None]
    model = make_pipeline(TargetEncoder(), LinearRegression())
    ours = Incremental(model).fit(category, Y, **role).estimator_
    encoded = np.full((600, 1), Y[TIME < 1].mean())
    if "time" in role:  # the first fold's training rows are split again
        folds = folds + [(t > TIME, (t <= TIME) & (t + 3 > TIME)) for t in range(5, 20, 3)]
        folds += [(t > TIME, t == TIME) for t in range(1, 5)]  # five times give four folds
    for train, test in folds:
        encoded[test] = TargetEncoder().fit(category[train], Y[train]).transform(category[test])
    assert_allclose(ours[1].coef_, LinearRegression().fit(encoded, Y).coef_)
    assert_allclose(ours[0].encodings_[0], TargetEncoder().fit(category, Y).encodings_[0])


@pytest.mark.slow
@pytest.mark.parametrize("role", [{"time": TIME}, {"groups": GROUPS}])
def test_a_share_as_cv_is_a_holdout(role):
    y = np.sin(3 * Y) > 0
    model = sk.TunedThresholdClassifierCV(GaussianNB(), cv=0.25)
    fold = next(Holdout(stratify="groups" in role).split({"X": X, "y": y, **role}))
    ours = Incremental(model.set_params(random_state=0)).fit(X, y, **role).estimator_
    assert_allclose(ours.best_threshold_, model.set_params(cv=[fold]).fit(X, y).best_threshold_)


def test_calibration_walks_forward():
    y, model = np.sin(3 * Y) > 0, CalibratedClassifierCV(GaussianNB())
    ours = Incremental(model).fit(X, y, time=TIME).predict_proba(X)
    assert_allclose(ours, model.set_params(cv=FORWARD).fit(X, y).predict_proba(X), atol=1e-6)


def test_windows_that_overlap_the_training_windows_are_not_scored():
    windows = oocml.sliding_window(WALK[:120, 0], 12, horizon=1)
    train, test = sk.train_test_split(windows, random_state=0)
    for model in (Incremental(Ridge()), oocml.GridSearchCV(Ridge(), {}, purge=False)):
        with pytest.raises(ValueError, match="share rows.*shuffle=False"):
            model.fit(train).score(test)
    train, test = windows[:-5], windows[-5:]
    model, expected = Incremental(Ridge()).fit(train), Ridge().fit(*train.load())
    for scored in (train, test):
        assert_allclose(model.score(scored), expected.score(*scored.load()))
    assert_allclose(pickle.loads(pickle.dumps(model)).score(test), model.score(test))


@pytest.mark.slow
@pytest.mark.parametrize("library", ["pandas", "dask.dataframe"])
def test_an_index_serves_as_the_time(library):
    module = pytest.importorskip(library)
    index = pd.to_datetime(TIME, unit="D").rename("when")
    table = pd.DataFrame(X, index, list("abc")).assign(y=Y)
    expected = sk.cross_val_score(Ridge(), X, Y, cv=FORWARD)
    if module is not pd:
        table = module.from_pandas(table, npartitions=3)
        view = oocml.from_batches(table, y="y", time="when")
        assert_allclose(oocml.cross_val_score_ooc(Ridge(), view), expected)
    for time in ("when", table.index):
        assert_allclose(oocml.cross_val_score_ooc(Ridge(), table, "y", time=time), expected)
    model = Incremental(Ridge()).fit(table, "y", time="when")
    assert_allclose(model.score(table), Ridge().fit(X, Y).score(X, Y))
