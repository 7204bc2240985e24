"""The promises of `cross_validate_ooc`."""

import re
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import Birch, MiniBatchKMeans
from sklearn.decomposition import IncrementalPCA, MiniBatchNMF
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import (
    Perceptron,
    SGDClassifier,
    SGDOneClassSVM,
    SGDRegressor,
)
from sklearn.model_selection import ShuffleSplit, cross_validate
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.naive_bayes import BernoulliNB, GaussianNB, MultinomialNB
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, Normalizer, StandardScaler

import oocml
from oocml import DataLoader, cross_val_score_ooc, cross_validate_ooc
from oocml.engine import progress
from tests.doubles import Recording, Witness, blobs, numbered, scaled_sgd

pytestmark = pytest.mark.usefixtures("either_size")

KEEP = {"return_estimator": True, "return_indices": True}


def folds_of(result):
    return zip(result["estimator"], *result["indices"].values(), strict=True)


@pytest.mark.slow
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    batch_size=st.integers(20, 90),
    permuted=st.booleans(),
    drop_last=st.booleans(),
    cv=st.sampled_from([3, ShuffleSplit(2, random_state=0)]),
)
def test_unshuffled_models_equal_a_hand_written_loop(
    either_size, batch_size, permuted, drop_last, cv
):
    # Shared statistics and compiled code round differently, which small steps do not amplify.
    steps = {"learning_rate": "constant", "eta0": 0.002} if either_size == "large" else {}
    X, y = blobs(750, classes=3)
    order = np.random.default_rng(0).permutation(750) if permuted else np.arange(750)
    loader = DataLoader(
        (Recording(X), y), batch_size, shuffle=False, drop_last=drop_last, memory="60kB"
    )[order]
    result = cross_validate_ooc(
        scaled_sgd(random_state=1, **steps), loader, cv=cv, epochs=2, **KEEP
    )
    for (model, train, test), score in zip(folds_of(result), result["test_score"], strict=True):
        scaler, sgd = StandardScaler(), SGDClassifier(loss="log_loss", random_state=1, **steps)
        for features, _ in DataLoader(loader.data[np.sort(train)], batch_size):
            scaler.partial_fit(features)
        for _ in range(2):
            for features, labels in loader[np.sort(train)]:
                sgd.partial_fit(scaler.transform(features), labels, classes=[0, 1, 2])
        np.testing.assert_allclose(model[-1].coef_, sgd.coef_, rtol=1e-9 if steps else 0)
        assert score == pytest.approx(model.score(X[order][test], y[order][test]))


def test_shuffled_training_takes_each_row_once_an_epoch_in_full_batches():
    loader = DataLoader(numbered(5000), 64, memory="100kB")
    result = cross_validate_ooc(Witness(), loader, epochs=2, **KEEP)
    for model, train, _ in folds_of(result):
        first, second = np.split(model.seen_, 2)
        assert (
            sorted(first) == sorted(second) == train.tolist() != first.tolist() != second.tolist()
        )
        assert [len(batch) for batch in model.batches_] == ([64] * 62 + [32]) * 2


@pytest.mark.parametrize("cv", [2, 20])
@pytest.mark.slow
def test_features_are_read_three_times_for_any_number_of_folds(cv):
    X, y = blobs(20_000)
    X = Recording(X)
    loader = DataLoader((X, y), 500, memory="1MB")
    result = cross_validate_ooc(
        scaled_sgd(), loader, cv=cv, epochs=1, scoring=["accuracy", "roc_auc", "neg_log_loss", "f1"]
    )
    assert X.rows_read == 3 * 20_000
    assert result.passes == 3
    assert max(map(len, X.reads)) * 64 < 1e6 / 4


