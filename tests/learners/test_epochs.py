"""With `epochs="auto"`, a scikit-learn model trains until its own rule stops it."""

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.cluster import Birch, MiniBatchKMeans
from sklearn.datasets import load_diabetes, make_circles, make_friedman1, make_regression
from sklearn.decomposition import IncrementalPCA, LatentDirichletAllocation
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml
from oocml.callbacks import EarlyStopping
from oocml.learners.models.stopping import plateau
from tests.doubles import blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, y = make_regression(600, 5, noise=1, random_state=0)
y = y / y.std()


def mlp(**options):
    return MLPRegressor(hidden_layer_sizes=(4,), **options)


def in_batches(*data, size=100, **options):
    data = data if len(data) > 1 else data[0]
    return oocml.DataLoader(data, batch_size=size, random_state=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (MLPRegressor(), make_friedman1(1500, random_state=0)),
        (MLPClassifier(), make_circles(1000, noise=0.05, random_state=0)),
        (SGDRegressor(), load_diabetes(return_X_y=True)),
    ],
    ids=["MLPRegressor", "MLPClassifier", "SGDRegressor"],
)
def test_a_model_that_converges_slowly_gets_as_far_as_in_memory(model, data):
    model = clone(model).set_params(random_state=0)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        streamed = oocml.Incremental(model).fit(*data)
    own = model.fit(*data)
    assert streamed.epochs_ == streamed.estimator_.n_iter_ == own.n_iter_
    assert streamed.score(*data) == pytest.approx(own.score(*data), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        SGDRegressor(tol=1e9, n_iter_no_change=2),
        SGDRegressor(tol=None, max_iter=7),
        SGDRegressor(tol=1e9, n_iter_no_change=1, learning_rate="adaptive"),
        SGDRegressor(tol=1e9, n_iter_no_change=3, early_stopping=True),
        mlp(tol=1e9, n_iter_no_change=2),
        mlp(max_iter=4, batch_size=70),
        mlp(tol=1e9, n_iter_no_change=1, solver="sgd", learning_rate="adaptive"),
        mlp(tol=1e9, n_iter_no_change=2, early_stopping=True),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("error::UserWarning", "ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_options_of_the_rule_count_as_in_memory(model):
    model = clone(model).set_params(random_state=0)
    streamed = oocml.Incremental(model).fit(in_batches(X, y)).estimator_
    assert streamed.get_params() == model.get_params()
    assert streamed.n_iter_ == model.fit(X, y).n_iter_


@pytest.mark.parametrize("rate", ["adaptive", "invscaling"])
def test_an_mlp_in_the_same_order_is_the_one_in_memory(rate):
    options = {"solver": "sgd", "learning_rate": rate, "tol": 0.01, "n_iter_no_change": 1}
    model = mlp(shuffle=False, random_state=0, max_iter=25, **options)
    streamed = oocml.Incremental(model).fit(in_batches(X, y, size=130, shuffle=False)).estimator_
    np.testing.assert_allclose(streamed.loss_curve_, model.fit(X, y).loss_curve_)
    np.testing.assert_allclose(streamed.predict(X), model.predict(X))


def test_the_adaptive_rate_settles_where_a_constant_one_cannot():
    noisy = y + np.random.default_rng(0).normal(size=len(y))
    model = SGDRegressor(learning_rate="adaptive", eta0=0.1, random_state=0)
    streamed = oocml.Incremental(model).fit(X, noisy).estimator_
    np.testing.assert_allclose(streamed.coef_, model.fit(X, noisy).coef_, atol=0.01)


def test_early_stopping_holds_rows_out_and_an_mlp_ends_at_its_best():
    model = mlp(early_stopping=True, learning_rate_init=0.3, n_iter_no_change=2)
    seen = []

    class Keep:
        def on_epoch_end(self, state):
            seen.append(state.model.predict(X))

    streamed = oocml.Incremental(model, callbacks=[Keep()]).fit(X, y).estimator_
    best = np.argmax(streamed.validation_scores_)
    assert streamed.t_ == 540 * streamed.n_iter_
    assert best < len(seen) - 1
    np.testing.assert_array_equal(streamed.predict(X), seen[best])
    with pytest.raises(ValueError, match="one validation set"):
        oocml.Incremental(model, callbacks=[EarlyStopping()]).fit(X, y)
    with pytest.raises(ValueError, match='epochs="auto"'):
        oocml.explain(model, X, y, epochs=3)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_the_members_of_a_wrapper_follow_their_rule(early_stopping):
    options = {"tol": 1e9, "n_iter_no_change": 2, "early_stopping": early_stopping}
    labels = np.c_[y > 0, X[:, 0] > 0].astype(int)
    for model in (
        MultiOutputRegressor(SGDRegressor(**options)),
        OneVsRestClassifier(SGDClassifier(**options)),
    ):
        streamed = oocml.Incremental(model).fit(in_batches(X, labels))
        assert [each.n_iter_ for each in streamed.estimator_.estimators_] == [3, 3]
        assert streamed.epochs_ == 3


@pytest.mark.slow
@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize("model", [SGDRegressor(), mlp(tol=0.05)], ids=repr)
def test_the_container_of_the_rows_does_not_change_the_end(model, form):
    model = clone(model).set_params(**{"fit_intercept": False} if hasattr(model, "eta0") else {})
    plain, other = (
        oocml.Incremental(model).fit(in_batches(f(X), y, size=130)) for f in (np.array, form)
    )
    assert plain.epochs_ == other.epochs_
    np.testing.assert_allclose(plain.estimator_.predict(X), other.estimator_.predict(form(X)))


@pytest.mark.numba
@pytest.mark.parametrize("accelerate", [False, True])
def test_large_data_is_judged_within_a_pass_and_still_seen_whole(monkeypatch, accelerate):
    monkeypatch.setattr(plateau, "ITERATION_ROWS", 500)
    monkeypatch.setattr(plateau, "_MEASURED_ROWS", 200)
    X, y = make_regression(40_000, 3, noise=30, random_state=0)
    model, y = SGDRegressor(), y / y.std()
    streamed = oocml.Incremental(model, accelerate=accelerate).fit(in_batches(X, y, size=500))
    assert (streamed.epochs_, streamed.estimator_.t_) == (1, 40_001)
    assert streamed.score(X, y) == pytest.approx(clone(model).fit(X, y).score(X, y), abs=0.002)
    assert oocml.explain(model, X, y).steps["passes"].tolist() == [1]


@pytest.mark.numba
def test_both_paths_stop_at_the_same_epoch():
    model = make_pipeline(StandardScaler(), SGDRegressor(learning_rate="adaptive", tol=0.01))
    fast, plain = (
        oocml.Incremental(model, accelerate=each).fit(in_batches(X, y)) for each in (True, False)
    )
    assert fast.epochs_ == plain.epochs_
    np.testing.assert_allclose(fast.estimator_[-1].coef_, plain.estimator_[-1].coef_)


@pytest.mark.slow
@pytest.mark.parametrize("model", [SGDRegressor(), mlp(tol=0.02)], ids=repr)
def test_halving_ends_with_the_model_that_a_plain_run_gives(model):
    grid, loader = {"alpha": [1e-4, 1e-2, 1.0, 10.0]}, in_batches(X, y, size=70)
    search = oocml.HalvingGridSearchCV(model, grid, cv=2, factor=4, refit=False).fit(loader)
    plain = oocml.cross_validate_ooc(clone(model).set_params(**search.best_params_), loader, cv=2)
    assert search.best_score_ == plain["test_score"].mean()
    assert search.n_resources_[-1] == plain.epochs * 300


def test_halving_scores_a_model_whose_step_is_longer_than_the_first_round():
    model, grid = mlp(max_iter=2), {"alpha": [1e-4, 1.0]}
    search = oocml.HyperbandSearchCV(model, grid, cv=2, factor=400, min_resources=20)
    assert np.isfinite(search.fit(in_batches(X, y, size=50)).cv_results_["mean_test_score"]).all()


def test_explain_and_the_result_tell_the_limit_and_what_was_trained():
    model = SGDRegressor(max_iter=300)
    told = oocml.explain(model, X, y, cv=3)
    assert (told.epochs, told.warnings) == (300, [])
    assert "at most 300 epochs: about" in repr(told)
    result = oocml.cross_validate_ooc(model, X, y, cv=3, return_estimator=True)
    assert result.epochs == max(each.n_iter_ for each in result["estimator"]) == result.passes - 1
    assert "about" not in repr(oocml.explain(SGDRegressor(), X, y, epochs=4))
    assert oocml.Incremental(SGDRegressor(tol=1e9), epochs=9).fit(X, y).estimator_.t_ == 5401


class Interrupt:
    at = None

    def on_batch_end(self, state):
        if state.batch == Interrupt.at:
            raise KeyboardInterrupt


RULES = [
    SGDRegressor(learning_rate="adaptive", tol=0.1, n_iter_no_change=1),
    mlp(tol=0.5, n_iter_no_change=2, early_stopping=True),
    MiniBatchKMeans(3, batch_size=64),
]


@pytest.mark.slow
@pytest.mark.parametrize("model", RULES, ids=lambda model: type(model).__name__)
@pytest.mark.usefixtures("save_after_every_buffer")
def test_a_resumed_fit_and_one_on_workers_end_where_a_plain_one_does(model, tmp_path, monkeypatch):
    def fit(**options):
        loader = in_batches(X, y, size=70, memory="60kB")
        fitted = oocml.Incremental(model, **options).fit(loader)
        return fitted.epochs_, fitted.estimator_.predict(X), vars(fitted.estimator_).get("labels_")

    plain = fit()
    with joblib.parallel_config(backend="loky"):
        np.testing.assert_equal(fit(n_jobs=2), plain)
    monkeypatch.setattr(Interrupt, "at", 8)
    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path, callbacks=[Interrupt()])
    monkeypatch.setattr(Interrupt, "at", 1)  # so a fit that started again would fail
    np.testing.assert_equal(fit(checkpoint=tmp_path, callbacks=[Interrupt()]), plain)


def test_a_checkpoint_tells_auto_from_the_number_that_it_once_stood_for(tmp_path):
    oocml.Incremental(SGDRegressor(), checkpoint=tmp_path).fit(X, y)
    with pytest.raises(ValueError, match='whether epochs is "auto"'):
        oocml.Incremental(SGDRegressor(), epochs=50, checkpoint=tmp_path).fit(X, y)


class Counting(RegressorMixin, BaseEstimator):
    def partial_fit(self, X, y):
        self.n_rows_ = getattr(self, "n_rows_", 0) + len(X)
        return self

    fit = partial_fit

    def predict(self, X):
        return X[:, 0]


def test_another_library_s_model_gets_a_set_number_of_epochs():
    assert oocml.Incremental(Counting()).fit(X, y).estimator_.n_rows_ == 50 * 600


def test_a_small_fold_of_large_data_is_trained_to_its_end_or_warns_without_a_rule():
    cv, (X, y) = oocml.Holdout(train_size=100, test_size=100), blobs(300_000, 2)
    model = SGDClassifier(tol=None, max_iter=9)
    assert oocml.cross_validate_ooc(model, X, y, cv=cv, accelerate=False).epochs == 9
    with pytest.warns(ConvergenceWarning, match="only a small part"):
        oocml.cross_validate_ooc(Counting(), X, y, cv=cv, accelerate=False)


@pytest.mark.parametrize("epochs", ["auto", 2])
def test_the_labels_and_inertia_of_k_means_are_those_of_all_rows(epochs):
    X, _ = blobs(12_000)
    weights = np.random.default_rng(0).uniform(size=len(X))
    model = oocml.Incremental(MiniBatchKMeans(10), epochs=epochs)
    fitted = model.fit(X, sample_weight=weights).estimator_
    distances = np.square(X[:, None] - fitted.cluster_centers_).sum(axis=2)
    np.testing.assert_array_equal(fitted.labels_, distances.argmin(axis=1))
    assert fitted.inertia_ == pytest.approx(weights @ distances.min(axis=1), rel=1e-5)
    assert fitted.init == "k-means++"


@pytest.mark.parametrize("model", [Birch(threshold=1.5), MiniBatchKMeans(3, max_iter=3)], ids=repr)
def test_a_fold_s_labels_are_those_of_its_training_rows(model):
    cv, options = KFold(3, shuffle=True, random_state=0), {"scoring": "adjusted_rand_score"}
    result = oocml.cross_validate_ooc(
        model, in_batches(X, y > 0), cv=cv, return_estimator=True, **options
    )
    for fitted, (train, _) in zip(result["estimator"], cv.split(X), strict=True):
        np.testing.assert_array_equal(fitted.labels_, fitted.predict(X[train]))
    assert result.passes == oocml.explain(model, X, y > 0, cv=cv, **options).passes


@pytest.mark.parametrize("method", ["batch", "online"])
def test_topics_in_the_same_order_are_those_in_memory(method):
    counts = np.random.default_rng(0).poisson(0.5, (60, 6))
    options = {"learning_method": method, "max_iter": 2, "batch_size": 16, "random_state": 0}
    model = LatentDirichletAllocation(2, **options)
    streamed = oocml.Incremental(model).fit(in_batches(counts, size=25, shuffle=False)).estimator_
    np.testing.assert_allclose(streamed.transform(counts), model.fit(counts).transform(counts))
    assert streamed.total_samples == model.total_samples


def test_batches_of_fewer_rows_than_columns_lose_no_component():
    streamed = oocml.Incremental(IncrementalPCA()).fit(in_batches(X[:60], size=3)).estimator_
    np.testing.assert_allclose(streamed.components_, IncrementalPCA().fit(X[:60]).components_)


@pytest.mark.parametrize("batch_size", [None, 7])
def test_incremental_pca_takes_sparse_rows_as_its_fit_does(batch_size):
    rng = np.random.default_rng(0)
    # With a rank of 3, no order or size of the batches loses anything.
    rows = sparse.csr_array(rng.poisson(0.5, (400, 3)) @ rng.poisson(0.4, (3, 3000)), dtype=float)
    model = IncrementalPCA(3, batch_size=batch_size)
    streamed = oocml.Incremental(model).fit(in_batches(rows, size=199))
    assert streamed.estimator_.n_samples_seen_ == 400
    np.testing.assert_allclose(streamed.transform(rows), model.fit_transform(rows), atol=1e-8)
