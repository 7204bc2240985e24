"""The compiled path against scikit-learn's own `partial_fit`."""

import copy
import pickle
import subprocess
import sys
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Perceptron, SGDClassifier, SGDRegressor
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from oocml import DataLoader, cross_validate_ooc
from oocml.learners.compiled import choice, lanes, scaling
from oocml.learners.models.responses import FittedLinear
from oocml.scoring.scorers import last_step
from tests.doubles import blobs, scaled_sgd

pytestmark = [
    pytest.mark.numba,
    pytest.mark.filterwarnings("ignore:.*(cannot be mixed well|adaptive)"),
]

PENALTIES = [None, "l2", "l1", "elasticnet"]
SCHEDULES = ["constant", "optimal", "invscaling", "adaptive"]


@pytest.fixture
def fresh():
    """Forget what is decided, and said, once for a process."""
    cached = (choice.warn_once, choice._has_numba)
    for each in cached:
        each.cache_clear()
    yield
    for each in cached:
        each.cache_clear()


@pytest.fixture
def own_rows(monkeypatch):
    """The sizes of the batches that `SGDClassifier.partial_fit` gets, beside the self-check's."""
    sizes, original = [], SGDClassifier.partial_fit

    def partial_fit(self, X, y, classes=None, sample_weight=None):
        sizes.extend([len(y)] * (X.shape[1] != 3))
        return original(self, X, y, classes, sample_weight)

    monkeypatch.setattr(SGDClassifier, "partial_fit", partial_fit)
    return sizes


def assert_same_model(ours, theirs, tolerance):
    assert vars(ours).keys() == vars(theirs).keys()
    for name, expected in vars(theirs).items():
        found = getattr(ours, name)
        if isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
            size = max(np.abs(expected).max(), np.abs(theirs.coef_).max())
            assert_allclose(found, expected, rtol=0, atol=tolerance * size, err_msg=name)
    assert (ours.t_, ours.n_iter_) == (theirs.t_, theirs.n_iter_)


@st.composite
def linear_models(draw, kind):
    options = {
        "penalty": draw(st.sampled_from(PENALTIES)),
        "alpha": draw(st.sampled_from([0.03, 0.3])),
        "l1_ratio": draw(st.sampled_from([0.0, 0.15, 1.0])),
        "eta0": draw(st.sampled_from([0.003, 0.05])),
        "fit_intercept": draw(st.booleans()),
        "shuffle": draw(st.booleans()),
        "random_state": draw(st.integers(0, 2**32 - 1)),
    }
    if kind is not Perceptron:
        options |= {
            "loss": draw(st.sampled_from(sorted(kind.loss_functions))),
            "learning_rate": draw(st.sampled_from(SCHEDULES)),
            "power_t": draw(st.sampled_from([0.25, 0.5])),
            "epsilon": draw(st.sampled_from([0.0, 0.3])),
            "average": draw(st.sampled_from([False, True, 10, 45, 1000])),
        }
    if kind is not SGDRegressor:
        options["class_weight"] = draw(st.sampled_from([None, {0: 0.3}, {0: 1.5, 1: 0.6}]))
    return kind(**options)


def train_both_ways(models, n_classes, dtype, container, weighted, seed, width):
    rng = np.random.default_rng(seed)
    first = {"classes": np.arange(n_classes)} if is_classifier(models[0]) else {}
    ours = None
    for size in (30, 30, 1, 17):
        X = rng.normal(size=(size, width)) * (rng.random((size, width)) < 0.7) / width**0.5 / 2
        X = container(X.astype(dtype))
        y = rng.integers(n_classes, size=size) if first else rng.normal(size=size)
        weights = rng.uniform(0, 1.5, size) if weighted else np.ones(size)
        for model in models:
            model.partial_fit(X, y, sample_weight=weights, **first)
        if ours is None:
            ours = copy.deepcopy(models)
        else:
            assert all(lanes.advance(ours, X, y.astype(dtype), weights.astype(dtype), size))
            ours = pickle.loads(pickle.dumps(ours))
    for mine, theirs in zip(ours, models, strict=True):
        assert_same_model(mine, theirs, 1e-11 if dtype is np.float64 else 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", [SGDClassifier, SGDRegressor, Perceptron])
@settings(max_examples=30)
@given(st.data(), st.sampled_from([2, 3, 7]), st.booleans(), st.integers(0, 99), st.integers(1, 70))
def test_the_kernel_follows_partial_fit(
    kind, dtype, container, data, n_classes, weighted, seed, width
):
    models = data.draw(st.lists(linear_models(kind), min_size=1, max_size=4))
    train_both_ways(models, n_classes, dtype, container, weighted, seed, width)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [SGDClassifier, SGDRegressor])
