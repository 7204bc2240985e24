"""`EarlyStopping` watches the model's own metric, else its loss."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neural_network import MLPClassifier
from xgboost import XGBClassifier, XGBRegressor

import oocml
from oocml.callbacks import EarlyStopping

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20_000, 5))
RARE = (RNG.random(len(X)) < expit(X[:, :4].sum(axis=1) * 0.7 - 5.6)).astype(int)  # about 0.9%
TARGETS = {
    "two": (X[:400, 0] + X[400:800, 0] > 0.5).astype(int),
    "three": np.digitize(X[:400, 0] + X[400:800, 0], [-1, 1]),
    "labels": (X[:400, :2] + X[400:800, :2] > 0).astype(int),
    "amount": np.exp(X[:400, 0] + X[400:800, 0] / 2),
}
LIGHT, EXTREME = {"n_estimators": 2, "verbose": -1}, {"n_estimators": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=25, learning_rate=0.05, num_leaves=4, verbose=-1),
        LGBMClassifier(
            n_estimators=25, learning_rate=0.02, is_unbalance=True, max_depth=2, verbose=-1
        ),
        XGBClassifier(n_estimators=25, learning_rate=0.05, max_depth=2),
        HistGradientBoostingClassifier(max_iter=25, learning_rate=0.05, max_depth=2),
        MLPClassifier((4,), max_iter=25, batch_size=2000, learning_rate_init=0.005),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_rare_class_does_not_end_training_at_once(model):
    fitted = oocml.Incremental(model, callbacks=[EarlyStopping(patience=5)]).fit(X, RARE)
    assert fitted.callbacks_[0].best_epoch_ > 15


def by_chance(metric, sign=-1):
    def score(model, X, y):
        chances = model.predict_proba(X)
        return sign * metric(y, chances[:, 1] if chances.shape[1] == 2 else chances)

    return score


def by_prediction(metric, sign=-1, **options):
    return lambda model, X, y: sign * metric(y, model.predict(X), **options)


def weighted_log_loss(model, X, y):
    weights = np.where(y, 3, 1)
    return -metrics.log_loss(y, model.predict_proba(X), sample_weight=weights) * weights.mean()


def hinge(model, X, y):
    signs = 2 * (y if y.ndim == 2 else np.eye(3)[y]) - 1
    return -np.maximum(1 - signs * model.decision_function(X), 0).sum(axis=1).mean()


def log_loss_of_labels(model, X, y):
    return -sum(map(metrics.log_loss, y.T, model.predict_proba(X)))


AUC, PINBALL = (
    by_chance(metrics.roc_auc_score, 1),
    by_prediction(metrics.mean_pinball_loss, alpha=0.8),
)
BRIER = metrics.brier_score_loss


@pytest.mark.parametrize(
    ("model", "target", "expected"),
    [
        (LGBMClassifier(**LIGHT), "three", by_chance(metrics.log_loss)),
        (LGBMClassifier(metric=["auc", "binary_error"], **LIGHT), "two", AUC),
        (LGBMClassifier(scale_pos_weight=3, **LIGHT), "two", weighted_log_loss),
        (LGBMRegressor(**LIGHT), "amount", by_prediction(metrics.r2_score, 1)),
        (LGBMRegressor(objective="quantile", alpha=0.8, **LIGHT), "amount", PINBALL),
        (XGBClassifier(eval_metric=["error", "auc"], **EXTREME), "two", AUC),
        (XGBClassifier(eval_metric=["auc", BRIER], **EXTREME), "two", by_chance(BRIER)),
        (XGBClassifier(eval_metric=metrics.roc_auc_score, **EXTREME), "two", AUC),
        (
            XGBRegressor(objective="reg:tweedie", **EXTREME),
            "amount",
            by_prediction(metrics.mean_tweedie_deviance, power=1.5),
        ),
        (HistGradientBoostingClassifier(max_iter=2, scoring="roc_auc"), "two", AUC),
        (HistGradientBoostingRegressor("quantile", quantile=0.8, max_iter=2), "amount", PINBALL),
        (SGDClassifier(), "three", hinge),
        (OneVsRestClassifier(SGDClassifier()), "labels", hinge),
        (MultiOutputClassifier(SGDClassifier("log_loss", alpha=1)), "labels", log_loss_of_labels),
        (
            SGDRegressor("epsilon_insensitive", epsilon=0),
            "amount",
            by_prediction(metrics.mean_absolute_error),
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_it_watches(model, target, expected):
    y = TARGETS[target]
    stopping = EarlyStopping(validation_data=(X[200:400], y[200:]))
    fitted = oocml.Incremental(model, epochs=2, callbacks=[stopping]).fit(X[:200], y[:200])
    own = expected(fitted.estimator_, X[200:400], y[200:])
    assert fitted.callbacks_[0].best_score_ == pytest.approx(own, rel=1e-5)


def test_a_metric_that_it_does_not_know_is_refused():
    model = XGBClassifier(eval_metric="error@0.7", **EXTREME)
    with pytest.raises(ValueError, match=r"'error@0\.7'.*scoring="):
        oocml.Incremental(model, callbacks=[EarlyStopping()]).fit(X[:400], TARGETS["two"])
