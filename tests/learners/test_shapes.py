"""Many folds, targets, classes and levels, against scikit-learn in memory."""

import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import (
    LassoCV,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
    RidgeCV,
    SGDRegressor,
)
from sklearn.model_selection import KFold, LeaveOneGroupOut, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler, TargetEncoder

import oocml
from oocml.statistics.cross_products import CrossProducts
from tests.doubles import Recording

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4)) @ RNG.normal(size=(4, 4)) + [0, 5, 100, 0]
y = X @ [1, -2, 0.5, 0] + RNG.normal(size=600)
SCALED = make_pipeline(StandardScaler(), Ridge())


def loader_of(X, y, **fields):
    return oocml.DataLoader({"X": X, "y": y, **fields}, memory="60kB")


def assert_scores_equal(model, X, y, cv, groups=None, rtol=1e-8, **options):
    found = oocml.cross_validate_ooc(model, loader_of(X, y), groups=groups, cv=cv, **options)
    expected = cross_validate(model, X, y, groups=groups, cv=cv, **options)
    assert_allclose(found["test_score"], expected["test_score"], rtol=rtol)
    return found


def test_sixty_groups_take_one_pass_and_each_row_is_summed_once(monkeypatch):
    added, add = [], CrossProducts.add
    monkeypatch.setattr(CrossProducts, "add", lambda s, b: (added.extend(b.rows), add(s, b)))
    groups = np.random.default_rng(1).permutation(600) % 60
    found = assert_scores_equal(SCALED, X, y, LeaveOneGroupOut(), groups)
    assert found.passes == 1
    assert sorted(added) == list(range(600))


@pytest.mark.parametrize(
    ("model", "cv", "rtol"),
    [
        (make_pipeline(MinMaxScaler(), Ridge()), KFold(51), 1e-8),
        (SCALED, TimeSeriesSplit(23), 1e-8),
        (LassoCV(cv=12, alphas=[0.01, 0.1, 1], tol=1e-10), KFold(2), 1e-6),
        (make_pipeline(StandardScaler(), PoissonRegressor(tol=1e-9)), KFold(11), 1e-5),
    ],
)
def test_joined_parts_give_the_scores_in_memory(model, cv, rtol):
    scoring = "neg_median_absolute_error"
    assert_scores_equal(model, X, np.abs(y - y.mean()), cv, rtol=rtol, scoring=scoring)


def test_a_fold_keeps_its_digits_beside_a_group_of_huge_values():
    """Taking that group's sums from the total would leave nothing of the others."""
    groups = np.arange(600) // 50
    huge = X * np.where(groups == 3, 1e12, 1)[:, None]
    found = oocml.cross_validate_ooc(
        SCALED, loader_of(huge, y), groups=groups, cv=LeaveOneGroupOut(), return_estimator=True
    )
    expected = clone(SCALED).fit(X[groups != 3], y[groups != 3])
    assert_allclose(found["estimator"][3][-1].coef_, expected[-1].coef_, rtol=1e-9)


@pytest.mark.numba
def test_a_bad_row_fails_only_the_folds_that_train_on_it():
    bad = X.copy()
    model, options = make_pipeline(MinMaxScaler(), DummyRegressor()), {"scoring": lambda *_: 0.0}
    bad[130, 0] = np.inf
    with pytest.warns(FitFailedWarning):
        found = oocml.cross_validate_ooc(
            model, bad, y, cv=12, accelerate=True, error_score=np.nan, **options
        )
    assert np.flatnonzero(found["test_score"] == 0).tolist() == [2]


def test_joined_parts_give_one_answer_on_workers_and_after_a_resume(
    tmp_path, save_after_every_buffer, interrupt_after_save
):
    def scores(**options):
        cv = KFold(11, shuffle=True, random_state=0)
        return oocml.cross_val_score_ooc(SCALED, loader_of(X, y), cv=cv, **options)

    with interrupt_after_save(4), pytest.raises(KeyboardInterrupt):
        scores(checkpoint=tmp_path)
    expected = scores(n_jobs=1)
    assert_array_equal(scores(checkpoint=tmp_path), expected)
    with joblib.parallel_config("threading"):
        assert_array_equal(scores(n_jobs=2), expected)


def test_a_search_refits_from_the_joined_parts():
    source = Recording(X)
    search = oocml.GridSearchCV(Ridge(), {"alpha": [1, 1e3]}, cv=11).fit(loader_of(source, y))
    assert_allclose(search.best_estimator_.coef_, Ridge().fit(X, y).coef_, rtol=1e-8)
    assert source.rows_read < 2 * len(X)