def test_every_loss_with_every_penalty_and_rate(kind):
    models = [
        kind(loss, penalty=penalty, learning_rate=rate, alpha=0.05, eta0=0.1, random_state=1)
        for loss in kind.loss_functions
        for penalty in PENALTIES
        for rate in SCHEDULES
    ]
    train_both_ways(models, 2, np.float64, np.asarray, True, 0, 9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("alpha", [0.9, 3.0])
def test_a_decay_that_wipes_out_the_weights(dtype, alpha):
    model = SGDClassifier("log_loss", alpha=alpha, learning_rate="constant", eta0=0.5)
    train_both_ways([model.set_params(random_state=0)], 2, dtype, np.asarray, False, 0, 5)


def run(model, data, accelerate, batch_size=100, **options):
    loader = DataLoader(data, batch_size, memory="1MB")
    options = {"cv": 3, "epochs": 2, "return_estimator": True, **options}
    return cross_validate_ooc(model, loader, accelerate=accelerate, **options)


X2, Y2 = blobs(6000)
X3, Y3 = blobs(3000, classes=3)
FRAME = pd.DataFrame(X2[:900]).add_prefix("x")
TAME = {"alpha": 0.01}
RUNS = {
    "scaled": (scaled_sgd(**TAME), (X2, Y2)),
    "float32": (scaled_sgd(**TAME), (X2.astype(np.float32), Y2)),
    "bare": (SGDClassifier(**TAME), (X2, Y2)),
    "l1": (scaled_sgd(penalty="l1", **TAME), (X2, Y2)),
    "averaged": (scaled_sgd(average=450, **TAME), (X2, Y2)),
    "three classes": (scaled_sgd(average=True, **TAME), (X3, Y3)),
    "names": (scaled_sgd(class_weight="balanced", **TAME), (X3, np.array(list("cab"))[Y3])),
    "odd labels": (scaled_sgd(class_weight={-1: 2}, **TAME), (X2, 2.0 * Y2[:, None] - 1)),
    "weights": (scaled_sgd(**TAME), {"X": X2, "y": Y2, "sample_weight": np.arange(6000) % 3}),
    "frame": (SGDClassifier(**TAME), (FRAME, pd.Series(Y2[:900] > 0))),
    "scaled frame": (scaled_sgd(**TAME), (FRAME, Y2[:900])),
    "integers": (SGDClassifier(**TAME), ((X2 * 3).astype(np.int16), Y2)),
    "column order": (scaled_sgd(**TAME), (np.asfortranarray(X2), Y2)),
    "sparse": (SGDClassifier(**TAME), (sparse.csr_matrix(X2 * (X2 > 3)), Y2)),
    "perceptron": (make_pipeline(StandardScaler(with_std=False), Perceptron()), (X3, Y3)),
    "regressor": (make_pipeline(StandardScaler(), SGDRegressor()), (X2, X2 @ np.arange(8))),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_the_ordinary_models_and_scores(name, own_rows):
    model, data = RUNS[name]
    fast = run(model, data, True)
    assert len(own_rows) <= 3  # the first batch of each fold
    plain = run(model, data, False)
    assert (fast.accelerated, plain.accelerated) == (True, False)
    tolerance = 1e-4 if name == "float32" else 1e-9
    assert_allclose(fast["test_score"], plain["test_score"], atol=10 * tolerance)
    for ours, theirs in zip(fast["estimator"], plain["estimator"], strict=True):
        assert type(last_step(ours)) is type(last_step(model))
        assert_same_model(last_step(ours), last_step(theirs), tolerance)


class Watching:
    def on_batch_end(self, state):
        assert state.model.t_ == state.rows + 1
        assert state.X.shape == (len(state.y), 8)
        assert abs(state.X.mean()) < 1


def coefs(result):
    return [last_step(each).coef_ for each in result["estimator"]]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"n_jobs": 1}, {"n_jobs": 3}, {"callbacks": [Watching()]}])
def test_threads_and_callbacks_change_no_bit(options):
    model, data = scaled_sgd(penalty="elasticnet"), (X2.astype(np.float32), Y2)
    assert_array_equal(coefs(run(model, data, True, **options)), coefs(run(model, data, True)))


@pytest.mark.parametrize("X", [X2, X2.astype(np.float32), X2[:, :1].copy(), X2.T.copy().T])
def test_a_scaler_gives_the_same_bits_with_and_without_its_kernels(X, monkeypatch):
    compiled = run(scaled_sgd(), (X, Y2), True, scoring="neg_log_loss")
    monkeypatch.setattr(scaling, "is_numba_loaded", lambda: False)
    plain = run(scaled_sgd(), (X, Y2), True, scoring="neg_log_loss")
    assert_array_equal(coefs(plain), coefs(compiled))
    assert_array_equal(plain["test_score"], compiled["test_score"])


