import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.metrics import get_scorer, get_scorer_names, make_scorer
from sklearn.model_selection import ShuffleSplit
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline

import oocml
from oocml.engine.storage import spill
from oocml.scoring import scorers as scorer_checks
from oocml.scoring import tallies
from oocml.sklearn_private import scorer_parts
from tests.doubles import Echo, Failing, TrainingMean, Witness, blobs, numbered, scaled_sgd

pytestmark = pytest.mark.usefixtures("either_size")


class Positive(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        raise AssertionError

    def partial_fit(self, X, y, sample_weight=None):
        self.shape_ = y.shape[1:]
        return self

    def predict(self, X):
        return np.abs(X[:, : self.shape_[0]] if self.shape_ else X[:, 0]) + 0.1


def problem(name):
    X, y = blobs(400, classes=2 if name in ("binary", "strings") else 4, sort=True)
    several = np.stack([y % 2, y > 1, X[:, 0] > 3], axis=1).astype(int)
    return {
        "binary": (scaled_sgd(alpha=0.1), X, y),
        "strings": (GaussianNB(), X, np.array(["no", "yes"])[y % 2]),
        "multiclass": (scaled_sgd(alpha=0.1), X.astype("f4"), y + 1),
        "multilabel": (MLPClassifier((4,)), X, several),
        "multioutput": (MultiOutputClassifier(GaussianNB()), X, several),
        "regression": (Positive(), X, np.abs(X[:, 0] + y) + 1),
        "regressions": (Positive(), X, np.abs(X[:, :2] + y[:, None]) + 1),
        "clusters": (MiniBatchKMeans(3), X, y),
    }[name]


EXTRA = {
    "kappa": make_scorer(metrics.cohen_kappa_score, weights="quadratic"),
    "f2": make_scorer(metrics.fbeta_score, beta=2, average="macro", labels=[1, 2]),
    "count": make_scorer(metrics.accuracy_score, normalize=False),
    "hamming": make_scorer(metrics.hamming_loss, greater_is_better=False),
    "hinge": make_scorer(metrics.hinge_loss, response_method="decision_function"),
    "top_1": make_scorer(metrics.top_k_accuracy_score, k=1, response_method="predict_proba"),
    "pinball": make_scorer(metrics.mean_pinball_loss, alpha=0.9),
    "r2_weighted": make_scorer(metrics.r2_score, multioutput="variance_weighted"),
    "rmse_weighted": make_scorer(metrics.root_mean_squared_error, multioutput=[1, 3]),
    "geometric": make_scorer(metrics.adjusted_mutual_info_score, average_method="geometric"),
    "v_2": make_scorer(metrics.v_measure_score, beta=2),
    "own": make_scorer(lambda y, p, sample_weight=None: np.median(y == p)),
    "default": lambda model, X, y, **weights: model.score(X, y, **weights),
}
NEED_ALL_ROWS = (
    "roc_auc",
    "average_precision",
    "neg_median",
    "d2_absolute",
    "own",
    "top_",
    "hinge",
)


def scorers_that_apply(fitted, X, y, **weights):
    scorers, scores = {}, {}
    for name, scorer in {**{n: get_scorer(n) for n in get_scorer_names()}, **EXTRA}.items():
        try:
            scores[name] = scorer(fitted, X, y, **weights)
        except (ValueError, TypeError, AttributeError):
            continue
        scorers[name] = scorer
    assert len(scorers) > 8
    return scorers, scores


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "kind",
    [
        "binary",
        "strings",
        "multiclass",
        "multilabel",
        "multioutput",
        "regression",
        "regressions",
        "clusters",
    ],
)
@pytest.mark.slow
def test_every_scorer_equals_scikit_learns_on_the_whole_fold(kind, weighted, monkeypatch):
    model, X, y = problem(kind)
    test = np.arange(0, 400, 2)
    weights = np.random.default_rng(0).random(400) * (np.arange(400) > 80)
    data = {"X": X, "y": y, **({"sample_weight": weights} if weighted else {})}
    extra = {"sample_weight": weights[test]} if weighted else {}
    # A single split would also get an interval, which scores each metric 20 more times.
    options = {"cv": [(test + 1, test)] * 2, "epochs": 2, "return_estimator": True}
    loader = oocml.DataLoader(data, 31)
    fitted = oocml.cross_validate_ooc(model, loader, scoring=lambda *_, **__: 0, **options)[
        "estimator"
    ][0]
    scorers, expected = scorers_that_apply(fitted, X[test], y[test], **extra)
    spilled, score = [], tallies.Whole.score
    monkeypatch.setattr(
        tallies.Whole,
        "score",
        lambda self, metric: spilled.append(metric.scorer.metric) or score(self, metric),
    )
    result = oocml.cross_validate_ooc(model, loader, scoring=scorers, **options)
    found = {name: result[f"test_{name}"][0] for name in scorers}
    assert found == pytest.approx(expected, rel=1e-5 if X.dtype == "f4" else 1e-9, nan_ok=True)
    if kind == "clusters":
        assert not any("cluster" in metric.__module__ for metric in spilled)
    if kind in ("binary", "multiclass", "regression", "regressions"):
        allowed = [
            scorer_parts(s).metric for n, s in scorers.items() if n.startswith(NEED_ALL_ROWS)
        ]
        assert {m for m in spilled if "cluster" not in m.__module__} <= set(allowed)


