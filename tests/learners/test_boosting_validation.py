"""Early stopping of boosters, and XGBoost's cache."""

import errno

import lightgbm
import numpy as np
import pytest
import xgboost
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier as Histogram
from sklearn.metrics import brier_score_loss, get_scorer, roc_auc_score
from xgboost import XGBClassifier

import oocml
from oocml.callbacks import Callback, EarlyStopping
from oocml.learners.models.boosting import xgboost_cache
from tests.doubles import blobs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(500, 3))
SIGNAL = X[:, 0] + RNG.normal(size=500)
TARGETS = {
    "two": (SIGNAL > 0).astype(int),
    "words": np.array(["no", "yes"])[(SIGNAL > 0) * 1],
    "three": np.digitize(SIGNAL, [-1, 1]),
    "labels": np.c_[SIGNAL > 0, X[:, 1] > 0].astype(int),
    "amount": np.exp(SIGNAL),
}
LIGHT = {"verbose": -1, "n_jobs": 1, "random_state": 0}


class ScoresItself(Callback):
    def __init__(self, scoring, X, y):
        self.scoring, self.X, self.y, self.pairs = scoring, X, y, []

    def on_epoch_end(self, state):
        own = get_scorer(self.scoring)(state.model, self.X, self.y)
        self.pairs.append((state.validation_score, own))


@pytest.mark.parametrize(
    ("model", "target", "scoring"),
    [
        (LGBMClassifier(**LIGHT), "words", "accuracy"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                (LGBMClassifier(**LIGHT), "two", "roc_auc"),
                (LGBMClassifier(boosting_type="dart", **LIGHT), "three", "neg_log_loss"),
                (LGBMRegressor(objective="poisson", **LIGHT), "amount", "r2"),
                (XGBClassifier(objective="multi:softmax"), "three", "neg_log_loss"),
                (XGBClassifier(subsample=0.5), "two", "average_precision"),
                (XGBClassifier(), "labels", "f1_macro"),
                (Histogram(), "three", "top_k_accuracy"),
                (Histogram(early_stopping=True), "words", "roc_auc"),
            )
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else type(each).__name__,
)
def test_each_round_has_the_score_of_the_model_so_far(model, target, scoring):
    y, name = TARGETS[target], "max_iter" if isinstance(model, Histogram) else "n_estimators"
    model = clone(model).set_params(**{name: 4, "learning_rate": 0.8, "random_state": 0})
    callbacks = [
        EarlyStopping(patience=9, scoring=scoring, validation_data=(X[300:], y[300:])),
        ScoresItself(scoring, X[300:], y[300:]),
    ]
    fitted = oocml.Incremental(model, callbacks=callbacks).fit(X[:300], y[:300])
    ours, own = np.transpose(fitted.callbacks_[1].pairs)
    assert_allclose(ours, own, rtol=1e-6)
    best = model.set_params(**{name: ours.argmax() + 1}).fit(X[:300], y[:300])
    assert_allclose(get_scorer(scoring)(fitted.estimator_, X, y), get_scorer(scoring)(best, X, y))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "params"),
    [
        (LGBMClassifier(early_stopping_round=3, metric="auc", **LIGHT), {}),
        (LGBMClassifier(**LIGHT), {"callbacks": [lightgbm.early_stopping(3, verbose=False)]}),
        (XGBClassifier(early_stopping_rounds=3, eval_metric=brier_score_loss), {"verbose": False}),
        (XGBClassifier(callbacks=[xgboost.callback.EarlyStopping(rounds=3)]), {"verbose": False}),
    ],
    ids=["parameter", "callback", "XGBoost's parameter", "XGBoost's callback"],
)
@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
def test_a_boosters_own_early_stopping(model, params):
    y, held_out = TARGETS["two"], np.arange(500) >= 450
    eval_set = [(X[held_out], y[held_out])]
    own = clone(model).fit(X[:450], y[:450], eval_set=eval_set, **params)
    given = oocml.Incremental(model).fit(X[:450], y[:450], eval_set=eval_set, **params)
    in_time = oocml.DataLoader((X, y), shuffle=False)  # the latest tenth is held out
    for ours in (given, oocml.Incremental(model).fit(in_time, **params)):
        assert ours.estimator_.evals_result_ == own.evals_result_
        assert_allclose(ours.predict_proba(X), own.predict_proba(X))
        best = "best_iteration_" if isinstance(own, LGBMClassifier) else "best_iteration"
        assert getattr(ours.estimator_, best) == getattr(own, best) < 90
    explained = oocml.explain(model, X, y, cv=2, params=params)
    assert explained.passes == oocml.cross_validate_ooc(model, X, y, cv=2, params=params).passes


