"""Permutation tests and validation curves give scikit-learn's scores, on shared passes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    Ridge,
    RidgeClassifier,
    SGDRegressor,
)
from sklearn.metrics import make_scorer
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, permutation_test_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import oocml
from oocml.callbacks import EarlyStopping
from oocml.engine.resuming import checkpoints
from oocml.evaluation.permuting import learner

RANDOM = np.random.default_rng(0)
N = 150
X = RANDOM.normal(size=(N, 4)) * [1, 10, 0.1, 1] + 3
X = X[X[:, 0].argsort()]
Y = X[:, 0] + RANDOM.normal(size=N)
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [2.5, 4])]
GROUPS = np.array([f"g{number}" for number in RANDOM.integers(11, size=N)])
SHUFFLED = KFold(3, shuffle=True, random_state=2)


def check(model, y, features=X, atol=1e-9, **options):
    options = {"n_permutations": 3, "cv": 3, **options}
    copies = pickle.loads(pickle.dumps({k: v for k, v in options.items() if k != "scoring"}))
    loader = oocml.DataLoader((features, y), 40)
    ours = oocml.permutation_test_score_ooc(model, loader, **options)
    theirs = permutation_test_score(model, features, y, **{**options, **copies})
    for found, wanted in zip(ours, theirs, strict=True):
        assert_allclose(found, wanted, atol=atol)
    return ours


def test_least_squares_takes_one_pass_for_all_permutations():
    result = check(make_pipeline(StandardScaler(), Ridge()), Y, random_state=7)
    assert result.passes == 1
    assert "3 permutations" in result._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (Lasso(0.01, tol=1e-12), {"scoring": "neg_mean_absolute_error", "cv": SHUFFLED}),
        (LinearRegression(fit_intercept=False), {"groups": GROUPS, "cv": GroupKFold(3)}),
        (Ridge(), {"random_state": np.random.RandomState(4)}),
        (Ridge(), {"cv": KFold(3, shuffle=True, random_state=np.random.RandomState(1))}),
        (Ridge(), {"scoring": lambda model, X, y: np.mean(model.predict(X) * y) + model.coef_[0]}),
        (make_pipeline(SelectKBest(f_regression, k=1), Ridge()), {}),
        (TransformedTargetRegressor(Ridge(), transformer=StandardScaler()), {}),
        (DecisionTreeRegressor(max_depth=2, random_state=0), {}),
    ],
)
def test_regressors(model, options):
    check(model, Y, **options)


@pytest.mark.slow
def test_a_mixed_table_and_several_outputs():
    table = pd.DataFrame(X).add_prefix("x").assign(shop=LABELS)
    columns = make_column_transformer((OneHotEncoder(), ["shop"]), remainder=StandardScaler())
    check(make_pipeline(columns, Ridge(solver="cholesky")), Y, table)
    check(Ridge(), np.c_[Y, Y**2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (RidgeClassifier(class_weight="balanced"), {}),
        (RidgeClassifier(), {"groups": GROUPS, "cv": StratifiedGroupKFold(3)}),
        (GaussianNB(), {"cv": model_selection.StratifiedShuffleSplit(2, random_state=0)}),
        (
            LogisticRegression(solver="newton-cholesky", tol=1e-9),
            {"scoring": "neg_log_loss", "atol": 1e-6},
        ),
    ],
)
def test_classifiers_are_stratified_anew_for_each_permutation(model, options):
    check(model, LABELS, **options)


@pytest.mark.slow
def test_groups_split_a_number_of_folds_and_bound_the_permutations():
    options = {"groups": GROUPS, "n_permutations": 3}
    ours = oocml.permutation_test_score_ooc(RidgeClassifier(), X, LABELS, cv=3, **options)
    cv = StratifiedGroupKFold(3)
    assert_allclose(
        ours[1], permutation_test_score(RidgeClassifier(), X, LABELS, cv=cv, **options)[1]
    )
    with pytest.warns(UserWarning, match="leaves it as it is"):
        result = oocml.permutation_test_score_ooc(RidgeClassifier(), X, GROUPS < "g4", **options)
    assert result[2] == 1


@pytest.mark.slow
def test_metadata_stays_with_its_rows():
    def money(y, predicted, amount):
        return (amount * y * predicted).sum()

    params, order = {"amount": X[:, 1]}, np.random.RandomState(0).permutation(N)
    options = {"scoring": make_scorer(money), "params": params, "cv": 2}
    ours = oocml.permutation_test_score_ooc(Ridge(), X, Y, n_permutations=1, **options)
    assert_allclose(ours[1], oocml.cross_val_score_ooc(Ridge(), X, Y[order], **options).mean())


@pytest.mark.slow
def test_permutations_share_passes_while_they_fit_and_score_alike_in_rounds(monkeypatch):
    model, loader = (
        make_pipeline(StandardScaler(), SGDRegressor()),
        oocml.DataLoader((X, Y), 40, memory="40kB"),
    )
    plain = oocml.cross_validate_ooc(model, loader, cv=2, epochs=2)
    together = oocml.permutation_test_score_ooc(model, loader, cv=2, epochs=2, n_permutations=7)
    assert together.passes == plain.passes
    assert together[0] == pytest.approx(plain["test_score"].mean())
    monkeypatch.setattr(learner, "LEAST_MODEL_BYTES", 0)
    apart = oocml.permutation_test_score_ooc(model, loader, cv=2, epochs=2, n_permutations=7)
    assert apart.passes > together.passes
    assert apart[1].tolist() == together[1].tolist()


class Interrupt:
    def __init__(self, after):
        self.left = after

    def __call__(self, save):
        def interrupted(checkpoint, learner):
            save(checkpoint, learner)
            self.left -= 1
            if self.left == 0:
                raise KeyboardInterrupt

        return interrupted


@pytest.mark.slow
@pytest.mark.parametrize(("model", "y"), [(Ridge(), Y), (RidgeClassifier(), LABELS)])
def test_a_resumed_test_gives_the_same_scores(model, y, tmp_path, monkeypatch):
    options = {
        "n_permutations": 2,
        "cv": 3,
        "scoring": "neg_mean_absolute_error" if y is Y else None,
    }
    wanted = oocml.permutation_test_score_ooc(model, X, y, **options)
    monkeypatch.setattr(checkpoints.Checkpoint, "save", Interrupt(1)(checkpoints.Checkpoint.save))
    with pytest.raises(KeyboardInterrupt):
        oocml.permutation_test_score_ooc(model, X, y, checkpoint=tmp_path, **options)
    resumed = oocml.permutation_test_score_ooc(model, X, y, checkpoint=tmp_path, **options)
    assert resumed[1].tolist() == wanted[1].tolist()
    assert resumed.passes < wanted.passes


def test_arguments_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="permutes y"):
        oocml.permutation_test_score_ooc(Ridge(), X)
    with pytest.raises(ValueError, match="takes one metric"):
        oocml.permutation_test_score_ooc(Ridge(), X, Y, scoring=["r2"])
    with pytest.raises(ValueError, match="param_range lists"):
        oocml.validation_curve_ooc(Ridge(), X, Y, param_name="alpha", param_range=1.0)
    with pytest.raises(ValueError, match="Did you mean 'alpha'"):
        oocml.validation_curve_ooc(Ridge(), X, Y, param_name="alpah", param_range=[1])


@pytest.mark.slow
def test_the_users_validation_rows_keep_their_y():
    model = HistGradientBoostingRegressor(max_iter=10, min_samples_leaf=5)
    stopping = EarlyStopping(patience=1, validation_data=(X[::-2], Y[::-2]))
    options = {"cv": SHUFFLED, "callbacks": [stopping]}
    score, _, _ = oocml.permutation_test_score_ooc(model, X, Y, n_permutations=1, **options)
    assert score == pytest.approx(oocml.cross_val_score_ooc(model, X, Y, **options).mean())


def test_a_validation_curve():
    options = {"param_name": "alpha", "param_range": np.array([100, 0.1, 1e4]), "groups": GROUPS}
    ours = oocml.validation_curve_ooc(Ridge(), X, Y, cv=2, **options)
    theirs = model_selection.validation_curve(Ridge(), X, Y, cv=GroupKFold(2), **options)
    assert_allclose(ours, theirs)
    assert ours.summary().loc[0.1, "mean_test_score"] == pytest.approx(theirs[1][1].mean())
    assert pickle.loads(pickle.dumps(ours)).passes == ours.passes <= 2


@pytest.mark.slow
def test_the_plots():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model, steps = (
        make_pipeline(StandardScaler(), Ridge()),
        ["passthrough", make_pipeline(StandardScaler())],
    )
    curve = oocml.validation_curve_ooc(model, X, Y, param_name="standardscaler", param_range=steps)
    assert [text.get_text() for text in curve.plot().get_legend().texts] == ["train", "test"]
    assert "passthrough" in curve._repr_html_()
    result = oocml.permutation_test_score_ooc(Ridge(), X, Y, cv=2, n_permutations=9)
    ax = result.plot()
    assert sum(bar.get_height() for bar in ax.patches) == 9
    assert ax.lines[0].get_xdata()[0] == result[0]
    pyplot.close("all")