def test_only_an_automatic_batch_size_is_lowered_for_many_folds():
    model, rows = SGDRegressor(), (X[:, :2] / 10, y - y.mean())
    automatic = oocml.DataLoader(rows, memory="100kB")
    assert oocml.explain(model, automatic, cv=100).peak_memory < 110_000
    with pytest.raises(ValueError, match="for each of 100 folds"):
        oocml.explain(model, oocml.DataLoader(rows, automatic.batch_size, memory="100kB"), cv=100)


@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        RidgeCV([0.1, 100, 1e4], alpha_per_target=True),
        RidgeCV([0.1, 100, 1e4], cv=3),
    ],
)
def test_three_thousand_targets_need_no_matrix_of_their_own(model):
    rng = np.random.default_rng(0)
    Y = X[:60] @ (rng.normal(size=(4, 3000)) * rng.random(3000) ** 3) + rng.normal(size=(60, 3000))
    tracemalloc.start()
    found = oocml.Incremental(model).fit(oocml.DataLoader((X[:60], Y), memory="16MB")).estimator_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2 * 8 / 4
    assert_allclose(found.predict(X[:5]), clone(model).fit(X[:60], Y).predict(X[:5]), rtol=1e-6)
    assert oocml.explain(model, X[:60], Y).steps["fit"].tolist() == ["exact"]


def test_many_targets_keep_their_digits_and_their_errors_on_nearly_equal_columns():
    rng = np.random.default_rng(0)
    gap = rng.normal(size=600)
    close = np.column_stack([1e6 * X[:, 0], 1e6 * X[:, 0] + gap])
    Y = np.outer(gap, rng.normal(size=9)) + rng.normal(size=(600, 9))
    model = RidgeCV([1e-3, 300, 1e5], cv=3, scoring="neg_mean_squared_error")
    found = oocml.Incremental(model).fit(loader_of(close, Y)).estimator_
    scores = [
        cross_validate(Ridge(alpha, solver="svd"), close, Y, cv=3, scoring=model.scoring)
        for alpha in model.alphas
    ]
    assert_allclose(found.best_score_, max(each["test_score"].mean() for each in scores), rtol=1e-8)
    assert_allclose(found.coef_, Ridge(found.alpha_, solver="svd").fit(close, Y).coef_, rtol=1e-7)


@pytest.mark.parametrize(
    ("model", "container", "is_weighted"),
    [
        (RidgeClassifier(class_weight="balanced"), np.asarray, False),
        (RidgeClassifier(), sparse.csr_array, True),
        (LinearDiscriminantAnalysis(), np.asarray, False),
    ],
)
def test_a_hundred_classes_in_sorted_order(model, container, is_weighted):
    labels = np.sort(np.r_[np.arange(200) // 2, np.zeros(400, int)]).astype(str)
    weights = {"sample_weight": np.arange(600) % 3.0} if is_weighted else {}
    found = oocml.Incremental(model).fit(loader_of(container(X), labels, **weights)).estimator_
    assert_allclose(found.coef_, clone(model).fit(X, labels, **weights).coef_, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("smooth", ["auto", 2.0])
def test_a_target_encoder_of_many_levels_and_classes_is_cross_fitted(smooth):
    """One level's counts outgrow a byte, and there are too many cells for a table in each fold."""
    rng = np.random.default_rng(0)
    levels = np.where(rng.random(6000) < 0.5, 0, rng.integers(5000, size=6000))
    labels = np.where(rng.random(6000) < 0.6, levels % 20, rng.integers(20, size=6000))
    table = pd.DataFrame({"level": levels})
    encoder = TargetEncoder(smooth=smooth, cv=3)
    has_splitter = "shuffle" not in encoder.get_params() or isinstance(encoder.shuffle, str)
    encoder.set_params(**{"cv": KFold(3)} if has_splitter else {"shuffle": False})
    model = make_pipeline(encoder, RidgeClassifier())
    found = oocml.Incremental(model).fit(oocml.DataLoader((table, labels), memory="1MB")).estimator_
    expected = clone(model).fit(table, labels)
    assert_allclose(found[0].encodings_, expected[0].encodings_, atol=1e-12)
    assert_allclose(found[1].coef_, expected[1].coef_, atol=1e-9)
    half = [(np.arange(3000), np.arange(3000, 6000))]  # many test levels are new
    scores = oocml.cross_val_score_ooc(model, table, labels, cv=half)
    assert_allclose(scores, cross_validate(model, table, labels, cv=half)["test_score"])