@pytest.mark.slow
def test_memory_is_bounded():
    X, y = blobs(60_000, 50)
    loader = DataLoader((Recording(X), y), memory="4MB")
    cross_validate_ooc(scaled_sgd(), loader[:100], epochs=1)  # imports and caches
    tracemalloc.start()
    cross_validate_ooc(
        scaled_sgd(), loader, epochs=1, n_jobs=8, scoring=["accuracy", "neg_log_loss"]
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6 + 4 * 60_000


@pytest.mark.slow
def test_batches_that_cannot_fit_are_refused_with_a_size_that_can():
    X, y = blobs(3000)
    wide = make_pipeline(FunctionTransformer(lambda X: np.tile(X, 100)), SGDClassifier())
    for model, cv, message in (
        (SGDClassifier(), 40, "each of 40 folds"),
        (wide, 2, "after FunctionTransformer"),
    ):
        with pytest.raises(ValueError, match=message) as refusal:
            cross_validate_ooc(model, DataLoader((X, y), 500, memory="1MB"), cv=cv, epochs=1)
        fits = int(re.search(r"batch_size=(\d+)", str(refusal.value))[1])
        assert (
            len(cross_val_score_ooc(model, DataLoader((X, y), fits, memory="1MB"), cv=cv, epochs=1))
            == cv
        )


def test_the_scaler_sees_its_training_rows_alone_and_is_fixed_first():
    X, y = numbered(3000)  # drifting
    result = cross_validate_ooc(
        make_pipeline(StandardScaler(), Witness()),
        DataLoader((X, y), memory="50kB"),
        epochs=1,
        **KEEP,
    )
    for model, train, _ in folds_of(result):
        np.testing.assert_allclose(
            np.sort(model[-1].seen_), StandardScaler().fit_transform(X[train])[:, 0], atol=1e-12
        )


@pytest.mark.slow
def test_sorted_labels_train_as_well_as_shuffled_ones():
    X, y = blobs(6000, 10, classes=3, sort=True)
    order = np.random.default_rng(0).permutation(6000)
    memory = 5 * 300 * (X[0].nbytes + 40)  # a buffer of 5%

    def score(*data, **options):
        loader = DataLoader(data, 100, memory=memory, **options)
        return cross_val_score_ooc(
            scaled_sgd(learning_rate="constant", eta0=0.02), loader, epochs=1
        ).mean()

    assert score(X, y) == pytest.approx(score(X[order], y[order]), abs=0.02)
    assert score(X, y, shuffle=False) < score(X, y) - 0.1


def test_a_fold_that_lacks_a_class_warns_and_keeps_its_column():
    X, y = blobs(300, classes=3, sort=True)
    with pytest.warns(UserWarning, match="fold 0 lacks 2"):
        result = cross_validate_ooc(
            scaled_sgd(),
            X,
            y,
            cv=[(np.flatnonzero(y < 2), np.flatnonzero(y > 0))],
            scoring="neg_log_loss",
            epochs=1,
            **KEEP,
        )
    assert result["estimator"][0].classes_.tolist() == [0, 1, 2]
    assert np.isfinite(result["test_score"]).all()


def test_small_forward_folds_get_enough_blocks():
    with warnings.catch_warnings(action="error"):
        result = cross_validate_ooc(
            Witness(),
            DataLoader(numbered(200_000), memory="2MB"),
            cv=oocml.TimeSeriesSplit(9),
            epochs=1,
            **KEEP,
        )
    first_buffer = result["estimator"][0].seen_[:700]
    assert len(np.unique(first_buffer // 250)) >= 64


@pytest.mark.parametrize(
    "model", [scaled_sgd(), make_pipeline(StandardScaler(), MLPClassifier((8,)))]
)
@pytest.mark.slow
def test_one_seed_one_answer(model):
    def scores(workers=1, kind="thread", **options):
        loader = DataLoader(blobs(4000), 200, memory="200kB", num_workers=workers, worker_kind=kind)
        return cross_val_score_ooc(
            model, loader, cv=3, scoring="neg_log_loss", epochs=2, **options
        ).tolist()

    state = np.random.get_state()[1].copy()
    assert (
        scores()
        == scores(0, n_jobs=1)
        == scores(3, n_jobs=5)
        == scores(2, "process")
        != scores(random_state=1)
    )
    assert (np.random.get_state()[1] == state).all()


def test_seeds_differ_by_fold_and_leave_the_users_model_alone():
    model = Witness()
    seeds = [
        each.random_state for each in cross_validate_ooc(model, numbered(50), **KEEP)["estimator"]
    ]
    assert len(set(seeds)) == 5
    assert vars(model) == {"random_state": None}
    assert cross_validate_ooc(Witness(7), numbered(50), **KEEP)["estimator"][0].random_state == 7


@pytest.mark.parametrize(("n", "epochs"), [(100, 50), (300_000, 4), (1_000_000, 1)])
def test_automatic_epochs(n, epochs):
    result = cross_validate_ooc(Witness(), numbered(n), cv=[([0], [1, 2])], **KEEP)
    assert result.epochs == len(result["estimator"][0].seen_) == epochs


def test_naive_bayes_takes_one_pass_and_equals_scikit_learn():
    X, y = blobs(900, classes=3)
    model = make_pipeline(MinMaxScaler(clip=True), MultinomialNB())
    options = {"scoring": ["accuracy", "neg_log_loss"], "return_train_score": True, **KEEP}
    ours, theirs = (
        cross_validate_ooc(model, DataLoader((X, y), 50), epochs=7, **options),
        cross_validate(model, X, y, **options),
    )
    assert list(ours) == list(theirs)
    for key in ("test_accuracy", "train_accuracy", "test_neg_log_loss", "train_neg_log_loss"):
        np.testing.assert_allclose(ours[key], theirs[key])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "scoring", "least"),
    [
        (Perceptron(), None, 0.55),
        (GaussianNB(), None, 0.7),
        (BernoulliNB(), None, 0.6),
        (MLPClassifier((16,), learning_rate_init=0.05), None, 0.65),
        (OneVsRestClassifier(SGDClassifier(alpha=0.01)), None, 0.7),
        (OneVsOneClassifier(SGDClassifier(alpha=0.01)), None, 0.7),
        (MiniBatchKMeans(3), "adjusted_rand_score", 0.2),
        (Birch(threshold=2, n_clusters=3), "adjusted_rand_score", 0.1),
        (SGDRegressor(), None, 0.2),
        (MLPRegressor(hidden_layer_sizes=(16,), learning_rate_init=0.02, batch_size=20), None, 0.2),
        (make_pipeline(IncrementalPCA(4), Normalizer(), "passthrough", GaussianNB()), None, 0.65),
        (make_pipeline(MinMaxScaler(clip=True), MiniBatchNMF(4), GaussianNB()), None, 0.45),
        (make_pipeline(SelectFromModel(SGDClassifier(alpha=0.1)), GaussianNB()), None, 0.6),
        (SGDOneClassSVM(), lambda model, X, y: np.isin(model.predict(X), [-1, 1]).mean(), 1),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_kind_of_estimator(model, scoring, least):
    loader = DataLoader(blobs(1200, classes=3, sort=True), 200)
    cv = oocml.StratifiedKFold(2)
    assert (
        cross_val_score_ooc(
            make_pipeline(StandardScaler(), model), loader, cv=cv, scoring=scoring, epochs=4
        ).min()
        >= least
    )


def test_several_outputs_and_no_target():
    X, _ = blobs(600)
    model = make_pipeline(StandardScaler(), MultiOutputRegressor(SGDRegressor()))
    assert cross_val_score_ooc(model, X, pd.DataFrame(X[:, :2]), epochs=10).min() > 0.99
    assert cross_val_score_ooc(MiniBatchKMeans(2), X, epochs=1).max() < 0


@pytest.mark.slow
def test_text_sparse_and_frames():
    X, y = blobs(400)
    texts = [f"word{label} filler{i % 7}" for i, label in enumerate(y)]
    model = make_pipeline(HashingVectorizer(n_features=64), SGDClassifier())
    assert cross_val_score_ooc(model, texts, ["ab"[label] for label in y], epochs=3).min() == 1
    wide = sparse.csr_array(X)
    wide.indices, wide.indptr = wide.indices.astype("i8"), wide.indptr.astype("i8")
    assert cross_val_score_ooc(SGDClassifier(alpha=0.1), wide, y[:, None], epochs=20).mean() > 0.7
    with config_context(transform_output="pandas"):
        result = cross_validate_ooc(
            scaled_sgd(),
            pd.DataFrame(X).add_prefix("f"),
            pd.Series(y, dtype="category"),
            epochs=1,
            **KEEP,
        )
    assert result["estimator"][0][-1].feature_names_in_[0] == "f0"


def test_a_class_in_the_last_batch_alone():
    y = np.r_[np.tile([1, 2], 50), 3, 3]
    loader = DataLoader((np.eye(4)[y], y), 10, shuffle=False)
    assert cross_val_score_ooc(SGDClassifier(), loader, cv=[(range(102), range(102))]) == 1


def test_roles_given_apart_win_and_follow_the_views_order():
    X, y = numbered(300)
    order = np.random.default_rng(0).permutation(300)
    view = oocml.ObsView({"X": X, "y": -y, "sample_weight": -y, "other": y})[order]
    result = cross_validate_ooc(
        Witness(),
        DataLoader(view, memory="9kB"),
        y[order],
        params={"sample_weight": y[order] + 1},
        epochs=1,
        **KEEP,
    )
    assert result["test_score"].tolist() == [1] * 5
    model = result["estimator"][0]
    np.testing.assert_array_equal(np.concatenate(model.weights_), model.seen_ + 1)


def test_weights_for_one_step_do_not_weight_the_score():
    X, y = blobs(300)
    model, params = (
        make_pipeline(StandardScaler(), GaussianNB(var_smoothing=0)),
        {"gaussiannb__sample_weight": 1.0 + 9 * y},
    )
    ours = cross_val_score_ooc(model, X, y, params=params)
    np.testing.assert_allclose(ours, cross_validate(model, X, y, params=params)["test_score"])


def test_a_collate_fn_shapes_X_but_may_not_reorder():
    ragged, y = [np.full(1 + i % 3, float(i)) for i in range(40)], np.arange(40.0)
    assert (
        cross_val_score_ooc(
            Witness(), DataLoader((ragged, y), 8, collate_fn=oocml.pad_collate), epochs=1
        ).min()
        == 1
    )
    with pytest.raises(ValueError, match="their order"):
        cross_val_score_ooc(
            Witness(), DataLoader((ragged, y), 8, collate_fn=lambda b: oocml.pad_collate(b[::-1]))
        )


def test_the_progress_bar_is_for_people_who_watch(capsys, monkeypatch):
    def shown(**options):
        cross_validate_ooc(clone(scaled_sgd()), blobs(100), epochs=1, **options)
        return capsys.readouterr().err

    assert "pass 3: scoring: 100%" in shown(progress=True)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    assert shown() == ""  # a log
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert "100%" in shown()
    assert shown(progress=False) == ""
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 1000)
    assert shown() == ""  # a short run
