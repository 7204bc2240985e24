"""Scores of all segments at once, against scikit-learn's scorer on each segment's rows."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import brier_score_loss, f1_score, get_scorer, log_loss, make_scorer

import oocml
from oocml.scoring import segments

RNG = np.random.default_rng(0)
X = RNG.integers(3, size=(90, 2)).astype(float)  # equal rows make ties
LEVEL = X.sum(axis=1) + RNG.normal(size=90)
# The first segments have one row, only low values and only high ones.
BY = np.r_[0, RNG.integers(3, 6, 89)]
BY[LEVEL.argsort()[:3]], BY[LEVEL.argsort()[-3:]] = 1, 2
AVERAGED = ["accuracy", "balanced_accuracy", "f1_macro", "precision_weighted", "jaccard_macro"]
RANKED = ["roc_auc", "average_precision"]
ERRORS = ["neg_mean_absolute_error", "neg_mean_squared_error", "neg_root_mean_squared_error", "r2"]


def losses(classes):
    options = {"response_method": "predict_proba", "greater_is_better": False}
    return {
        "neg_log_loss": make_scorer(log_loss, labels=classes, **options),
        "neg_brier_score": make_scorer(brier_score_loss, labels=classes, **options),
    }


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("model", "y", "names"),
    [
        (Ridge(), LEVEL.clip(0.5, 4), ERRORS),
        (
            LogisticRegression(),
            1 * (LEVEL > 2),
            [*RANKED, *losses([]), "f1", "precision", "recall"],
        ),
        (LogisticRegression(), np.array(["c", "a", "b"])[np.digitize(LEVEL, [1, 3])], AVERAGED),
        (LogisticRegression(), np.digitize(LEVEL, [1, 3]), ["neg_log_loss"]),
        (LogisticRegression(), np.where(LEVEL > 2, "a", "b"), ["roc_auc", "f1 of a"]),
    ],
)
def test_each_segment_has_the_score_of_its_rows(model, y, names, is_weighted, monkeypatch):
    monkeypatch.delattr(segments, "_score")  # no segment may be scored by itself
    own = {"f1 of a": make_scorer(f1_score, pos_label="a")}
    weights = {"sample_weight": 0.1 + np.arange(90) % 4} if is_weighted else {}
    model, scoring = FrozenEstimator(model.fit(X, y)), {n: own.get(n) or n for n in names}
    result = oocml.cross_validate_ooc(model, X, y, cv=2, scoring=scoring, by=BY, params=weights)
    for name in names:
        scorer = (own | losses(np.unique(y))).get(name) or get_scorer(name)
        with warnings.catch_warnings(action="ignore"):
            expected = [
                scorer(model, X[rows], y[rows], **{k: v[rows] for k, v in weights.items()})
                for rows in (np.arange(6)[:, None] == BY)
            ]
        assert_allclose(result.segments[f"test_{name}"], expected, rtol=1e-12, err_msg=name)