@pytest.mark.parametrize("batch_size", [1, 7, 60])
def test_fixed_predictions_with_sorted_labels(batch_size):
    y = np.repeat([0, 1, 2], 20)
    X = np.random.default_rng(0).dirichlet([1, 1, 1], 60)
    names = ["f1_macro", "roc_auc_ovr", "neg_log_loss", "d2_brier_score"]
    everything = [(np.arange(60), np.arange(60))]
    result = oocml.cross_validate_ooc(
        Echo(), oocml.DataLoader((X, y), batch_size), cv=everything, scoring=names, epochs=1
    )
    for name in names:
        assert result[f"test_{name}"][0] == pytest.approx(get_scorer(name)(Echo().fit(X, y), X, y))


def test_scorers_that_differ_only_in_pos_label():
    X, y = blobs(300)
    scorers = {
        f"{metric.__name__}{label}": make_scorer(metric, response_method=method, pos_label=label)
        for metric, method in (
            (metrics.average_precision_score, "predict_proba"),
            (metrics.recall_score, "predict"),
            (metrics.brier_score_loss, "predict_proba"),
        )
        for label in (0, 1)
    }
    result = oocml.cross_validate_ooc(
        GaussianNB(),
        X,
        y,
        cv=[(range(200), range(200, 300))],
        scoring=scorers,
        return_estimator=True,
    )
    for name, scorer in scorers.items():
        assert result[f"test_{name}"][0] == pytest.approx(
            scorer(result["estimator"][0], X[200:], y[200:])
        )


def test_a_model_that_predicts_its_training_mean():
    y = np.array([1, 1, 2, 2, 1, 1, 2, 2, 1, 1])
    scores = oocml.cross_val_score_ooc(
        TrainingMean(), np.zeros((10, 1)), y, scoring="neg_mean_absolute_error"
    )
    assert -scores == pytest.approx([0.5, 0.75, 0.5, 0.75, 0.5])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("y", "expected"), [([3.0, 3, 3], 1), ([0.1, 0.1, 0.1], 0), ([3.0], np.nan)]
)
def test_r2_of_a_constant(y, expected):
    rows = range(len(y))
    with warnings.catch_warnings(action="ignore"):
        score = oocml.cross_val_score_ooc(
            Witness(), np.full((len(y), 1), 3.0), y, cv=[(rows, rows)]
        )
    np.testing.assert_equal(score, [expected])


