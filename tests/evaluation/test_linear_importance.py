"""A linear model's permutation importance, against that of the same model in disguise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.integers(2, size=(200, 3)), np.full(200, 0.3)])  # equal rows make ties
LEVEL = X @ [1, 2, 0, 0] + RNG.normal(size=200)
TABLE = pd.DataFrame(X, columns=list("abcd")).astype({"a": int})
GAPPY = TABLE.mask(RNG.random(X.shape) < 0.1)
PREPARED = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())


def importances(model, X, y, scoring=None):
    loader = oocml.DataLoader((X, y), memory="100kB")
    return oocml.permutation_importance_ooc(model, loader, scoring=scoring, n_repeats=1).importances


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "X", "y", "scoring"),
    [
        (Ridge(), X, np.column_stack([LEVEL, LEVEL**2]), None),
        (Ridge(), X.astype(np.float32), LEVEL, "neg_mean_absolute_error"),
        (PoissonRegressor(alpha=0.01), TABLE, np.abs(LEVEL), None),
        (PREPARED, GAPPY, np.where(LEVEL > 1, "high", "low"), "accuracy"),
        (PREPARED, GAPPY, LEVEL > 1, "roc_auc"),
        (LogisticRegression(), X, np.digitize(LEVEL, [1, 2]), "neg_log_loss"),
        (RidgeClassifier(), X, 1 * (LEVEL[:, None] > [1, 2]), "f1_macro"),
    ],
)
def test_correcting_the_scores_gives_what_predicting_again_does(model, X, y, scoring):
    expected = importances(FrozenEstimator(model.fit(X, y)), X, y, scoring)
    assert_allclose(importances(model, X, y, scoring), expected, rtol=1e-5, atol=1e-12)


def test_a_column_that_is_constant_or_has_no_weight_has_no_importance_at_all():
    found = importances(Lasso(0.1).fit(X, LEVEL), X, LEVEL)
    assert found[:2].all()
    assert not found[2:].any()


def test_what_the_model_would_refuse_is_refused():
    model = Ridge().fit(TABLE, LEVEL)
    with pytest.raises(ValueError, match="feature names should match"):
        importances(model, TABLE[list("bacd")], LEVEL)
    with pytest.raises(ValueError, match="rejects NaN"):
        importances(model, GAPPY, LEVEL)


@pytest.mark.slow
def test_a_scorer_gets_a_column():
    def cost(y, predicted, amount):
        return mean_absolute_error(y, predicted, sample_weight=amount)

    table = TABLE.assign(d=np.arange(1.0, 201))
    model = Ridge().fit(table, LEVEL)
    found, expected = (
        oocml.permutation_importance_ooc(model, table, LEVEL, n_repeats=1, **options).importances
        for options in [
            {"scoring": make_scorer(cost, greater_is_better=False), "params": {"amount": "d"}},
            {"scoring": "neg_mean_absolute_error", "sample_weight": table["d"]},
        ]
    )
    assert_allclose(found, expected, atol=1e-9)
    with pytest.raises(TypeError, match="takes no amount"):
        oocml.permutation_importance_ooc(model, table, LEVEL, params={"amount": "d"})
