"""The interval from a single split, against a jackknife written out by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Discriminant
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer, make_scorer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import NearestCentroid

import oocml
from oocml.scoring import jackknife

RNG = np.random.default_rng(0)
X = RNG.normal(size=(800, 3))
AMOUNT = X @ [1, 2, 0] + RNG.normal(size=800)
LABEL = (AMOUNT > 1).astype(int)
TRAIN, TEST = np.arange(400), np.arange(400, 800)
SPLIT = [(TRAIN, TEST)]
FEW_GROUPS = np.r_[np.zeros(400, int), RNG.choice(7, 400, p=[0.4, *[0.1] * 6]) + 1]


def by_hand(score, blocks):
    """The standard error and the interval of a function of rows, without each block in turn."""
    without = np.array([score(TEST[blocks != block]) for block in np.unique(blocks)])
    n = len(without)
    error = np.sqrt((n - 1) / n * np.sum((without - without.mean()) ** 2))
    degrees = 2 / (2 / (n - 1) + max(0, pd.Series(without).kurt()) / n)
    return [error, *stats.t.interval(0.95, degrees, score(TEST), error)]


def scoring_rows(scorer, model, y, weights=None):
    def score(rows):
        weighted = {} if weights is None else {"sample_weight": weights[rows]}
        return get_scorer(scorer)(model, X[rows], y[rows], **weighted)

    return score


def found(result, key="test_score"):
    return result.summary().loc[key, ["std", "low", "high"]].tolist()


AP_OF_FIRST = make_scorer(
    metrics.average_precision_score, response_method="predict_proba", pos_label=0
)
PARTIAL_AUC = make_scorer(metrics.roc_auc_score, response_method="predict_proba", max_fpr=0.3)
CLASSES = ["f1", "neg_log_loss", "neg_brier_score", "roc_auc", "average_precision"]
NUMBERS = ["r2", "neg_root_mean_squared_error", "neg_median_absolute_error"]


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, RNG.random(800)], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("model", "y", "scorers"),
    [
        (GaussianNB(), LABEL, [*CLASSES, AP_OF_FIRST, PARTIAL_AUC]),
        (GaussianNB(), np.digitize(AMOUNT, [-1, 1]), ["roc_auc_ovr", "balanced_accuracy"]),
        (Ridge(), AMOUNT, NUMBERS),
    ],
)
def test_each_of_a_few_uneven_groups_is_left_out_whole(model, y, scorers, weights):
    result = oocml.cross_validate_ooc(
        model,
        oocml.DataLoader((X, y), memory="40kB"),
        groups=FEW_GROUPS,
        cv=SPLIT,
        scoring={str(n): scorer for n, scorer in enumerate(scorers)},
        params={"sample_weight": weights},
        return_estimator=True,
    )
    for n, scorer in enumerate(scorers):
        score = scoring_rows(scorer, result["estimator"][0], y, weights)
        assert_allclose(found(result, f"test_{n}"), by_hand(score, FEW_GROUPS[TEST]), rtol=1e-6)
    assert "7 blocks of whole groups" in result.summary().attrs["method"]


def test_blocks_are_stretches_of_time_in_which_equal_times_stay_together():
    days = np.r_[np.zeros(400, int), RNG.permutation(400) // 10 + 1]
    result = oocml.cross_validate_ooc(
        Ridge(), X, AMOUNT, time=days, cv=oocml.Holdout(test_size=400), return_estimator=True
    )
    score = scoring_rows("r2", result["estimator"][0], AMOUNT)
    assert_allclose(found(result), by_hand(score, (days[TEST] - 1) // 2))
    assert "20 stretches of time" in result._repr_html_()
    assert "variation from training" in result._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shuffle", "roles", "words"),
    [
        (False, [], "stretches of time"),
        (True, ["time"], "stretches of time"),
        (False, ["groups", "time"], "stretches of time"),
        (True, ["groups", "time"], "whole groups"),
    ],
)
def test_blocks_follow_the_split(shuffle, roles, words):
    given = {"groups": np.arange(800) % 100, "time": np.arange(800)}
    result = oocml.cross_validate_ooc(
        Ridge(), X, AMOUNT, cv=oocml.Holdout(shuffle=shuffle), **{r: given[r] for r in roles}
    )
    assert words in result.summary().attrs["method"]


@pytest.mark.slow
def test_blocks_that_lack_a_class_do_no_harm():
    y = np.isin(np.arange(800), np.argsort(AMOUNT)[-16:]).astype(int)
    blocks, options = np.arange(800) // 20, {"scoring": "roc_auc", "return_estimator": True}
    result = oocml.cross_validate_ooc(GaussianNB(), X, y, groups=blocks, cv=SPLIT, **options)
    score = scoring_rows("roc_auc", result["estimator"][0], y)
    assert_allclose(found(result), by_hand(score, blocks[TEST]))
    result = oocml.cross_validate_ooc(GaussianNB(), X, y, groups=y, cv=SPLIT, **options)
    assert np.isnan(found(result)).all()
    assert "undefined without one of the blocks" in result.summary().attrs["method"]


@pytest.mark.slow
def test_random_blocks_give_the_binomial_error_on_a_sorted_file():
    rows = np.random.default_rng(1).normal(size=(8000, 1))
    y = np.sort(rows[:, 0] + np.random.default_rng(2).normal(size=8000) > 1)
    rows[y] += 1
    errors = []
    for seed in range(8):
        result = oocml.cross_validate_ooc(
            GaussianNB(), rows, y, cv=oocml.Holdout(), random_state=seed
        )
        errors.append(found(result)[0])
    (accuracy,) = result["test_score"]
    assert np.mean(errors) == pytest.approx(np.sqrt(accuracy * (1 - accuracy) / 2000), rel=0.15)


def right(y, predicted):
    return np.sum(y == predicted)


def share_right(y, predicted):
    return np.mean(y == predicted)


def right_among_first(y, predicted):
    return np.sum((y == predicted)[:30])


@pytest.mark.slow
@pytest.mark.parametrize("many_rows", [1, 10**9])
def test_a_total_and_a_mean_of_ones_own_have_the_errors_of_accuracy(monkeypatch, many_rows):
    monkeypatch.setattr(jackknife, "_MANY_ROWS", many_rows)
    scoring = {f.__name__: make_scorer(f) for f in (right, share_right, right_among_first)}
    result = oocml.cross_validate_ooc(
        GaussianNB(), X, LABEL, groups=FEW_GROUPS, cv=SPLIT, scoring=scoring, return_estimator=True
    )
    model, groups = result["estimator"][0], FEW_GROUPS[TEST]
    wanted = np.array(by_hand(scoring_rows("accuracy", model, LABEL), groups))
    assert_allclose(found(result, "test_share_right"), wanted)
    assert_allclose(found(result, "test_right"), 400 * wanted)
    neither = scoring_rows(scoring["right_among_first"], model, LABEL)
    assert_allclose(found(result, "test_right_among_first"), by_hand(neither, groups))


@pytest.mark.slow
def test_a_score_without_an_interval_says_why():
    scoring = {"r2": "r2", "max": "neg_max_error", "own": lambda model, X, y: model.score(X, y)}
    options = {"cv": SPLIT, "scoring": scoring, "return_train_score": True}
    table = oocml.cross_validate_ooc(Ridge(), X, AMOUNT, **options).summary()
    assert table.index[table["std"].notna()].tolist() == ["test_r2"]
    assert "takes the model" in table.attrs["method"]
    table = oocml.cross_validate_ooc(
        Ridge(), X, AMOUNT, groups=np.arange(800) // 400, cv=SPLIT
    ).summary()
    assert table[["std", "low", "high"]].isna().all(axis=None)
    assert "several groups" in table.attrs["method"]


@pytest.mark.slow
def test_comparisons_and_searches_pair_their_differences():
    models = {"centroid": NearestCentroid(), "linear": Discriminant(priors=[0.05, 0.95])}
    options = {"groups": FEW_GROUPS, "cv": SPLIT, "return_estimator": True}
    result = oocml.compare_ooc(models, X, LABEL, **options)
    best, other = (
        scoring_rows("accuracy", result[name]["estimator"][0], LABEL)
        for name in result.summary().index
    )
    wanted = by_hand(lambda rows: other(rows) - best(rows), FEW_GROUPS[TEST])
    assert_allclose(result.summary()[["low", "high"]], [[0, 0], wanted[1:]])

    search = oocml.GridSearchCV(Ridge(), {"alpha": [100, 1, "wrong"]}, cv=SPLIT)
    with pytest.warns(match="failed|non-finite"):
        search.fit(X, AMOUNT, groups=FEW_GROUPS)
    best, other = (
        scoring_rows("r2", Ridge(alpha).fit(X[TRAIN], AMOUNT[TRAIN]), AMOUNT) for alpha in (1, 100)
    )
    table = pickle.loads(pickle.dumps(search)).summary()
    assert_allclose(table.loc[0, ["std", "low", "high"]].tolist(), by_hand(other, FEW_GROUPS[TEST]))
    wanted = by_hand(lambda rows: other(rows) - best(rows), FEW_GROUPS[TEST])
    assert_allclose(table.loc[0, ["difference_low", "difference_high"]].tolist(), wanted[1:])
    assert np.isnan(table.loc[2, "difference_low"])


@pytest.mark.slow
def test_intervals_take_no_pass_and_depend_on_no_worker_or_resume(tmp_path):
    def run(**options):
        loader = oocml.DataLoader((X, LABEL), memory="40kB")
        options = {"cv": oocml.Holdout(), "scoring": CLASSES[:4], **options}
        return oocml.cross_validate_ooc(Discriminant(), loader, **options)

    result = run(checkpoint=tmp_path)
    assert result.passes == 2
    assert result.summary().notna().all(axis=None)
    assert run(checkpoint=tmp_path).summary().equals(result.summary())
    with parallel_config(backend="threading"):
        assert run(n_jobs=2).summary().equals(result.summary())


def test_a_total_of_money_gets_its_column_in_each_block():
    def gained(y, flagged, amount):
        return (flagged * (y * amount - 1)).sum()

    table = pd.DataFrame({"a": X[:, 0], "amount": np.exp(X[:, 2])})
    options = {"scoring": make_scorer(gained), "params": {"amount": "amount"}, "cv": SPLIT}
    result = oocml.cross_validate_ooc(GaussianNB(), table, LABEL, groups=FEW_GROUPS, **options)
    flagged = GaussianNB().fit(table[:400], LABEL[:400]).predict(table)
    gains = flagged * (LABEL * table["amount"].to_numpy() - 1)
    assert_allclose(found(result), by_hand(lambda rows: 400 * gains[rows].mean(), FEW_GROUPS[TEST]))
