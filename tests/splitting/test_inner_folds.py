"""The folds that a model draws for itself follow the data's groups and times."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LassoCV, LassoLarsCV, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.multioutput import RegressorChain
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import oocml

random = np.random.default_rng(0)
groups = random.permutation(np.arange(60).repeat(10))
X = random.normal(size=(60, 5))[groups] + 0.01 * random.normal(size=(600, 5))
noise = random.normal(size=60)[groups]
y = X[:, 0] + noise


@pytest.mark.parametrize("n_rows", [400, 600])
@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_a_search_on_a_sample_keeps_groups_whole(cv, n_rows):
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 150]}, cv=cv)
    fitted = oocml.Incremental(oocml.Subsampled(search, n_rows=n_rows)).fit(X, noise, groups=groups)
    assert fitted.estimator_.cv_results_["mean_test_score"][0] < 0  # split groups would give 1


def test_a_model_in_memory_takes_a_splitter_of_groups_or_times():
    for role, cv in (("groups", GroupKFold(3)), ("time", oocml.WalkForward(3))):
        fitted = oocml.Incremental(LassoLarsCV(cv=cv)).fit(X, y, **{role: groups}).estimator_
        folds = list(cv.split(oocml.ObsView({"X": X, role: groups}), y, groups))
        assert_allclose(fitted.mse_path_, LassoLarsCV(cv=folds).fit(X, y).mse_path_)


def test_a_chain_keeps_its_own_folds_on_data_with_a_time():
    chain, Y = RegressorChain(Ridge(), cv=3), np.c_[y, noise]
    fitted = oocml.Incremental(chain).fit(X, Y, time=groups)
    assert_allclose(fitted.predict(X), chain.fit(X, Y).predict(X))


def test_few_groups_give_fewer_inner_folds():
    few = groups % 3
    fitted = oocml.Incremental(LassoCV()).fit(X, y, groups=few).estimator_
    wanted = LassoCV(cv=list(GroupKFold(3).split(X, y, few))).fit(X, y)
    assert fitted.mse_path_.shape == wanted.mse_path_.shape
    assert fitted.alpha_ == pytest.approx(wanted.alpha_)


def test_few_times_give_fewer_inner_folds():
    towns = pd.DataFrame({"town": (groups % 7).astype(str)})
    model, months = make_pipeline(TargetEncoder(), Ridge()), np.arange(600) % 24
    assert oocml.cross_val_score_ooc(model, towns, groups % 7 + 0.5, time=months).min() > 0.7


def test_one_group_is_refused_with_a_remedy_that_works():
    with pytest.raises(ValueError, match=r"(?s)inner folds.*cv=KFold"):
        oocml.Incremental(LassoCV()).fit(X, y, groups=0 * groups)
    fitted = oocml.Incremental(LassoCV(cv=KFold())).fit(X, y, groups=0 * groups).estimator_
    assert fitted.alpha_ == pytest.approx(LassoCV().fit(X, y).alpha_)
