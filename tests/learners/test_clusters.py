"""K-means and Gaussian mixtures, against scikit-learn in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oocml

X, y = make_blobs(900, 4, centers=3, cluster_std=[1, 2, 3], shuffle=False, random_state=0)
WEIGHTS = np.random.default_rng(0).exponential(size=900) * (np.arange(900) >= 150)
START = X[[0, 400, 401]]
PRECISIONS = {
    "full": [np.eye(4)] * 3,
    "tied": np.eye(4),
    "diag": np.ones((3, 4)),
    "spherical": np.ones(3),
}


def small(data):
    return oocml.DataLoader(data, 60, memory="16kB")


def streamed(model, data, **params):
    return oocml.Incremental(model, n_jobs=1).fit(small(data), **params).estimator_


def mixture(kind="full", means=START, **options):
    starts = {"weights_init": [1 / 3] * 3, "means_init": means, "precisions_init": PRECISIONS[kind]}
    return GaussianMixture(3, covariance_type=kind, **starts, **options)


def slow(*values, name):
    return pytest.param(*values, id=name, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("data", "options", "weights"),
    [
        pytest.param(pd.DataFrame(X).add_prefix("x"), {"max_iter": 2}, WEIGHTS, id="weights"),
        slow(X, {"tol": 0}, None, name="until no label changes"),
        slow(X, {"tol": 0.1, "algorithm": "elkan"}, None, name="tol"),
        slow(X, {"init": [X[0], X[400], [99] * 4]}, None, name="an empty cluster"),
        slow(X, {"init": X[[160, 400, 0]] + [[0], [0], [99]]}, WEIGHTS, name="empty and weighted"),
        slow(sparse.csr_array(X.clip(0)), {"init": [X[0], X[400], [99] * 4]}, None, name="sparse"),
        slow((X + 5000).astype(np.float32), {"init": START + 5000}, None, name="far from zero"),
    ],
)
def test_from_given_centres_k_means_equals_scikit_learns(data, options, weights):
    model = KMeans(3, **{"init": START, **options})
    ours, own = streamed(model, data, sample_weight=weights), model.fit(data, None, weights)
    assert vars(ours).keys() == vars(own).keys()
    assert (ours.n_iter_, ours.cluster_centers_.dtype) == (own.n_iter_, own.cluster_centers_.dtype)
    assert_array_equal(ours.labels_, own.labels_, strict=True)
    tolerance = 1e-5 if own.cluster_centers_.dtype == np.float32 else 1e-10
    assert_allclose(ours.cluster_centers_, own.cluster_centers_, tolerance, tolerance)
    assert ours.inertia_ == pytest.approx(own.inertia_, tolerance)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        pytest.param(mixture("diag", max_iter=2), id="diag"),
        *(slow(mixture(kind), name=kind) for kind in ("full", "tied", "spherical")),
        slow(mixture(means=[X[0], X[400], [1e3] * 4], max_iter=3), name="an empty component"),
    ],
)
def test_from_given_values_a_mixture_equals_scikit_learns(model):
    ours, own = streamed(model, X), clone(model).fit(X)
    assert vars(ours).keys() == vars(own).keys()
    for name in (name for name in vars(own) if name.endswith("_")):
        assert_allclose(getattr(ours, name), getattr(own, name), 1e-8, 1e-10, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [KMeans(3, init=START, tol=0.01), mixture(tol=0.1), KMeans(3), GaussianMixture(3)]
)
def test_each_passes_the_check(model):
    assert oocml.check_streaming_fit(model, X[::6], tolerance=1e-8) is None


@pytest.mark.slow
def test_a_few_far_rows_get_a_centre_although_a_uniform_sample_would_miss_them():
    data = np.r_[np.tile(X, (3, 1)), [[2000] * 4] * 2, [[-2000] * 4]]
    own = np.median([KMeans(5, random_state=seed).fit(data).inertia_ for seed in range(5)])
    ours = streamed(KMeans(5), data)
    assert ours.inertia_ <= 1.01 * own
    assert ours.inertia_ == pytest.approx(-ours.score(data))
    assert_array_equal(ours.labels_, ours.predict(data))


@pytest.mark.slow
@pytest.mark.parametrize("kind", PRECISIONS)
def test_from_a_sample_a_mixture_is_as_likely_as_scikit_learns(kind):
    model, data = GaussianMixture(3, covariance_type=kind, random_state=0), X.astype(np.float32)
    ours, own = streamed(model, data), clone(model).fit(data)
    assert ours.score(data) == pytest.approx(own.score(data), abs=0.01)
    assert ours.converged_
    assert ours.precisions_.dtype == own.precisions_.dtype


@pytest.mark.slow
@pytest.mark.parametrize("model", [KMeans(3), GaussianMixture(3)], ids=repr)
def test_a_fold_knows_nothing_of_its_test_rows(model):
    def first_model(data):
        result = oocml.cross_validate_ooc(model, small(data), cv=2, return_estimator=True)
        fitted = result["estimator"][0]
        return getattr(fitted, "means_", getattr(fitted, "cluster_centers_", None))

    assert_array_equal(first_model(X), first_model(np.r_[X[:450] * -70, X[450:]]))


@pytest.mark.slow
def test_candidates_share_their_passes_and_do_not_change_each_other():
    def search(counts):
        grid = {"n_clusters": counts}
        return oocml.GridSearchCV(KMeans(max_iter=2), grid, cv=2, refit=False).fit(small(X))

    alone, together = search([4]), search([2, 20, 4])
    assert together.cv_results_["mean_test_score"][2] == alone.best_score_
    assert together.passes_ == 7  # three for the start, two steps, the inertia and the score


@pytest.mark.slow
def test_fit_predict_gives_each_rows_cluster_in_the_order_of_the_view():
    order = np.random.default_rng(0).permutation(900)
    view = oocml.ObsView(X)[order]
    for model in (KMeans(3, init=START), mixture(tol=0.1)):
        found = oocml.Incremental(model).fit_predict(small(view))
        assert_array_equal(found, clone(model).fit_predict(X[order]))
    scaled = make_pipeline(StandardScaler(), DBSCAN(0.4))
    assert adjusted_rand_score(oocml.Incremental(scaled).fit_predict(X), scaled.fit_predict(X)) == 1
    assert not hasattr(oocml.Incremental(Ridge()), "fit_predict")


@pytest.mark.slow
def test_k_means_makes_features_for_a_later_step():
    model = make_pipeline(KMeans(3, init=START, max_iter=2), Ridge())
    assert_allclose(streamed(model, (X, y)).predict(X), model.fit(X, y).predict(X))


@pytest.mark.slow
@pytest.mark.usefixtures("save_after_every_buffer")
def test_an_interrupted_fit_resumes_to_the_same_model(tmp_path, interrupt_after_save):
    model, expected = oocml.Incremental(KMeans(3), checkpoint=tmp_path), streamed(KMeans(3), X)
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt), interrupt_after_save(20):
            model.fit(small(X))
    assert_array_equal(model.fit(small(X)).estimator_.cluster_centers_, expected.cluster_centers_)


@pytest.mark.slow
def test_it_warns_where_scikit_learn_does():
    with pytest.warns(ConvergenceWarning, match="only 2 distinct clusters"):
        assert streamed(KMeans(3), np.repeat([[0.1], [0.7]], 400, axis=0)).n_iter_ < 5
    with pytest.warns(ConvergenceWarning, match="did not converge in 1 passes"):
        assert not streamed(mixture(max_iter=1), X).converged_


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "data", "weights", "message"),
    [
        (KMeans(3), np.r_[X, [[np.nan] * 4]], None, "NaN.*row 900"),
        (mixture(), np.r_[X, [[np.nan] * 4]], None, "NaN.*row 900"),
        (KMeans(3), X, -WEIGHTS, "non-negative"),
        (KMeans(3, init=START), X, 0 * WEIGHTS, "sample_weight is 0"),
        (KMeans(3, init=START), X[:2], None, "n_samples=2 should be"),
        (KMeans(2, init=START), X, None, "shape of the initial centers"),
        (mixture(), X[:2], None, "n_samples >= n_components"),
        (mixture(), X, WEIGHTS, "does not take sample_weight"),
    ],
)
def test_bad_input_is_refused(model, data, weights, message):
    with pytest.raises(ValueError, match=message):
        streamed(model, data, sample_weight=weights)