def search(grid, **options):
    loader = DataLoader((X2.astype(np.float32), Y2), 150, memory="1MB")
    usual = {"cv": 3, "epochs": 1, "accelerate": True, "scoring": "roc_auc", "refit": False}
    results = oocml.GridSearchCV(scaled_sgd(), grid, **usual, **options).fit(loader).cv_results_
    return np.array([results[f"split{fold}_test_score"] for fold in range(3)]).T


CANDIDATES = [
    {"alpha": 1e-6},
    {"loss": "hinge", "random_state": 5},
    {"penalty": "l1", "shuffle": False},
    {"average": True},
    *({"alpha": alpha} for alpha in np.logspace(-5, -1, 7)),
]


def as_grid(candidates):
    return [{f"sgdclassifier__{k}": [v] for k, v in each.items()} for each in candidates]


@pytest.mark.slow
def test_a_candidate_among_others_equals_itself_alone():
    alone = [search(as_grid([each]))[0] for each in CANDIDATES]
    assert_array_equal(search(as_grid(CANDIDATES)), alone)
    assert_array_equal(search(as_grid(CANDIDATES[:3])), alone[:3])


def test_an_overflow_fails_its_own_candidate_alone():
    class Exploding:
        def on_batch_end(self, state):
            if state.model.alpha == 0.5 and state.batch == 7:
                state.model.set_params(learning_rate="constant", eta0=1e300, penalty=None)

    with pytest.warns(FitFailedWarning, match="under-/overflow"):
        scores = search(as_grid([{"alpha": 0.5}, {"alpha": 0.1}]), callbacks=[Exploding()])
    assert np.isnan(scores[0]).all()
    assert_array_equal(scores[1], search(as_grid([{"alpha": 0.1}]))[0])


@pytest.mark.usefixtures("save_after_every_buffer")
def test_a_resumed_search_gives_the_same_bits(tmp_path, interrupt_after_save, monkeypatch):
    grid = as_grid(CANDIDATES[:3])
    for _ in range(5):  # each goes a buffer further, into the training
        with interrupt_after_save(1), pytest.raises(KeyboardInterrupt):
            search(grid, checkpoint=tmp_path)
    monkeypatch.undo()  # the rest needs no saves
    assert_array_equal(search(grid, checkpoint=tmp_path), search(grid))


@pytest.mark.slow
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("model", [SGDClassifier(), scaled_sgd(loss="hinge"), SGDRegressor()])
@pytest.mark.parametrize("row", [10, 5990])
def test_nan_and_infinity_are_refused_with_their_row(model, bad, row):
    X = X2 / 10
    X[row, 2] = bad
    with pytest.raises(ValueError, match=f"NaN and infinity, which X has in row {row} "):
        run(model, (X, Y2), True, cv=[(np.arange(100, 6000), np.arange(100))])


@pytest.mark.parametrize("field", ["X", "y", "sample_weight"])
def test_nan_in_any_field_of_sparse_data_is_refused(field):
    data = {"X": X2 / 10, "y": Y2 * 1.0, "sample_weight": np.ones(6000)}
    data[field][4321] = np.nan
    with pytest.raises(ValueError, match=f"{field} (has in row 4321|contains NaN)"):
        run(SGDRegressor(), {**data, "X": sparse.csr_array(data["X"])}, True)