def test_a_metric_gets_its_rows_in_the_splitters_order_and_container():
    X, y = numbered(500)
    order, got = np.random.default_rng(0).permutation(500), []
    view = oocml.ObsView((X, pd.Series(y)))[order]
    cv = ShuffleSplit(1, random_state=0)
    scorer = make_scorer(lambda true, predicted: got.append((true.index, predicted)) or 0)
    oocml.cross_val_score_ooc(Witness(), oocml.DataLoader(view, 8), cv=cv, scoring=scorer, epochs=1)
    expected = order[next(cv.split(X))[1]].tolist()
    assert got[0][0].tolist() == got[0][1].tolist() == expected


def test_a_callable_gets_a_lazy_X_and_a_model_that_streams():
    X, y = blobs(300)

    def scorer(model, features, labels):
        assert isinstance(model, Pipeline)
        assert isinstance(features, oocml.ObsView) != isinstance(features, np.ndarray)
        inner = model[-1].predict_proba(model[:-1].transform(features))[:, 1]
        return {
            "right": np.mean(model.predict(features) == labels),
            "inner": inner @ np.arange(len(features)),
            "size": np.abs(model.named_steps["sgdclassifier"].coef_).sum(),
        }

    cv = ShuffleSplit(2, random_state=0)
    result = oocml.cross_validate_ooc(
        scaled_sgd(),
        oocml.DataLoader(X, 7),
        y,
        cv=cv,
        scoring=scorer,
        epochs=1,
        return_estimator=True,
    )
    for number, (_, test) in enumerate(cv.split(X)):
        for name, value in scorer(result["estimator"][number], X[test], y[test]).items():
            assert result[f"test_{name}"][number] == pytest.approx(value)


@pytest.mark.parametrize("kind", ["clusters", "multioutput", "multilabel", "regressions"])
def test_the_default_score(kind):
    model, X, y = problem(kind)
    result = oocml.cross_validate_ooc(
        model,
        oocml.DataLoader((X, y), 50),
        cv=[(range(400), range(130))],
        epochs=1,
        return_estimator=True,
        return_train_score=True,
    )
    assert result["test_score"][0] == pytest.approx(result["estimator"][0].score(X[:130], y[:130]))
    assert result["train_score"][0] == pytest.approx(result["estimator"][0].score(X, y))


def test_predictions_needed_whole_go_to_scratch_and_leave_nothing(tmp_path, monkeypatch):
    X, y = blobs(40_000, 2)
    folders, make = [], spill.ScratchFile
    monkeypatch.setattr(spill, "ScratchFile", lambda folder: folders.append(folder) or make(folder))
    loader = oocml.DataLoader((X, y), scratch=tmp_path)
    result = oocml.cross_validate_ooc(
        GaussianNB(),
        loader,
        cv=[(range(99), range(40_000))],
        scoring="roc_auc",
        return_estimator=True,
    )
    wanted = get_scorer("roc_auc")(result["estimator"][0], X, y)
    assert result["test_score"][0] == pytest.approx(wanted, rel=1e-14)  # summed in another order
    assert folders == [tmp_path]
    assert list(tmp_path.iterdir()) == []
    assert not spill._shared


def test_what_is_private_to_scorers_is_still_there():
    parts = scorer_parts(pickle.loads(pickle.dumps(get_scorer("neg_log_loss"))))
    assert parts == (metrics.log_loss, -1, {}, ("predict_proba",))
    assert scorer_parts(scorer_checks.OwnScore()) is None


@pytest.mark.parametrize(
    ("model", "scoring", "message"),
    [
        (SGDClassifier(), "acuracy", "Did you mean 'accuracy'"),
        (SGDClassifier(), metrics.f1_score, "make_scorer"),
        (SGDClassifier(), "neg_log_loss", 'needs predict_proba.*loss="log_loss"'),
        (SGDClassifier(), "f1", "f1_macro"),
        (SGDClassifier(), ["accuracy", "accuracy"], "distinct"),
        (SGDRegressor(), "accuracy", "does not fit"),
    ],
)
def test_bad_scorers_are_refused_before_any_read(model, scoring, message):
    X = Failing(np.zeros((30, 2)), at=0)
    with pytest.raises(ValueError, match=message):
        oocml.cross_validate_ooc(model, X, np.arange(30) % 3, scoring=scoring)