def mean_output(y, output, weights):
    return "mean output", abs(output.mean() - y.mean()), False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "eval_metric"),
    [
        ("two", "auc"),
        ("words", ["logloss", "multi_error", mean_output]),
        ("three", "error"),
        ("amount", "l1"),
        ("amount", mean_output),
    ],
)
@pytest.mark.filterwarnings("ignore:The argument 'eval_set' is deprecated")
def test_lightgbm_stops_by_its_eval_metric(target, eval_metric):
    kind, y = LGBMRegressor if target == "amount" else LGBMClassifier, TARGETS[target]
    model = kind(early_stopping_round=5, first_metric_only=True, **LIGHT)
    # The halves are equally long, which must not make eval_X a value for each training row.
    ours = oocml.Incremental(model).fit(
        X[:250], y[:250], eval_X=X[250:], eval_y=y[250:], eval_metric=eval_metric
    )
    own = model.fit(X[:250], y[:250], eval_set=[(X[250:], y[250:])], eval_metric=eval_metric)
    found, wanted = (each.evals_result_["valid_0"] for each in (ours.estimator_, own))
    assert list(found.items()) == list(wanted.items())
    assert ours.estimator_.best_iteration_ == own.best_iteration_


@pytest.mark.slow
def test_held_out_rows_are_scored_with_their_weights_and_offsets():
    y, weights, offsets = TARGETS["two"], np.exp(X[:, 1]), X[:, 2]
    model, stopping = LGBMClassifier(n_estimators=1, **LIGHT), EarlyStopping(scoring="roc_auc")
    fitted = oocml.Incremental(model, callbacks=[stopping]).fit(
        oocml.DataLoader((X, y), shuffle=False), sample_weight=weights, init_score=offsets
    )
    margins = fitted.estimator_.predict(X[450:], raw_score=True) + offsets[450:]
    expected = roc_auc_score(y[450:], margins, sample_weight=weights[450:])
    assert fitted.callbacks_[0].best_score_ == pytest.approx(expected)


@pytest.mark.slow
def test_validation_rows_that_cannot_serve_are_refused():
    model, pair = LGBMClassifier(**LIGHT), (X, TARGETS["two"])
    with pytest.raises(ValueError, match=r"eval_set is \[\(X, y\)\]"):
        oocml.Incremental(model).fit(*pair, eval_set=[pair, pair])
    with pytest.raises(ValueError, match="both eval_X and eval_y; got eval_X"):
        oocml.Incremental(model).fit(*pair, eval_X=X)
    with pytest.raises(ValueError, match=r"got X_val, y_val.*EarlyStopping\(validation_data"):
        oocml.Incremental(Histogram()).fit(*pair, X_val=X[:9], y_val=pair[1][:9])
    with pytest.raises(ValueError, match="both a callback and eval_set"):
        oocml.Incremental(model, callbacks=[EarlyStopping()]).fit(*pair, eval_set=[pair])
    with pytest.raises(ValueError, match="columns of the training rows"):
        oocml.Incremental(model).fit(*pair, eval_set=[(X[:, :2], pair[1])])
    with pytest.raises(ValueError, match=r"they also have \[2\]"):
        oocml.Incremental(model).fit(*pair, eval_set=[(X, TARGETS["three"])])


@pytest.mark.slow
def test_a_limit_on_file_size_is_raised_before_xgboost_meets_it(tmp_path):
    resource = pytest.importorskip("resource")
    loader = oocml.DataLoader(blobs(20_000), memory="100kB", scratch=tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with pytest.raises(OSError, match="XGBoost's cache needs a file of") as raised:
            oocml.Incremental(XGBClassifier(n_estimators=1)).fit(loader)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("missing", "max_bin"), [(0, 256), (0, 300), (0.01, 256), (0.79, 256), (0.81, 9), (0.97, 256)]
)
def test_the_size_that_is_tried_covers_xgboosts_cache(missing, max_bin, tmp_path, monkeypatch):
    class Measures(Callback):
        def on_epoch_end(self, state):
            sizes.extend(file.stat().st_size for file in tmp_path.rglob("cache*"))

    sizes = []
    monkeypatch.setattr(xgboost_cache, "check_file", lambda _, size, __: sizes.append(size))
    X, y = blobs(8000, 10)
    X[np.random.default_rng(0).random(X.shape) < missing] = np.nan
    X = sparse.csr_matrix(np.nan_to_num(X)) if missing > 0.9 else X
    loader = oocml.DataLoader((X, y), memory="25kB" if missing > 0.9 else "150kB", scratch=tmp_path)
    model = XGBClassifier(n_estimators=1, max_bin=max_bin)
    oocml.Incremental(model, callbacks=[Measures()]).fit(loader)
    tried, written = sizes
    assert written <= tried < 1.3 * written