@pytest.mark.filterwarnings("ignore:A model cannot learn a class")
def test_an_undeclared_label_is_refused():
    y = np.where(np.arange(6000) == 4321, 2, Y2)
    with pytest.raises(ValueError, match="classes should include all valid labels"):
        run(SGDClassifier(), (X2, y), True, params={"classes": [0, 1]}, cv=oocml.KFold(3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
def test_direct_responses_are_the_models_own(dtype, classes, loss):
    X, y = blobs(300, classes=classes, dtype=dtype)
    model = SGDClassifier(loss, alpha=0.1, random_state=0).fit(X, np.array(list("abc"))[y])
    fitted = FittedLinear(model, (), model, False)
    methods = ["predict", "predict_proba", "decision_function"]
    for method, response in fitted.responses(methods, X).items():
        assert_array_equal(response, getattr(model, method)(X), strict=True)
    model.coef_[:, 0], X[7, 0] = 0, np.nan
    with pytest.raises(ValueError, match="NaN"):
        fitted.responses(["predict"], X)


@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
def test_scores_with_many_ties_are_scikit_learns(loss):
    X, names = np.round(X2[:, :2]), ["accuracy", "f1", "roc_auc", "average_precision"]
    result = run(SGDClassifier(loss), (X, Y2), True, scoring=names, return_indices=True)
    for fold, test in enumerate(result["indices"]["test"]):
        for name in names:
            expected = get_scorer(name)(result["estimator"][fold], X[test], Y2[test])
            assert result[f"test_{name}"][fold] == pytest.approx(expected, abs=1e-12)


class Subclass(SGDClassifier):
    pass


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        Subclass(),
        SGDClassifier(learning_rate="pa1", penalty=None),
        SGDClassifier(verbose=1),
        SGDClassifier(random_state=np.random.RandomState(0)),
    ],
)
def test_what_is_not_covered_takes_the_ordinary_path(model):
    fast, plain = (run(model, (X3, Y3), each, batch_size=500) for each in (True, False))
    assert not fast.accelerated
    assert_array_equal(coefs(fast), coefs(plain))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "width", "accelerate", "expected"),
    [
        (99_999, 2, "auto", False),
        (100_000, 2, "auto", True),
        (2000, 2000, "auto", True),
        (100_000, 2, False, False),
    ],
)
def test_the_path_follows_the_size(n, width, accelerate, expected, own_rows):
    X, y = blobs(n, width)
    result = cross_validate_ooc(SGDClassifier(), X, y, cv=2, epochs=1, accelerate=accelerate)
    assert result.accelerated is expected
    assert (sum(own_rows) < n) is expected


def test_without_numba(fresh, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.setattr(choice, "LARGE_ROWS", 1000)
    with pytest.raises(ModuleNotFoundError, match=r"accelerate=True needs numba.*oocml\[fast\]"):
        run(scaled_sgd(), (X2, Y2), True)
    long = {"batch_size": 1000, "epochs": 3}
    with warnings.catch_warnings(record=True, action="always") as caught:
        run(scaled_sgd(), (X2, Y2), "auto", batch_size=1000)
        run(scaled_sgd(), (X2, Y2), False, **long)
        assert not any("numba" in str(each.message) for each in caught)
        results = [run(scaled_sgd(), (X2, Y2), "auto", **long) for _ in range(2)]
    assert sum("oocml[fast]" in str(each.message) for each in caught) == 1
    assert not results[0].accelerated


SECOND_PROCESS = """
import gc, sys, numpy as np, oocml
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
large = np.random.default_rng(0).normal(size=(100_000, 2))
for last in (Ridge(), LogisticRegression(), DecisionTreeClassifier(max_depth=1)):
    model = make_pipeline(StandardScaler(), last)
    oocml.cross_validate_ooc(model, large, 1 * (large[:, 0] > large[:, 1] ** 2), cv=2)
    assert "numba" not in sys.modules, last
X = np.random.default_rng(0).normal(size=(600, 4))
loader = oocml.DataLoader((X, X[:, 0] > 0), 50)
oocml.cross_validate_ooc(SGDClassifier(), loader, epochs=1)
assert "numba" not in sys.modules
oocml.cross_validate_ooc(SGDClassifier(), loader, epochs=1, accelerate=True)
from oocml.learners.compiled.kernel import descend
assert descend.cached.stats.cache_hits and not descend.cached.stats.cache_misses
assert gc.isenabled() and not gc.get_freeze_count()
"""


@pytest.mark.slow
def test_compiled_code_is_cached_and_loaded_only_when_needed():
    run(SGDClassifier(), (X2, Y2), True)
    subprocess.run([sys.executable, "-c", SECOND_PROCESS], check=True)


@pytest.mark.slow
def test_workers_and_pauses_change_no_bit():
    model, data = scaled_sgd(), (X2.astype(np.float32), Y2)
    with joblib.parallel_config("loky", n_jobs=2):
        on_workers = run(model, data, True)
    assert_array_equal(coefs(on_workers), coefs(run(model, data, True)))
    loader, grid = DataLoader(data, 100, memory="1MB"), {"sgdclassifier__alpha": [1e-3, 1e-2, 0.1]}
    options = {"cv": 3, "epochs": 2, "accelerate": True, "scoring": "roc_auc", "refit": False}
    halving = oocml.HalvingGridSearchCV(model, grid, **options).fit(loader)
    whole = run(model.set_params(**halving.best_params_), data, True, scoring="roc_auc")
    assert halving.best_score_ == whole["test_score"].mean()


def test_a_numba_cache_that_cannot_be_written_is_done_without(monkeypatch):
    from numba.core.caching import Cache

    from oocml.learners.compiled.compiler import kernel

    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Cache, "save_overload", fail)
    compiled = kernel(add_one)
    assert (compiled(1), compiled(1.5)) == (2, 2.5)


def add_one(number):
    return number + 1
